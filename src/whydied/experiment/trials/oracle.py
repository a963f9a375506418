"""What a trial shows about the death under study, and the oracles through which searches ask for trials.

A survival shows something only if the victim was put to the test, and a death only if it is the same bug.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from whydied.diagnose.identity import is_same_bug, racing_lines, strikes_anyone, variant
from whydied.experiment.trials.lab import Cursor, Invalid, Lab
from whydied.model.death import Death
from whydied.model.facts import Count, Flaw, Note
from whydied.model.trial import Trial, TrialSpec
from whydied.probe.plan import without_group

D = TypeVar("D")


def death_in(trial: Trial, reference: Death | None) -> Death | None:
    """The trial's death that is the bug under study. With no reference, any death is."""
    return next((death for death in trial.deaths if reference is None or is_same_bug(reference, death)), None)


def count_in(trials: Iterable[Trial], reference: Death | None) -> Count:
    died = [death_in(trial, reference) is not None for trial in trials]
    return Count(sum(died), len(died))


def missed_turn(spec: TrialSpec, trial: Trial, reference: Death | None) -> Flaw | None:
    """Why the absence of the death from this trial shows nothing."""
    was_oom_kill = reference and (reference.cause, reference.signal) == ("out-of-memory", "SIGKILL")
    if was_oom_kill and "--max-memory" in trial.approximations:
        return Flaw("no-cgroup")
    if spec.victim is not None:
        has_had_turn = trial.victim is not None or bool(_victims_deaths(spec, trial, reference))
    elif reference is not None and reference.phase == "shutdown":
        has_had_turn = not trial.deaths or any(d.phase == "shutdown" or d.role == "child" for d in trial.deaths)
    else:
        has_had_turn = True
    if has_had_turn:
        return None
    return Flaw("intruder", trial.deaths[0].test, spec.victim) if trial.deaths else Flaw("did not run", spec.victim)


def bad_ending(spec: TrialSpec, trial: Trial, reference: Death | None) -> Flaw | None:
    """How the tests that escaped the death under study ended, unless they ended well."""
    for death in _victims_deaths(spec, trial, reference):
        return Flaw("dies-otherwise", spec.victim, death.summary)
    for test, excuse in trial.untested.items():
        return Flaw(excuse, test)
    if trial.victim == "skipped":
        return Flaw("is skipped", spec.victim)
    tests = map(without_group, [*filter(None, [spec.victim]), *spec.watched])
    return next((Flaw("fails", test, trial.failing[test]) for test in tests if test in trial.failing), None)


def _victims_deaths(spec: TrialSpec, trial: Trial, reference: Death | None) -> list[Death]:
    if spec.victim is not None:
        return [death for death in trial.deaths if without_group(death.test or "") == without_group(spec.victim)]
    return [death for death in trial.deaths if reference and death.phase == reference.phase]


