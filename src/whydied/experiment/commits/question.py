"""Runs the search's trials in the lab, and makes a fact of its result."""

import dataclasses
import math
import os

from msgspec.structs import replace

from whydied.experiment.checkout import interpreter
from whydied.experiment.commits.repository import Repository
from whydied.experiment.commits.search import CommitSearch
from whydied.experiment.commits.worktrees import Worktrees
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.reproduce.first_death import run_until_death
from whydied.experiment.reproduce.nearby import cheapest
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Invalid, Lab
from whydied.experiment.trials.oracle import CureOracle
from whydied.model import InputError
from whydied.model.facts import Commits, Fact, Flaw, Note
from whydied.model.run import Interpreter
from whydied.model.trial import Trial, TrialSpec
from whydied.model.wording import brief
from whydied.search.oracle import dies


def find_commit(inquiry: Inquiry, repository: Repository, line: list[str], build: str | None) -> list[Fact]:
    """`line` runs from the good commit to the bad one. The builds are kept only while the search can be resumed."""
    lab, target, good, bad = inquiry.lab, inquiry.target, line[0], line[-1]
    pythons = target.evidence.all(Interpreter) if target.evidence else []
    imports = [os.path.dirname(path) for python in pythons for each in python.packages for path, _ in each.roots]
    trees = Worktrees(
        repository,
        lab.log.path.stem,
        target.python,
        [*imports, *interpreter(target.python)[1]],
        build,
        say=lab.say,
        check=lab.check_time,
        downloads=inquiry.downloads,
    )
    search, trials, notes = CommitSearch(repository, line, lab.say), None, []
    try:
        with lab.until_stopped():
            target, trial = _death_at(bad, inquiry, trees)
            if trial is not None:
                trials = _Trials(lab, repository, trees, target, trial, bad)
                if not trials.can_test(good) and not trees.prepare(good):  # the victim may be younger than the bug
                    trials = _Trials(lab, repository, trees, target, replace(target.trial(), victim=None), bad)
                    notes.append(Note("new-victim"))
                if not trials.can_test(good):
                    raise InputError(f"The good commit cannot be tested: {trials.problems[good]}. Give a later --good.")
                lab.believe = lambda: search
                search.run(trials, lab.random("commits"), lab.errors)
    finally:
        trees.close(resumable=lab.stopped is not None)
    inquiry.target = target
    return [_fact(lab, repository, search, trials, notes)] if trials else []


def _death_at(bad: str, inquiry: Inquiry, trees: Worktrees) -> tuple[Target, TrialSpec | None]:
    """The death and its cheapest trial, from a clean checkout of the bad commit, so that none runs in the user's."""
    lab, target = inquiry.lab, inquiry.target
    if problem := trees.prepare(bad):
        raise InputError(f"The bad commit cannot be tested: {problem}")
    try:
        inside = run_until_death(lab, dataclasses.replace(target, given=trees.trial(target.given, bad)), inquiry.store)
        run = replace(inside.spec, command=target.spec.command)
        target = dataclasses.replace(inside, given=replace(target.given, run=run))
        return target, target.trial(cheapest(inquiry, inside)) if inside.death else None
    except Invalid as invalid:
        advice = "" if trees.build else " If the project must be built, give --build."
        raise InputError(f"The tests do not run in a clean checkout: {invalid.trial.problem}.{advice}") from None


class _Trials(CureOracle[str]):
    """Runs the same trial at any commit."""

    def __init__(
        self, lab: Lab, repository: Repository, trees: Worktrees, target: Target, trial: TrialSpec, bad: str
    ) -> None:
        super().__init__(lab, "commits", target.death, lambda commit: trees.trial(trial, commit))
        self._repository, self._trees, self._bad = repository, trees, bad
        self.problems: dict[str, str | None] = {bad: None}

    def is_changed(self, design: str) -> bool:
        return design != self._bad

    def flaw(self, design: str, spec: TrialSpec, trial: Trial) -> Flaw | None:
        self._trees.require_tested(design, trial)
        return super().flaw(design, spec, trial)

    def can_test(self, commit: str) -> bool:
        if commit not in self.problems:
            self._lab.say(f"Trying {self._repository.title(commit)}.")
            self.problems[commit] = self._trees.prepare(commit)
            try:
                if self.problems[commit] is None:
                    self([commit])
            except Invalid as invalid:
                self.problems[commit] = brief(invalid.trial.problem)
        return self.problems[commit] is None

    def dies_like(self, commit: str, dying: str) -> bool:
        return dies(self, commit, math.ceil(4 / self.count(dying.__eq__).rate))


def _fact(lab: Lab, repository: Repository, search: CommitSearch, trials: _Trials, notes: list[Note]) -> Commits:
    good, bad = ((repository.title(each), trials.count(each.__eq__)) for each in (search.range[0], search.range[-1]))
    notes += [Note("skipped-commit", (repository.title(each), why)) for each, why in trials.problems.items() if why]
    if repository.is_dirty():
        notes.append(Note("uncommitted"))
    return Commits(
        verdict=search.verdict,
        range=tuple(search.range),
        ends=(good, bad),
        culprits=search.culprits(),
        spent=lab.spent,
        notes=(*notes, *trials.notes()),
    )
