"""Keeps what a trial writes from the user's files, and from the next trial."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from whydied.experiment.trials import cleanup, layer, leftovers
from whydied.model.trial import TrialSpec

_LARGEST_FOR_A_SCRIPT = 64 << 20
"""A sandbox may refuse writes through the link that stands for a larger file."""


class Isolation(NamedTuple):
    """Where a trial's writes go."""

    covered: list[str]
    """The folders in which a layer catches them."""
    shared: list[str]
    """The paths that are written to for real."""
    temporary: str | None
    """Its own TMPDIR, if it has one."""


@contextmanager
def isolated(spec: TrialSpec, folder: Path) -> Iterator[Isolation]:
    """Moves the trial's own process into its directory."""
    tempfile.tempdir = None  # the spec may have changed TMPDIR
    temporary, tempfile.tempdir = _temporary_folder(), str(folder)
    directory = os.path.realpath(spec.directory)
    shared = _shared(directory)
    words = (*spec.run.command, *os.environ.values())
    with layer.throwaway(folder, directory, temporary, words, shared) as covered:
        spared = [str(folder), *shared, *covered, "/dev", "/proc", "/sys"]
        own = None
        if spec.sandbox or spec.without is not None or not layer.is_under(temporary, covered):
            with suppress(OSError):  # it is full, and the tests should find it so
                own = str(cleanup.folder_in(temporary, folder))
                os.environ.update(dict.fromkeys(["TMPDIR", *({"TEMP", "TMP"} & os.environ.keys())], own))
                spared.append(own)
        os.environ.update(cleanup.variables(folder, spared))
        if spec.without and not spec.sandbox and layer.is_under(directory, covered):
            leftovers.remove(directory, [name for name in spec.without if _is_covered(directory, name, shared)])
        elif spec.without and spec.sandbox:
            directory = leftovers.copy_without(directory, spec.without, folder, _LARGEST_FOR_A_SCRIPT)
        elif spec.without:
            directory = leftovers.copy_without(directory, spec.without, folder)
        os.chdir(directory)
        yield Isolation(covered, shared, own)


def _is_covered(directory: str, name: str, shared: list[str]) -> bool:
    path = os.path.join(os.path.realpath(os.path.join(directory, os.path.dirname(name))), os.path.basename(name))
    return layer.is_under(path, [directory]) and not layer.is_under(path, shared)


def _temporary_folder() -> str:
    """Unlike `tempfile`, it does not pass over one that is full."""
    named = os.environ.get("TMPDIR", "")
    return os.path.realpath(named if os.path.isdir(named) else tempfile.gettempdir())


def _shared(directory: str) -> list[str]:
    """The paths that trials really write to: those that the user names, and the cache of downloaded debug symbols."""
    paths = os.environ.get("WHYDIED_SHARED", "").split(os.pathsep)
    if os.environ.get("DEBUGINFOD_URLS"):
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        paths.append(os.environ.setdefault("DEBUGINFOD_CACHE_PATH", f"{caches}/debuginfod_client"))
        with suppress(OSError):
            os.makedirs(paths[-1], exist_ok=True)
    return [os.path.realpath(os.path.join(directory, path)) for path in paths if path]


class TrialFolders:
    """Gives each trial a folder, and cleans up after it. Writes are undone whenever no trial is running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._ended: list[Path] = []
        self._changes: list[cleanup.Write] = []
        self._logs: set[str] = set()

    @contextmanager
    def new(self, spec: TrialSpec) -> Iterator[Path]:
        with self._lock:
            folder = layer.trial_folder()
            self._running += 1
        try:
            yield folder
        finally:
            with self._lock:
                self._running -= 1
                self._clean_up(spec, folder)

    def _clean_up(self, spec: TrialSpec, folder: Path) -> None:
        changes = cleanup.writes(folder)
        if not spec.sandbox:
            layer.keep_bytecode(folder)
            self._keep_logs(os.path.realpath(spec.directory), folder, changes)
        self._changes += [change for change in changes if change.saved and change.path not in self._logs]
        cleanup.remove(folder, keep_undo=True)
        self._ended.append(folder)
        if not self._running:
            cleanup.undo(self._changes)
            for each in self._ended:
                cleanup.remove(each)
            self._changes, self._ended = [], []

    def _keep_logs(self, directory: str, folder: Path, changes: list[cleanup.Write]) -> None:
        """A log is a file in the checkout that trials begin and only append to. It replaces nothing of the user's."""
        first = {change.path: change for change in reversed(changes)}
        otherwise_changed = {change.path for change in changes if change.action != "append"}
        for path in first.keys() - otherwise_changed:
            written = layer.version_in(folder, path)
            was_hidden = written and os.path.lexists(path)  # the trial may have removed it from its layer first
            is_new = not first[path].mode and not was_hidden and os.path.dirname(path) == directory
            with suppress(OSError):
                if (is_new or path in self._logs) and os.path.getsize(written or path):
                    self._logs.add(path)
                    if written:
                        with open(written, "rb") as lines, open(path, "ab") as log:
                            lines.seek(first[path].size)
                            log.write(lines.read())
