"""Writes a sparse ELF core of a stopped process, which pystack and gdb can both open."""

import os
import struct
from bisect import bisect_left, bisect_right
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from whydied.stacks.guard import Sighting, Tables
from whydied.stacks.memory import PAGE, Mapping, Memory, Span, mapping_at, module_bases
from whydied.stacks.registers import HOST, Registers

BUDGET = 384 << 20
"""Bytes copied into a core that is only read for its stacks. The process waits while we copy."""

_BLOCK = 1 << 20
_LARGEST = 1 << 36  # sanitizers reserve terabytes
_MOST_SEGMENTS = 0xFFF0  # e_phnum has 16 bits
_ET_CORE, _PT_LOAD, _PT_NOTE = 4, 1, 4
_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_SIGINFO, _NT_FILE = 1, 3, 6, 0x53494749, 0x46494C45
_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")


class Segment(Struct, frozen=True, array_like=True):
    """Where a stretch of the process's memory lies in a file."""

    start: int
    end: int
    position: int


class StoppedThread(Struct, frozen=True):
    """A thread whose stack is to be read."""

    id: int
    name: str | None
    registers: Registers
    own_stack: Segment | None = None
    """For a thread that was copied alone, at a moment of its own."""


class Snapshot(Struct, frozen=True):
    """What it takes, beside the core itself, to read its stacks."""

    executable: str
    threads: list[StoppedThread]
    mappings: list[Mapping]
    segments: list[Segment]
    sighting: Sighting | None = None
    record_text: bool = False
    """Whether the values of frames may show text and bytes."""
    allocations: tuple[tuple[int, ...], ...] = ()
    """Under the memory checker, the return addresses of the blocks that the first thread points to."""
    native_values: bool = False


class CoreMemory:
    """A snapshot's memory: from its core, or from the file where the process never wrote to a mapping."""

    def __init__(self, core: int, snapshot: Snapshot) -> None:
        self._core, self._snapshot = core, snapshot

    def read(self, address: int, size: int) -> bytes:
        """As much as one segment or mapping has."""
        segments = self._snapshot.segments
        index = bisect_right(segments, address, key=lambda segment: segment.start) - 1
        if index >= 0 and address < (segment := segments[index]).end:
            return os.pread(self._core, min(size, segment.end - address), segment.position + address - segment.start)
        mapping = mapping_at(self._snapshot.mappings, address)
        if mapping and mapping.is_file and "w" not in mapping.permissions and os.path.isfile(mapping.path):
            with suppress(OSError), open(mapping.path, "rb") as file:
                position = mapping.offset + address - mapping.start
                return os.pread(file.fileno(), min(size, mapping.end - address), position)
        return b""


