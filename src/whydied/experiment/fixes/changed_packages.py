"""Finds which of the packages that changed since a good run matter, and then which release of each."""

import shlex
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from math import ceil

from msgspec.structs import replace
from packaging.version import Version

from whydied.diagnose.changes import changes, side_of, title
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
from whydied.model.facts import Change, ChangedPackages, Count, Fact, FirstBadRelease, Note, Reproducer
from whydied.model.finding import Culprit, Verdict
from whydied.model.side import Side
from whydied.model.wording import count, some
from whydied.report.facts.notes import describe_note
from whydied.search.oracle import dies
from whydied.search.releases import ReleaseSearch
from whydied.search.subset import SubsetSearch

_MOST_EXCLUDED = 3
_HINTS = 3
_DEATHS_DUE = 3
"""How many deaths a pin is given the chance to show, if it changes nothing."""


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
    if fact := search.fact():
        yield fact
        yield from [inquiry.compare(search.pinned(fact), best)] if fact.culprits else []


def find_release(inquiry: Inquiry, good: Side | date, bad: Side | None) -> "_PackageSearch":
    """Raises InputError if it dies on the good side too."""
    lab, target = inquiry.lab, inquiry.target
    recorded = side_of(target.report) if target.report else None
    bad = bad or (recorded if recorded and recorded.packages else None)
    listed = None if isinstance(good, date) else good
    python = target.require_python()
    environments = Environments(python, target.directory, bad, listed, say=lab.say, downloads=inquiry.downloads)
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
        self._all_bad = self._mixtures.versions(self._mixtures.bad)
        self._notes = list(self._untried)
        self._verdict: Verdict = "inconclusive"
        self._enough: list[str] = []
        self._packages: list[Culprit] = []
        self._releases: list[FirstBadRelease] = []
        self._trials: Trials | None = None
        self._is_pin_refuted = False

    def run(self) -> None:
        lab, mixtures = self._lab, self._mixtures
        if not mixtures.bad:
            self._verdict = "inconclusive" if self._untried else "no-effect"
            return
        inside = self._death_on_bad_side()
        if inside.death is None:
            return
        best = self._inquiry.known.plain_reproducer
        trial = self._inquiry.spec_of(best) if best else self.target.trial(cheapest(self._inquiry, inside))
        trials = self._trials = Trials(lab, self.target, trial, self._environments, self._all_bad)
        packages = Packages(trials, mixtures, self._notes)
        needed = self._which_packages(packages) if len(mixtures.bad) > 1 else packages.names
        base = mixtures.versions(packages.moved(needed))
        for name in needed:
            self._which_release(Releases(trials, mixtures, name, self._versions(name), base, self._notes), trials)
        if self._releases and state_of(base) != state_of(self._all_bad):
            self._try_holding_back(trials, self._releases[0])

    def _try_holding_back(self, trials: Trials, found: FirstBadRelease) -> None:
        """The search shows that a change is enough. One of those that it set aside may be enough too."""
        held = state_of(self._all_bad | {each.name: each.good for each in (found.release, *found.partners)})
        try:
            if dies(trials, held, ceil(_DEATHS_DUE * found.bad.trials / max(found.bad.deaths, 1))):
                self._is_pin_refuted = True
                self._notes.append(Note("pin-dies", (found.release.name,)))
        except Invalid as invalid:
            self._notes.append(Note("pin-untried", (found.release.name, invalid.trial.problem)))

    def _good_side_dies(self) -> InputError:
        side = f"{self._good} that could be had" if self._untried else self._good
        advice = " ".join(map(describe_note, self._untried)) or "So they are not good: try an earlier --good."
        return InputError(f"It also dies with the packages of {side}. {advice}")

    def _death_on_bad_side(self) -> Target:
        """The target as it runs on the bad side. If it had no death, it gets one from there."""
        target = self.target
        whole = self._environments.trial(target.trial(), self._all_bad)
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
            raise self._good_side_dies()
        if answer.verdict == "not-reproduced":
            self._verdict = "not-reproduced"
        elif answer.verdict == "cumulative":
            self._enough = [names[number] for number in answer.dying]
        elif needed:
            self._verdict, self._enough = "found", needed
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
            self._notes.append(Note("yanked", (name, yanked)))
        return [good, *(each.version for each in between), bad]

    def _which_release(self, releases: Releases, trials: Trials) -> None:
        lab, name, versions = self._lab, releases.name, releases.versions
        if len(versions) == 2 and self._packages:  # the search among packages has confirmed it
            self._add_release(releases, 0, 1, *(trials.count(_having(name, each)) for each in versions))
            return
        lab.say(f"Searching {count(len(versions), 'release')} of {name}.")
        search = ReleaseSearch(len(versions), releases, releases.is_usable, lab.random(name), lab.errors)
        lab.believe = lambda: search.answer
        try:
            answer = search.run()
        finally:
            if tried := releases.tried():
                self._notes.append(Note("releases-tried", (name, tried)))
        if answer.verdict == "good-dies":
            raise self._good_side_dies()
        if answer.verdict == "found":
            self._add_release(releases, answer.good, answer.bad, *map(releases.count, (answer.good, answer.bad)))
        elif self._packages:
            self._notes.append(Note("release-open", (name, answer.belief)))
        elif answer.verdict == "not-reproduced" and not self._releases:
            self._verdict = "not-reproduced"

    def _add_release(self, releases: Releases, good: int, bad: int, *counts: Count) -> None:
        before, after, name = dict(releases.states[good]), dict(releases.states[bad]), releases.name
        partners = (
            Culprit(each, before.get(each), after.get(each)) for each in differing(before, after) if each != name
        )
        index, versions = self._environments.index, releases.versions
        release, previews, is_newest = Culprit(name, versions[good], versions[bad]), [], False
        if release.good and release.bad:
            between = index.releases(name, release.good, release.bad, previews=True)
            previews = [each for each, _ in between if Version(each).is_prerelease and each not in versions]
            is_newest = not index.find(name, f">={public(str(versions[-1]))},!={public(str(versions[-1]))}")
        later = list(map(str, versions[good + 1 :]))
        gap, pin = tuple(later[: bad - good - 1]), pin_for(release, later, is_newest=is_newest)
        self._releases.append(
            FirstBadRelease(release, tuple(partners), counts[0], counts[1], gap, tuple(previews), pin)
        )
        self._verdict = "found"
        self._packages = [each for each in self._packages if each.name not in self._mixtures.closure([name])]

    def pinned(self, fact: ChangedPackages) -> Change:
        """The bad side, with the culprits held back."""
        pip, culprits = self._environments.pip, fact.culprits
        pins = [f"{culprit.name}=={culprit.good}" for culprit in culprits if culprit.good]
        unwanted = [culprit.name for culprit in culprits if not culprit.good]
        commands = [[*pip, verb, *names] for verb, names in (("install", pins), ("uninstall", unwanted)) if names]
        apply = partial(self._environments.trial, versions=self._all_bad | {each.name: each.good for each in culprits})
        return Change("downgrade", culprits, apply, fact.pin or some(pins), " && ".join(map(shlex.join, commands)))

    def fact(self) -> ChangedPackages | None:
        """None if nothing died."""
        releases, trials = self._releases, self._trials
        if self.target.death is None and self._mixtures.bad:
            return None
        pins = [(each.release.name, each.pin) for each in releases if each.pin and not self._is_pin_refuted]
        name, pin = next(iter(pins), ("", None))
        return ChangedPackages(
            verdict=self._verdict,
            good=self._good,
            differs=bool(self._mixtures.bad),
            enough=tuple(self._enough),
            releases=tuple(releases),
            culprits=(*(each for found in releases for each in (found.release, *found.partners)), *self._packages),
            pin=pin,
            install=pin and self._environments.install_command(name, pin),
            count=releases[-1].bad if releases else trials.count() if trials else Count(),
            spent=self._lab.spent - self._spent,
            notes=(*self._notes, *(trials.notes() if trials else ())),
        )


def pin_for(release: Culprit, later: list[str], *, is_newest: bool) -> str | None:
    """A requirement that keeps out all `later` releases, tried or not, under any local label.

    `is_newest` means that the index has none after those.
    """
    if release.good is None or release.bad is None:
        return None if release.bad else release.name
    good, bad = Version(public(release.good)), Version(public(release.bad))
    if good == bad:  # two builds of one release. A plain `==1.0` would take 1.0+cpu too
        return f"{release.name}{'==' if Version(release.good).local else '==='}{release.good}"
    if good < bad and is_newest and len(later) <= _MOST_EXCLUDED:
        return release.name + ",".join(f"!={public(version)}" for version in later)
    return f"{release.name}{'<=' if good < bad else '>='}{good}"


def _having(name: str, version: str | None) -> Callable[[State], bool]:
    return lambda state: (name, version) in state
