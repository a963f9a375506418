"""Finds the copies of the project that are installed, which a trial would import in place of the commit."""

import filecmp
import os
import re
from collections.abc import Iterator
from importlib.metadata import Distribution
from pathlib import Path, PurePath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from whydied.experiment.commits.repository import Repository
from whydied.experiment.deps.installation import Installation, files_of
from whydied.experiment.deps.settings import read_toml


class InstalledCopy(NamedTuple):
    """What `pip install .` or a wheel put into the environment."""

    files: set[str]
    """Without the metadata, by which the project may still find its version and its plugins."""
    sources: list[str]
    """The folders of the checkout that hold those modules, relative to its root."""


def installed_copy(repository: Repository, python: Installation) -> InstalledCopy:
    """A distribution is the project's by its name, by the folder it was installed from, or by its very files."""
    root = Path(repository.root)
    name = canonicalize_name(read_toml(root / "pyproject.toml").get("project", {}).get("name", ""))
    own = [each for key, each in python.packages.items() if key == name or is_installed_from(each, root)]
    files = {path for each in own if not _is_editable(each) for path in files_of(each)}
    sources = []
    for source, site, module in _namesakes(repository.python_files(), python.sites):
        installed = [site / module, *(site / module).rglob("*")]
        if files.isdisjoint(installed) and not _is_copy(installed, site, root / source):
            continue
        sources.append(str(source))
        record = re.compile(rf"^{re.escape(str(module))}[/,]", re.MULTILINE)
        owners = (each for each in python.packages.values() if record.search(each.read_text("RECORD") or ""))
        files |= {*installed, *(path for each in owners for path in files_of(each))}
    return InstalledCopy({str(path) for path in files if not re.search(r"\.(dist|egg)-info", str(path))}, sources)


def is_installed_from(distribution: Distribution, folder: Path) -> bool:
    origin = distribution.read_text("direct_url.json") or ""
    return '"dir_info"' in origin and re.search(f'"{re.escape(folder.as_uri())}["/]', origin) is not None


def _is_editable(distribution: Distribution) -> bool:
    """An editable install's files only lead to the checkout, and `PYTHONPATH` overrules them."""
    return re.search(r'"editable":\s*true', distribution.read_text("direct_url.json") or "") is not None


def _namesakes(tracked: list[PurePath], sites: list[Path]) -> Iterator[tuple[PurePath, Path, PurePath]]:
    """Each outermost package or module that is installed too: its folder in the checkout, the site, and its path."""
    packages = {file.parent for file in tracked if file.name == "__init__.py"}
    for path in sorted(each for each in {*packages, *tracked} if each.parent not in packages):
        for source in reversed(path.parents):  # a namespace package may lie between
            module = path.relative_to(source)
            if site := next((site for site in sites if os.path.exists(site / module)), None):
                yield source, site, module
                break


def _is_copy(installed: list[Path], site: Path, source: Path) -> bool:
    """The checkout has most of its files, and one that is the same. A stub of a dependency has not."""
    pairs = [(path, source / path.relative_to(site)) for path in installed if path.suffix == ".py"]
    shared = [(theirs, ours) for theirs, ours in pairs if ours.is_file()]
    is_same = (ours.stat().st_size and filecmp.cmp(theirs, ours, shallow=False) for theirs, ours in shared)
    return 2 * len(shared) >= len(pairs) and any(is_same)
