"""Stacks, always innermost frame first."""

from typing import Literal

from msgspec import Struct

GENERATED = "[generated code]"
"""The module of a native frame that lies in no file."""


class Cell(Struct, frozen=True):
    """What IPython was running. Its frames name a file that does not exist."""

    source: str
    notebook: str | None = None
    number: int | None = None
    """Its place among all the notebook's cells, from 1."""


class Frame(Struct, frozen=True):
    """One call on a stack, in Python or in native code."""

    kind: Literal["python", "native"]
    function: str | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None
    """Path of the executable or shared library that holds a native frame."""
    offset: str | None = None
    """Address within `module`, in hex, as addr2line takes it."""
    build_id: str | None = None
    package: str | None = None
    """Import name of the installed package that owns the frame."""
    distribution: str | None = None
    version: str | None = None
    cycle: int = 0
    """In collapsed recursion: how many frames, starting at this one, repeat."""
    repeats: int = 0
    """How many times that cycle was seen."""
    code: str | None = None
    """Its source line, as it was when the process died. For Cython, `file`, `line` and `code` are the .pyx file's."""
    values: dict[str, str] = {}
    """Its arguments and locals, as short text by name."""
    cell: Cell | None = None

    is_stale: bool = False
    """Its source file is newer than its library, so `line` may have moved, and there is no `code`."""
    in_project: bool = False
    """Its distribution was installed from the checkout in which the command ran."""

    def __hash__(self) -> int:
        return hash((self.kind, self.function, self.file, self.line, self.module, self.offset))

    @property
    def path(self) -> str:
        """The file on disk that decides who owns the frame."""
        return (self.module if self.kind == "native" else self.file) or ""

    @property
    def source(self) -> str:
        """The file to show: its source, or failing that its library."""
        return self.file or self.path


Stack = tuple[Frame, ...]


def base_name(path: str) -> str:
    """Whichever system the path is from."""
    return path.replace("\\", "/").rpartition("/")[2]


class Thread(Struct, frozen=True):
    """One thread of a process, and where it was."""

    id: int
    name: str | None = None
    stack: Stack = ()


class Wait(Struct, frozen=True):
    """A thread that waits for a lock, and the thread that holds that lock, by their ids."""

    thread: int
    lock: Literal["GIL", "mutex", "RLock"]
    holder: int
