"""Makes a reproducer die nearly every time. The provokers are the arms of a bandit, each with the belief that it helps.

Every later comparison provokes both its sides, so a death that the provoker itself causes can be cured by nothing.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from msgspec.structs import replace

from whydied.diagnose.identity import may_be_damage, racing_lines
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.provokers import LOOP_SECONDS, PROVOKERS
from whydied.experiment.trials.compare import trials_needed
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import count_in, death_in
from whydied.experiment.workload import testing_time
from whydied.model.facts import CleanCheck, Count, Fact, Provoked, Reproducer
from whydied.model.trial import Trial, TrialSpec

_SURE = 0.7
_CHANCE = 0.35
"""A reproducer that was found under a provoker, and dies no more often than this, may owe nothing to it."""
_GLANCE, _STEADY, _MEASURE, _MOST_TRIALS = 2, 3, 8, 12
_QUICK = 5.0
"""Seconds. A whole suite that takes longer is narrowed before its rate is measured."""
_LIFTS = (0.9, 0.4)
"""The shares of the survivals that a provoker turns into deaths, if it helps at all."""
_HOPELESS, _CONVINCED = 0.03, 0.93
_GAIN = 0.6
"""A provoker is kept if comparisons take at most this share of the time with it."""
_DOUBT = 0.7
"""Some deaths yield to no provoker, so each that is tried in vain leaves this share of the hope for the next."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best is None or inquiry.known.remedy:
        return
    seen, spec = inquiry.count(best), inquiry.spec_of(best)
    if best.workload.provokers and (seen.rate > _CHANCE or inquiry.known.latest(Provoked)):
        return
    is_quick = best.workload.tests is not None or best.workload.is_script or spec.seconds < _QUICK
    if seen.is_steady and seen.trials < _STEADY and is_quick and 10 * spec.seconds < inquiry.lab.seconds_left:
        # A comparison that begins on one lucky death may take ten times its price.
        yield Step("provoke", partial(_measure, inquiry, spec), 10, inquiry.seconds(spec), detail=best.workload)
    if seen.is_steady or seen.rate > _SURE:
        return
    arms = (_Arm(inquiry, best, name) for name in PROVOKERS if name not in best.workload.provokers)
    counts, ahead = {arm: arm.seen for arm in arms}, _comparisons_ahead(inquiry, best)
    in_vain = sum(trials > 2 * deaths for deaths, trials in counts.values())
    for arm, (deaths, trials) in counts.items():
        if trials <= _MOST_TRIALS and (helps := arm.belief) > _HOPELESS and (saving := arm.most_saving) > 0:
            says = None if trials else f"It dies only sometimes, so trying it with {arm.name}."
            worth = ahead * helps * saving * (1 if deaths else _DOUBT**in_vain)
            detail = arm.name, bool(best.workload.check), trials
            yield Step("provoke", arm.pull, worth, inquiry.seconds(arm.spec, _GLANCE), says, detail)


def _measure(inquiry: Inquiry, spec: TrialSpec) -> list[Fact]:
    inquiry.lab.sample(spec, _STEADY)
    return []


def _comparisons_ahead(inquiry: Inquiry, best: Reproducer) -> float:
    """Those that would run on this reproducer. The checker's takes its place, if the checker finds the bug."""
    death, known = inquiry.death, inquiry.known
    is_checked = best.workload.check or known.latest(CleanCheck) or racing_lines(death)
    return 0.6 if may_be_damage(death) and not is_checked else 1.5 if known.explanation else 3


class _Arm:
    """One provoker on the reproducer. What it did for earlier reproducers counts too."""

    def __init__(self, inquiry: Inquiry, plain: Reproducer, name: str) -> None:
        self._inquiry, self._plain, self.name = inquiry, plain, name
        self._workload = replace(plain.workload, provokers=(name,))
        self.spec = inquiry.spec(self._workload, plain.death)

    @property
    def seen(self) -> Count:
        return count_in(self._trials(), self._plain.death)

    @property
    def belief(self) -> float:
        """That it makes the death far more common. None is left once it has brought a death of its own."""
        if any(trial.deaths and not death_in(trial, self._plain.death) for trial in self._trials()):
            return 0
        return belief(self._suits(), self.seen, self._inquiry.count(self._plain).rate)

    @property
    def most_saving(self) -> float:
        """The share of a comparison's time, if it always died. One that turns a quick crash into a hang saves none."""
        steady = self._inquiry.seconds(self.spec, trials_needed(self._inquiry.lab, Count(_MEASURE, _MEASURE)))
        return 1 - steady / self._inquiry.seconds_to_compare(self._plain)

    def pull(self) -> Iterator[Fact]:
        inquiry, lab, plain = self._inquiry, self._inquiry.lab, self._plain
        if not self._is_convincing():
            try:
                lab.sample(self.spec, len(lab.trials_of(self.spec)) + _GLANCE)
            except Invalid:
                return
        if not self._is_convincing():
            return
        provoked = inquiry.reproducer(self._workload, plain.death)

        def is_gain() -> bool:
            return inquiry.seconds_to_compare(provoked) < _GAIN * inquiry.seconds_to_compare(plain)

        if not is_gain():  # a few lucky trials may have flattered it as it is
            lab.sample(inquiry.spec_of(plain), _MEASURE)
        if is_gain():
            bare = inquiry.spec(replace(plain.workload, provokers=()), plain.death)
            lab.sample(bare, _GLANCE)
            seen = count_in(lab.trials_of(bare), plain.death) if plain.workload.provokers else inquiry.count(plain)
            yield Provoked(counts=((self.name, provoked.count),), plain=seen, best=self.name, command=provoked.command)
            yield provoked

    def _is_convincing(self) -> bool:
        here = count_in(self._inquiry.lab.trials_of(self.spec), self._plain.death)
        return here.deaths > 1 and self.belief > _CONVINCED

    def _trials(self) -> list[Trial]:
        inquiry, plain = self._inquiry, self._plain
        alike = (each.workload for each in inquiry.known.all(Reproducer) if each.workload.check == plain.workload.check)
        workloads = {replace(each, provokers=(self.name,)) for each in alike}
        return [trial for each in workloads for trial in inquiry.lab.trials_of(inquiry.spec(each, plain.death))]

    def _suits(self) -> float:
        provoker, workload, death = PROVOKERS[self.name], self._workload, self._inquiry.death
        timed = [test for test in workload.tests or () if test != death.test or death.cause != "hang"]
        is_too_long = self.spec.run.conditions.loop and testing_time(self._inquiry.target, timed) > LOOP_SECONDS / 2
        if (provoker.needs_tests and not workload.tests) or is_too_long or (workload.check and "MALLOC" in self.name):
            return 0
        # The report of an overflow shows the whole of it. Any thread may have had a part in a free.
        found = self._inquiry.known.suspected_bug
        return provoker.suits(found.seen_in.death if found and found.seen_in and not found.bug.freed else death)


def belief(prior: float, seen: Count, plain_rate: float) -> float:
    """That a provoker helps, after these trials with it."""

    def likelihood(rate: float) -> float:
        return rate**seen.deaths * (1 - rate) ** (seen.trials - seen.deaths)

    helps = prior * fmean(likelihood(plain_rate + (1 - plain_rate) * lift) for lift in _LIFTS)
    return helps / (helps + (1 - prior) * likelihood(plain_rate))
