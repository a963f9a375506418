"""Trials in other environments, and the two ways in which the searches ask for them."""

from collections.abc import Sequence

from whydied.experiment.deps.environments import Environments, Versions
from whydied.experiment.deps.mixtures import Mixtures, differing
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Invalid, Lab
from whydied.experiment.trials.loaded import hidden_package
from whydied.experiment.trials.oracle import CureOracle
from whydied.model import InputError
from whydied.model.facts import Count, Note
from whydied.model.trial import TrialSpec

State = tuple[tuple[str, str | None], ...]
"""Versions, as something that can be hashed."""


def state_of(versions: Versions) -> State:
    return tuple(sorted(versions.items()))


class Trials(CureOracle[State]):
    """A design is the versions of an environment, in which one replay is run."""

    def __init__(self, lab: Lab, target: Target, trial: TrialSpec, environments: Environments, bad: Versions) -> None:
        super().__init__(lab, "packages", target.death, lambda state: environments.trial(trial, dict(state)))
        self._bad = state_of(bad)

    def is_changed(self, design: State) -> bool:
        return design != self._bad

    def state_that_failed(self, invalid: Invalid, states: Sequence[State]) -> State:
        """The state in which the tests did not run."""
        return next(state for state in states if self.build(state) == invalid.spec)


class Packages:
    """A design is the changed packages that are at their bad versions, by their place in `names`."""

    def __init__(self, trials: Trials, mixtures: Mixtures, notes: list[Note]) -> None:
        self._trials, self._mixtures, self._notes = trials, mixtures, notes
        self.names, self.width = mixtures.row(), trials.width
        self._broken: set[State] = set()

    def moved(self, names: Sequence[str]) -> frozenset[str]:
        """The smallest set around these that is not known to be broken. Some packages declare less than they need."""
        mixtures = self._mixtures
        options = [names, *([*names, other] for other in self.names if other not in names), self.names]
        return next(m for m in map(mixtures.closure, options) if state_of(mixtures.versions(m)) not in self._broken)

    def __call__(self, designs: Sequence[tuple[int, ...]]) -> list[bool]:
        while True:
            states = [state_of(self._mixtures.versions(self.moved([self.names[i] for i in d]))) for d in designs]
            try:
                return self._trials(states)
            except Invalid as invalid:
                state = self._trials.state_that_failed(invalid, states)
                moved = differing(dict(state), self._mixtures.versions(()))
                if not moved:
                    raise _good_side_error("the good packages", invalid) from None
                if not self._trials.is_changed(state) or hidden_package(invalid.trial.problem):
                    raise
                self._broken.add(state)
                self._notes.append(Note("skipped-mixture", (moved, invalid.trial.problem)))


class Releases:
    """A design is a release of one package, by its place in `versions`, which runs from the good one to the bad."""

    def __init__(
        self,
        trials: Trials,
        mixtures: Mixtures,
        name: str,
        versions: list[str | None],
        base: Versions,
        notes: list[Note],
    ) -> None:
        """`base` is an environment that dies."""
        self._trials, self._mixtures, self._base, self._notes = trials, mixtures, base, notes
        self.name, self.versions, self.width = name, versions, trials.width
        others = [each for each in differing(base, mixtures.versions(())) if name not in mixtures.closure([each])]
        self.states = {0: state_of(mixtures.versions(others)), len(versions) - 1: state_of(base)}

    def __call__(self, numbers: Sequence[int]) -> list[bool]:
        states = [self.states[number] for number in numbers]
        try:
            return self._trials(states)
        except Invalid as invalid:
            if self._trials.state_that_failed(invalid, states) == self.states[0]:
                raise _good_side_error(f"{self.name} {self.versions[0] or 'absent'}", invalid) from None
            raise

    def is_usable(self, number: int) -> bool:
        """Whether there is an environment with this release in which the tests run."""
        problem: str | None = "nothing fits with it"
        options = self._mixtures.around(self.name, self.versions[number] or "", self._base)
        try:
            while number not in self.states and (versions := next(options, None)):
                try:
                    self._trials([state_of(versions)])
                    self.states[number] = state_of(versions)
                except Invalid as invalid:
                    problem = invalid.trial.problem
        except Unavailable as error:
            problem = f"it cannot be installed: {error}"
        if number not in self.states:
            self._notes.append(Note("skipped-release", (self.name, self.versions[number], problem)))
        return number in self.states

    def count(self, number: int) -> Count:
        return self._trials.count(self.states[number].__eq__)

    def tried(self) -> list[tuple[str | None, Count]]:
        return [(self.versions[number], seen) for number in sorted(self.states) if (seen := self.count(number)).trials]


def _good_side_error(good: str, invalid: Invalid) -> InputError:
    if hidden_package(invalid.trial.problem):
        return invalid
    return InputError(f"Nothing can be compared with {good}: {invalid.trial.problem}. Give a --good that passes.")
