"""What each test process left behind, resource by resource."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

from whydied.diagnose.frames import is_installed, is_test_code, layer
from whydied.diagnose.leaks.growth import (
    THRESHOLDS,
    GrowthStep,
    is_leak,
    lasting_steps,
    module,
    without_bystanders,
    without_plateaus,
)
from whydied.model.journal import Journal, Test
from whydied.model.limit import Resource
from whydied.model.run import Sample, Survivor, Survivors
from whydied.model.stack import Stack

_SAMPLED: dict[Resource, str] = {"mappings": "mappings", "shared-memory": "shared_memory"}
_PER_THREAD = {"memory": 8 << 20, "mappings": 6}
"""What a thread may bring with it: a stack with its guard, and an allocator arena."""
_LONG_CLIMB = 10
_LINGERING = 0.02
"""Seconds that a joined thread may take to leave."""


class Series(NamedTuple):
    """The readings of one resource in one process, each with the test that it followed."""

    resource: Resource
    times: Sequence[float]
    tests: Sequence[Test | None]
    values: Sequence[int]
    subject: str | None = None


class ResourceGrowth(NamedTuple):
    """One resource of one process."""

    process: "ProcessGrowth"
    series: Series
    steps: list[GrowthStep]
    """All the growth that lasted."""
    recurring: list[GrowthStep]
    """The part of it that is a leak on its own evidence, with no death to point at it."""


class ProcessGrowth:
    """What one process took and kept, resource by resource."""

    def __init__(self, journal: Journal, samples: list[Sample], survivors: Survivors | None) -> None:
        self.journal, self.samples, self.survivors = journal, samples, survivors

    @cached_property
    def growths(self) -> list[ResourceGrowth]:
        growths: list[ResourceGrowth] = []
        threads: list[GrowthStep] = []
        for series in self._series():
            steps = _lasting(series)
            if series.resource == "threads":
                steps = threads = self._confirmed(series, steps)
            elif series.resource in _PER_THREAD and threads:
                steps = _beyond_threads(steps, threads, _PER_THREAD[series.resource])
            steps = [step for step in steps if step.amount >= THRESHOLDS[series.resource].smallest]
            recurring = self._recurring(series, steps)
            growths.append(
                ResourceGrowth(self, series, steps, [] if self._closed_at_last(series, recurring) else recurring)
            )
        return growths

    def _series(self) -> Iterator[Series]:
        """Threads first, because they explain some of the others."""
        readings = self.journal.readings
        for name in readings.COLUMNS:
            values = readings.column(name)
            is_count = name in ("None", "True", "False")
            resource = cast(Resource, "references" if is_count else name)
            if values and min(values) >= 0:
                yield Series(resource, readings.times, readings.tests, values, name if is_count else None)
            elif name in ("threads", "memory", "files"):
                yield self._sampled(resource, name)
        for resource, name in _SAMPLED.items():
            yield self._sampled(resource, name)
        if any(sample.gpu_memory for sample in self.samples):
            yield self._gpu_memory()

    def _gpu_memory(self) -> Series:
        """It is sampled only when it changes, so the last value stood to the end. What the exit frees is left out."""
        series = self._sampled("gpu-memory", "gpu_memory")
        if not self.journal.runner:
            return series
        # Tests may be quicker than our looks, so the sample that follows the last entry still counts if it rose.
        end = bisect_right(series.times, self.journal.last_entry)
        end += 0 < end < len(series.values) and series.values[end] > series.values[end - 1]
        times, tests, values = series.times[: end or 1], series.tests[: end or 1], series.values[: end or 1]
        return Series("gpu-memory", [*times, times[-1]], [*tests, None], [*values, values[-1]])

    def _sampled(self, resource: Resource, name: str) -> Series:
        samples = [sample for sample in self.samples if getattr(sample, name) is not None]
        times, values = [sample.time for sample in samples], [getattr(sample, name) for sample in samples]
        if resource != "shared-memory" and not self.journal.runner:  # it may have been over before our first look
            times, values = (
                [self.journal.start, *times],
                [1 if resource == "threads" else min(values, default=0), *values],
            )
        is_notable = max(values, default=0) - min(values, default=0) >= THRESHOLDS[resource].smallest
        spans = zip([0.0, *times], times, strict=False)
        tests = [self._longest_test(start, end) if is_notable else None for start, end in spans]
        return Series(resource, times, tests, values)

    def _longest_test(self, start: float, end: float) -> Test | None:
        tests = self.journal.tests
        first = max(0, bisect_right(tests, start, key=lambda test: test.start) - 1)
        during = tests[first : bisect_left(tests, end, key=lambda test: test.start)]
        longest = max(during, key=lambda test: min(test.end or end, end) - max(test.start, start), default=None)
        return longest if longest and (longest.end or end) > start else None

    def _confirmed(self, series: Series, steps: list[GrowthStep]) -> list[GrowthStep]:
        """A joined thread can linger past a reading. The tracer knows which really stayed."""
        if self.survivors is None:
            return steps
        if not self.journal.runner:
            return [step for step in steps if self._born_in(step)]
        rises = {step.end: step.amount for step in steps}
        confirmed, lingering = [], 0
        for (start, end), test in zip(pairwise(series.times), series.tests[1:], strict=True):
            if rise := rises.get(end, 0) + lingering:  # as those leave, they hide the rise that follows
                step = GrowthStep(start, end, test, rise)
                born = len(self._born_in(step))
                lingering = max(0, rise - born) if born or end in rises else 0
                confirmed += [step._replace(amount=born)] if born else []
        return confirmed

    def _born_in(self, step: GrowthStep) -> list[int | None]:
        """The creators of the surviving threads that were started then."""
        first, end = (bisect_left(self._births, (time,)) for time in (step.start, step.end))
        if not self.journal.runner:  # a sample counts a new thread before the tracer has seen its birth
            end = max(end, first + 1)
        return [creator for _, creator in self._births[first:end]]

    @cached_property
    def _births(self) -> list[tuple[float, int | None]]:
        threads = self.survivors.threads if self.survivors else ()
        return sorted(((thread.born, thread.creator) for thread in threads), key=lambda birth: birth[0])

    def creator(self, step: GrowthStep) -> Stack:
        """The stack that started most of the step's threads."""
        known = Counter(index for index in self._born_in(step) if index is not None)
        return self._creator_at(known.most_common(1)[0][0] if known else None)

    def creator_of(self, thread: Survivor) -> Stack:
        return self._creator_at(thread.creator)

    def _creator_at(self, index: int | None) -> Stack:
        creators = self.survivors.creators if self.survivors else ()
        return creators[index] if index is not None and index < len(creators) else ()

    def _recurring(self, series: Series, steps: list[GrowthStep]) -> list[GrowthStep]:
        if len(steps) < 2:
            return []
        # Between two samples of one long test, growth is that test's own business.
        if series.times is not self.journal.readings.times and self.journal.runner:
            steps = _merge_by_test(steps)
        if series.resource in ("memory", "mappings", "gpu-memory"):  # imports take these, and rightly keep them
            steps = [step for step in steps if step.test] if self.journal.runner else _long_climb(steps, series)
        if series.resource == "memory" and not is_leak("memory", steps, 0):  # as in most runs, so spare them the rest
            return []
        steps = without_plateaus(steps, series.tests)
        if series.resource == "threads" and self.survivors is not None:
            return self._by_same_creator(steps)
        if series.resource == "references" and series.values[-1] > 0.9 * max(series.values):
            return []
        return _leaking(series, steps)

    def _closed_at_last(self, series: Series, steps: list[GrowthStep]) -> bool:
        """The last module's fixtures are torn down with the session's, but what they give back is no leak either."""
        last = series.tests[-1] if steps and not series.subject else None
        if last is None or not all(step.test and module(step.test) == module(last) for step in steps):
            return False
        returned = series.values[-2] - series.values[-1]
        if series.resource == "threads" and self.survivors is not None:
            returned = sum(
                t.ended is not None and t.ended < series.times[-1] + _LINGERING for t in self.survivors.threads
            )
        return returned >= 0.8 * sum(step.amount for step in steps)

    def _by_same_creator(self, steps: list[GrowthStep]) -> list[GrowthStep]:
        """Each of ten libraries may start its pool once. One library that starts it again and again leaks."""
        groups: dict[object, list[GrowthStep]] = defaultdict(list)
        for step in steps:
            creator = self.creator(step)
            # A script is only sampled, and one large pool takes several samples to start.
            if self.journal.runner or not _imports_a_library(creator):
                groups[_starter(creator)].append(step)
        least = {key: 2 if key and self.journal.runner else 3 for key in groups}
        leaking = [g for key, g in groups.items() if len(g) >= least[key] and sum(s.amount for s in g) >= 3]
        return sorted((step for group in leaking for step in group), key=lambda step: step.start)


