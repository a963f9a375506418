"""A throwaway environment with the Python and the packages that a bundle names.

The names are someone else's. They are only looked up in the user's own indexes, and nothing is built from source.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from packaging.version import Version

from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.index import is_version
from whydied.experiment.deps.other_python import OtherPython, missing_requirements
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.target import Target
from whydied.model.side import Side
from whydied.model.trial import TrialSpec
from whydied.read.packages.entry import INSTALLERS

_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
LEFT_ALONE = {*INSTALLERS, "uv", "whydied"}
"""They serve the job, and take no part in its tests."""


class ReplicaBuilder:
    """Starts from the user's environment, so the project itself is installed as it is here."""

    def __init__(self, target: Target, packages: Mapping[str, str], say: Callable[[str], None]) -> None:
        """`packages` are all that the bundle's Python had. Raises InputError where no environment can be made."""
        self._target, self._packages, self._say = target, packages, say
        self._own = target.checkout.packages
        self._versions: dict[str, str | None] = {}
        self._environments: Environments | None = None
        self.python: str | None = None
        """The one that took the place of the user's."""
        self.lacking: dict[str, str] = {}
        """Why each could not be had, by name."""

    def use_python(self, version: Version, *, is_free_threaded: bool) -> None:
        """That very release, or else one of its minor release."""
        other = OtherPython(self._target, self._say, downloads=True)
        releases, reason = [str(version)], "it is not installed, and cannot be downloaded"
        if (other.version.release[:2], other.is_free_threaded) != (version.release[:2], is_free_threaded):
            releases.append(f"{version.major}.{version.minor}")
        for python in (each for release in releases for each in other.find(release, is_free_threaded=is_free_threaded)):
            try:
                if isinstance(python, Unavailable):
                    raise python
                environments = other.environments(python, self._packages)
                if own := sorted(environments.local & self._own.keys() - environments.installed.keys()):
                    raise Unavailable(f"your {own[0]} was built for Python {other.name}")
            except Unavailable as error:
                reason = str(error)
            else:
                self._environments, self.python = environments, python.name
                if python.version == version:
                    return
                break
        self.lacking["python"] = reason

    def fetch(self, name: str) -> None:
        """At the bundle's version. Failing that, the user's stays."""
        environments, version = self.environments, self._packages[name]
        try:
            if not (_NAME.fullmatch(name) and is_version(version)):
                raise Unavailable("that is no release's name")
            environments.fetch(name, version)
            self._versions[name] = version
        except Unavailable as error:
            self.lacking[name] = str(error)

    @property
    def environments(self) -> Environments:
        if self._environments is None:
            # Where the user has a package, only an index with that very release is trusted with its name.
            known = Side(name="", packages={**self._packages, **self._own})
            target = self._target
            self._environments = Environments(
                target.require_python(), target.directory, known, say=self._say, downloads=True, wheels_only=True
            )
        return self._environments

    def move(self, trial: TrialSpec) -> TrialSpec | None:
        """None if nothing could be changed. Raises Unavailable."""
        environments, versions = self.environments, self._versions
        for name in self._own.keys() - environments.installed.keys() - versions.keys():  # compiled for another Python
            with suppress(Unavailable):
                if name in self._packages:
                    versions[name] = environments.fetch(name, self._own[name]).version
        spared = {*self._packages, *LEFT_ALONE, *environments.local}
        present = {name: version for name, version in environments.installed.items() if name in spared} | versions
        versions |= missing_requirements(environments, present)
        versions |= dict.fromkeys(environments.installed.keys() - spared - versions.keys())
        is_changed = self.python or any(version != self._own.get(name) for name, version in versions.items())
        return environments.trial(trial, versions) if is_changed else None
