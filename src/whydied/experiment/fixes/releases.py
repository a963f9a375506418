"""Does a newer release fix it? If none does, does an older one lack it?"""

from collections.abc import Iterator

from whydied.diagnose import attribution
from whydied.diagnose.identity import strikes_anyone
from whydied.experiment.candidates import candidates
from whydied.experiment.deps.index import public
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import BadBuild, OutOfBounds
from whydied.model.facts import FIXES, Change, ChangeKind, Compared, Fact, Flaw, Releases, Reproducer
from whydied.model.stack import Frame

DOWNLOAD_SECONDS = 8.0
_MOST_OLDER = 15
_MOST_MISSES = 4
"""Releases that cannot be tried, while none is known to survive."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    """A release is a better fix than a lock that the user must add, so that does not end the search for one."""
    known, best = inquiry.known, inquiry.known.reproducer
    if best is None or known.curing_releases or not inquiry.downloads or not is_worth_fixing(inquiry):
        return
    found, seconds = known.explanation, DOWNLOAD_SECONDS + inquiry.seconds_to_compare(best)
    if isinstance(found, BadBuild) or (isinstance(found, OutOfBounds) and found.where == "project"):
        return
    packages = candidates(inquiry.target, known)
    if found and found.owner and not attribution.is_carrier(found.owner):
        packages = [each for each in packages if not attribution.is_carrier(each)]
    is_misuse = found is not None and found.where == "project"
    if is_misuse:  # the package that is misused may have learned to bear it, and no other can help
        packages = packages[:1]
    for rank, package in enumerate(packages):
        worth = (0.1 if attribution.is_carrier(package) and rank else 0.8) / (1 + rank)
        run, name = UpgradeSearch(inquiry, best, package, "upgrade").run, package.distribution
        yield Step("upgrade", run, worth, seconds, f"Looking for newer releases of {name}.", name)
    has_fix = known.remedy and known.remedy.change.kind in FIXES
    tried = [each for each in known.all(Releases) if each.is_newer and each.is_finished and not each.left_alone]
    if (
        packages
        and not has_fix
        and inquiry.good is None
        and not is_misuse
        and inquiry.death.cause != "bus-error"  # no release brings back a mapped file's data
        and any(each.package.distribution == packages[0].distribution for each in tried)
    ):
        says = f"Looking for an older release of {packages[0].distribution} that lacks it."
        yield Step("downgrade", UpgradeSearch(inquiry, best, packages[0], "downgrade").run, 0.1, 2 * seconds, says)


def is_worth_fixing(inquiry: Inquiry) -> bool:
    """No release or setting helps against a signal from someone, or a full disk. Nor is one needed for Python's bug."""
    is_outside = inquiry.death.cause == "killed" or inquiry.death.full_file_system
    return not (is_outside or inquiry.known.curing_python or is_in_own_code(inquiry))


def is_worth_avoiding(inquiry: Inquiry) -> bool:
    """A workaround also helps with a bug of the project's, for as long as nothing explains that."""
    return is_worth_fixing(inquiry) or (inquiry.known.explanation is None and is_in_own_code(inquiry))


def is_in_own_code(inquiry: Inquiry) -> bool:
    """Whether the bug lies in the project's own native code. Where it only dies there, a good run may know better."""
    found, death, target = inquiry.known.explanation, inquiry.death, inquiry.target
    if found and found.owner:
        return found.where == "project" and attribution.is_own_native(found.owner, target.directory)
    owner = None if inquiry.good or strikes_anyone(death) else target.owner(death.stack)
    return owner is not None and attribution.is_own_native(owner, target.directory)


def try_release(
    inquiry: Inquiry,
    best: Reproducer,
    kind: ChangeKind,
    name: str,
    version: str,
    package: Frame | None,
    *,
    pin: str,
    screen_only: bool = False,
) -> Compared:
    """In the first environment with that release in which the tests come to the call, and into `package`."""
    nothing = Change(kind, (), lambda spec: spec)
    flaw = Flaw("unusable", detail="nothing fits with it")
    try:
        for change in inquiry.catalog.changes(kind, name, version, pin):
            result = inquiry.compare(change, best, package=package, screen_only=screen_only)
            if result.verdict != "invalid":
                return result
            flaw = result.flaw or flaw
    except Unavailable as error:
        flaw = Flaw("unusable", detail=f"it cannot be installed: {error}")
    return Compared(change=nothing, verdict="invalid", workload=best.workload, flaw=flaw)


