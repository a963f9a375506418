"""Keep track of what is taken and not given back, by site: one ledger for memory, and one for descriptors."""

from __future__ import annotations

import ctypes
import gc
import io
import os
import select
import struct
import tracemalloc
from _socket import socket
from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache

from .holders import name_of
from .notes import is_projects, places
from .tracing import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from types import FrameType
    from typing import Any, Callable, Tuple

    from ..usage import Meter
    from .holders import Heap

    Place = Tuple[str, int, str]

_WORD = 8
_HEADERS = (0, 16, 32)
"""What may lie before an object in its block: the collector's links, and its dict."""
_WITH_FILENO = (io.FileIO, socket, select.epoll) if hasattr(select, "epoll") else (io.FileIO, socket)
_FRAMES = 16
_BYTES_A_BLOCK = 64


class Blocks:
    """The memory checker's list of live blocks. `native/guard/guard.h` describes its functions."""

    def __init__(self) -> None:
        self._guard: Any = ctypes.PyDLL(None)
        self._guard.whydied_guard_list_blocks.restype = ctypes.c_int64
        self._guard.whydied_guard_interned.restype = ctypes.c_void_p

    def start(self) -> None:
        self._guard.whydied_guard_record(True)

    def stop(self) -> None:
        self._guard.whydied_guard_record(False)

    def overhead(self) -> int:
        """The bytes that the ledger and malloc take beside the blocks. A report takes twice as much again."""
        return _BYTES_A_BLOCK * self._count()

    def _count(self) -> int:
        return int(self._guard.whydied_guard_list_blocks(None, ctypes.c_int64(0)))

    def read(self) -> None:
        """The methods below speak of the blocks that are live now."""
        most = self._count()
        table = (ctypes.c_uint64 * (4 * most + 4))()
        count = self._guard.whydied_guard_list_blocks(table, ctypes.c_int64(most))
        words = memoryview(table).cast("B").cast("Q")[: 4 * count]
        self._starts, self._sizes, self._resident, self._sites = (words[column::4] for column in range(4))

    def entries(self) -> Iterator[tuple[int, int, int]]:
        """Each block's address, amount and site."""
        return zip(self._starts, self._resident, self._sites)

    def stack(self, site: int) -> tuple[tuple[int, ...], tuple[Place, ...]]:
        """Its return addresses and Python frames. `native/guard/tables.h` has the layouts."""
        native, python, _ = struct.unpack("3I", self._interned(site) or bytes(12))
        frames = (struct.unpack("IIiI", self._interned(each) or bytes(16)) for each in self._numbers(python, "I"))
        return self._numbers(native, "Q"), tuple((self._text(f), line, self._text(name)) for f, name, line, _ in frames)

    def type_of(self, start: int) -> str | None:
        """Read from the block itself, since nothing may lead to an object that has a reference too many."""
        words = _words(start, min(self._size(start), _HEADERS[-1] + 2 * _WORD))
        headers = (words[at // _WORD :] for at in _HEADERS)
        kinds = (_all_types().get(each[1]) for each in headers if len(each) > 1 and 0 < each[0] < 2**32)
        return next((name_of(kind) for kind in kinds if kind is not None), None)

    def owners(self, blocks: Collection[int], heap: Heap) -> dict[int, object]:
        """An object owns the block that it lies in, and those that its pointers lead to through native memory."""
        owners: dict[int, object] = {}
        headers = {start + at: start for start in blocks for at in _HEADERS if at < self._size(start)}

        def note(objects: list[object]) -> None:
            owners.update((headers[id(each)], each) for each in objects if id(each) in headers)

        note(heap.walk())
        passed: set[int] = set()
        for each in heap.with_pointers():
            if len(owners) == len(blocks):
                break
            heap.check_time()
            spans = [(id(each), type(each).__basicsize__)]
            while spans:
                for word in self._pointers(*spans.pop()):
                    if word in heap.tracked:
                        note(heap.adopt(heap.tracked[word], each))
                    elif (start := self._around(word)) and start not in passed and not heap.has_reached(word):
                        passed.add(start)
                        spans.append((word, start + self._size(start) - word))
                        if start in blocks:
                            owners.setdefault(start, each)
        return owners

    def _size(self, start: int) -> int:
        return self._sizes[bisect_right(self._starts, start) - 1]

    def _pointers(self, start: int, size: int) -> list[int]:
        return [word for word in _words(start, size) if 1 << 16 < word < 1 << 48 and not word % _WORD]

    def _around(self, address: int) -> int:
        """The start of the block that has this address, or 0."""
        index = bisect_right(self._starts, address) - 1
        return self._starts[index] if index >= 0 and address < self._starts[index] + self._sizes[index] else 0

    def _interned(self, number: int) -> bytes:
        entry = self._guard.whydied_guard_interned(number)
        return ctypes.string_at(entry + _WORD, ctypes.c_uint32.from_address(entry).value)

    def _numbers(self, number: int, code: Any) -> tuple[int, ...]:
        return tuple(memoryview(self._interned(number)).cast(code))

    def _text(self, number: int) -> str:
        return os.fsdecode(self._interned(number))


@lru_cache(maxsize=None)
def _all_types() -> dict[int, type]:
    known: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        kind = waiting.pop()
        if id(kind) not in known:
            known[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    return known


def _words(start: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * (size - size % _WORD)).from_address(start)).cast("B").cast("Q")


class Descriptors(Tracer):
    """Charges each new descriptor to the project's line that ran last, so it also sees those that native code opens."""

    def __init__(self, meter: Meter, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._meter, self._on_change, self._listdir, self._readlink = meter, on_change, os.listdir, os.readlink
        self._open: dict[int, Place | None] = {}
        self._line: Place | None = None
        self._count = 0

    def wants(self, path: str) -> bool:
        return is_projects(path)

    def start(self) -> None:
        tracemalloc.start(_FRAMES)
        self.read()
        super().start()

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._meter.peek()[2] != self._count:
            self.read()
            self._on_change()
        if event == "return":
            self._line = next((each for each in places(frame.f_back) if is_projects(each[0])), None)
        else:
            self._line = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name

    def read(self) -> None:
        self._count = self._meter.peek()[2]
        numbers = [int(name) for name in self._listdir("/proc/self/fd")]
        self._open = {each: self._open.get(each, self._line) for each in numbers if self.type_of(each)}

    def type_of(self, descriptor: int) -> str | None:
        """Such as `socket`, `pipe` or `eventfd`, and never a path. None for the one that listed the others."""
        try:
            target = self._readlink(f"/proc/self/fd/{descriptor}")
        except OSError:
            return None
        return "file" if target.startswith("/") else target.replace("anon_inode:", "").strip("[]").partition(":")[0]

    def overhead(self) -> int:
        return 0

    def entries(self) -> Iterator[tuple[int, int, Place | None]]:
        return ((descriptor, 1, line) for descriptor, line in self._open.items())

    def stack(self, site: Place | None) -> tuple[tuple[int, ...], tuple[Place, ...]]:
        return (), (site,) if site else ()

    def owners(self, descriptors: Collection[int], heap: Heap) -> dict[int, object]:
        """A native object, such as a database connection, does not tell its descriptor. The same line made it."""
        traceback_of = tracemalloc.get_object_traceback
        made = {id(each): frames for each in gc.get_referents(*heap.tracked.values()) if (frames := traceback_of(each))}
        tracemalloc.stop()
        owners: dict[int, object] = {}
        natives: dict[tuple[str, int], list[object]] = {}
        for each in heap.walk():
            if base := next((kind for kind in _WITH_FILENO if issubclass(type(each), kind)), None):
                with suppress(ValueError):  # it is closed
                    owners[base.fileno(each)] = each  # type: ignore[arg-type]
            elif id(each) in made and type(each).__module__ != "builtins" and not _has_only_attributes(each):
                own = [(frame.filename, frame.lineno) for frame in made[id(each)] if is_projects(frame.filename)]
                natives.setdefault(own[-1] if own else ("", 0), []).append(each)
        for descriptor in descriptors:
            if descriptor not in owners and (line := self._open[descriptor]) and natives.get(line[:2]):
                owners[descriptor] = natives[line[:2]].pop(0)
        return owners


def _has_only_attributes(value: object) -> bool:
    """Whether it has no room for a native library's state, as with most instances of classes written in Python."""
    return type(value).__basicsize__ <= object.__basicsize__ + _WORD * max(2, len(gc.get_referents(value)) - 1)
