"""What a script needs installed. A runner fetches that by name, so a package is pinned only to an index that has it."""

import ast
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from whydied.diagnose.frames import is_installed
from whydied.experiment.deps.environments import Environments
from whydied.experiment.deps.origins import PUBLIC
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.side import PackageSource
from whydied.model.wording import some
from whydied.read.packages.options import without_credentials


class Needs(NamedTuple):
    """The lines of a script's inline metadata (PEP 723), and sentences on what that cannot say."""

    metadata: list[str]
    remarks: list[str]


class Dependencies:
    """Asks the user's indexes about each package once."""

    def __init__(self, target: Target, say: Callable[[str], None], *, downloads: bool) -> None:
        assert target.report is not None and target.report.run is not None
        self._target, self._run, self._say, self._downloads = target, target.report.run, say, downloads
        self._homes: dict[str, PackageSource | None] = {}
        self._is_reachable = True

    def of(self, source: str) -> Needs:
        names, own = self._imported(source)
        releases = {name: f"{name}=={version}" for name, version in self._run.packages.items() if name in names}
        homes = {name: home for name in releases if (home := self._home(name)) is not None}
        version = ".".join((self._run.python or "3").split(".")[:2])
        metadata = [f'requires-python = "=={version}.*"', f"dependencies = {json.dumps([releases[n] for n in homes])}"]
        remarks = []
        if self._target.is_free_threaded:
            remarks.append(f"It needs the free-threaded build of Python: uv run --python {version}t")
        if own:
            remarks.append(f"It imports the project's own {some(own)}.")
        if unpinned := [release for name, release in releases.items() if name not in homes]:
            remarks.append(
                f"Install these as the project does, since no index was seen to have them: {' '.join(unpinned)}"
            )
        return Needs([*metadata, *self._indexes(homes)], remarks)

    def _imported(self, source: str) -> tuple[set[str], list[str]]:
        """The packages that it imports or that had native code loaded, and the modules that are the project's own."""
        target, nodes = self._target, list(ast.walk(ast.parse(source)))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [f"{node.module}.{node.names[0].name}" for node in nodes if isinstance(node, ast.ImportFrom)]
        modules = [module for module in modules if module.partition(".")[0] not in sys.stdlib_module_names]
        owners = {module: target.owners.of_module(module) for module in modules}
        own = {module for module, frames in owners.items() if not frames or not all(map(is_installed, frames))}
        frames = [frame for module in owners.keys() - own for frame in owners[module]]
        if modules:  # the project's own may be what imports them
            frames += filter(is_installed, target.libraries)
        names = {frame.distribution for frame in frames if frame.distribution}
        return names, sorted({module.partition(".")[0] for module in own})

    def _home(self, name: str) -> PackageSource | None:
        """The index that has the user's release. A folder of wheels is of no use to the reader."""
        if name not in self._homes:
            self._homes[name] = None
            try:
                if self._is_reachable and self._environments and name not in self._environments.local:
                    homes = self._environments.index.homes(name)
                    remote = (each for each in homes if not each.is_flat and not each.url.startswith("file:"))
                    self._homes[name] = next(remote, None)
            except InputError:
                self._is_reachable = False  # an index that is down would cost its time limit for each package
        return self._homes[name]

    def _indexes(self, homes: dict[str, PackageSource]) -> list[str]:
        """One that the user has for all packages stays so, since it may also have what its packages depend on."""
        places = [place for place in dict.fromkeys(homes.values()) if place != PUBLIC]
        if not places or self._environments is None:
            return []
        general = self._environments.index.origins.general.places
        lines = ["[tool.uv.sources]"]
        lines += [f'{name} = {{ index = "index{places.index(h)}" }}' for name, h in homes.items() if h != PUBLIC]
        for number, place in enumerate(places):
            url = json.dumps(without_credentials(place.url))
            lines += ["[[tool.uv.index]]", f'name = "index{number}"', f"url = {url}"]
            lines += [] if place in general else ["explicit = true"]
        return lines

    @cached_property
    def _environments(self) -> Environments | None:
        with suppress(InputError):
            target = self._target
            return Environments(str(target.python), target.directory, say=self._say, downloads=self._downloads)
        return None
