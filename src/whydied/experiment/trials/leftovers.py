"""Files that tests leave behind, and a copy of the checkout without them. Nothing of the user's is moved or deleted."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from whydied.experiment.checkout import is_environment

COPY = "copy"
"""Where the copy lies in a trial's folder."""
_NOT_THE_TESTS = {".git", ".hg", ".tox", ".nox", ".whydied", "node_modules"}
_CACHES = {"__pycache__", ".pytest_cache"}
_MOST_FILES = 50_000
_LARGE = 1 << 20


def written(directory: str, periods: Sequence[tuple[float, float]]) -> dict[str, float]:
    """The files and empty folders that were last written in one of these periods, each with that time."""
    times = {}
    for path in islice(_files(directory), _MOST_FILES):
        with suppress(OSError):
            times[os.path.relpath(path, directory)] = os.lstat(path).st_mtime
    return {name: time for name, time in times.items() if any(start <= time <= end for start, end in periods)}


def remove(directory: str, names: Collection[str]) -> None:
    """Only for a directory under a layer. A folder that held nothing else goes too."""
    for name in map(Path, names):
        with suppress(OSError):
            (os.rmdir if stat.S_ISDIR(os.lstat(directory / name).st_mode) else os.unlink)(directory / name)
            for parent in name.parents[:-1]:
                os.rmdir(directory / parent)


def copy_without(directory: str, names: Collection[str], scratch: Path, large: int = _LARGE) -> str:
    """The copy's path. Environments, version control and large files are linked to, not copied."""
    copy = scratch / COPY / (os.path.basename(directory) or "root")
    copy.mkdir(parents=True)
    for parent, folders, files in os.walk(directory):
        here = os.path.relpath(parent, directory)
        # The scratch folder lies inside the directory when TMPDIR does.
        wanted = [name for name in folders if name not in _CACHES and Path(parent, name) != scratch]
        folders[:] = [name for name in wanted if _is_own(os.path.join(parent, name))]
        kept = [name for name in files if os.path.normpath(os.path.join(here, name)) not in names]
        kept += set(wanted) - set(folders)
        # A folder that held only what is left out goes too.
        if kept or not (files or folders or here in names):
            (copy / here).mkdir(parents=True, exist_ok=True)
        for name in kept:
            _copy(os.path.join(parent, name), copy / here / name, large)
    return str(copy)


def _copy(source: str, target: Path, large: int) -> None:
    if os.path.isfile(source) and os.path.getsize(source) < large:
        shutil.copy2(source, target)
    else:
        target.symlink_to(source)


def _files(directory: str) -> Iterator[str]:
    for parent, folders, files in os.walk(directory):
        folders[:] = [name for name in folders if name not in _CACHES and _is_own(os.path.join(parent, name))]
        yield from (os.path.join(parent, name) for name in files)
        if not files and not folders and parent != directory:
            yield parent


def _is_own(folder: str) -> bool:
    return not (os.path.basename(folder) in _NOT_THE_TESTS or os.path.islink(folder) or is_environment(folder))