def _lasting(series: Series) -> list[GrowthStep]:
    """For references it is a fall that matters."""
    if not series.subject:
        return lasting_steps(series.times, series.tests, series.values)
    if min(series.values[-2:]) >= max(series.values[:-2], default=0):  # as in nearly every run
        return []
    return lasting_steps(series.times, series.tests, [-value for value in series.values])


def _starter(creator: Stack) -> tuple[tuple[str, str | None], ...]:
    """Every Python thread begins in threading.py, so look past that for an installed library that asked for it."""
    own = [frame for frame in creator if layer(frame) in ("code", "stdlib")]
    caller = next((frame for frame in own if layer(frame) == "code"), None)
    if caller and is_installed(caller) and not is_test_code(caller):
        own = [caller]
    return tuple((frame.path, frame.function or frame.offset) for frame in own[:1])


def _imports_a_library(stack: Stack) -> bool:
    return any(f.function == "<module>" and is_installed(f) and not f.path.endswith("__main__.py") for f in stack)


def _beyond_threads(steps: list[GrowthStep], threads: list[GrowthStep], allowance: int) -> list[GrowthStep]:
    starts, ends = [step.start for step in threads], [step.end for step in threads]

    def started_during(step: GrowthStep) -> int:
        return sum(each.amount for each in threads[bisect_right(ends, step.start) : bisect_left(starts, step.end)])

    return [step for step in steps if step.amount > allowance * started_during(step)]


