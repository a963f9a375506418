"""Which line took the memory or the descriptors, and what holds them? A few tests show it, long before the limit."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.frames import is_installed, is_test_code, layer
from whydied.diagnose.leaks.growth import THRESHOLDS, lasting_steps, without_bystanders
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.target import Target
from whydied.model.conclusion import WhereToFix
from whydied.model.explanations import Hoard
from whydied.model.growth import Allocation, Growing, Growth
from whydied.model.spec import MemoryCheck
from whydied.model.stack import Frame
from whydied.model.trial import TrialSpec, Workload
from whydied.model.watch import GrowthWatch, Watch
from whydied.model.wording import count

_RESOURCES: dict[str, Growing] = {"out-of-memory": "memory", "file-descriptor-exhaustion": "files"}
_GUARD_NOTHING = MemoryCheck(sizes=(1 << 62, 1 << 62))
"""The checker is only there for its list of blocks."""
_SLOWDOWN = 3
_WORTH = 50
"""It comes before any search for a reproducer, each trial of which runs until the limit."""
_WINDOWS = (0.5, 0.65, 0.8)
"""Where the samples begin among the tests that grew. By then, caches have had their time to fill."""
_FEWEST_GROWERS = 14
"""With fewer, the windows would overlap."""
_WINDOW_SHARE, _WINDOW_BYTES, _WINDOW_SECONDS = 0.05, 32 << 20, 1.0
_LEAST_SHARE, _MOST_SHARE = 0.5, 1.6
"""Of the run's growth. If a trial grows by much more, something is filling in it that was full in the run."""


