"""The leaks of a whole run, their trends, and where they are heading."""

from collections import defaultdict
from collections.abc import Iterable

from whydied.diagnose.frames import Owners
from whydied.diagnose.leaks.growth import GrowthStep, family, module, thin
from whydied.diagnose.leaks.process import ProcessGrowth, ResourceGrowth
from whydied.diagnose.roles import Family
from whydied.model.death import Leak, Trend
from whydied.model.journal import Test
from whydied.model.limit import Limit
from whydied.model.run import Evidence, Limits, Sample, Survivors

MOST_LEAKS = 500
"""For each resource, the largest."""
_POINTS = 24
_FAR_OFF = 100_000
_PYTESTS_OWN = {"request", "pytestconfig", "monkeypatch", "tmp_path", "tmp_path_factory", "tmpdir", "worker_id"}

Found = list[tuple[ResourceGrowth, list[GrowthStep]]]


class RunLeaks:
    """The growth of all a run's processes, and the part of it that a death points to."""

    def __init__(self, evidence: Evidence, family: Family) -> None:
        samples: dict[int, list[Sample]] = defaultdict(list)
        for sample in evidence.all(Sample):
            samples[sample.pid].append(sample)
        survivors = {event.pid: event for event in evidence.all(Survivors)}
        self._limits = {event.pid: event.limits for event in evidence.all(Limits)}
        self._inflated = ("memory", "mappings") if evidence.started.spec.check_memory else ()
        """The memory checker spends a page on each block."""
        runners = family.runners
        self.processes = [
            ProcessGrowth(
                journal, [s for s in samples[journal.pid] if s.time >= journal.start], survivors.get(journal.pid)
            )
            for journal in runners or [j for j in evidence.journals if j.pid in samples]
        ]
        self._blamed: dict[int, list[GrowthStep]] = {}

    def blame(self, growth: ResourceGrowth, steps: list[GrowthStep]) -> None:
        """A death points at this growth, so it counts even if it happened only once."""
        known = {step.start: step for step in [*growth.recurring, *self._blamed.get(id(growth), ()), *steps]}
        self._blamed[id(growth)] = [known[start] for start in sorted(known)]

    def conclude(self, owners: Owners) -> tuple[list[Leak], list[Trend]]:
        found: dict[tuple[str, str | None], Found] = defaultdict(list)
        for growth in (growth for process in self.processes for growth in process.growths):
            recurring = [] if growth.series.resource in self._inflated else growth.recurring
            if steps := self._blamed.get(id(growth), recurring):
                found[growth.series.resource, growth.series.subject].append((growth, steps))
        for key, growths in found.items():
            if key[0] == "shared-memory":  # every process saw the same /dev/shm
                found[key] = [max(growths, key=lambda item: _total(item[1]))]
        leaks = [leak for growths in found.values() for leak in _leaks(growths, owners)]
        trends = [(self._trend(growths), growths) for growths in found.values()]
        return leaks, [trend for trend, _ in sorted(trends, key=lambda item: self._urgency(*item))]

    def _urgency(self, trend: Trend, found: Found) -> tuple[bool, float]:
        """Only the first few leaks are shown: those that have killed, then those that will soonest."""
        killed = any(id(growth) in self._blamed for growth, _ in found)
        return not killed, _FAR_OFF if trend.tests_left is None else trend.tests_left

    def _trend(self, found: Found) -> Trend:
        worst, _ = max(found, key=lambda item: _total(item[1]))
        tests = [step.test for _, steps in found for step in steps if step.test]
        limit, left = self._forecast(found, worst)
        first = next(steps for growth, steps in found if growth is worst)[0]
        values = [
            value for time, value in zip(worst.series.times, worst.series.values, strict=True) if time >= first.start
        ]
        return Trend(
            resource=worst.series.resource,
            subject=worst.series.subject,
            total=sum(_total(steps) for _, steps in found),
            tests=len({test.id for test in tests}),
            shared=in_common(tests),
            points=thin(values, _POINTS),
            limit=limit,
            tests_left=left,
        )

    def _forecast(self, found: Found, worst: ResourceGrowth) -> tuple[Limit | None, int | None]:
        resource = worst.series.resource
        if resource == "references":
            rate = _rate([item for item in found if item[0] is worst])
            return None, int(worst.series.values[-1] / rate) if rate else None
        forecasts = []
        for limit in self._limits.get(worst.process.journal.pid, ()):
            if limit.resource == ("threads" if resource == "processes" else resource) and limit.used is not None:
                rate = _rate([item for item in found if limit.shared or item[0] is worst])
                used = max(limit.used, _held(found) if limit.shared else worst.series.values[-1])
                if rate and (left := max(0, int((limit.value - used) / rate))) < _FAR_OFF:
                    forecasts.append((limit, left))
        return min(forecasts, key=lambda forecast: forecast[1], default=(None, None))


def _total(steps: Iterable[GrowthStep]) -> int:
    return sum(step.amount for step in steps)


def _held(found: Found) -> int:
    """The limits were last read as the processes ended one by one, when some had already let go.

    A process that was over before the last one began, as when it was recycled, never shared a limit with that one.
    """
    last_start = max(growth.process.journal.start for growth, _ in found)
    return sum(max(growth.series.values[-2:]) for growth, _ in found if growth.series.times[-1] >= last_start)


def _rate(found: Found) -> float:
    """For each test since the leak began, leaking or not."""
    tests = sum(
        test.start >= steps[0].start or test is steps[0].test  # a sampled step begins within its test
        for growth, steps in found
        for test in growth.process.journal.tests
    )
    return sum(step.amount for _, steps in found for step in steps if step.test) / tests if tests else 0.0


def _leaks(found: Found, owners: Owners) -> list[Leak]:
    by_test: dict[tuple[int, str | None], tuple[ResourceGrowth, list[GrowthStep]]] = {}
    for growth, steps in found:
        for step in steps:
            by_test.setdefault((id(growth), step.test.id if step.test else None), (growth, []))[1].append(step)
    largest = sorted(by_test.items(), key=lambda item: -_total(item[1][1]))[:MOST_LEAKS]
    return [
        Leak(
            resource=growth.series.resource,
            test=test,
            amount=_total(steps),
            creator=owners.annotate(growth.process.creator(max(steps, key=lambda step: step.amount)))
            if growth.series.resource == "threads"
            else (),
            worker=growth.process.journal.worker,
        )
        for (_, test), (growth, steps) in largest
    ]


def in_common(tests: list[Test]) -> str | None:
    if len({test.id for test in tests}) < 2:
        return None
    # A small rise is journalled without its fixtures, but the cases of one test have the same.
    noted = {family(test): test.fixtures for test in tests if test.fixtures}
    used = [test.fixtures or noted.get(family(test), ()) for test in tests]
    fixtures = [n for n in used[0] if n not in _PYTESTS_OWN and not n.startswith("_") and all(n in u for u in used)]
    files = {module(test) for test in tests}
    parts = [f"in {files.pop()}"] if len(files) == 1 else []
    if fixtures:
        parts.append(f"using the fixture{'s' if len(fixtures) > 1 else ''} {', '.join(fixtures[-3:])}")
    return ", ".join(parts) or None
