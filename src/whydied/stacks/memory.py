"""The address space of a stopped process."""

import ctypes
import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Protocol

from msgspec import Struct

PAGE = os.sysconf("SC_PAGE_SIZE")

# The top byte of a pagemap entry holds three flags: 0x80 present, 0x40 swapped, 0x20 backed by a file.
_PRIVATE_PAGES = re.compile(rb"[\x40-\x5f\x80-\x9f]+")

_libc = ctypes.CDLL(None)
_Vector = ctypes.c_size_t * 2
_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)

Span = tuple[int, int]


class Mapping(Struct, frozen=True, array_like=True):
    """One line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str
    offset: int
    path: str

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def is_file(self) -> bool:
        return self.path.startswith("/")


def read_mappings(source: int | Path) -> list[Mapping]:
    """Of a thread, or from a copy of its list."""
    mappings = []
    with open(source if isinstance(source, Path) else f"/proc/{source}/maps", errors="surrogateescape") as lines:
        for line in lines:
            span, permissions, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
            start, end = span.split("-")
            mappings.append(Mapping(int(start, 16), int(end, 16), permissions, int(offset, 16), "".join(path)))
    return mappings


def mapping_at(mappings: list[Mapping], address: int) -> Mapping | None:
    index = bisect_right(mappings, address, key=lambda mapping: mapping.start)
    return mappings[index - 1] if index and address < mappings[index - 1].end else None


def module_bases(mappings: list[Mapping]) -> dict[str, int]:
    """Where each loaded file begins. A symboliser, such as Rust's, may also have mapped it whole as data."""
    bases: dict[str, int] = {}
    for index, mapping in enumerate(mappings):
        if mapping.is_file and "x" in mapping.permissions and mapping.path not in bases:
            first = mapping
            for before in reversed(mappings[max(0, index - 4) : index]):
                if before.path != mapping.path:
                    break
                if before.permissions.startswith("r") and before.offset + before.size <= first.offset + PAGE:
                    first = before
            bases[mapping.path] = first.start - first.offset
    return bases


class Readable(Protocol):
    """A process's memory, live or in a core."""

    def read(self, address: int, size: int) -> bytes: ...


class Memory:
    """Goes through any one thread, because the main thread may have exited."""

    def __init__(self, thread: int, *, writable: bool = False) -> None:
        self.thread = thread
        self._descriptor = os.open(f"/proc/{thread}/mem", os.O_RDWR if writable else os.O_RDONLY)
        self._pagemap: int | None = None

    def __enter__(self) -> "Memory":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        os.close(self._descriptor)
        if self._pagemap is not None:
            os.close(self._pagemap)

    @cached_property
    def mappings(self) -> list[Mapping]:
        return read_mappings(self.thread)

    def read(self, address: int, size: int) -> bytes:
        """As much as can be read from there on."""
        try:
            return os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def copy(self, start: int, end: int, file: int, position: int) -> None:
        """Into a file. Reading /proc copies each page twice, so it is only for what process_vm_readv is refused."""
        for address in range(start, end, len(self._buffer)):
            size = min(len(self._buffer), end - address)
            ours, theirs = _Vector(ctypes.addressof(self._buffer), size), _Vector(address, size)
            is_read = _libc.process_vm_readv(self.thread, ours, _ONE, theirs, _ONE, _NO_FLAGS) == size
            data = memoryview(self._buffer)[:size] if is_read else self.read(address, size)
            os.pwrite(file, data, position + address - start)

    @cached_property
    def _buffer(self) -> "ctypes.Array[ctypes.c_char]":
        return ctypes.create_string_buffer(1 << 18)

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self._descriptor, data, address) != len(data):
            raise OSError(f"short write at {address:#x}")

    def touched(self, mapping: Mapping) -> Iterator[tuple[int, int]]:
        """The stretches that the process wrote to; the rest is zeros, or is in the mapped file."""
        step = PAGE << 16
        for start in range(mapping.start, mapping.end, step):
            end = min(start + step, mapping.end)
            flags = self._page_flags(start, end)
            if flags is not None:
                for pages in _PRIVATE_PAGES.finditer(flags):
                    yield start + pages.start() * PAGE, start + pages.end() * PAGE
            elif "w" in mapping.permissions:  # gVisor has no pagemap
                yield start, end

    def _page_flags(self, start: int, end: int) -> bytes | None:
        with suppress(OSError, OverflowError):
            if self._pagemap is None:
                self._pagemap = os.open(f"/proc/{self.thread}/pagemap", os.O_RDONLY)
            return os.pread(self._pagemap, (end - start) // PAGE * 8, start // PAGE * 8)[7::8]
        return None
