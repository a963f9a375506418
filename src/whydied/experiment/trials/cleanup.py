"""Removes a trial's temporary folders, and undoes the writes that no layer has caught."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from whydied.probe.protocol import WRITES

_UNDO, _ELSEWHERE = "undo", "elsewhere"
_RUNNERS_OWN = re.compile(r"/(__pycache__|\.pytest_cache|\.hypothesis|\.coverage[^/]*|whydied-[^/]*)(/|$)")
_COARSEST_CLOCK = 2 * 10**9
_PREFIX = ".wd"
"""Short, since the path of a unix socket in TMPDIR has room for little more than 100 bytes."""


class Write(NamedTuple):
    """A change that the probe saw coming, and the file as it was before."""

    time: int
    action: str
    """`create`, `write`, `append` or `remove`."""
    path: str
    mode: int
    """0 if there was no such file."""
    inode: int
    size: int
    modified: int
    saved: str
    """A copy of the file or the target of the link. Empty if the change is not to be undone."""


def variables(folder: Path, spared: Iterable[str]) -> dict[str, str]:
    """Asks the probe to note writes, and to save what it takes to undo those outside the `spared` paths."""
    (folder / _UNDO).mkdir()
    return {WRITES: "\n".join([str(folder / _UNDO), *spared])}


def writes(folder: Path) -> list[Write]:
    try:
        fields = (folder / _UNDO / "notes").read_bytes().decode("utf-8", "surrogateescape").split("\0")[:-1]
        return [
            Write(int(time), action, path, int(mode), int(inode), int(size), int(modified), saved)
            for time, action, path, mode, inode, size, modified, saved in zip(*[iter(fields)] * 8, strict=False)
        ]
    except (OSError, ValueError):
        return []


def rewritten(folder: Path) -> tuple[str, ...]:
    """A few of the files that the trial found, and replaced or removed. Those of the runner do not count."""
    firsts = {change.path: change for change in reversed(writes(folder))}.values()
    paths = [each.path for each in firsts if stat.S_ISREG(each.mode) and each.action != "append"]
    return tuple(sorted(path for path in paths if path.isprintable() and not _RUNNERS_OWN.search(path))[:3])


def undo(changes: Iterable[Write]) -> None:
    """Puts each file back as it was before the earliest change to it."""
    earliest = {change.path: change for change in sorted(changes, reverse=True) if change.saved}
    earliest = {path: change for path, change in earliest.items() if not _is_untouched(change)}
    for path in sorted(earliest, reverse=True):
        if not earliest[path].mode:
            with suppress(OSError):
                os.rmdir(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)
    for path in sorted(earliest):
        if earliest[path].mode:
            with suppress(OSError):
                _restore(earliest[path])


def _is_untouched(change: Write) -> bool:
    """The write may have failed, or its process may have had other files at these paths, as in a chroot."""
    try:
        now = os.lstat(change.path)
    except OSError:
        return False
    is_same = (now.st_mode, now.st_ino, now.st_size, now.st_mtime_ns) == change[3:7]
    return is_same or max(now.st_ctime_ns, now.st_mtime_ns) < change.time - _COARSEST_CLOCK


def _restore(old: Write) -> None:
    if stat.S_ISDIR(old.mode):
        os.mkdir(old.path, stat.S_IMODE(old.mode))
        return
    with suppress(FileNotFoundError):
        now = os.lstat(old.path)
        if now.st_ino == old.inode and stat.S_ISREG(now.st_mode) and stat.S_ISREG(old.mode):
            os.chmod(old.path, now.st_mode | stat.S_IWUSR)  # it is written in place, for the sake of its hard links
        else:
            os.unlink(old.path)
    if stat.S_ISLNK(old.mode):
        os.symlink(old.saved, old.path)
        return
    shutil.copyfile(old.saved, old.path)
    os.chmod(old.path, stat.S_IMODE(old.mode))
    os.utime(old.path, ns=(old.modified, old.modified))


def folder_in(place: str, folder: Path) -> Path:
    """A new folder in `place`, which is removed together with the trial's `folder`."""
    made = tempfile.mkdtemp(prefix=_PREFIX, dir=place)
    with open(folder / _ELSEWHERE, "ab") as listing:
        listing.write(os.fsencode(made) + b"\0")
    return Path(made)


def remove(folder: Path, *, keep_undo: bool = False) -> None:
    with suppress(OSError):
        for name in os.fsdecode((folder / _ELSEWHERE).read_bytes()).split("\0"):
            if os.path.basename(name).startswith(_PREFIX):
                _remove_tree(Path(name))
    for each in [each for each in folder.glob("*") if each.name != _UNDO] if keep_undo else [folder]:
        _remove_tree(each)


def _remove_tree(path: Path) -> None:
    """Also the folders that a test has made read-only or unreadable."""
    with suppress(OSError):
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
            return
        shutil.rmtree(path, ignore_errors=True)
        path.chmod(0o700)
        for each in list(path.iterdir()):
            _remove_tree(each)
        path.rmdir()
