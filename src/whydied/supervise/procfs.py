"""Small facts from /proc. A process can vanish at any moment, and then they come back empty."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from whydied.model.signals import signal_name

_IGNORED_BY_DEFAULT = ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH")


def read(pid: int | str, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def status(pid: int | str) -> dict[str, str]:
    lines = read(pid, "status").decode(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def command(pid: int) -> tuple[str, ...]:
    return tuple(os.fsdecode(word) for word in read(pid, "cmdline").split(b"\0")[:-1])


def environment(pid: int | str) -> dict[str, str]:
    entries = (os.fsdecode(entry).partition("=") for entry in read(pid, "environ").split(b"\0") if entry)
    return {name: value for name, _, value in entries}


def thread_name(thread: int) -> str | None:
    return read(thread, "comm").decode(errors="replace").strip() or None


def ignores(pid: int, number: int) -> bool:
    return _has(status(pid), "SigIgn", number)


def discards(pid: int, number: int) -> bool:
    """Whether the signal would have no effect at all."""
    fields = status(pid)
    by_default = signal_name(number) in _IGNORED_BY_DEFAULT and not _has(fields, "SigCgt", number)
    return by_default or _has(fields, "SigIgn", number)


def blocks(pid: int, number: int) -> bool:
    """In its main thread."""
    return _has(status(pid), "SigBlk", number)


def _has(fields: dict[str, str], signals: str, number: int) -> bool:
    return bool(int(fields.get(signals, "0"), 16) >> (number - 1) & 1)


def waits_for_its_turn(thread: int) -> bool:
    """For a core, or for its tracer."""
    return status(thread).get("State", "").startswith(("R", "t"))


def has_runnable_thread(pid: int) -> bool:
    """Whether a thread is on a core, or waiting for one."""
    with suppress(OSError):
        states = (read(pid, f"task/{thread}/stat").rpartition(b") ")[2] for thread in os.listdir(f"/proc/{pid}/task"))
        return any(state.startswith(b"R") for state in states)
    return False


def tee_file(pipe: os.stat_result, parents: Iterable[int]) -> str | None:
    """The file into which a `tee`, started by one of these, copies the pipe."""
    for child in (int(child) for parent in parents for child in read(parent, f"task/{parent}/children").split()):
        with suppress(OSError):
            if thread_name(child) == "tee" and os.path.samestat(os.stat(f"/proc/{child}/fd/0"), pipe):
                files = (f"/proc/{child}/fd/{number}" for number in sorted(os.listdir(f"/proc/{child}/fd"), key=int))
                return next((path for path in files if _is_output(path)), None)
    return None


def _is_output(descriptor: str) -> bool:
    """The link's own mode tells how the file was opened."""
    return stat.S_ISREG(os.stat(descriptor).st_mode) and bool(os.lstat(descriptor).st_mode & stat.S_IWUSR)
