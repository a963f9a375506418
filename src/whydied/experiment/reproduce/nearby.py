"""Looks for a workload that dies, nearest first. Each is tried for as long as it is the best use of a second."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose.identity import is_same_bug, may_be_damage
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.plan import Planner, chance
from whydied.experiment.provokers import PROVOKERS
from whydied.experiment.reproduce.kinship import Ring, rings
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import BlameOracle, count_in, death_in, missed_turn
from whydied.experiment.workload import is_narrow, whole
from whydied.model.explanations import Explanation, MemoryBug
from whydied.model.facts import AlsoSeen, Fact, Measured, Order, Reproducer
from whydied.model.trial import Trial, Workload
from whydied.report.facts.notes import describe_workload
from whydied.search.oracle import PATIENCE

_HOPELESS = 0.004
_WORTH = 2.5
_NARROWING = 2.5
"""A workload that dies takes about this many times its price to narrow. So small ones are tried often first."""
_SAMPLE = 3
"""Trials from which a death that came in each counts as steady."""
_NEEDS_PROVOKING = 0.4
"""That a workload which can die, and has not so far, does once it is provoked."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known = inquiry.known
    best = known.plain_reproducer
    if (known.reproducer and known.reproducer is not best) or (inquiry.death.cause == "killed" and known.explanation):
        return
    if best and (known.latest(Order) or known.remedy):
        return
    if hoard := known.hoard:
        is_in_a_package = hoard.owner and hoard.owner.distribution
        if best or not (inquiry.downloads and (is_in_a_package or (inquiry.good and not hoard.where))):
            return  # each trial would run until the limit, and only a search of releases has a use for that
    for ring in _arms(inquiry, best):
        spec = inquiry.spec(ring.workload)
        trials = inquiry.lab.trials_of(spec)
        rate = 0.9 if ring.workload.provokers and not best else inquiry.count(best).rate if best else None
        has_died = any(_has_died(inquiry, ring.workload, trial) for trial in trials)
        hope = partial(chance, ring.prior, len(trials), rate)
        if has_died or (hope() > _HOPELESS and len(trials) < _most_tries(inquiry, best)):
            says = None if trials else f"Running {describe_workload(ring.workload, inquiry.death.test)}."
            hit = 1 if has_died else hope(_at_once(inquiry, ring.workload))
            worth = _WORTH * hit / (1 if ring.is_smallest or has_died else 1 + _NARROWING * hit)
            run = partial(_try, inquiry, ring.workload, len(trials))
            yield Step("reproducer", run, worth, inquiry.seconds(spec), says, (ring.workload, len(trials)))
    if best is None and (trials := inquiry.lab.trials_of(inquiry.spec(everything := whole(inquiry.target)))):
        seen = count_in(trials, inquiry.death)
        if not seen.deaths and len(trials) > 1:
            yield Step("reproducer", lambda: [Measured(workload=everything, count=seen)], detail=len(trials))


def _at_once(inquiry: Inquiry, workload: Workload) -> int:
    """The whole command may use every core by itself."""
    return 1 if workload.tests is None else inquiry.lab.width


def _most_tries(inquiry: Inquiry, best: Reproducer | None) -> int:
    """Beside a flaky reproducer, a smaller one saves so much that it gets the benefit of the doubt."""
    if best is None:
        return PATIENCE
    return inquiry.tries_to_die(best) * (1 if inquiry.count(best).is_steady else 2)


def rings_of(inquiry: Inquiry) -> tuple[Ring, ...]:
    """Around the victim, and the tests that the evidence so far points to."""
    others = [each.death for each in inquiry.known.all(AlsoSeen) if each.death.test and not each.death.bug]
    intruders = [] if may_be_damage(inquiry.death) else [str(death.test) for death in others]
    return rings(inquiry.target, suspects_of(inquiry), tuple(intruders))


def suspects_of(inquiry: Inquiry) -> tuple[str, ...]:
    """The likeliest first."""
    known, cleared = inquiry.known, [each.death.bug for each in inquiry.known.all(AlsoSeen)]
    bugs = [each.bug for each in known.all(MemoryBug) if each.bug not in cleared]
    tests = [site.test for bug in bugs for site in (bug.freed, bug.used) if site]
    tests += [each.test for each in known.all(Explanation) if not isinstance(each, MemoryBug)]
    tests += [each.test for each in inquiry.death.suspects]
    if may_be_damage(inquiry.death):  # damage may kill the test that does it in one run, and a later test in the next
        tests += [each.death.test for each in known.all(AlsoSeen) if not each.death.bug]
    return tuple(test for test in dict.fromkeys(tests) if test and test not in inquiry.target.victim)