class TrialOracle(Generic[D]):
    """What a search asks: for each design, did the bug under study strike in a trial that was run for this purpose?

    A trial in which the victim had no turn is run again. `log` and `trials` hold only those that count.
    """

    patience = 8
    """So many void trials in a row are no accident."""

    def __init__(self, lab: Lab, purpose: str, reference: Death | None, build: Callable[[D], TrialSpec]) -> None:
        self._lab, self._cursor, self.reference, self.build = lab, Cursor(purpose), reference, build
        self.width = lab.width
        self.log: list[tuple[D, bool]] = []
        self.trials: list[Trial] = []
        self.void: list[Flaw] = []
        self._is_race = reference is not None and bool(racing_lines(reference))
        self._forms, self._others = Counter[str](), Counter[str]()

    def __call__(self, designs: Sequence[D]) -> list[bool]:
        """Raises Invalid, Paused or Stopped."""
        died: dict[int, bool] = {}
        tries = 0
        while waiting := [place for place in range(len(designs)) if place not in died]:
            tries += 1
            specs = [self.build(designs[place]) for place in waiting]
            for place, spec, trial in zip(waiting, specs, self._lab.run(specs, self._cursor), strict=True):
                if not (flaw := self.flaw(designs[place], spec, trial)):
                    died[place] = self.note(designs[place], trial)
                    continue
                self.void.append(flaw)
                if tries >= self.patience or self.is_lasting(flaw):
                    raise Invalid(trial, spec, flaw)
        return [died[place] for place in range(len(designs))]

    def death_in(self, design: D, trial: Trial) -> Death | None:
        return death_in(trial, self.reference)

    def flaw(self, design: D, spec: TrialSpec, trial: Trial) -> Flaw | None:
        return None if self.death_in(design, trial) else missed_turn(spec, trial, self.reference)

    def is_lasting(self, flaw: Flaw) -> bool:
        return flaw.kind == "no-cgroup"

    def note(self, design: D, trial: Trial) -> bool:
        death = self.death_in(design, trial)
        form = variant(death) if death else None
        # A race that has killed this very design gives a wrong result when it does not.
        if self._is_race and not trial.deaths and trial.victim == "failed" and (design, True) in self.log:
            form = "a failed test"
        if form or trial.deaths:
            (self._forms if form else self._others)[form or variant(trial.deaths[0])] += 1
        self.log.append((design, form is not None))
        self.trials.append(trial)
        return form is not None

    def count(self, where: Callable[[D], bool] = lambda _: True) -> Count:
        results = [died for design, died in self.log if where(design)]
        return Count(sum(results), len(results))

    def dodge(self, where: Callable[[D], bool]) -> Flaw | None:
        """What kept the victim from the death in these designs, if it never simply passed there."""
        spared = [(design, trial) for (design, died), trial in zip(self.log, self.trials, strict=True) if not died]
        endings = [bad_ending(self.build(design), trial, self.reference) for design, trial in spared if where(design)]
        return endings[0] if endings and all(endings) else None

    def notes(self) -> list[Note]:
        """What the counts hide: the forms that the death took, other deaths, and trials that did not count."""
        notes = []
        if len(self._forms) > 1:
            notes.append(Note("forms", ([f"{form} ({times})" for form, times in self._forms.most_common()],)))
        if self._others:
            notes.append(Note("other-deaths", (self._others.total(), [form for form, _ in self._others.most_common()])))
        if self.void:
            notes.append(Note("void", (len(self.void), Counter(self.void).most_common(1)[0][0])))
        return notes


class BlameOracle(TrialOracle[D]):
    """For naming an earlier test. One that dies itself, however like the victim, has done nothing to the victim."""

    patience = 3

    def death_in(self, design: D, trial: Trial) -> Death | None:
        spec, reference = self.build(design), self.reference
        assert reference is not None
        first, victim = map(without_group, (next(iter(spec.run.replay.tests or ()), ""), spec.victim or ""))
        for death in (death for death in trial.deaths if is_same_bug(reference, death)):
            # A leak or a damaged heap kills whichever test comes next, but it takes an earlier test to leave one.
            has_moved = strikes_anyone(reference) and strikes_anyone(death) and without_group(death.test or "") != first
            if death.test is None or without_group(death.test) == victim or has_moved or death.is_in_background:
                return death
        return None


class CureOracle(TrialOracle[D]):
    """For a change that may be offered as a cure. Under it the tests must run, and end no worse than without it."""

    def is_changed(self, design: D) -> bool:
        return bool(design)

    def flaw(self, design: D, spec: TrialSpec, trial: Trial) -> Flaw | None:
        if self.death_in(design, trial):
            return None
        if missed := missed_turn(spec, trial, self.reference):
            return missed
        ending = bad_ending(spec, trial, self.reference) if self.is_changed(design) else None
        return ending if ending and not self._is_usual(ending) else None

    def is_lasting(self, flaw: Flaw) -> bool:
        return flaw.kind != "intruder"

    def _is_usual(self, ending: Flaw) -> bool:
        """A test that fails without the change too is no worse for it."""
        unchanged = (t for (design, _), t in zip(self.log, self.trials, strict=True) if not self.is_changed(design))
        return ending.kind == "fails" and not self._is_race and any(ending.subject in t.failing for t in unchanged)
