"""The user's packages on another interpreter, as a change to a trial."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from whydied.experiment.deps.environments import Environments, Versions
from whydied.experiment.deps.installation import Installation
from whydied.experiment.deps.pythons import Python, Pythons
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.target import Target
from whydied.model.side import Side
from whydied.model.trial import TrialSpec


class OtherPython:
    """Moves trials to other interpreters. Only the packages that were compiled for the user's own are fetched again."""

    def __init__(self, target: Target, say: Callable[[str], None], *, downloads: bool) -> None:
        self._target, self._say, self._downloads = target, say, downloads
        self._own = Installation(target.require_python())
        self._folders: dict[Python, Path] = {}
        self.version, self.is_free_threaded = Version(self._own.version), self._own.is_free_threaded
        self.name = f"{self.version}{'t' * self.is_free_threaded}"
        self.find = Pythons(self._own, say, downloads=downloads).find

    def has_same_abi(self, python: Python) -> bool:
        """A minor release settles its ABI with its first release candidate."""
        versions = python.version, self.version
        is_settled = all(each.pre is None or each.pre[0] == "rc" for each in versions)
        is_same_minor = python.version.release[:2] == self.version.release[:2]
        return is_settled and is_same_minor and python.is_free_threaded == self.is_free_threaded

    def mover(self, python: Python) -> Callable[[TrialSpec], TrialSpec]:
        """Raises Unavailable."""
        if python not in self._folders:
            self._folders[python] = self._make(python)
        return lambda trial: self._own.moved(trial, self._folders[python])

    def _make(self, python: Python) -> Path:
        own = self._own
        environments = self.environments(python)
        versions: dict[str, str | None] = {}
        for name in sorted(own.versions.keys() - environments.installed.keys()):
            try:
                versions[name] = environments.fetch(name, own.versions[name]).version
            except Unavailable as error:
                if name in self._target.native_packages:
                    raise Unavailable(f"{name} {own.versions[name]} cannot be installed: {error}") from None
        if self._downloads and not self.has_same_abi(python):
            present = dict.fromkeys(own.versions) | environments.installed | versions
            versions |= missing_requirements(environments, present)
        return environments.make(versions)

    def environments(self, python: Python, others: Mapping[str, str] = {}) -> Environments:
        """In which the compiled packages count as missing, unless they suit it. Raises Unavailable.

        `others` are the releases by which to know the indexes of packages that the user lacks.
        """
        own = self._own
        compiled = [] if self.has_same_abi(python) else own.compiled_packages()
        if compiled and not self._downloads:
            raise Unavailable(f"{compiled[0]} would have to be fetched for it, which --no-downloads forbids")
        other = Installation(python.fetch())
        if Version(other.version) != python.version:  # LD_LIBRARY_PATH can put another libpython first
            raise Unavailable(f"{other.executable} runs as {other.version} here")
        known = Side(name="", packages={**others, **own.versions})
        moved, directory = own.on(other, without=compiled), self._target.directory
        return Environments(moved, directory, known, say=self._say, downloads=True, wheels_only=True)

    def for_the_user(self, python: Python, trial: TrialSpec) -> tuple[str, TrialSpec]:
        """A shell line that sets up that Python with the user's packages, and the trial as it is then spelt."""
        if python.in_place:
            return python.in_place, trial
        venv, own = f".venv-{python.name}", shlex.quote(self._own.executable)
        freeze = f"{own} -m pip freeze" if "pip" in self._own.packages else f"uv pip freeze --python {own}"
        line = f"{python.venv} {venv} && . {venv}/bin/activate && {freeze} | pip install -r /dev/stdin"
        programs = f"{self._folders[python]}/bin/"
        command = tuple(word.removeprefix(programs) for word in self.mover(python)(trial).run.command)
        return line, replace(trial, run=replace(trial.run, command=command))


def missing_requirements(environments: Environments, present: Versions) -> Iterator[tuple[str, str]]:
    """What these packages require only on this Python or system, as pytest does exceptiongroup, and so lack."""
    have, waiting = set(present), [(name, version) for name, version in present.items() if version]
    while waiting:
        name, version = waiting.pop()
        for each in environments.requirements(name, version):
            if each.name not in have and (each.marker or name not in present):
                have.add(each.name)
                with suppress(Unavailable):
                    own = environments.installed.get(each.name)
                    release = each.name, own or environments.index.choose(each.name, str(each.specifier))
                    environments.fetch(*release)
                    waiting.append(release)
                    yield release