def write_core(
    file: int,
    pid: int,
    memory: Memory,
    threads: list[StoppedThread],
    siginfo: bytes,
    *,
    whole: bool,
    tables: Tables | None = None,
) -> Snapshot:
    """`threads` starts with the one that died. Unless `whole`, the largest data mappings are left out."""
    executable = os.readlink(f"/proc/{memory.thread}/exe")
    plain = [mapping for mapping in memory.mappings if not (tables and tables.holds(mapping))]
    arena = tables.live_blocks() if tables else {}
    chosen = _choose(memory, plain, threads, None if whole else BUDGET) | arena
    bases = module_bases(memory.mappings)
    # pystack would take a second, plain mapping of the interpreter's file for the interpreter.
    copies = {m for m in memory.mappings if m.offset == 0 and m.size > PAGE and bases.get(m.path, m.start) != m.start}
    kept = (m for m in [*plain, *arena] if (m in chosen or m.is_file) and m not in copies)
    mappings = sorted(kept, key=lambda mapping: mapping.start)[:_MOST_SEGMENTS]
    notes = _notes(pid, memory, [mapping for mapping in mappings if mapping.is_file], executable, threads, siginfo)
    notes_at = _HEADER.size + _SEGMENT.size * (len(mappings) + 1)
    position = -(-(notes_at + len(notes)) // PAGE) * PAGE
    table = [_SEGMENT.pack(_PT_NOTE, 0, notes_at, 0, 0, len(notes), 0, 4)]
    segments = []
    for mapping in mappings:
        spans = chosen.get(mapping, [])
        size = (spans[-1][1] if mapping.is_file else mapping.end) - mapping.start if spans else 0
        flags = sum(bit for letter, bit in zip("rwx", (4, 2, 1), strict=True) if letter in mapping.permissions)
        table.append(_SEGMENT.pack(_PT_LOAD, flags, position, mapping.start, 0, size, mapping.size, PAGE))
        for start, end in spans:
            memory.copy(start, end, file, position + start - mapping.start)
        if size:
            segments.append(Segment(mapping.start, mapping.start + size, position))
        position += size
    identity = b"\x7fELF\x02\x01\x01"  # 64-bit, little-endian
    header = _HEADER.pack(
        identity, _ET_CORE, HOST.elf_machine, 1, 0, _HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, len(table), 0, 0, 0
    )  # fmt: skip
    os.pwrite(file, b"".join([header, *table, notes]), 0)
    os.ftruncate(file, position)
    return Snapshot(executable, threads, memory.mappings, segments)


def _choose(
    memory: Memory, mappings: list[Mapping], threads: list[StoppedThread], budget: int | None
) -> dict[Mapping, list[Span]]:
    """Stacks first, then the C heap, where the interpreter keeps its state, then the smallest mappings."""
    wanted = {mapping: spans for mapping in mappings if (spans := _worth_copying(memory, mapping))}
    if budget is None:
        return wanted
    stack_pointers = sorted(thread.registers.sp for thread in threads)
    sizes = {mapping: sum(end - start for start, end in spans) for mapping, spans in wanted.items()}

    def rank(mapping: Mapping) -> tuple[bool, int]:
        # After an overflow the stack pointer is a little below its mapping.
        index = bisect_left(stack_pointers, mapping.start - _BLOCK)
        is_stack = index < len(stack_pointers) and stack_pointers[index] < mapping.end
        needed = is_stack or mapping.path == "[heap]"
        return not (needed or sizes[mapping] < _BLOCK), sizes[mapping]

    chosen = {}
    for mapping in sorted(wanted, key=rank):
        if sizes[mapping] <= budget:
            chosen[mapping] = wanted[mapping]
            budget -= sizes[mapping]
        elif mapping.path == "[heap]":  # its start is the oldest part, with the code objects of imports
            chosen[mapping] = [(mapping.start, mapping.start + budget // 2 // PAGE * PAGE)]
            budget //= 2
    return chosen


def _worth_copying(memory: Memory, mapping: Mapping) -> list[Span]:
    everything = [(mapping.start, mapping.end)]
    if mapping.path == "[vdso]":
        return everything
    is_private = mapping.permissions.startswith("r") and mapping.permissions.endswith("p")
    if not is_private or mapping.path.startswith("[v") or mapping.size > _LARGEST:
        return []
    touched = list(memory.touched(mapping))
    if not mapping.is_file:
        return touched
    if touched:
        return everything
    # Readers identify a module by the ELF header in its first page, and take the rest from the file.
    return [(mapping.start, mapping.start + PAGE)] if mapping.offset == 0 else []


def _notes(
    pid: int, memory: Memory, files: list[Mapping], executable: str, threads: list[StoppedThread], siginfo: bytes
) -> bytes:
    number = int.from_bytes(siginfo[:4], "little")
    statuses = [
        _note(_NT_PRSTATUS, struct.pack("<i8xh18xi76x", number, number, t.id) + t.registers.pack() + bytes(8))
        for t in threads
    ]
    name = os.fsencode(executable)
    file_table = b"".join(
        [
            struct.pack("<QQ", len(files), PAGE),
            *(struct.pack("<QQQ", file.start, file.end, file.offset // PAGE) for file in files),
            *(os.fsencode(file.path) + b"\0" for file in files),
        ]
    )
    process = [
        _note(_NT_PRPSINFO, struct.pack("<24xi12x15sx79sx", pid, os.path.basename(name), name)),
        _note(_NT_SIGINFO, siginfo.ljust(128, b"\0")),
        _note(_NT_AUXV, Path(f"/proc/{memory.thread}/auxv").read_bytes()),
        _note(_NT_FILE, file_table),
    ]
    return b"".join([statuses[0], *process, *statuses[1:]])


def _note(kind: int, body: bytes) -> bytes:
    return struct.pack("<III8s", 5, len(body), kind, b"CORE") + body + bytes(-len(body) % 4)
