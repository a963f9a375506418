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
_QUICK = 5.0
"""Seconds. A whole suite that takes longer is narrowed before its rate is measured."""
_DELIVERS = 10
"""The worth of going on with a provoker under which it has died."""
_GAIN = 0.6
"""A provoker is kept if comparisons take at most this share of the time with it."""
_DOUBT = 0.7
"""Some deaths yield to no provoker, so each that fails leaves this share of the hope for the next."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best is None or best.workload.provokers or inquiry.known.remedy:
        return
    seen, spec = inquiry.count(best), inquiry.spec_of(best)
    is_quick = best.workload.tests is not None or best.workload.is_script or spec.seconds < _QUICK
    if seen.is_steady and seen.trials < _STEADY and is_quick and 10 * spec.seconds < inquiry.lab.seconds_left:
        # A comparison that begins on one lucky death may take ten times its price.
        yield Step("provoke", partial(_measure, inquiry, spec), _DELIVERS, inquiry.seconds(spec), detail=best.workload)
    if seen.is_steady or seen.rate > _SURE:
        return
    arms = {name: inquiry.spec(replace(best.workload, provokers=(name,)), best.death) for name in PROVOKERS}
    so_far = {name: count_in(inquiry.lab.trials_of(spec), best.death) for name, spec in arms.items()}
    hope = _comparisons_ahead(inquiry, best) * _DOUBT ** sum(bool(each.trials) for each in so_far.values())
    for name, spec in arms.items():
        saving = _most_saving(inquiry, best, spec)
        if (suits := _suits(inquiry, best, name, spec)) and saving > 0:
            says = None if so_far[name].trials else f"It dies only sometimes, so trying it with {name}."
            worth = _DELIVERS if so_far[name].deaths else hope * suits * saving
            run, detail = partial(_try, inquiry, best, name), (name, bool(best.workload.check))
            yield Step("provoke", run, worth, inquiry.seconds(spec, _GLANCE), says, detail)


def _most_saving(inquiry: Inquiry, plain: Reproducer, provoked: TrialSpec) -> float:
    """The share of a comparison's time, if the provoked trial always died."""
    steady = inquiry.seconds(provoked, trials_needed(inquiry.lab, Count(_SAMPLE, _SAMPLE)))
    return 1 - steady / inquiry.seconds_to_compare(plain)


def _comparisons_ahead(inquiry: Inquiry, best: Reproducer) -> float:
    """Those that would run on this reproducer. The checker's takes its place, if the checker finds the bug."""
    death, known = inquiry.death, inquiry.known
    is_checked = best.workload.check or known.latest(CleanCheck) or racing_lines(death)
    return 0.6 if may_be_damage(death) and not is_checked else 1.5 if known.explanation else 3


def _suits(inquiry: Inquiry, best: Reproducer, name: str, spec: TrialSpec) -> float:
    provoker, tests, death = PROVOKERS[name], best.workload.tests, inquiry.death
    timed = [test for test in tests or () if test != death.test or death.cause != "hang"]
    is_too_long = spec.run.conditions.loop and testing_time(inquiry.target, timed) > LOOP_SECONDS / 2
    if (provoker.needs_tests and not tests) or is_too_long or (best.workload.check and "MALLOC" in name):
        return 0
    # The report of an overflow shows the whole of it. Any thread may have had a part in a free.
    found = inquiry.known.suspected_bug
    return provoker.suits(found.seen_in.death if found and found.seen_in and not found.bug.freed else death)


def _measure(inquiry: Inquiry, spec: TrialSpec) -> list[Fact]:
    inquiry.lab.sample(spec, _STEADY)
    return []


def _try(inquiry: Inquiry, plain: Reproducer, name: str) -> Iterator[Fact]:
    lab, workload = inquiry.lab, replace(plain.workload, provokers=(name,))
    spec = inquiry.spec(workload, plain.death)
    try:
        for trials in range(_GLANCE, _SAMPLE + 1, _GLANCE):
            lab.sample(spec, trials)
            seen = count_in(lab.trials_of(spec), plain.death)
            if 2 * seen.deaths < seen.trials + (trials == _SAMPLE):  # of many provokers, one gets half by luck
                return
            if _most_saving(inquiry, plain, spec) <= 0:  # as when it turns a quick crash into a hang
                return
    except Invalid:
        return
    if any(trial.deaths and not death_in(trial, plain.death) for trial in lab.trials_of(spec)):
        return  # it brings deaths of its own
    provoked = inquiry.reproducer(workload, plain.death)

    def is_gain() -> bool:
        return inquiry.seconds_to_compare(provoked) < _GAIN * inquiry.seconds_to_compare(plain)

    if not is_gain():  # a few lucky trials may have flattered it as it is
        lab.sample(inquiry.spec_of(plain), _MEASURE)
    if is_gain():
        yield Provoked(counts=((name, seen),), plain=inquiry.count(plain), best=name, command=provoked.command)
        yield provoked
