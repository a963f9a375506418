"""`verify`: whether a change fixed a death. It compares two commands, or today's code with a stored run."""

import dataclasses
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from whydied.diagnose.identity import is_same_bug
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.since import since
from whydied.experiment.target import Target
from whydied.experiment.trials.compare import Arm
from whydied.experiment.trials.lab import Invalid, Standing
from whydied.experiment.trials.oracle import TrialOracle, count_in
from whydied.experiment.workload import spec_of, whole
from whydied.model.facts import Count, Flaw, Note, Verified
from whydied.model.finding import Verdict
from whydied.model.trial import Known, Trial, TrialSpec
from whydied.report.facts.notes import describe_workload
from whydied.search.comparison import Comparison
from whydied.search.oracle import PATIENCE, dies
from whydied.search.statistics import clean_runs_needed, fisher, times_rarer

MOST_RARER = 10**4
RARER = 10.0
"""By default, a death is called fixed once it is shown to be at least this many times rarer."""
RARER_BY_COUNTS = 2.0
"""The same for counts from CI, where each further run is a whole job."""
_GLANCE = 6
_AFTER: Arm = "changed"
_VERDICTS: dict[str, Verdict] = {"shown": "fixed", "quiet": "not-reproduced"}


class _Commands(TrialOracle[Arm]):
    """Any death counts, even a new one. Each test that dies before the change must be put to the test after it."""

    def __init__(self, inquiry: Inquiry, before: TrialSpec, after: TrialSpec) -> None:
        super().__init__(inquiry.lab, "verify", None, lambda arm: before if arm == "control" else self._watching(after))
        self.victims: tuple[str, ...] = (before.victim,) if before.victim else ()
        self.are_watched = True

    def __call__(self, designs: Sequence[Arm]) -> list[bool]:
        died = super().__call__(designs)
        seen = {
            death.test for trial in self.of("control") if not trial.unprobed for death in trial.deaths if death.test
        }
        self.are_watched = seen <= set(self.victims) and (self.are_watched or "changed" in designs)
        self.victims = tuple(sorted(seen.union(self.victims)))
        return died

    def of(self, arm: Arm) -> list[Trial]:
        return [trial for (design, _), trial in zip(self.log, self.trials, strict=True) if design == arm]

    def flaw(self, design: Arm, spec: TrialSpec, trial: Trial) -> Flaw | None:
        flaws = (Flaw(excuse, f"{test}, which died before the change,") for test, excuse in trial.untested.items())
        return None if trial.deaths else next(flaws, None)

    def is_lasting(self, flaw: Flaw) -> bool:
        return True

    def _watching(self, after: TrialSpec) -> TrialSpec:
        return replace(after, watched=self.victims) if self.victims else after


def verify(inquiry: Inquiry, after: Target, rarer: float, earlier: tuple[Target, Known] | None) -> Verified:
    """`earlier` is an investigation of the same command, whose reproducer is compared in its place."""
    lab, both = inquiry.lab, (inquiry.target.trial(), after.trial())
    short = None
    if earlier and inquiry.is_width_free:
        lab.choose_width(earlier[0])

    with lab.until_stopped():
        short = _reproducers(inquiry, after, *earlier) if earlier else None
    commands = _Commands(inquiry, *(short or both))
    comparison = Comparison[Arm]("control", ["changed"], count_in(lab.trials_of((short or both)[0]), None), rarer=rarer)
    outcome, last = "undecided", None
    lab.say(f"Running {'the known reproducer under ' if short else ''}the two commands in random turns.")
    with lab.until_stopped():
        lab.believe = lambda: Standing("comparing", comparison.remaining)
        verdict = comparison.run(commands, lab.random("verify"), lab.errors)
        if not commands.of("control"):  # no verdict without knowing that it can even start
            commands(["control"])
        if verdict == "shown" and not commands.are_watched:
            commands(["changed"])
        if verdict == "shown" and short:
            last = lab.run([both[1]])[0]
        outcome = verdict
    before, changed = commands.of("control"), [*commands.of("changed"), *([last] if last and last.deaths else [])]
    new = count_in(changed, None)
    return Verified(
        verdict="not-fixed" if new.deaths else _VERDICTS.get(outcome, "inconclusive"),
        before=count_in(before, None),
        after=new,
        p_value=1.0 if new.deaths else comparison.p_value,
        rarer=0 if new.deaths else comparison.times_rarer,
        failure=None if new.deaths else _failure_instead(before, changed, commands.victims),
        notes=(*_caveats(before, changed), *([Note("reproducer", (inquiry.command(short[0]),))] if short else [])),
    )


