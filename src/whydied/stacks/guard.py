"""Reads the memory checker's tables from a stopped process. `native/guard/tables.h` declares them."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from whydied.diagnose.frames import is_checker_module
from whydied.model.bug import Access, Bug, BugKind, Site
from whydied.model.journal import Checked
from whydied.model.run import Delivery
from whydied.model.stack import Frame
from whydied.probe.layouts import HEADER, TYPE_NAME
from whydied.stacks.elf import exports
from whydied.stacks.memory import PAGE, Mapping, Memory, Span, module_bases
from whydied.stacks.operands import pointers_followed
from whydied.stacks.registers import HOST, Registers

NATIVE_DEPTH = 24
"""A site has at most this many return addresses."""
_SYMBOL = b"whydied_guard_tables"
_HEAD, _CLASS, _CLASSES = struct.Struct("<14Q"), struct.Struct("<4Q"), 17
_SLOT, _REGION, _PLACE = struct.Struct("<QQ9I4x"), struct.Struct("<QQ8IQ"), struct.Struct("<IIiI")
_LIVE, _FREED = 1, 2
_BAD_FREE, _DAMAGED_CANARY, _OLD_DAMAGE = 1, 2, 3
_UNWRITTEN, _CANARY = (int.from_bytes(bytes([byte]) * 8) for byte in (0xCD, 0x8B))
_LARGEST_FIELD = 1 << 16
"""How far from a pointer an access through it may be."""
_NEAR = 64
"""How far outside a freed block an access still counts as one to it."""
_REACH = 1 << 28
"""How far from the blocks an access still counts as an overflow of one."""
_NEAR_STACK = 4096
_LARGEST_COPIED = 1 << 20
_MOST_COPIED = 1 << 30


class Sighting(Struct, frozen=True):
    """A bug whose sites have only their Python frames as yet. Looking up the native ones takes longer."""

    bug: Bug
    freed: tuple[int, ...] = ()
    allocated: tuple[int, ...] = ()
    by_canary: bool = False
    """The thread that stopped only found the damage."""
    drops: tuple[bool, ...] = ()
    """For each Python frame of the free, whether its instruction only lets go of a reference."""
    sources: tuple["Sighting", ...] = ()
    """For a value that was never written: the blocks that the thread points to, and that have such a value."""


class _Head(NamedTuple):
    start: int
    end: int
    depot: int
    test: int
    complaint: int
    address: int
    slot: int
    live: int
    live_count: int
    regions: int
    region_count: int
    guarded: int
    over_budget: int
    too_large: int


class _Class(NamedTuple):
    base: int
    slots: int
    stride: int
    used: int


class _Block(NamedTuple):
    """A slot or a region. A site is the ids of its native stack, its Python stack and its test."""

    start: int
    size: int
    state: int
    allocated: tuple[int, ...]
    freed: tuple[int, ...]
    type: int = 0
    file: int = 0
    is_code: bool = False

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.start - self.size + 1, 0)


def find_tables(memory: Memory) -> "Tables | None":
    """None unless the checker was started in this process."""
    for path, base in module_bases(memory.mappings).items():
        if is_checker_module(path) and (address := exports(path, base, (_SYMBOL,)).get(_SYMBOL)):
            data = memory.read(address, _HEAD.size + _CLASSES * _CLASS.size)
            if (head := _Head(*_HEAD.unpack_from(data))).end:
                return Tables(memory, head, [_Class(*row) for row in _CLASS.iter_unpack(data[_HEAD.size :])])
    return None


def _is_near(address: int, pointer: int) -> bool:
    """Arm ignores the top byte."""
    return (address - pointer + _LARGEST_FIELD) % (1 << 56) < 2 * _LARGEST_FIELD


class Tables:
    """What the checker knows of one process's blocks."""

    def __init__(self, memory: Memory, head: _Head, classes: list[_Class]) -> None:
        self._memory, self._head, self._classes = memory, head, classes

    @property
    def checked(self) -> Checked:
        return Checked(self._head.guarded, self._head.over_budget, self._head.too_large, None)

    def holds(self, mapping: Mapping) -> bool:
        return mapping.start < self._head.end and self._head.start < mapping.end

    def live_blocks(self) -> dict[Mapping, list[Span]]:
        """The arena as one mapping for each class, with the parts that a core needs: Python keeps its objects here."""
        slots = memoryview(self._memory.read(self._head.live, 8 * self._head.live_count)).cast("Q")
        blocks = sorted(map(self._slot, slots), key=lambda block: block.size)
        spans, room = [], _MOST_COPIED
        for block in blocks:
            if block.size <= _LARGEST_COPIED and (room := room - max(block.size, PAGE)) > 0:
                spans.append((block.start, block.start + block.size))
        used = [Mapping(c.base, c.base + c.used * c.stride, "rw-p", 0, "") for c in self._classes if c.used]
        return {part: sorted(span for span in spans if part.start <= span[0] < part.end) for part in used}

    def sighting(self, delivery: Delivery, registers: Registers, access: Access | None) -> Sighting | None:
        """What the checker complained of, or else what it knows of the address that faulted."""
        head, fault = self._head, delivery.address
        if head.complaint == _BAD_FREE:
            block = self._slot(head.slot)
            return self._sight("invalid-free", "free", head.address, block if block.state else None)
        if head.complaint in (_DAMAGED_CANARY, _OLD_DAMAGE):
            seen = self._sight("overflow", "write", head.address, self._slot(head.slot))
            bug = replace(seen.bug, used=None) if head.complaint == _OLD_DAMAGE else seen.bug
            return replace(seen, bug=bug, by_canary=True)
        followed = [] if fault is None else [fault]
        if fault is None and delivery.signal in ("SIGSEGV", "SIGBUS") and not delivery.sender and HOST.link is None:
            followed = pointers_followed(registers, self._memory)
        if any(_is_near(address, _UNWRITTEN) for address in followed):
            blocks = filter(self._is_unwritten, self._pointed_to(registers))
            sources = (self._sight("uninitialized", "read", each.start, each) for each in blocks)
            return replace(self._sight("uninitialized", "read", 0, None), sources=tuple(sources))
        if any(_is_near(address, _CANARY) for address in followed):  # the pointer was read from beside a block
            return self._sight("overflow", "read", 0, None)
        if fault is None:
            return None
        access = "call" if fault == registers.pc else access
        near = self._nearest(fault) if head.start <= fault < head.end else self._unmapped(fault)
        if near is None and not self._is_within_reach(fault):
            return None
        return self._sight("use-after-free" if near and near.state == _FREED else "overflow", access, fault, near)

    def allocations(self, registers: Registers) -> tuple[tuple[int, ...], ...]:
        """The return addresses of the allocation of each block that the thread points to."""
        return tuple(dict.fromkeys(self._addresses(block.allocated) for block in self._pointed_to(registers)))

    def _is_within_reach(self, address: int) -> bool:
        """Most of the arena is never used, and a wild pointer that lands there says nothing of any block."""
        spans = ((c.base - _REACH, c.base + c.used * c.stride + _REACH) for c in self._classes if c.used)
        return self._head.start <= address < self._head.end and any(start <= address < end for start, end in spans)

    def _is_unwritten(self, block: _Block) -> bool:
        return _UNWRITTEN.to_bytes(8) in self._memory.read(block.start, min(block.size, _LARGEST_COPIED))

    def _pointed_to(self, registers: Registers) -> list[_Block]:
        """The live blocks that a thread is at work on, whose addresses are in its registers or on top of its stack."""
        words = (*registers.words, *memoryview(self._memory.read(registers.sp // 8 * 8, _NEAR_STACK)).cast("Q"))
        pointers = (word for word in dict.fromkeys(words) if self._head.start <= word < self._head.end)
        blocks = (block for word in pointers if (block := self._nearest(word)) and not block.distance(word))
        return [block for block in dict.fromkeys(blocks) if block.state == _LIVE]

    def _nearest(self, address: int) -> _Block | None:
        """A guard page has two neighbours. An access that is far from both came from some third block."""
        size_class = next((c for c in reversed(self._classes) if c.base - PAGE <= address), self._classes[0])
        index = (address - size_class.base) // size_class.stride
        numbers = range(max(index - 1, 0), min(index + 2, size_class.used))
        blocks = [self._slot(size_class.slots + number * _SLOT.size) for number in numbers]
        near = [b for b in blocks if b.state and b.distance(address) <= (PAGE if b.state == _LIVE else _NEAR)]
        return min(near, key=lambda block: block.distance(address), default=None)

    def _unmapped(self, address: int) -> _Block | None:
        rows = _REGION.iter_unpack(self._memory.read(self._head.regions, self._head.region_count * _REGION.size))
        regions = (_Block(row[0], row[1], row[2], row[4:7], row[7:10], 0, row[3], bool(row[10])) for row in rows)
        return next((region for region in regions if region.state == _FREED and not region.distance(address)), None)

    def _slot(self, address: int) -> _Block:
        row = _SLOT.unpack(self._memory.read(address, _SLOT.size))
        return _Block(row[0], row[2], row[3], row[5:8], row[8:], type=row[1])

    def _sight(self, kind: BugKind, access: Access | None, address: int, block: _Block | None) -> Sighting:
        bug = Bug(kind=kind, access=access, used=Site(self._text(self._head.test)))
        if block is None:
            return Sighting(bug)
        is_freed = block.state == _FREED
        bug = replace(
            bug,
            size=block.size,
            offset=address - block.start,
            freed=self._site(block.freed) if is_freed else None,
            allocated=self._site(block.allocated),
            file=self._text(block.file),
            generated_code=block.is_code,
            object=self._type_name(block.type) if is_freed else None,
        )
        if not is_freed:
            return Sighting(bug, allocated=self._addresses(block.allocated))
        drops = tuple(drops for _, drops in self._python_frames(block.freed[1]))
        return Sighting(bug, self._addresses(block.freed), self._addresses(block.allocated), drops=drops)

    def _site(self, ids: tuple[int, ...]) -> Site:
        return Site(self._text(ids[2]), tuple(frame for frame, _ in self._python_frames(ids[1])))

    def _python_frames(self, stack: int) -> Iterator[tuple[Frame, bool]]:
        for place in memoryview(self._bytes(stack)).cast("I"):
            if place:
                file, function, line, drops = _PLACE.unpack(self._bytes(place))
                path, name = self._text(file), self._text(function)
                if path not in (name, "<shim>"):  # the interpreter's own frames
                    yield Frame("python", name, path, line if line > 0 else None), bool(drops)

    def _addresses(self, ids: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(memoryview(self._bytes(ids[0])).cast("Q"))

    def _type_name(self, address: int) -> str | None:
        """The type may have been freed since."""
        pointer = int.from_bytes(self._memory.read(address + HEADER + TYPE_NAME, 8), "little") if address else 0
        name = self._memory.read(pointer, 200).partition(b"\0")[0].decode(errors="replace")
        return name if name.replace(".", "_").isidentifier() else None

    def _text(self, id: int) -> str | None:
        return os.fsdecode(self._bytes(id)).encode(errors="replace").decode() or None

    def _bytes(self, id: int) -> bytes:
        at = self._head.depot + 8 * id
        return self._memory.read(at + 8, int.from_bytes(self._memory.read(at, 4), "little")) if id else b""