class _Sample(NamedTuple):
    """Some tests to measure, after others that let one-off costs pass."""

    warm_up: tuple[str, ...]
    tests: tuple[str, ...]
    must_recur: bool
    """A site counts only if it grows in both halves."""
    is_exact: bool = False
    """The process has the same past as in the run."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    death, target, found = inquiry.death, inquiry.target, inquiry.known.all(Hoard)
    resource, limit = _RESOURCES.get(death.cause), death.limit
    if not resource or (limit and limit.resource != resource) or any(each.is_shown for each in found):
        return
    if sys.platform != "linux":
        return
    left, noun = _left_by_each(target, resource), "the memory" if resource == "memory" else "the descriptors"
    is_script = not (target.journal and target.journal.runner)
    if limit and limit.value and (is_script or target.victim) and 2 * sum(left.values()) < limit.value:
        watch = GrowthWatch(resource=resource, marks=target.victim, limit=limit.value)
        spec = _spec(inquiry, None if is_script else target.victim, watch)
        run, says = partial(_in_one_go, inquiry, spec), f"Watching where it takes {noun} by itself."
        yield Step("holders", run, _WORTH / (1 + bool(death.suspects)), inquiry.seconds(spec), says, "alone")
    if death.suspects and left:
        short = _short_sample(target, left)
        is_second = any(not each.growth.is_in_one_go for each in found)
        sample = _exact_sample(target, short) if is_second else short
        spec = _spec(inquiry, *_marked(target, sample, resource))
        says = f"Measuring which lines take {noun}, in {count(len(sample.tests), 'test')}."
        run = partial(_over_tests, inquiry, spec, sample, sum(left.get(test, 0) for test in sample.tests))
        yield Step("holders", run, _WORTH, inquiry.seconds(spec), says, (sample.warm_up, sample.tests))


def _left_by_each(target: Target, resource: Growing) -> dict[str, int]:
    """The growth that lasted, for each earlier test that had some."""
    if target.journal is None:
        return {}
    readings, earlier = target.journal.readings, set(target.history)
    steps = lasting_steps(readings.times, readings.tests, readings.column(resource))
    steps = [step for step in steps if step.test and step.amount >= THRESHOLDS[resource].smallest]
    return {step.test.id: step.amount for step in without_bystanders(steps) if step.test and step.test.id in earlier}


def _short_sample(target: Target, left: dict[str, int]) -> _Sample:
    """Runs of neighbours, since the allocator may charge one test for room that the next ones then fill."""
    growers, history = list(left), target.history
    if len(growers) < _FEWEST_GROWERS:
        return _Sample((), tuple(growers), must_recur=len(growers) > 1)
    enough = min(_WINDOW_SHARE * sum(left.values()), _WINDOW_BYTES)
    starts = [history.index(growers[int(share * len(growers))]) for share in (*_WINDOWS, 0.95)]
    tests: list[str] = []
    for start, end in pairwise(starts):
        amounts, seconds = [], 0.0
        for test in history[start:end]:
            if test in left or seconds + target.durations.get(test, 0) < _WINDOW_SECONDS:
                tests.append(test)
                seconds += target.durations.get(test, 0)
            amounts += [left[test]] if test in left else []
            if len(amounts) > 1 and (sum(amounts) >= enough or seconds > 2 * _WINDOW_SECONDS):
                break
    return _Sample((growers[int(_WINDOWS[0] * len(growers)) - 1],), tuple(tests), must_recur=True)


def _exact_sample(target: Target, short: _Sample) -> _Sample:
    first, last = (target.history.index(short.tests[end]) for end in (0, -1))
    return _Sample(
        target.history[:first], target.history[first : last + 1], must_recur=bool(short.warm_up), is_exact=True
    )


def _marked(target: Target, sample: _Sample, resource: Growing) -> tuple[tuple[str, ...], GrowthWatch]:
    """One more test follows if there is one, since the last test of a run tears down every fixture."""
    tests = sample.tests
    middle = tests[(len(tests) - 1) // 2 :][:1] if sample.must_recur else ()
    following = target.history[target.history.index(tests[-1]) + 1 :][:1]
    following = following or (() if target.spec.imitation.rlimits else target.victim)  # it would have no limit
    return (*sample.warm_up, *tests, *following), GrowthWatch(resource=resource, marks=(tests[0], *middle, tests[-1]))


def _spec(inquiry: Inquiry, tests: tuple[str, ...] | None, watch: GrowthWatch) -> TrialSpec:
    workload = Workload(tests=tests, files=() if tests else None, is_script=tests is None)
    spec = inquiry.spec(replace(workload, check=_GUARD_NOTHING if watch.resource == "memory" else None))
    if not watch.limit:  # it stops short of the run's limit, and the checker cannot start under ulimit -v
        spec = replace(spec, run=replace(spec.run, imitation=replace(spec.run.imitation, rlimits={})))
    return replace(spec, watch=Watch(growth=watch), victim=None, seconds=_SLOWDOWN * inquiry.spec(workload).seconds)


def _look(inquiry: Inquiry, spec: TrialSpec) -> tuple[int | None, tuple[Allocation, ...]]:
    """How much the process that grew most had taken, and where."""
    seen = [each for each in inquiry.lab.look(spec).observations if each.kind == "grew"]
    most = max(seen, key=lambda each: each.number, default=None)
    return (most.number, most.sites) if most else (None, ())


def _over_tests(inquiry: Inquiry, spec: TrialSpec, sample: _Sample, in_run: int) -> Iterator[Hoard]:
    assert spec.watch and spec.watch.growth
    sites = _look(inquiry, spec)[1]
    growth = Growth(resource=spec.watch.growth.resource, tests=len(sample.tests), in_run=in_run, sites=sites)
    is_filling = not sample.is_exact and sum(site.amount for site in sites) > _MOST_SHARE * in_run
    yield _explained(inquiry, growth, sample.tests[0] if len(sample.tests) == 1 else None, is_doubtful=is_filling)


def _in_one_go(inquiry: Inquiry, spec: TrialSpec) -> Iterator[Hoard]:
    assert spec.watch and spec.watch.growth
    (taken, sites), death = _look(inquiry, spec), inquiry.death
    if taken == 0:  # it was in one call from halfway until the kill, so the probe had no turn
        again = [each.stack for each in inquiry.lab.look(spec).deaths if each.cause == death.cause]
        stacks = [*filter(attribution.own_line, [death.stack, *again])]  # the kernel may take a stack before we read it
        if again and len(attribution.own_lines(*stacks)) == 1:
            sites = (Allocation(amount=0, stack=stacks[0]),)
    elif sites and 4 * (taken or 0) < spec.watch.growth.limit:  # many small blocks make the probe look early
        lines = attribution.own_lines(sites[0].stack, death.stack)
        sites = sites if death.stack and len({(line.path, line.function) for line in lines}) == 1 else ()
    if sites:
        growth = Growth(resource=spec.watch.growth.resource, tests=1, in_run=taken or 0, is_in_one_go=True, sites=sites)
        yield _explained(inquiry, growth, death.test)


def _explained(inquiry: Inquiry, growth: Growth, test: str | None, *, is_doubtful: bool = False) -> Hoard:
    sites = _enough(growth.sites, _LEAST_SHARE * growth.in_run)
    if is_doubtful or not sites:
        return Hoard(kind="exhaustion", is_shown=False, growth=growth)
    site, verdicts = sites[0], [_whose(inquiry.target, each) for each in sites]
    native, holder = attribution.inside(site.stack), site.holder
    return Hoard(
        kind="exhaustion",
        growth=growth,
        blamed=len(sites),
        owner=verdicts[0][0] if len({owner and owner.path for owner, _ in verdicts}) == 1 else None,
        where="project" if all(where for _, where in verdicts) else None,
        test=test,
        lines=attribution.with_roles(
            ("allocated", [native if native and native.code else None, attribution.own_line(site.stack)]),
            ("holds", [holder.line if holder and holder.line and layer(holder.line) == "code" else None]),
            ("allocated", attribution.own_lines(*(each.stack for each in sites[1:]))),
        ),
        inside=None if holder or (native and native.code) else native,
    )


def _enough(sites: Sequence[Allocation], amount: float) -> Sequence[Allocation]:
    """The fewest of the largest sites that add up to that amount, if three do."""
    counts = range(1, min(len(sites), 3) + 1)
    return next((sites[:end] for end in counts if sum(site.amount for site in sites[:end]) >= amount), ())


def _whose(target: Target, site: Allocation) -> tuple[Frame | None, WhereToFix | None]:
    """The code that keeps it, or else the native code that lost it. Whoever asked for the block may be blameless."""
    if site.holder and (keeper := site.holder.keeper) and layer(keeper) == "code":
        is_own = not is_installed(keeper) or is_test_code(keeper)
        return (None, "project") if is_own else (keeper, None)
    owner = target.owner(site.stack)
    if not site.is_unheld or not any(frame.kind == "native" for frame in site.stack):
        return None, None
    # An object with a reference too many may have been made by anyone.
    if owner and (owner.kind != "native" or (site.types and attribution.is_carrier(owner))):
        return None, None
    return owner, attribution.whose(site.stack, target.directory)