def _merge_by_test(steps: list[GrowthStep]) -> list[GrowthStep]:
    merged: list[GrowthStep] = []
    for step in steps:
        if merged and merged[-1].test is step.test:
            step = step._replace(start=merged[-1].start, amount=merged.pop().amount + step.amount)
        merged.append(step)
    return merged


def _long_climb(steps: list[GrowthStep], series: Series) -> list[GrowthStep]:
    """A script that loads its data is no leak. One that is still climbing at its end, after a long way, may be."""
    late = series.times[-1] - (series.times[-1] - series.times[0]) / 5
    total = sum(step.amount for step in steps)
    climbs = len(steps) >= _LONG_CLIMB and steps[-2].end > late and total >= 5 * THRESHOLDS[series.resource].total
    return steps if climbs else []


def _leaking(series: Series, steps: list[GrowthStep]) -> list[GrowthStep]:
    # Apart, so that a leak in the tests does not make one of what start-up and imports took once.
    parts = [step for step in steps if not step.test], [step for step in steps if step.test]
    leaking = [step for part in parts if is_leak(series.resource, part, len(series.values)) for step in part]
    if series.resource == "references":  # any test that frees a few objects lowers these counts
        leaking = without_bystanders(leaking)
        # One or two falls are the collector's, as when it frees what the collection of tests left.
        leaking = leaking if is_leak(series.resource, leaking, len(series.values)) else []
    return sorted(leaking, key=lambda step: step.start)
