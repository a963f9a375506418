"""First which changed packages matter, then which release."""

import dataclasses
import shlex
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from msgspec.structs import replace
from packaging.version import Version

from whydied.diagnose.changes import side_of, title
from whydied.experiment.catch import catch, nothing_died
from whydied.experiment.deps.environments import Environments, Versions
from whydied.experiment.deps.index import Unavailable
from whydied.experiment.deps.mixtures import differing
from whydied.experiment.deps.sides import prepare, side_on
from whydied.experiment.lab import FairOracle, Invalid, Lab
from whydied.experiment.rate import cheapest
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.finding import Culprit, Finding, Tally, Verdict
from whydied.model.side import Side
from whydied.model.trial import Trial, TrialSpec
from whydied.model.wording import brief, count, some
from whydied.search.releases import ReleaseSearch
from whydied.search.subset import SubsetSearch
from whydied.store.store import Store

State = tuple[tuple[str, str | None], ...]
"""Versions, as something that can be hashed."""
_MOST_EXCLUDED = 3
_HINTS = 3


class GoodDies(InputError):
    def __init__(self, name: str, untried: list[str]) -> None:
        advice = " ".join(untried) or "So they are not good: try an earlier --good."
        super().__init__(f"It also dies with the packages of {name}{' that could be had' * bool(untried)}. {advice}")
        self.untried = untried


class Regression(NamedTuple):
    target: Target
    finding: Finding
    pinned: TrialSpec | None = None
    """The whole command, with the culprits at their last good releases."""


def find_release(
    lab: Lab, target: Target, good: Side | date, bad: Side | None, store: Store, trial: TrialSpec | None = None
) -> Regression:
    """`trial` is a replay that is known to die. Raises GoodDies."""
    if target.python is None:
        raise InputError(f"Cannot tell which Python runs {target.spec.command[0]}. Activate its environment.")
    environments = Environments(target.python, target.directory)
    recorded = side_of(target.report) if target.report else None
    bad = bad or (
        recorded if recorded and recorded.packages else Side(name="this environment", packages=environments.installed)
    )
    bad = replace(bad, on_stack=recorded.on_stack) if recorded else bad
    good = side_on(good, bad, environments) if isinstance(good, date) else good
    search = _Search(lab, target, environments, good, bad)
    with lab.until_stopped():
        search.run(store, trial)
    return search.regression()


class _Trials(FairOracle[State]):
    def __init__(self, lab: Lab, target: Target, trial: TrialSpec, environments: Environments, bad: State) -> None:
        super().__init__(lab, target.death, lambda state: environments.trial(trial, dict(state)))
        self._environments, self._bad = environments, bad

    def is_changed(self, design: State) -> bool:
        return design != self._bad

    def note(self, design: State, trial: Trial) -> bool:
        if trial.executable and not self._environments.holds(trial.executable):
            raise InputError(
                f"The tests ran in {trial.executable}, whatever PATH says, so other releases cannot be tried. "
                "Give a command that starts pytest or python itself."
            )
        return super().note(design, trial)