def verify_run(inquiry: Inquiry, rarer: float) -> Verified:
    """The old code is gone, so this has no control. The number of trials is fixed beforehand, and a death ends them."""
    lab, known, everything = inquiry.lab, inquiry.earlier, whole(inquiry.target)
    workload, death = (known.workload, known.death) if known else (everything, inquiry.death)
    before, spec = Count(*known.count) if known else Count(), inquiry.spec(workload, death)
    wanted = clean_runs_needed(*before, rarer, lab.confidence) if before.deaths else PATIENCE
    commands, last = _Commands(inquiry, spec, spec), None
    lab.say(f"Running {describe_workload(workload, inquiry.death.test)}, up to {wanted:,} times.")
    with lab.until_stopped():
        lab.believe = lambda: Standing("no death so far", wanted - len(commands.log))
        if not dies(commands, _AFTER, wanted) and workload != everything:
            last = lab.run([inquiry.spec(everything)])[0]
    trials = [*commands.trials, *([last] if last and last.deaths else [])]
    after, found = count_in(trials, None), since(inquiry.target)
    deaths = [each for trial in trials for each in trial.deaths]
    notes = [Note("since", (found,)) if found else Note("unchanged")]
    if not deaths:
        notes.append(Note("earlier-rate" if before.deaths else "no-earlier-rate"))
        notes += [Note("known-reproducer", (inquiry.command(spec),))] if last else []
    elif not any(is_same_bug(old, deaths[0]) for old in (death, inquiry.death)):
        notes.append(Note("new-death", (deaths[0].summary,)))
    notes += [Note("warning", (warning,)) for each in deaths[:1] for warning in each.related_warnings]
    is_measured = before.deaths and not deaths
    return Verified(
        verdict="not-fixed" if deaths else "inconclusive" if lab.stopped else "fixed",
        before=before,
        after=after,
        p_value=fisher(*before, *after) if is_measured else 1.0,
        rarer=times_rarer(before.deaths, after.trials / before.trials, lab.confidence) if is_measured else 0,
        failure=None if deaths or not trials else _failure_instead([], trials, commands.victims),
        notes=tuple(notes),
    )


def verify_counts(before: Count, after: Count, confidence: float, rarer: float) -> Verified:
    """From runs that have already happened. The p-value is Fisher's."""
    can_compare = before.deaths and not after.deaths
    missing = max(clean_runs_needed(*before, rarer, confidence) - after.trials, 0) if can_compare else 0
    verdict: Verdict = "inconclusive" if missing else "fixed"
    if not can_compare:
        verdict = "not-fixed" if after.deaths else "not-reproduced"
    return Verified(
        verdict=verdict,
        before=before,
        after=after,
        p_value=fisher(*before, *after),
        rarer=times_rarer(before.deaths, after.trials / before.trials, confidence) if can_compare else 0,
        notes=(Note("clean-runs", (missing,)),) if missing else (),
    )


def _reproducers(inquiry: Inquiry, after: Target, run: Target, known: Known) -> tuple[TrialSpec, TrialSpec] | None:
    """Both commands cut down to it, if it still dies, and the change is not one to which tests run or where."""
    if known.workload.tests is None and not known.workload.provokers:
        return None
    if after.spec.survival != inquiry.target.spec.survival or after.spec.replay != inquiry.target.spec.replay:
        return None
    old, new = (
        spec_of(dataclasses.replace(run, given=each.given), known.workload, known.death)
        for each in (inquiry.target, after)
    )
    with suppress(Invalid):
        if old != new and dies(TrialOracle(inquiry.lab, "glance", known.death, lambda _: old), None, _GLANCE):
            inquiry.lab.look(new)
            return old, new
    return None


def _failure_instead(before: list[Trial], after: list[Trial], victims: tuple[str, ...]) -> Flaw | None:
    """How a test that died now always fails, unless tests failed before the change as well."""
    if any(trial.failed for trial in before if not trial.deaths) or not all(trial.failing for trial in after):
        return None
    return next(
        (Flaw("fails", test, each.failing[test]) for each in after for test in victims if test in each.failing), None
    )


def _caveats(before: list[Trial], after: list[Trial]) -> list[Note]:
    """What the change does beside ending the death."""
    known = {death.fingerprint for trial in before for death in trial.deaths}
    new = [death for trial in after for death in trial.deaths[:1] if known and death.fingerprint not in known]
    notes = [Note("new-death", (death.summary,)) for death in new[:1]]
    completed = [trial for trial in after if not trial.deaths]
    if completed and max(trial.tests for trial in completed) < max((trial.tests for trial in before), default=0):
        notes.append(Note("fewer-tests"))
    if any(trial.failed for trial in completed):
        notes.append(Note("failures"))
    return notes
