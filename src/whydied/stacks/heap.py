"""Finds where glibc's main heap is broken, by following the sizes of its chunks from the first."""

import re
import struct
from collections.abc import Sequence

from whydied.diagnose.frames import layer
from whydied.model.run import BrokenChunk
from whydied.model.stack import Frame
from whydied.stacks.core import CoreMemory, Snapshot

_ALLOCATOR = re.compile(r"alloc|free|memalign")
_INNERMOST = 12
_WORD, _ALIGNMENT, _SMALLEST = 8, 16, 32
_PREVIOUS_IN_USE = 1
"""The one flag that a size on the main heap may have."""
_FENCE = 16
"""The size with which glibc closes a stretch, after other code has moved the break."""
_PIECE = 1 << 20
_MOST_CHUNKS = 3_000_000


def broken_chunk(dying: Sequence[Frame], core: int, snapshot: Snapshot) -> BrokenChunk | None:
    """Only for a death inside the allocator, since a large heap takes a second."""
    in_libc = (frame for frame in dying[:_INNERMOST] if layer(frame) == "system" and "/libc" in frame.path)
    heap = [mapping for mapping in snapshot.mappings if mapping.path == "[heap]"]
    if not heap or not any(_ALLOCATOR.search(frame.function or "") for frame in in_libc):
        return None
    memory, end = CoreMemory(core, snapshot), heap[-1].end
    chunk, before, piece, piece_at = heap[0].start, 0, b"", 0
    for _ in range(_MOST_CHUNKS):
        at = chunk + _WORD - piece_at
        if at + _WORD > len(piece):
            piece, piece_at, at = memory.read(chunk + _WORD, _PIECE), chunk + _WORD, 0
        word = piece[at : at + _WORD]
        size = int.from_bytes(word, "little") & ~_PREVIOUS_IN_USE
        if len(word) < _WORD or size == _FENCE or chunk + size == end:
            break
        if size < _SMALLEST or size % _ALIGNMENT or chunk + size > end:
            return BrokenChunk(before - _WORD, _describe(word)) if before else None
        chunk, before = chunk + size, size
    return None


def _describe(word: bytes) -> str | None:
    """Text may be a secret, so it is not shown."""
    number = struct.unpack("<d", word)[0]
    if not any(word):
        return "zeros"
    if word.isascii() and word.decode().isprintable():
        return "text"
    return f"the double {number:.4g}" if 1e-9 < abs(number) < 1e12 else None
