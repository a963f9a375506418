"""Makes a reproducer die nearly every time. Each provoker gets a few trials, and more only while it delivers.

Every later comparison provokes both its sides, so a death that the provoker itself causes can be cured by nothing.
"""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.provokers import LOOP_SECONDS, PROVOKERS
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import count_in, death_in
from whydied.experiment.workload import testing_time
from whydied.model.facts import Fact, Provoked, Reproducer

_SURE = 0.7
_GLANCE, _SAMPLE, _MEASURE = 2, 6, 8
_GAIN = 0.6
"""A provoker is kept if comparisons take at most this share of the time with it."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best is None or best.workload.provokers or inquiry.known.remedy:
        return
    seen, tests = inquiry.count(best), best.workload.tests
    if seen.is_steady or seen.rate > _SURE:
        return
    for name, provoker in PROVOKERS.items():
        workload = replace(best.workload, provokers=(name,))
        spec = inquiry.spec(workload, best.death)
        is_too_long = spec.run.conditions.loop and testing_time(inquiry.target, tests or ()) > LOOP_SECONDS / 2
        is_of_no_use = (provoker.needs_tests and not tests) or is_too_long or (workload.check and "MALLOC" in name)
        if (suits := provoker.suits(inquiry.death)) and not is_of_no_use:
            run = partial(_try, inquiry, best, name)
            says = f"It dies only sometimes, so trying it with {name}."
            yield Step("provoke", run, suits * (1 - seen.rate), inquiry.seconds(spec, _GLANCE), says, workload)


def _try(inquiry: Inquiry, plain: Reproducer, name: str) -> Iterator[Fact]:
    lab, workload = inquiry.lab, replace(plain.workload, provokers=(name,))
    spec = inquiry.spec(workload, plain.death)
    try:
        for trials in range(_GLANCE, _SAMPLE + 1, _GLANCE):
            lab.look(spec, trials, until=lambda _: False)
            seen = count_in(lab.trials_of(spec), plain.death)
            if 2 * seen.deaths < seen.trials:
                return
    except Invalid:
        return
    if any(trial.deaths and not death_in(trial, plain.death) for trial in lab.trials_of(spec)):
        return  # it brings deaths of its own
    lab.look(inquiry.spec_of(plain), _MEASURE, until=lambda _: False)
    provoked = inquiry.reproducer(workload, plain.death)
    if inquiry.seconds_to_compare(provoked) < _GAIN * inquiry.seconds_to_compare(plain):
        yield Provoked(counts=((name, seen),), plain=inquiry.count(plain), best=name, command=provoked.command)
        yield provoked
