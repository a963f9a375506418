"""The comparison behind every causal claim: a control that dies, and the same with one change, in random turns."""

import math
import re
from typing import Literal

from msgspec.structs import replace

from whydied.diagnose.identity import is_same_bug, may_be_damage, racing_lines
from whydied.experiment.trials.lab import Invalid, Lab, Paused, Standing, design_of
from whydied.experiment.trials.oracle import CureOracle, count_in, death_in
from whydied.experiment.trials.witness import RELEASES, Call, missed_call
from whydied.model.death import Death
from whydied.model.facts import WORKAROUNDS, Change, ChangeKind, Compared, Count, Flaw, FlawKind, Outcome
from whydied.model.signals import CRASHES
from whydied.model.trial import Trial, TrialSpec, Workload
from whydied.search.comparison import Comparison, rounds_needed
from whydied.search.oracle import dies

Arm = Literal["control", "changed"]

_CHANGED: Arm = "changed"
_DEATHS_DUE = 2.7
"""A change is compared only if it first survives the trials in which this many deaths were due."""
_MOST_SCREENS = 40
_LIKELY_CURES: tuple[ChangeKind, ...] = ("padding",)
"""These undo a fault that has been seen. A long screen would mostly be paid for nothing, so theirs is one batch."""
_BATCHES = 3
"""A long comparison asks for this many batches at once, so that no core waits for a trial that hangs."""
_MAY_RAISE: tuple[ChangeKind, ...] = ("upgrade", "requirement", "python", "bounds")
"""Under these, a call that crashed may rightly raise an exception."""
_AFTER_AN_EXCEPTION: tuple[FlawKind, ...] = ("fails", "is skipped", "does not get past its setup")
_ANOTHER_INTERFACE = re.compile(
    r"(Attribute|Import|ModuleNotFound|Name)Error|TypeError: .*(keyword|positional) argument"
)


class Arms(CureOracle[Arm]):
    """The two sides of one comparison."""

    def __init__(
        self, lab: Lab, purpose: str, reference: Death | None, control: TrialSpec, changed: TrialSpec, may_raise: bool
    ) -> None:
        super().__init__(lab, purpose, reference, {"control": control, "changed": changed}.__getitem__)
        self.may_raise = may_raise and not (reference and racing_lines(reference))
        self.raised: Flaw | None = None

    def is_changed(self, design: Arm) -> bool:
        return design == "changed"

    def flaw(self, design: Arm, spec: TrialSpec, trial: Trial) -> Flaw | None:
        flaw = super().flaw(design, spec, trial)
        if design == "control" or self.death_in(design, trial):
            return flaw
        if trial.deaths and self._is_background(trial.deaths[0]):
            return flaw and Flaw("intruder", trial.deaths[0].test, spec.victim)
        # Damage that has only moved kills a later test, or the shutdown.
        moved = next((death for death in trial.deaths if death.signal in CRASHES and may_be_damage(death)), None)
        if moved and not flaw and self.reference and may_be_damage(self.reference):
            return Flaw("dies-otherwise", moved.test, moved.summary)
        if (
            flaw
            and flaw.kind in _AFTER_AN_EXCEPTION
            and self.may_raise
            and not _ANOTHER_INTERFACE.match(flaw.detail or "")
        ):
            self.raised = flaw
            return None
        return flaw

    def _is_background(self, death: Death) -> bool:
        """Another bug, which strikes the control too."""
        seen = (other for trial in self._lab.trials_of(self.build("control")) for other in trial.deaths)
        return any(is_same_bug(other, death) for other in seen)


def compare(
    lab: Lab, workload: Workload, control: TrialSpec, reference: Death, change: Change, call: Call, *, screen_only: bool
) -> Compared:
    """Raises Paused or Stopped.

    The change is first tried by itself, since one death refutes it at no cost to the error budget. With `screen_only`
    that is all, and a change that survives is `undecided`.
    """
    changed = replace(change.apply(control), watched=call.tests)
    purpose = f"compare {design_of(control)} {design_of(changed)}"
    own = set(map(id, lab.trials_of(control, purpose)))
    seen = count_in((trial for trial in lab.trials_of(control) if id(trial) not in own), reference)
    screen, arms = (Arms(lab, each, reference, control, changed, change.kind in _MAY_RAISE) for each in ("", purpose))
    verdict: Outcome = "undecided"
    p_value = flaw = None
    screens = min(screens_needed(seen), lab.width if change.kind in _LIKELY_CURES else _MOST_SCREENS)
    try:
        if dies(screen, _CHANGED, screens):
            verdict = "persists"
        elif (
            flaw := missed_call(lab, control, changed, change.kind, call, screen.raised, is_steady=seen.is_steady)
        ) and change.kind not in WORKAROUNDS:
            verdict = "invalid"
        elif change.kind in RELEASES and (file := _file_that_cures(lab, control, changed, reference, seen)):
            verdict, flaw = "invalid", Flaw("rewrites", file)
        elif not screen_only:
            arms.may_raise = screen.raised is not None
            if lab.width > 1 and not (seen.is_steady or lab.counts_trials):
                arms.width *= _BATCHES
            comparison = Comparison[Arm]("control", ["changed"], seen)
            lab.believe = lambda: Standing("comparing", comparison.remaining)
            try:
                with lab.until_stopped():  # its trials so far are still a lead
                    outcome = comparison.run(arms, lab.random(purpose), lab.errors, purpose)
                    verdict = "cured" if outcome == "shown" else "persists" if outcome == "refuted" else "undecided"
            except Paused as pause:
                pause.seconds_to_go = comparison.remaining * lab.price(changed) / lab.width
                raise
            p_value = comparison.p_value
    except Invalid as invalid:
        verdict, flaw = "different" if invalid.flaw.kind == "dies-otherwise" else "invalid", invalid.flaw
    finally:
        lab.believe = None
    counted = arms if arms.log else screen
    return Compared(
        change=change,
        verdict=verdict,
        workload=workload,
        control=arms.count("control".__eq__) if arms.log else seen,
        changed=counted.count("changed".__eq__),
        p_value=p_value if verdict == "cured" else None,
        flaw=flaw or screen.raised or arms.raised,
        has_lapsed=any(each.kind == "failed" for trial in lab.trials_of(changed) for each in trial.observations),
    )


def _file_that_cures(lab: Lab, control: TrialSpec, changed: TrialSpec, reference: Death, seen: Count) -> str | None:
    """Another release may only rewrite a damaged cache. The control then survives too, if it runs after the change."""
    files = [file for trial in lab.trials_of(changed) for file in trial.rewritten]
    if not files:
        return None
    after = replace(control, first=changed, seconds=2 * control.seconds)
    last = lab.look(after, 2 * screens_needed(seen), lambda trial: death_in(trial, reference))
    return None if death_in(last, reference) else files[0]


def screens_needed(seen: Count) -> int:
    if seen.is_steady and seen.trials > 2:
        return 1
    return min(math.ceil(_DEATHS_DUE / -math.log1p(-seen.rate)), _MOST_SCREENS)


def trials_needed(lab: Lab, seen: Count) -> int:
    """For a comparison that ends in a cure."""
    return screens_needed(seen) + 2 + 2 * rounds_needed(seen.rate, lab.errors.next)
