"""Small facts from /proc. A process can vanish at any moment, and then they come back empty."""

import os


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


def is_thread_of(pid: int, thread: int) -> bool:
    return os.access(f"/proc/{pid}/task/{thread}", os.F_OK)
