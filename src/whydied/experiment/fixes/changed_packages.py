"""First which changed packages matter, then which release."""

import shlex
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from math import ceil

from msgspec.structs import replace
from packaging.version import Version

from whydied.diagnose.changes import changes, side_of, title
from whydied.experiment.deps.boundary import ReleasePair
from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.index import public
from whydied.experiment.deps.mixtures import differing
from whydied.experiment.deps.oracles import Packages, Releases, State, Trials, state_of
from whydied.experiment.deps.sides import prepare, side_on
from whydied.experiment.fixes.releases import DOWNLOAD_SECONDS, is_worth_fixing
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.reproduce.first_death import run_until_death
from whydied.experiment.reproduce.nearby import cheapest
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.loaded import hidden_package
from whydied.model import InputError
from whydied.model.facts import Change, Count, Fact, Reported, Reproducer
from whydied.model.finding import Culprit, Finding, Tally, Verdict
from whydied.model.side import Side
from whydied.model.wording import brief, count, some
from whydied.report.facts.notes import describe_note
from whydied.search.oracle import dies
from whydied.search.releases import ReleaseSearch
from whydied.search.subset import SubsetSearch

_NOT_REPRODUCED: tuple[Verdict, str] = "not-reproduced", "It did not die again with the bad packages."
_HINTS = 3
_DEATHS_DUE = 3
"""How many deaths a pin is given the chance to show, if it changes nothing."""


class GoodDies(InputError):
    """The death happens on the good side too, so there is no release to find."""

    def __init__(self, name: str, untried: list[str]) -> None:
        advice = " ".join(untried) or "So they are not good: try an earlier --good."
        super().__init__(f"It also dies with the packages of {name}{' that could be had' * bool(untried)}. {advice}")
        self.untried = untried


def steps(inquiry: Inquiry) -> Iterator[Step]:
    good, best, report = inquiry.good, inquiry.known.plain_reproducer, inquiry.target.report
    if not (good and best and report and inquiry.downloads and is_worth_fixing(inquiry)):
        return
    differences = changes(good.side, side_of(report)) if isinstance(good.side, Side) else None
    has_changed = differences is None or any(each.kind == "package" for each in differences)
    if has_changed and not inquiry.known.curing_releases:
        says = "Packages have changed since it was good, so: which release brought it?"
        seconds = 3 * (DOWNLOAD_SECONDS + inquiry.seconds_to_compare(best))
        yield Step("good-run", partial(_pin, inquiry, good.side, best), 1, seconds, says, "packages")


def _pin(inquiry: Inquiry, good: Side | date, best: Reproducer) -> Iterator[Fact]:
    search = find_release(inquiry, good, None)
    if finding := search.finding():
        yield Reported(finding=finding)
        yield from [inquiry.compare(search.pinned(finding), best)] if finding.culprits else []


def find_release(inquiry: Inquiry, good: Side | date, bad: Side | None) -> "_PackageSearch":
    """Raises GoodDies."""
    lab, target = inquiry.lab, inquiry.target
    if target.python is None:
        raise InputError(f"Cannot tell which Python runs {target.spec.command[0]}. Activate its environment.")
    recorded = side_of(target.report) if target.report else None
    bad = bad or (recorded if recorded and recorded.packages else None)
    listed = None if isinstance(good, date) else good
    environments = Environments(target.python, target.directory, bad, listed, say=lab.say, downloads=inquiry.downloads)
    bad = bad or Side(name="this environment", packages=environments.installed)
    bad = replace(bad, on_stack=recorded.on_stack) if recorded else bad
    good = side_on(good, bad, environments) if isinstance(good, date) else good
    hidden: dict[str, str] = {}
    while True:
        search = _PackageSearch(inquiry, target, environments, good, bad, hidden)
        try:
            with lab.until_stopped():
                search.run()
            return search
        except Invalid as invalid:
            # Swapping a package that another copy hides changes nothing, but the others can still be searched.
            name = hidden_package(invalid.trial.problem)
            if name is None or name in hidden:
                raise
            hidden[name], target = str(invalid.trial.problem), search.target


