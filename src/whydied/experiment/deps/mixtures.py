"""Mixtures of good and bad versions that fit together."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from packaging.specifiers import SpecifierSet

from whydied.experiment.deps.environments import Environments, Versions
from whydied.experiment.deps.index import is_version, public
from whydied.experiment.deps.uv import Unavailable

_UNDECLARED = {"jax": "jaxlib", "jaxlib": "jax"}
"""These check each other's version on import, and their older releases say nothing of it in their metadata."""


class Mixtures:
    """The environments between the good packages and the bad ones."""

    def __init__(self, environments: Environments, common: Versions, good: Versions, bad: Versions) -> None:
        """`good` and `bad` have the packages that differ, and `common` the rest."""
        self._environments, self.good, self.bad = environments, good, bad
        self._common = {**environments.installed, **common}
        self._tolerated = self._conflicts(good) | self._conflicts(bad)
        """A conflict that one side had all along is not ours to fix."""

    def versions(self, moved: Iterable[str]) -> dict[str, str | None]:
        """The good side, with these packages at their bad versions."""
        return {**self._common, **self.good, **{name: self.bad[name] for name in moved}}

    def closure(self, names: Iterable[str]) -> frozenset[str]:
        """These packages, and the others that must move to their bad versions with them."""
        moved = set(names)
        while True:
            partners = {_UNDECLARED.get(name, name) for name in moved}
            conflicts = self._conflicts(self.versions(moved)) - self._tolerated
            more = (partners | {name for pair in conflicts for name in pair}) & self.bad.keys() - moved
            if not more:
                return frozenset(moved)
            moved |= more

    def row(self) -> list[str]:
        """In order of suspicion. Each comes after those that it drags along, or that lead when they move together."""

        def rank(name: str) -> tuple[int, bool]:
            group, version = self.closure([name]), self.bad[name]
            required = {each.name for each in self._environments.requirements(name, version)} if version else set()
            return len(group), group.isdisjoint(required)

        groups = (sorted([name, *sorted(self.closure([name]) - {name})], key=rank) for name in self.bad)
        return list(dict.fromkeys(name for group in groups for name in group))

    def around(self, name: str, version: str, base: Versions) -> Iterator[Versions]:
        """Ways to have this release, each of which changes as little else as it can. Raises Unavailable."""
        self._environments.fetch(name, version)
        partner = _UNDECLARED.get(name)
        for beside in self._partners(name, version, partner) if partner and base.get(partner) else [{}]:
            versions = {**base, name: version, **beside}
            try:
                conflicts = self._conflicts(versions) - self._tolerated
                yield self._resolved(name, versions, conflicts) if conflicts else versions
            except Unavailable:
                if not beside:
                    raise

    def _partners(self, name: str, version: str, partner: str) -> Iterator[dict[str, str | None]]:
        """The partner's releases to try, the same version first, since the two have long been released together."""
        options: list[str | None] = [version]
        with suppress(Unavailable):
            bound = "<=" if partner == "jaxlib" else ">="
            options[0] = self._environments.index.choose(partner, f"{bound}{public(version)}", lowest=bound == ">=")
        options += [side[partner] for side in (self.bad, self.good) if partner in side] or [self._common[partner]]
        return ({partner: each} for each in dict.fromkeys(options))

    def _resolved(self, name: str, versions: Versions, conflicts: set[tuple[str, str]]) -> Versions:
        present = {each: version for each, version in versions.items() if version}
        involved = {each for pair in conflicts for each in pair} - {name} - self._environments.local
        wanted = [f"{name}=={versions[name]}", *sorted(involved)]
        pins = self._environments.index.resolve(wanted, preferred=present)
        return {**versions, **{each: pin for each, pin in pins.items() if each not in self._environments.local}}

    def _conflicts(self, changes: Versions) -> set[tuple[str, str]]:
        """Each package whose requirement is not met, with what it requires. A project's own pins are ignored."""
        versions = {**self._common, **changes}
        return {
            (name, requirement.name)
            for name, version in versions.items()
            if version and name not in self._environments.local
            for requirement in self._environments.requirements(name, version)
            if not _fits(versions.get(requirement.name), requirement.specifier)
        }


def _fits(version: str | None, wanted: SpecifierSet) -> bool:
    return version is not None and (not is_version(version) or wanted.contains(version, prereleases=True))


def differing(one: Mapping[str, str | None], other: Mapping[str, str | None]) -> list[str]:
    return [name for name in {**one, **other} if one.get(name) != other.get(name)]
