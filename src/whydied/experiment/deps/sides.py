"""Makes a good and a bad list of packages into something that can be installed here."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date

from msgspec.structs import replace
from packaging.version import Version

from whydied.diagnose.changes import changes
from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.index import is_version, public
from whydied.experiment.deps.mixtures import Mixtures
from whydied.experiment.deps.uv import Unavailable
from whydied.model import InputError
from whydied.model.facts import Note
from whydied.model.side import Change, Side
from whydied.model.wording import count, some
from whydied.read.packages.entry import INSTALLERS


def side_on(day: date, bad: Side, environments: Environments) -> Side:
    packages = bad.packages or {}
    indexed = {n: v for n, v in packages.items() if is_version(v) and n not in bad.local | environments.local}
    older = environments.index.as_of(day, indexed) if indexed else {}
    if not older:
        raise InputError(f"The index has no release of these packages from {day} or before, or gives no dates.")
    with suppress(Unavailable):  # the older releases may have needed packages that today's do not
        wanted = [f"{name}<={public(version)}" for name, version in older.items()]
        older |= environments.index.resolve(wanted, day=day)
    strays = [name for name in packages if name not in indexed or environments.index.why_left_alone(name)]
    older = {name: version for name, version in older.items() if name not in {*strays, *environments.local}}
    return Side(name=str(day), packages=packages | older)


def prepare(
    good: Side, bad: Side, environments: Environments, say: Callable[[str], None], hidden: Mapping[str, str]
) -> tuple[Mixtures, list[Note]]:
    """The mixtures, with the most suspicious package first, and notes on what had to be left out.

    `hidden` are the packages that another copy hides, each with what a trial loaded.
    """
    for side in (good, bad):
        if side.packages is None:
            raise InputError(f"{side.name} has no list of packages.")
    local, failures = good.local | bad.local | good.system | bad.system | environments.local, {}

    def can_have(name: str, version: str | None) -> bool:
        try:
            if version is not None:
                environments.fetch(name, version)
        except Unavailable as error:
            failures[f"{name} {version}"] = error
        return f"{name} {version}" not in failures

    moves = _package_changes(good, bad, hidden)
    loose = [each.name for each in moves if each.name in local or not _has_versions(each)]
    say(
        f"{count(len(moves), 'package')} changed: {some([each.name for each in moves], 8)}."
        if moves
        else "No package changed."
    )
    environments.index.read_ahead(each.name for each in moves if each.name not in loose)
    loose += [each.name for each in moves if each.name not in loose and environments.index.why_left_alone(each.name)]
    moves = [each if each.name in loose else _installable(each, environments, can_have) for each in moves]
    usable = [m for m in moves if m.name not in loose and can_have(m.name, m.good) and can_have(m.name, m.bad)]
    if failures and not usable:
        release, error = next(iter(failures.items()))
        raise InputError(f"No changed package can be installed. For {release}: {str(error)[:400]}")
    fixed = {*local, *hidden}
    swappable = {name: version for name, version in (bad.packages or {}).items() if name not in fixed}
    common = {name: version for name, version in swappable.items() if is_version(version) and can_have(name, version)}
    before, after = {each.name: each.good for each in usable}, {each.name: each.bad for each in usable}
    return Mixtures(environments, common, before, after), _left_out(list(failures), loose, hidden)


def _package_changes(good: Side, bad: Side, hidden: Mapping[str, str]) -> list[Change]:
    moves = [each for each in changes(good, bad) if each.kind == "package" and each.name not in hidden]
    return [each for each in moves if (each.good and each.bad) or each.name not in INSTALLERS]


def _has_versions(move: Change) -> bool:
    return all(version is None or is_version(version) for version in (move.good, move.bad))


def _left_out(failures: list[str], loose: list[str], hidden: Mapping[str, str]) -> list[Note]:
    notes = [Note(kind, (names,)) for kind, names in (("uninstallable", failures), ("not-indexed", loose)) if names]
    return notes + [Note("hidden-package", each) for each in hidden.items()]


def _installable(move: Change, environments: Environments, can_have: Callable[[str, str | None], bool]) -> Change:
    """Where the good release has gone from the index, the next may well be good too."""
    if not (move.good and move.bad) or can_have(move.name, move.good) or Version(move.good) > Version(move.bad):
        return move
    later = environments.index.releases(move.name, move.good, move.bad)
    return replace(move, good=next((each for each, _ in later[:3] if can_have(move.name, each)), move.good))
