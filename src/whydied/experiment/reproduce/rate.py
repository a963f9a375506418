"""How often does it die?"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from whydied.experiment.inquiry import Inquiry
from whydied.experiment.trials.lab import Invalid, Standing
from whydied.experiment.trials.oracle import TrialOracle
from whydied.experiment.workload import whole
from whydied.model.death import Death
from whydied.model.facts import Flaw, Measured, Note
from whydied.model.trial import Trial, TrialSpec, Workload
from whydied.search.oracle import PATIENCE

_SAMPLE = 20
"""Trials of each workload. The number is fixed beforehand, which keeps the interval exact."""


class Repeats(TrialOracle[None]):
    """Trials of one spec. A victim that is skipped would dilute the rate."""

    def flaw(self, design: None, spec: TrialSpec, trial: Trial) -> Flaw | None:
        is_skipped = trial.victim == "skipped" and not self.death_in(design, trial)
        return Flaw("is skipped", spec.victim) if is_skipped else super().flaw(design, spec, trial)

    def measure(self, trials: int) -> None:
        """Runs exactly that many more, and counts those that are valid."""
        spec, total = self.build(None), len(self.log) + len(self.void) + trials
        with self._lab.until_stopped():
            self._lab.believe = lambda: Standing("measuring its rate", total - len(self.log) - len(self.void))
            while missing := total - len(self.log) - len(self.void):
                for trial in self._lab.run([spec] * self._lab.batch(missing), self._cursor):
                    if flaw := self.flaw(None, spec, trial):
                        self.void.append(flaw)
                    else:
                        self.note(None, trial)


def find_rate(inquiry: Inquiry, trials: int | None) -> Measured:
    """With `trials`, exactly that many runs of the whole command. Otherwise the cheapest workload that dies."""
    everything, notes = whole(inquiry.target), list[Note]()
    for workload, death in () if trials else _shorter(inquiry):
        with suppress(Invalid):
            found = _measure(inquiry, workload, death, _SAMPLE, notes)
            if found.count.deaths or inquiry.lab.stopped:
                return found
            notes = [*notes, Note("survived", (found.count.trials, workload, inquiry.death.test))]
    return _measure(inquiry, everything, inquiry.target.death, trials or _SAMPLE, notes, 0 if trials else PATIENCE)


def _shorter(inquiry: Inquiry) -> Iterator[tuple[Workload, Death]]:
    """Cheapest first. Some deaths need the other workers, or something that a script does."""
    target, earlier = inquiry.target, inquiry.earlier
    if earlier and earlier.workload != whole(target):
        yield earlier.workload, earlier.death
    if target.journal and target.victim:
        yield Workload(tests=target.victim, files=()), inquiry.death
    if target.journal and (target.history or target.victim):
        yield Workload(tests=(*target.history, *target.victim)), inquiry.death


def _measure(
    inquiry: Inquiry, workload: Workload, death: Death | None, trials: int, notes: list[Note], or_else: int = 0
) -> Measured:
    """`or_else` is the number of trials to go on to if none has died."""
    lab, spec = inquiry.lab, inquiry.spec(workload, death)
    oracle = Repeats(lab, "rate", death, lambda _: spec)
    oracle.measure(trials)
    if or_else and oracle.log and not oracle.count().deaths:
        oracle.measure(or_else - trials)
    kinds = [{death.fingerprint: death for death in trial.deaths} for trial in oracle.trials]
    examples = {fingerprint: death for each in reversed(kinds) for fingerprint, death in each.items()}
    times = Counter(fingerprint for each in kinds for fingerprint in each)
    return Measured(
        workload=workload,
        count=oracle.count(),
        command=inquiry.command(spec),
        forms=tuple((examples[fingerprint], number) for fingerprint, number in times.most_common()),
        notes=(*notes, *oracle.notes()),
        is_open=bool(lab.stopped) or not oracle.log,
    )
