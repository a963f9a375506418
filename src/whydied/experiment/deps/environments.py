"""Throwaway environments that differ from the user's own in a few packages.

Each release is installed once, into a folder of its own. An environment is a clone of the user's with those files in
place of the user's release, so editable, conda and local packages come along.
"""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from whydied.experiment.deps.index import Index
from whydied.experiment.deps.installation import Installation, cache_folder, digest, files_of, name_of, prune, site_of
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.trials import loaded
from whydied.model import InputError
from whydied.model.side import Side
from whydied.model.trial import TrialSpec

Versions = Mapping[str, str | None]
"""By package. None removes it."""

NO_DOWNLOADS = "Other releases would have to be fetched, which --no-downloads forbids."
_KEEP_RELEASES_DAYS = 30
_KEEP_ENVIRONMENTS_DAYS = 2


class Environments:
    """Makes the environments for one Python, and keeps them and their releases in a cache."""

    def __init__(
        self,
        python: str | Installation,
        directory: str,
        bad: Side | None = None,
        good: Side | None = None,
        *,
        say: Callable[[str], None],
        downloads: bool,
        wheels_only: bool = False,
    ) -> None:
        """The sides tell where packages come from. The bad one is by default what is installed."""
        if not downloads:
            raise InputError(NO_DOWNLOADS)
        self._python = Installation(python) if isinstance(python, str) else python
        self._say, self._has_downloaded = say, False
        own, self.installed = self._python.packages, self._python.versions
        is_uvs = any(_installer(each) == "uv" for each in own.values())
        self.pip = ["uv", "pip"] if is_uvs and "pip" not in own else ["pip"]
        """For the commands that we print. Where uv has left pip out, that name would reach another Python's."""
        sides = [bad or Side(name="", packages=self.installed), *filter(None, [good])]
        self.index = Index(self._python, directory, sides, wheels_only=wheels_only)
        # conda's packages record the folder that they were built in, and may be an index's releases all the same.
        self.local = {name for name, each in own.items() if each.read_text("direct_url.json")}
        self.local = {name for name in self.local if _installer(own[name]) != "conda"} | self.index.origins.local
        """The packages that came from a folder, a repository or a URL."""
        self._cache = cache_folder("deps") / self._python.key
        self._failures: dict[tuple[str, str], Unavailable] = {}
        self._requirements: dict[tuple[str, str], list[Requirement]] = {}
        prune(self._cache.parent, _KEEP_RELEASES_DAYS)
        prune(self._cache / "releases", _KEEP_RELEASES_DAYS)
        if prune(self._cache / "environments", _KEEP_ENVIRONMENTS_DAYS):
            shutil.rmtree(self._cache / "copies", ignore_errors=True)

    def install_command(self, name: str, *pins: str) -> str:
        """For the user to run, from the index that `name` comes from."""
        return shlex.join([*self.pip, "install", *self.index.origins.pip_options(name), *pins])

    def fetch(self, name: str, version: str) -> Distribution:
        """Raises Unavailable."""
        if self.installed.get(name) == version:
            return self._python.packages[name]
        return self._download(name, version)

    def _download(self, name: str, version: str) -> Distribution:
        if name in self.local:
            raise Unavailable(f"{name} did not come from an index")
        if (name, version) in self._failures:
            raise self._failures[name, version]
        try:
            folder = self._release(name, version)
            if not folder.exists():
                self._announce(name, version)
                with _drafting(folder) as draft:
                    self.index.install(name, version, draft)
        except Unavailable as error:
            self._failures[name, version] = error
            raise
        return next(iter(distributions(path=[str(site_of(folder))])))

    def _announce(self, name: str, version: str) -> None:
        text = f"Downloading {name} {version} from {self.index.source(name, version)}."
        if not self._has_downloaded:
            text += (
                " Trials will run its code, and that of the other releases and dependencies that the search fetches."
                " Your environment is not changed. --no-downloads forbids this."
            )
        self._has_downloaded = True
        self._say(text)

    def requirements(self, name: str, version: str) -> list[Requirement]:
        """The release's requirements that apply here, without extras."""
        if (name, version) not in self._requirements:
            full = self._python.version
            python = {"python_full_version": full, "python_version": full.rpartition(".")[0]}
            found = []
            for line in self.fetch(name, version).requires or ():
                with suppress(InvalidRequirement):
                    requirement = Requirement(line)
                    requirement.name = canonicalize_name(requirement.name)
                    if requirement.marker is None or requirement.marker.evaluate({**python, "extra": ""}):
                        found.append(requirement)
            self._requirements[name, version] = found
        return self._requirements[name, version]

    def trial(self, trial: TrialSpec, versions: Versions, reinstalled: str | None = None) -> TrialSpec:
        """The same trial in an environment with these versions. Raises Unavailable."""
        python, contents = self._python, sorted(each for each in {**self.installed, **versions}.items() if each[1])
        other = python.interpreter if python.interpreter != python.executable else None
        alias = digest(python.version, other, contents, reinstalled)
        return python.moved(trial, self.make(versions, reinstalled), alias)

    def make(self, versions: Versions, reinstalled: str | None = None) -> Path:
        """The package `reinstalled` comes from the index, even at the user's own version."""
        wanted = {n: v for n, v in sorted(versions.items()) if v != self.installed.get(n) or n == reinstalled}
        fetched = {name: self._download(name, version) for name, version in wanted.items() if version}
        releases = [self._release(name, version) for name, version in wanted.items() if version]
        folder = self._cache / "environments" / digest(self._python.identity, wanted, releases)
        if folder.exists() and not _holds(folder, {name: each.version for name, each in fetched.items()}):
            shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            with _drafting(folder) as draft:
                own = self._python.packages
                replaced = {str(path) for name in wanted.keys() & own.keys() for path in files_of(own[name])}
                self._python.clone(draft, self._cache / "copies", replaced, [site_of(each) for each in releases])
                swaps = [self._swap(name, version, fetched.get(name)) for name, version in wanted.items()]
                loaded.watch(draft, site_of(draft), swaps, [self._cache, *self._python.sites])
        for used in (self._cache, folder, *releases):
            os.utime(used)
        return folder

    def _swap(self, name: str, version: str | None, release: Distribution | None) -> loaded.Swap:
        own = self._python.packages.get(name)
        site = Path(str(own.locate_file(""))) if own else None
        return loaded.swap(name, version, site, files_of(own) if own else (), (release and release.files) or ())

    def _release(self, name: str, version: str) -> Path:
        return self._cache / "releases" / f"{name}-{version}-{self.index.identity(name, version)}".replace(os.sep, "_")


def _holds(folder: Path, versions: Mapping[str, str]) -> bool:
    """A user who was told of an environment may have installed other releases into it."""
    found = distributions(path=[str(site) for site in folder.glob("lib/py*/site-packages")])
    return not versions or versions.items() <= {
        (name_of(each), each.version) for each in found if each.metadata["Name"]
    }


def _installer(distribution: Distribution) -> str:
    return (distribution.read_text("INSTALLER") or "").strip()


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    """The folder appears whole or not at all, whoever else is making it."""
    draft = folder.with_name(f"{folder.name}.{os.getpid()}.draft")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise InputError(f"Cannot write to {folder.parent}: {error.strerror}. Set XDG_CACHE_HOME.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