def cheapest(inquiry: Inquiry, target: Target) -> tuple[str, ...] | None:
    """The tests of a workload in which that target dies, for a search that will run it many times."""
    inner = Inquiry(inquiry.lab, inquiry.store, target)
    Planner(inner, [steps], until=lambda: inner.known.reproducer).run()
    found = inner.known.reproducer
    return found.workload.tests if found and not found.workload.provokers else None


def _arms(inquiry: Inquiry, best: Reproducer | None) -> Iterator[Ring]:
    """With a reproducer at hand, only much better ones."""
    around = rings_of(inquiry)
    if best is None:
        earlier = inquiry.earlier.workload if inquiry.earlier else None
        if earlier and (earlier.tests is not None or earlier.provokers) and not earlier.check:
            yield Ring(earlier, 0.95, is_smallest=earlier.tests is not None)
        yield from around
        for ring in around[:2]:
            if len(inquiry.lab.trials_of(inquiry.spec(ring.workload))) >= _SAMPLE:
                yield from _provoked(inquiry, ring)
        return
    price, tests = inquiry.spec_of(best).seconds, best.workload.tests
    unprovoked = replace(best.workload, provokers=())
    if inquiry.count(best).rate < 0.5 and 2 * inquiry.spec(unprovoked).seconds < price:
        yield Ring(unprovoked, 0.6)  # the provoker is slow, and it may have died by chance under it
    for ring in around:
        ours = ring.workload.tests
        is_fewer = ours is not None and (tests is None or len(ours) < len(tests))
        if is_fewer and (tests is None or ring.is_smallest or 2 * inquiry.spec(ring.workload).seconds < price):
            yield ring._replace(workload=replace(ring.workload, provokers=best.workload.provokers))


def _provoked(inquiry: Inquiry, ring: Ring) -> Iterator[Ring]:
    for name, provoker in PROVOKERS.items():
        if (suits := provoker.suits(inquiry.death)) and (ring.workload.tests or not provoker.needs_tests):
            workload = replace(ring.workload, provokers=(name,))
            yield ring._replace(workload=workload, prior=suits * ring.prior * _NEEDS_PROVOKING)


def _has_died(inquiry: Inquiry, workload: Workload, trial: Trial) -> bool:
    if not trial.deaths or workload.tests is None:
        return death_in(trial, inquiry.death) is not None
    return BlameOracle(inquiry.lab, "", inquiry.death, inquiry.spec).death_in(workload, trial) is not None


def _try(inquiry: Inquiry, workload: Workload, tried: int) -> Iterator[Fact]:
    lab, death, spec = inquiry.lab, inquiry.death, inquiry.spec(workload)
    has_died = partial(_has_died, inquiry, workload)
    try:
        trial = lab.look(spec, tried + _at_once(inquiry, workload), has_died)
    except Invalid:
        if workload.tests is None:
            raise
        return  # the runner does not take these tests apart, and a wider workload follows
    if not has_died(trial):
        if workload.tests is None and (flaw := missed_turn(spec, trial, death)) and flaw.kind != "intruder":
            raise Invalid(trial, spec, flaw)
        yield from _intruders(inquiry, workload)
        return
    yield (found := inquiry.reproducer(workload))
    if is_narrow(inquiry.target, workload) and workload.tests == inquiry.target.victim:
        yield Order(verdict="alone", victim=death.test, count=found.count, command=found.command)
    if _SAMPLE * spec.seconds < lab.seconds_left / 10:
        lab.sample(spec, _SAMPLE)
        yield inquiry.reproducer(workload)


def _intruders(inquiry: Inquiry, workload: Workload) -> Iterator[AlsoSeen]:
    """The earlier tests that keep dying before the victim's turn."""
    spec, told = inquiry.spec(workload), [each.death for each in inquiry.known.all(AlsoSeen)]
    early = [t.deaths[0] for t in inquiry.lab.trials_of(spec) if t.deaths and missed_turn(spec, t, inquiry.death)]
    times = Counter(death.test for death in early)
    for death in {death.test: death for death in early if death.test and times[death.test] > 1}.values():
        if not any(other.test == death.test and is_same_bug(other, death) for other in told):
            yield AlsoSeen(death=death)
