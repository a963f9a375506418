"""The source tree that one of the user's own native libraries was built from. It is only ever read."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from whydied.experiment.checkout import is_environment
from whydied.experiment.deps.installation import Installation, cache_folder
from whydied.model import InputError
from whydied.model.stack import Frame
from whydied.model.wording import size

_PRODUCTS = re.compile(r"/(__pycache__|node_modules|build/(temp|lib|bdist)\.[^/]*)$|\.(o|(cpython-[\w-]+|abi3)\.so)$")
_BUILD_FOLDER_MARKS = ("CMakeCache.txt", "meson-private", "CACHEDIR.TAG")
_LARGEST_FILE, _LARGEST_TREE, _MOST_FILES = 32 << 20, 1 << 30, 200_000


class Project:
    """Raises InputError where there is nothing to build."""

    def __init__(self, library: Frame, directory: str, python: Installation) -> None:
        self.python, self.version = python, library.version
        self.root, self.is_editable = _root(library, directory, python)
        system = _build_system(self.root)
        self.backend: str = system.get("build-backend", "setuptools.build_meta:__legacy__")
        self.backend_path: list[str] = system.get("backend-path", [])
        self._requires: list[str] = system.get("requires", ["setuptools"])
        # Bindings are often a folder of the library's own repository, and build files from above it.
        above = (each for each in (self.root, *self.root.parents[:2]) if each != Path.home())
        self.top = next((each for each in above if (each / ".git").exists()), self.root)

    def missing_requirements(self) -> list[str]:
        """Those of the build that the user's environment lacks, in any version."""
        python = {"python_full_version": self.python.version, "python_version": self.python.version.rpartition(".")[0]}
        names = []
        for line in self._requires:
            with suppress(InvalidRequirement):
                requirement = Requirement(line)
                if requirement.marker is None or requirement.marker.evaluate(python):
                    names.append(canonicalize_name(requirement.name))
        return [name for name in names if name not in self.python.versions and not shutil.which(name)]

    @cached_property
    def files(self) -> dict[str, tuple[int, int]]:
        """The size and time of each below `top`, less environments, earlier builds, hidden folders and large data."""
        files, total = {}, 0
        for entry in _walk(str(self.top), frozenset([str(self.top), os.path.realpath(cache_folder(""))])):
            if (stat := entry.stat()).st_size <= _LARGEST_FILE:
                files[os.path.relpath(entry, self.top)] = stat.st_size, stat.st_mtime_ns
                total += stat.st_size
            if total > _LARGEST_TREE or len(files) > _MOST_FILES:
                raise InputError(f"{self.top} is too large to copy: over {size(total)} in {len(files):,} files")
        return files

    def copy_to(self, folder: Path) -> None:
        """Links are followed, so that no build can write through one."""
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.top / name, folder / name)


def _root(library: Frame, directory: str, python: Installation) -> tuple[Path, bool]:
    """The folder that it was installed from, or else the nearest that can be built, and whether it is editable."""
    path = Path(library.path)
    for name, distribution in python.packages.items():
        with suppress(ValueError, KeyError, TypeError):
            origin = json.loads(distribution.read_text("direct_url.json") or "")
            folder = Path(os.path.realpath(unquote(urlparse(origin["url"]).path)))
            is_editable = bool(origin["dir_info"].get("editable"))
            if name == library.distribution or (is_editable and path.is_relative_to(folder)):
                if not _can_be_built(folder):
                    raise InputError(f"it was installed from {folder}, and its build files are no longer there")
                return folder, is_editable
    if root := next((each for each in path.parents if each.is_relative_to(directory) and _can_be_built(each)), None):
        return root, True
    raise InputError(f"no setup.py, or pyproject.toml with a build backend, lies above {path.name}")


def _can_be_built(folder: Path) -> bool:
    return (folder / "setup.py").is_file() or bool(_build_system(folder))


def _build_system(folder: Path) -> dict[str, Any]:
    try:
        return dict(tomllib.loads((folder / "pyproject.toml").read_text("utf-8")).get("build-system", {}))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{folder / 'pyproject.toml'} cannot be read: {error}") from None


def _walk(folder: str, closed: frozenset[str]) -> Iterator[os.DirEntry[str]]:
    """`closed` has the real paths of the folders above, to which a link may lead back."""
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        if _PRODUCTS.search(entry.path) or not os.access(entry, os.R_OK) or entry.name == ".git":
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and (entry.name[0] != "." or entry.name == ".cargo"):
            is_built = any(os.path.exists(os.path.join(entry, mark)) for mark in _BUILD_FOLDER_MARKS)
            if not (is_built or is_environment(entry.path) or (real := os.path.realpath(entry)) in closed):
                yield from _walk(entry.path, closed | {real})
