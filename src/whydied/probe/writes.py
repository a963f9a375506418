"""In a trial, notes each file that Python is about to change, and saves it so that the change can be undone."""

from __future__ import annotations

import os
import stat
import sys
import time

from .protocol import WRITES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_LARGEST_COPY = 256 << 20
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EVENTS = {
    "open": ("write", 0, None),
    "sqlite3.connect": ("write", 0, None),
    "os.truncate": ("write", 0, None),
    "os.chmod": ("write", 0, 2),
    "os.mkdir": ("create", 0, 2),
    "os.link": ("create", 1, 3),
    "os.symlink": ("create", 1, 2),
    "os.remove": ("remove", 0, 1),
    "os.rmdir": ("remove", 0, 1),
    "os.rename": ("remove", 0, 2),
    "shutil.rmtree": ("remove", 0, 1),
}
"""For each audit event: the action, and which of its arguments are the path and the `dir_fd`."""


def note_writes() -> None:
    folder, *spared = os.environ[WRITES].split("\n")
    note = _Writes(folder, spared).note

    def audit(event: str, arguments: tuple[Any, ...], events: Any = _EVENTS, failure: Any = Exception) -> None:
        if event in events:  # the defaults outlast this module's globals, which are cleared at exit
            try:
                note(event, arguments)
            except failure:
                return

    sys.addaudithook(audit)


class _Writes:
    """Appends to `folder/notes` the fields of `experiment.trials.cleanup.Write`, each ended by a null byte."""

    def __init__(self, folder: str, spared: list[str]) -> None:
        self._folder, self._spared = folder, tuple(os.path.join(each, "") for each in spared)
        self._seen: set[tuple[str, str]] = set()
        # Tests mock these, so they are bound before any test runs.
        self._open, self._lstat, self._realpath, self._now = open, os.lstat, os.path.realpath, time.time_ns
        self._walk, self._readlink, self._link, self._getpid = os.walk, os.readlink, os.link, os.getpid
        self._split, self._join, self._decode = os.path.split, os.path.join, os.fsdecode
        self._exists = os.path.lexists

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        action, at, dir_fd = _EVENTS[event]
        if event == "open" and not arguments[2] & _WRITING:
            return
        name = self._decode(arguments[at])
        if name.startswith(self._folder) or "__pycache__" in name or name in ("", ":memory:"):
            return
        if dir_fd is not None and arguments[dir_fd : dir_fd + 1] not in ((), (None,), (-1,)):
            return
        path = self._realpath(name) if action == "write" else self._entry(name)
        if event == "open":
            action = "append" if arguments[2] & os.O_APPEND else "create" if arguments[2] & os.O_EXCL else action
        tree = [path, *self._below(path)] if event in ("os.rename", "shutil.rmtree") else [path]
        if event == "sqlite3.connect" and not self._exists(path):
            tree += [path + suffix for suffix in ("-journal", "-wal", "-shm")]
        elif event == "sqlite3.connect" and not self._split(path)[1].startswith("."):
            return  # unlike .coverage, such a database may be in use by a server of the user's
        for each in tree:
            self._add(action, each)
        if event == "os.rename":
            target = self._entry(self._decode(arguments[1]))
            for each in tree:
                self._add("write", target + each[len(path) :])

    def _entry(self, name: str) -> str:
        """The real path, but of a link itself and not of its target."""
        parent, last = self._split(name)
        return self._realpath(name) if last in ("", ".", "..") else self._join(self._realpath(parent), last)

    def _below(self, path: str) -> Iterator[str]:
        for parent, folders, files in self._walk(path) if self._realpath(path) == path else ():
            yield from (self._join(parent, name) for name in folders + files)

    def _add(self, action: str, path: str) -> None:
        if (action, path) in self._seen:
            return
        try:
            old = self._lstat(path)
            state = old.st_mode, old.st_ino, old.st_size, old.st_mtime_ns
        except FileNotFoundError:
            state = 0, 0, 0, 0
        if state[0] and (action == "create" or (action != "remove" and stat.S_ISDIR(state[0]))):
            return
        is_spared = self._join(path, "").startswith(self._spared)
        saved = "" if is_spared else self._save(action, path, state[0], state[2])
        fields = (self._now(), action, path, *state, saved)
        with self._open(self._join(self._folder, "notes"), "ab", buffering=0) as notes:
            notes.write("".join(f"{field}\0" for field in fields).encode("utf-8", "surrogateescape"))
        self._seen.add((action, path))

    def _save(self, action: str, path: str, mode: int, size: int) -> str:
        """What to restore it from: a link's target, the path of a file's copy, or `-` if it needs neither."""
        if stat.S_ISLNK(mode):
            return self._readlink(path)
        if not stat.S_ISREG(mode):
            return "-" if mode == 0 or stat.S_ISDIR(mode) else ""
        copy = self._join(self._folder, f"{self._getpid()}-{len(self._seen)}-{self._now()}")
        if size <= _LARGEST_COPY:
            with self._open(path, "rb") as old, self._open(copy, "wb") as new:
                while block := old.read(1 << 16):
                    new.write(block)
        elif action == "remove":
            self._link(path, copy)
        else:
            return ""
        return copy
