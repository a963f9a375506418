"""The other releases of the user's packages, each as a change to a trial."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from packaging.specifiers import SpecifierSet

from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.index import public
from whydied.experiment.deps.mixtures import Mixtures, differing
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.target import Target
from whydied.model.build import minor_of
from whydied.model.facts import Change, ChangeKind
from whydied.model.finding import Culprit
from whydied.supervise.host.builds import newest_python


class Catalog:
    """A build from source can take an hour, so it has only wheels."""

    def __init__(self, target: Target, say: Callable[[str], None], *, downloads: bool) -> None:
        self.environments = Environments(
            target.require_python(), target.directory, say=say, downloads=downloads, wheels_only=True
        )
        self._index, self._installed = self.environments.index, self.environments.installed
        self._mixtures = Mixtures(self.environments, {}, {}, {})
        self.find, self.passed_over = self._index.find, self._index.passed_over

    def installed(self, name: str) -> str | None:
        """None for the project's own packages, and others that came from no index."""
        return None if name in self.environments.local else self._installed.get(name)

    def left_alone(self, name: str) -> str | None:
        """Why no release of it may be fetched."""
        if self.installed(name) is None:
            return "it is not installed from an index"
        return self._index.why_left_alone(name)

    def newer(self, name: str) -> list[str]:
        """The releases that the other packages allow, from the next one up."""
        if not (newest := self.newest(name)):
            return []
        between = self._index.releases(name, self._installed[name], newest[-1])
        return [*(each.version for each in between if not each.is_yanked), newest[-1]]

    def older(self, name: str, most: int) -> list[str]:
        return self._index.earlier(name, self._installed[name], most)

    def newest(self, name: str) -> list[str]:
        """The newest that leaves the other packages as they are, and the newest of all."""
        wanted, found = [name + self._later(name), *sorted(f"{name}{limit}" for _, limit in self._limits(name))], []
        needs = self.environments.requirements(name, self._installed[name])
        kept = [f"{each.name}=={version}" for each in needs if (version := self.installed(each.name))]
        for requirements in ([*wanted, *kept], wanted):
            with suppress(Unavailable):
                found.append(self._index.resolve(requirements, preferred=self._installed)[name])
        return list(dict.fromkeys(found))

    def held_back_by(self, name: str) -> list[str]:
        """The packages that do not allow the newest release."""
        newest = self._index.find(name, self._later(name))
        return sorted({other for other, limit in self._limits(name) if newest and not limit.contains(newest)})

    def changes(self, kind: ChangeKind, name: str, version: str, pin: str) -> Iterator[Change]:
        """Ways to have this release, each of which changes as little else as it can. Raises Unavailable."""
        for versions in self._mixtures.around(name, version, self._installed):
            moved = sorted(differing(self._installed, versions), key=name.__ne__)
            culprits = tuple(Culprit(each, versions.get(each), self._installed.get(each)) for each in moved)
            install = self.environments.install_command(name, *(f"{c.name}=={c.good}" for c in culprits if c.good))
            yield Change(kind, culprits, partial(self.environments.trial, versions=versions), pin, install)

    def wheel(self, name: str) -> Change:
        """The index's wheel of the installed release, in place of a build from source. Raises Unavailable."""
        version, environments = self._installed[name], self.environments
        environments.make({name: version}, name)
        options = ("--force-reinstall", "--no-deps", f"--only-binary={name}", f"{name}=={version}")
        apply = partial(environments.trial, versions={name: version}, reinstalled=name)
        install = environments.install_command(name, *options)
        return Change("wheel", (Culprit(name, version, version),), apply, f"{name} {version}", install)

    def lists(self, name: str, version: str, python: str) -> bool:
        """Whether a release that has been tried lists that Python, or a newer one, as supported."""
        newest = newest_python(self.environments.fetch(name, version).read_text("METADATA") or "")
        return minor_of(newest or "") >= minor_of(python)

    def _later(self, name: str) -> str:
        return ">={0},!={0}".format(public(self._installed[name]))

    def _limits(self, name: str) -> list[tuple[str, SpecifierSet]]:
        """What the other packages ask of this one. The project's own pins are for the user to change."""
        return [
            (other, each.specifier)
            for other, version in self._installed.items()
            if other != name and self.installed(other)
            for each in self.environments.requirements(other, version)
            if each.name == name and not _is_in_step(each.specifier, version)
        ]


def _is_in_step(limit: SpecifierSet, own_version: str) -> bool:
    """Two packages that are released together move together. One pins the other, or caps it at its own version."""
    return any(each.operator in ("==", "===") or str(each) == f"<={own_version}" for each in limit)