class _PackageSearch:
    """One search, which can tell what it has found whenever it is stopped."""

    def __init__(
        self,
        inquiry: Inquiry,
        target: Target,
        environments: Environments,
        good: Side,
        bad: Side,
        hidden: dict[str, str],
    ) -> None:
        self._inquiry, self._spent, lab = inquiry, inquiry.lab.spent, inquiry.lab
        self._lab, self.target, self._environments, self._good = lab, target, environments, title(good)
        self._mixtures, self._untried = prepare(good, bad, environments, lab.say, hidden)
        self._worst = self._mixtures.versions(self._mixtures.bad)
        self._notes = list(self._untried)
        self._state: tuple[Verdict, str] = "inconclusive", "No package can be named yet."
        self._packages: list[Culprit] = []
        self._boundaries: list[ReleasePair] = []
        self._trials: Trials | None = None

    def run(self) -> None:
        lab, mixtures = self._lab, self._mixtures
        if not mixtures.bad:
            summary = f"No package that can be tried differs from {self._good}."
            self._state = "inconclusive" if self._untried else "no-effect", summary
            return
        inside = self._death_on_bad_side()
        if inside.death is None:
            return
        best = self._inquiry.known.plain_reproducer
        trial = self._inquiry.spec_of(best) if best else self.target.trial(cheapest(self._inquiry, inside))
        trials = self._trials = Trials(lab, self.target, trial, self._environments, self._worst)
        packages = Packages(trials, mixtures, self._notes.append)
        needed = self._which_packages(packages) if len(mixtures.bad) > 1 else packages.names
        base = mixtures.versions(packages.moved(needed))
        for name in needed:
            self._which_release(
                Releases(trials, mixtures, name, self._versions(name), base, self._notes.append), trials
            )
        if self._boundaries and state_of(base) != state_of(self._worst):
            self._try_holding_back(trials, self._boundaries[0])

    def _try_holding_back(self, trials: Trials, boundary: ReleasePair) -> None:
        """The search shows that a change is enough. One of those that it set aside may be enough too."""
        held = state_of(self._worst | {each.name: each.good for each in (boundary.culprit, *boundary.partners)})
        seen, what = boundary.tallies[-1], f"With {boundary.name} held back and the other changes kept"
        try:
            if dies(trials, held, ceil(_DEATHS_DUE * seen.trials / max(seen.deaths, 1))):
                self._notes.append(f"{what}, it still died. So the pin is no cure: search again with it in --bad.")
        except Invalid as invalid:
            self._notes.append(f"{what}, it could not be tried: {brief(invalid.trial.problem)}")

    def _death_on_bad_side(self) -> Target:
        """The target as it runs on the bad side. If it had no death, it gets one from there."""
        target = self.target
        whole = self._environments.trial(target.trial(), self._worst)
        moved = target.but(run=replace(target.spec, command=whole.run.command), variables=whole.variables)
        inside = run_until_death(self._lab, moved, self._inquiry.store)
        spec = replace(inside.spec, command=target.spec.command)
        self.target = inside.but(run=spec, variables=target.given.variables)
        return inside

    def _which_packages(self, packages: Packages) -> list[str]:
        lab, mixtures, names = self._lab, self._mixtures, packages.names
        lab.say(f"Searching the {count(len(names), 'package')} that changed.")
        search = SubsetSearch(
            len(names), packages, lab.random("packages"), lab.errors, range(min(_HINTS, len(names) // 2))
        )
        lab.believe = lambda: search.answer
        answer = search.run()
        needed = [names[number] for number in answer.culprits]
        if answer.verdict == "alone":
            raise GoodDies(self._good, self._untried)
        if answer.verdict == "not-reproduced":
            self._state = _NOT_REPRODUCED
        elif answer.verdict == "cumulative":
            enough = some([names[number] for number in answer.dying], 8)
            self._state = "inconclusive", f"These changes together are enough, and no smaller set was found: {enough}."
        elif needed:
            self._state = "found", f"From the good packages, changing {' and '.join(needed)} is enough to make it die."
            moved = dict.fromkeys([*needed, *sorted(packages.moved(needed))])
            self._packages = [Culprit(name, mixtures.good[name], mixtures.bad[name]) for name in moved]
        return needed

    def _versions(self, name: str) -> list[str | None]:
        """From the good one to the bad one, which is backwards for a downgrade."""
        good, bad = self._mixtures.good[name], self._mixtures.bad[name]
        if good is None or bad is None:
            return [good, bad]
        has_preview = Version(good).is_prerelease or Version(bad).is_prerelease
        between = self._environments.index.releases(name, good, bad, previews=has_preview)
        if yanked := [each.version for each in between if each.is_yanked]:
            self._notes.append(f"Yanked from the index, and searched all the same: {name} {some(yanked, 8)}.")
        return [good, *(each.version for each in between), bad]

    def _which_release(self, releases: Releases, trials: Trials) -> None:
        lab, name, versions = self._lab, releases.name, releases.versions
        if len(versions) == 2 and self._packages:  # the search among packages has confirmed it
            tallies = [trials.tally(f"{name} {v or 'absent'}", _having(name, v)) for v in versions]
            self._add_boundary(releases, 0, 1, tallies)
            return
        lab.say(f"Searching {count(len(versions), 'release')} of {name}.")
        search = ReleaseSearch(len(versions), releases, releases.is_usable, lab.random(name), lab.errors)
        lab.believe = lambda: search.answer
        try:
            answer = search.run()
        finally:
            if tried := releases.tried():
                self._notes.append(f"Releases of {name} tried, with deaths/trials: {tried}.")
        if answer.verdict == "good-dies":
            raise GoodDies(self._good, self._untried)
        if answer.verdict == "found":
            self._add_boundary(releases, answer.good, answer.bad, [*map(releases.tally, (answer.good, answer.bad))])
        elif self._packages:
            self._notes.append(f"The release of {name} is not settled: {answer.belief}.")
        elif answer.verdict == "not-reproduced":
            self._state = _NOT_REPRODUCED

    def _add_boundary(self, releases: Releases, good: int, bad: int, tallies: list[Tally]) -> None:
        before, after, name = dict(releases.states[good]), dict(releases.states[bad]), releases.name
        partners = [
            Culprit(each, before.get(each), after.get(each)) for each in differing(before, after) if each != name
        ]
        index, versions = self._environments.index, releases.versions
        previews, is_newest = [], False
        if (last := versions[good]) and (first := versions[bad]):
            between = index.releases(name, last, first, previews=True)
            previews = [each for each, _ in between if Version(each).is_prerelease and each not in versions]
            is_newest = not index.find(name, f">={public(str(versions[-1]))},!={public(str(versions[-1]))}")
        self._boundaries.append(ReleasePair(name, versions, good, bad, partners, tallies, previews, is_newest))
        self._packages = [each for each in self._packages if each.name not in self._mixtures.closure([name])]

    def pinned(self, finding: Finding) -> Change:
        """The bad side, with the culprits held back."""
        pip, culprits = self._environments.pip, finding.culprits
        pins = [f"{culprit.name}=={culprit.good}" for culprit in culprits if culprit.good]
        unwanted = [culprit.name for culprit in culprits if not culprit.good]
        commands = [[*pip, verb, *names] for verb, names in (("install", pins), ("uninstall", unwanted)) if names]
        apply = partial(self._environments.trial, versions=self._worst | {each.name: each.good for each in culprits})
        return Change("downgrade", culprits, apply, finding.pin or some(pins), " && ".join(map(shlex.join, commands)))

    def finding(self) -> Finding | None:
        """None if nothing died."""
        lab, boundaries = self._lab, self._boundaries
        if self.target.death is None and self._mixtures.bad:
            return None
        verdict, summary = self._state
        if boundaries:
            verdict, summary = "found", " ".join(map(ReleasePair.sentence, boundaries))
        if len(boundaries) > 1:
            summary += " From the good packages it died with both changes, and less or never with either alone."
        culprits = (*(each for found in boundaries for each in (found.culprit, *found.partners)), *self._packages)
        tallies = [tally for found in boundaries for tally in found.tallies]
        last = tallies[-1] if tallies else self._trials.tally("") if self._trials else lab.tally("", Count())
        name, pin = next(((each.name, each.pin()) for each in boundaries if each.pin()), ("", None))
        return Finding(
            question="deps",
            verdict=verdict,
            summary=summary,
            culprits=culprits,
            trials=last.trials,
            deaths=last.deaths,
            rate=last.rate,
            command=pin and self._environments.install_command(name, pin),
            pin=pin,
            confidence=lab.confidence,
            spent=lab.spent - self._spent,
            tallies=tuple(tallies),
            notes=tuple(
                dict.fromkeys([*self._notes, *map(describe_note, self._trials.notes() if self._trials else [])])
            ),
        )


def _having(name: str, version: str | None) -> Callable[[State], bool]:
    return lambda state: (name, version) in state