class _Search:
    def __init__(self, lab: Lab, target: Target, environments: Environments, good: Side, bad: Side) -> None:
        self._lab, self._target, self._environments, self._good = lab, target, environments, good
        self._mixtures, self._untried = prepare(good, bad, environments, lab.say)
        self._notes = list(self._untried)
        self._worst = self._mixtures.versions(self._mixtures.bad)
        self._spent, self.width = lab.spent, lab.width
        self._verdict: Verdict = "inconclusive"
        self._summary = "No package can be named yet."
        self._culprits: dict[str, Culprit] = {}
        self._pins: list[str] = []
        self._findings: list[str] = []
        self._tallies: list[Tally] = []
        self._broken: set[State] = set()

    def run(self, store: Store, trial: TrialSpec | None) -> None:
        lab, mixtures = self._lab, self._mixtures
        if not mixtures.bad:
            self._verdict = "inconclusive" if self._notes else "no-effect"
            self._summary = f"No package that can be tried differs from {self._good.name}."
            return
        inside = self._inside(self._target)
        if self._target.death is None:
            inside = catch(lab, inside, store)
            self._target = dataclasses.replace(
                inside, spec=replace(inside.spec, command=self._target.spec.command), variables=self._target.variables
            )
            if inside.death is None:
                return
        trial = trial or self._target.trial(cheapest(lab, inside).run.replay.tests)
        self._trials = _Trials(lab, self._target, trial, self._environments, _state(self._worst))
        needed = self._which_packages() if len(mixtures.bad) > 1 else list(mixtures.bad)
        base = mixtures.versions(self._mixture(needed))
        for name in needed:
            self._which_release(name, base, is_confirmed=len(mixtures.bad) > 1)

    def _inside(self, target: Target) -> Target:
        whole = self._environments.trial(target.trial(), self._worst)
        return dataclasses.replace(
            target, spec=replace(target.spec, command=whole.run.command), variables=whole.variables
        )

    def _mixture(self, names: Sequence[str]) -> frozenset[str]:
        """The smallest set around these that is not known to be broken. Some packages declare less than they need."""
        mixtures = self._mixtures
        options = [
            names,
            *([*names, other] for other in self._mixtures.row() if other not in names),
            list(mixtures.bad),
        ]
        return next(m for m in map(mixtures.closure, options) if _state(mixtures.versions(m)) not in self._broken)

    def __call__(self, designs: Sequence[tuple[int, ...]]) -> list[bool]:
        """The oracle of the first stage."""
        while True:
            states = [_state(self._mixtures.versions(self._mixture([self._names[i] for i in d]))) for d in designs]
            try:
                return self._trials(states)
            except Invalid as invalid:
                state = next(each for each in states if self._trials.build(each) == invalid.spec)
                moved = differing(dict(state), self._mixtures.versions(()))
                if not moved:
                    raise InputError(_unfit(f"the packages of {title(self._good)}", invalid)) from None
                if state == _state(self._worst):
                    raise
                self._broken.add(state)
                self._notes.append(f"Skipped changing only {some(moved)}: {brief(invalid.trial.problem)}")

    def _which_packages(self) -> list[str]:
        lab, mixtures = self._lab, self._mixtures
        self._names = self._mixtures.row()
        lab.say(f"Searching the {count(len(self._names), 'package')} that changed.")
        search = SubsetSearch(
            len(self._names), self, lab.random, lab.confidence, range(min(_HINTS, len(self._names) // 2))
        )
        lab.believe = lambda: search.answer
        answer = search.run()
        if answer.verdict == "alone":
            raise GoodDies(title(self._good), self._untried)
        self._tallies = [self._trials.tally("in all")]
        if answer.verdict == "not-reproduced":
            self._verdict, self._summary = "not-reproduced", "It did not die again with the bad packages."
        elif answer.verdict == "cumulative":
            enough = some([self._names[i] for i in answer.dying], 8)
            self._summary = f"It takes three or more of the changes together. These are enough: {enough}."
        needed = [self._names[i] for i in answer.culprits]
        for name in [*needed, *sorted(self._mixture(needed) - {*needed})] if needed else ():
            self._culprits[name] = Culprit(name, mixtures.good[name], mixtures.bad[name])
            self._verdict, self._summary = "found", "It dies with this change, and not without it."
        return needed

    def _which_release(self, name: str, base: Versions, *, is_confirmed: bool) -> None:
        lab, good, bad = self._lab, self._mixtures.good[name], self._mixtures.bad[name]
        releases = self._releases(name)
        if len(releases) == 2 and is_confirmed:
            self._conclude(name, releases, 0, 1, self._tally(name, good), self._tally(name, bad))
            return
        lab.say(f"Searching {count(len(releases), 'release')} of {name}.")
        others = [
            each for each in differing(base, self._mixtures.versions(())) if name not in self._mixtures.closure([each])
        ]
        states = {0: _state(self._mixtures.versions(others)), len(releases) - 1: _state(base)}
        shelf = _Releases(self._trials, states)
        search = ReleaseSearch(
            len(releases),
            shelf,
            lambda i: i in states or self._try(name, releases[i], base, states, i),
            lab.random,
            lab.confidence,
        )
        lab.believe = lambda: search.answer
        try:
            answer = search.run()
        except Invalid as invalid:
            if invalid.spec == self._trials.build(states[0]):
                raise InputError(_unfit(f"{name} {good}", invalid)) from None
            raise
        finally:
            tried = [(releases[i], self._trials.tally("", states[i].__eq__)) for i in sorted(states)]
            listed = ", ".join(f"{version or 'none'} ({t.deaths}/{t.trials})" for version, t in tried if t.trials)
            self._notes += [f"Releases of {name} tried, with deaths/trials: {listed}."] if listed else []
        if answer.verdict == "good-dies":
            raise GoodDies(title(self._good), self._untried)
        if answer.verdict == "found":
            before, after = dict(states[answer.good]), dict(states[answer.bad])
            for each in self._culprits.keys() & self._mixtures.closure([name]):
                del self._culprits[each]
            for each in sorted(differing(before, after), key=name.__ne__):
                self._culprits[each] = Culprit(each, before.get(each), after.get(each))
            tallies = (
                self._trials.tally(f"{name} {releases[i] or 'absent'}", states[i].__eq__)
                for i in (answer.good, answer.bad)
            )
            self._conclude(name, releases, answer.good, answer.bad, *tallies)
        elif is_confirmed:
            self._notes.append(f"The release of {name} is not settled: {answer.belief}.")
        elif answer.verdict == "not-reproduced":
            self._verdict, self._summary = "not-reproduced", "It did not die again with the bad packages."

    def _releases(self, name: str) -> list[str | None]:
        """From the good one to the bad one, which is backwards for a downgrade."""
        good, bad = self._mixtures.good[name], self._mixtures.bad[name]
        if good is None or bad is None:
            return [good, bad]
        low, high = sorted([good, bad], key=Version)
        between = self._environments.index.releases(name, Version(low).public, Version(high).public)
        return [good, *(between if low == good else between[::-1]), bad]

    def _try(self, name: str, version: str | None, base: Versions, states: dict[int, State], number: int) -> bool:
        """Whether the tests run with this release. If they do, `states` gets the way that worked."""
        problem = "nothing fits with it"
        try:
            for versions in self._mixtures.around(name, version or "", base):
                try:
                    self._trials([_state(versions)])
                except Invalid as invalid:
                    problem = invalid.trial.problem or problem
                else:
                    states[number] = _state(versions)
                    return True
        except Unavailable as error:
            problem = f"it cannot be installed: {error}"
        self._notes.append(f"Skipped {name} {version}: {brief(problem)}")
        return False

    def _tally(self, name: str, version: str | None) -> Tally:
        return self._trials.tally(f"{name} {version or 'absent'}", lambda state: (name, version) in state)

    def _conclude(self, name: str, releases: list[str | None], last_good: int, first_bad: int, *tallies: Tally) -> None:
        good, bad = releases[last_good], releases[first_bad]
        self._verdict = "found"
        self._tallies = [*(self._tallies if self._findings else []), *tallies]
        if good is None or bad is None:
            self._findings.append(f"It dies when {name} is {'installed' if bad else 'missing'}.")
            self._pins += [] if bad else [name]
            return
        gap = releases[last_good + 1 : first_bad]
        sentence = f"{name} {bad} is the first release with which it dies"
        sentence += f", unless it is {some([str(each) for each in gap])}, which could not be tried." if gap else "."
        if partners := sorted(self._culprits.keys() & self._mixtures.closure([name]) - {name}):
            sentence += f" It cannot be had without changing {some(partners)}, where the fault may lie."
        self._findings.append(sentence)
        excluded = releases[last_good + 1 :]
        bound = f"{'<=' if Version(good) < Version(bad) else '>='}{good}"
        self._pins.append(name + (",".join(f"!={v}" for v in excluded) if len(excluded) <= _MOST_EXCLUDED else bound))

    def regression(self) -> Regression:
        lab, target = self._lab, self._target
        if target.death is None and self._mixtures.bad:
            return Regression(target, nothing_died(lab, "deps"))
        last = self._tallies[-1] if self._tallies else lab.tally("", 0, 0)
        culprits = tuple(self._culprits.values())
        both = ["It takes both changes, so holding back either is enough."] * (len(self._findings) > 1)
        finding = Finding(
            question="deps",
            verdict=self._verdict,
            summary=" ".join([*self._findings, *both]) or self._summary,
            culprits=culprits,
            trials=last.trials,
            deaths=last.deaths,
            rate=last.rate,
            command=shlex.join(["pip", "install", self._pins[0]]) if self._pins else None,
            pin=next(iter(self._pins), None),
            confidence=lab.confidence,
            spent=lab.spent - self._spent,
            tallies=tuple(self._tallies),
            notes=tuple(dict.fromkeys(self._notes)),
        )
        pinned = {**self._worst, **{culprit.name: culprit.good for culprit in culprits}}
        return Regression(target, finding, self._environments.trial(target.trial(), pinned) if culprits else None)


class _Releases:
    """The oracle of the second stage."""

    def __init__(self, trials: _Trials, states: dict[int, State]) -> None:
        self._trials, self._states, self.width = trials, states, trials.width

    def __call__(self, numbers: Sequence[int]) -> list[bool]:
        return self._trials([self._states[number] for number in numbers])


def _state(versions: Versions) -> State:
    return tuple(sorted(versions.items()))


def _unfit(good: str, invalid: Invalid) -> str:
    return f"Nothing can be compared with {good}: {invalid.trial.problem}. Give a --good with which the tests pass."