class UpgradeSearch:
    """Finds the release nearest to the user's that survives, and then compares the two."""

    def __init__(self, inquiry: Inquiry, best: Reproducer, package: Frame, kind: ChangeKind) -> None:
        self._inquiry, self._best, self._package, self._kind = inquiry, best, package, kind
        self._name = str(package.distribution)
        self._results: dict[str, Compared] = {}

    def run(self) -> Iterator[Fact]:
        lab, catalog, name, is_newer = self._inquiry.lab, self._inquiry.catalog, self._name, self._kind == "upgrade"
        if reason := catalog.left_alone(name):
            yield Releases(package=self._package, is_newer=is_newer, left_alone=reason)
            return
        versions, cure = catalog.newer(name) if is_newer else catalog.older(name, _MOST_OLDER), None
        with lab.until_stopped():
            # Most bugs are fixed soon or never, so the next release comes first and then the newest.
            ends = dict.fromkeys([*versions[:1], *catalog.newest(name)] if is_newer else [])
            first = next((each for each in ends if self._outcome(each) == "undecided"), None)
            if first or not ends or any(self._outcome(each) != "persists" for each in list(ends)[-1:]):
                cure = self._nearest(versions)
        results = [(version, self._results[version]) for version in versions if version in self._results]
        before = versions[: versions.index(str(cure.change.culprits[0].good))] if cure else []
        dying = [version for version in before if version in self._results and self._outcome(version) == "persists"]
        neighbour = dying[-1] if dying else catalog.installed(name)
        gap = before[before.index(dying[-1]) + 1 :] if dying else before
        if cure and neighbour:
            gap += catalog.passed_over(name, neighbour, str(cure.change.culprits[0].good))
        beyond = catalog.passed_over(name, [str(neighbour), *versions][-1]) if is_newer and not cure else ()
        yield from [cure] if cure else (result for _, result in results if result.verdict == "undecided")
        yield Releases(
            package=self._package,
            is_newer=is_newer,
            results=tuple(results),
            cure=cure,
            neighbour=neighbour,
            gap=tuple(gap),
            held_back_by=tuple(catalog.held_back_by(name)) if is_newer and not versions else (),
            without_wheel=tuple(beyond),
            is_finished=not lab.stopped,
        )

    def _outcome(self, version: str) -> str:
        """`undecided` for a release that has survived so far."""
        if version not in self._results:
            self._inquiry.lab.say(f"Trying {self._name} {version}.")
            self._results[version] = self._try(version, screen_only=True)
        return self._results[version].verdict

    def _try(self, version: str, *, screen_only: bool) -> Compared:
        pin = f"{self._name}{'>=' if self._kind == 'upgrade' else '<='}{public(version)}"
        inquiry, best = self._inquiry, self._best
        return try_release(
            inquiry, best, self._kind, self._name, version, self._package, pin=pin, screen_only=screen_only
        )

    def _nearest(self, versions: list[str]) -> Compared | None:
        """`versions` lead away from the user's. The steps begin short and double, and then halve what is left."""
        stride = 1
        while True:
            verdicts = [self._results[each].verdict if each in self._results else None for each in versions]
            high = verdicts.index("undecided") if "undecided" in verdicts else len(versions)
            low = max((place + 1 for place in range(high) if verdicts[place] == "persists"), default=0)
            untried = [versions[place] for place in range(low, high) if verdicts[place] is None]
            if high == len(versions) and (not untried or sum(map(bool, verdicts[low:])) >= _MOST_MISSES):
                return None
            if untried:
                furthest = len(untried) - 1 if high == len(versions) else len(untried) // 2
                stride *= 2 if self._outcome(untried[min(stride - 1, furthest)]) == "persists" else 1
                continue
            self._inquiry.lab.say(f"Comparing {self._name} {versions[high]} with the installed release.")
            result = self._results[versions[high]] = self._try(versions[high], screen_only=False)
            if result.verdict in ("cured", "undecided"):
                return result if result.verdict == "cured" else None
