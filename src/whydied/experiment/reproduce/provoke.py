"""Makes a reproducer die nearly every time. Each provoker gets a few trials, and more only while it delivers.

Every later comparison provokes both its sides, so a death that the provoker itself causes can be cured by nothing.
"""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose.identity import may_be_damage, racing_lines
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.provokers import LOOP_SECONDS, PROVOKERS
from whydied.experiment.trials.compare import trials_needed
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import count_in, death_in
from whydied.experiment.workload import testing_time
from whydied.model.facts import CleanCheck, Count, Fact, Provoked, Reproducer
from whydied.model.trial import TrialSpec

_SURE = 0.7
_GLANCE, _STEADY, _SAMPLE, _MEASURE = 2, 3, 6, 8
_MOST_SAVING = 3
"""A provoker that works shortens every later comparison, by up to this many times what is left."""
_DELIVERS = 10
"""The worth of going on with a provoker under which it has died."""
_GAIN = 0.6
"""A provoker is kept if comparisons take at most this share of the time with it."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best is None or best.workload.provokers or inquiry.known.remedy:
        return
    seen, tests = inquiry.count(best), best.workload.tests
    spec = inquiry.spec_of(best)
    if seen.is_steady and seen.trials < _STEADY and 10 * spec.seconds < inquiry.lab.seconds_left:
        # A comparison that begins on one lucky death may take ten times its price.
        yield Step("provoke", partial(_measure, inquiry, spec), _DELIVERS, inquiry.seconds(spec), detail=best.workload)
    if seen.is_steady or seen.rate > _SURE:
        return
    timed = [test for test in tests or () if test != inquiry.death.test or inquiry.death.cause != "hang"]
    is_checked = best.workload.check or inquiry.known.latest(CleanCheck) or racing_lines(inquiry.death)
    saving = trials_needed(inquiry.lab, seen) / trials_needed(inquiry.lab, Count(_SAMPLE, _SAMPLE)) - 1
    is_checkers_turn = may_be_damage(inquiry.death) and not is_checked
    saving = min(saving, _GAIN if is_checkers_turn else _MOST_SAVING)
    for name, provoker in PROVOKERS.items():
        workload = replace(best.workload, provokers=(name,))
        spec = inquiry.spec(workload, best.death)
        is_too_long = spec.run.conditions.loop and testing_time(inquiry.target, timed) > LOOP_SECONDS / 2
        is_of_no_use = (provoker.needs_tests and not tests) or is_too_long or (workload.check and "MALLOC" in name)
        if (suits := provoker.suits(inquiry.death)) and not is_of_no_use:
            run = partial(_try, inquiry, best, name)
            so_far = count_in(inquiry.lab.trials_of(spec), best.death)  # if the step was paused
            says = None if so_far.trials else f"It dies only sometimes, so trying it with {name}."
            worth = _DELIVERS if so_far.deaths else saving * suits
            yield Step("provoke", run, worth, inquiry.seconds(spec, _GLANCE), says, (name, bool(workload.check)))


def _measure(inquiry: Inquiry, spec: TrialSpec) -> list[Fact]:
    inquiry.lab.look(spec, _STEADY, until=lambda _: False)
    return []


def _try(inquiry: Inquiry, plain: Reproducer, name: str) -> Iterator[Fact]:
    lab, workload = inquiry.lab, replace(plain.workload, provokers=(name,))
    spec = inquiry.spec(workload, plain.death)
    try:
        for trials in range(_GLANCE, _SAMPLE + 1, _GLANCE):
            lab.look(spec, trials, until=lambda _: False)
            seen = count_in(lab.trials_of(spec), plain.death)
            if 2 * seen.deaths < seen.trials + (trials == _SAMPLE):  # of many provokers, one gets half by luck
                return
    except Invalid:
        return
    if any(trial.deaths and not death_in(trial, plain.death) for trial in lab.trials_of(spec)):
        return  # it brings deaths of its own
    provoked = inquiry.reproducer(workload, plain.death)

    def is_gain() -> bool:
        return inquiry.seconds_to_compare(provoked) < _GAIN * inquiry.seconds_to_compare(plain)

    if not is_gain():  # a few lucky trials may have flattered it as it is
        lab.look(inquiry.spec_of(plain), _MEASURE, until=lambda _: False)
    if is_gain():
        yield Provoked(counts=((name, seen),), plain=inquiry.count(plain), best=name, command=provoked.command)
        yield provoked
