"""Describes a Python object from its bytes alone: numbers as they are, and most else by type and size."""

import struct
from collections.abc import Iterator

from whydied.probe.layouts import BYTES_DATA, IS_METATYPE, TYPE_BASE, TYPE_FLAGS, TYPE_NAME
from whydied.stacks.live import Runtime
from whydied.stacks.memory import Readable
from whydied.stacks.registers import WORD

UNREADABLE = "<unreadable>"
"""It was freed or overwritten, or the core left its memory out."""

# Offsets here count from the end of an object's header, which is longer in a build without the GIL.
_ARRAY_RANK, _ARRAY_SHAPE, _ARRAY_DTYPE = 8, 16, 40
_LENGTHS = {
    **dict.fromkeys(("str", "bytes", "bytearray", "list", "tuple", "dict", "collections.deque", "array.array"), 0),
    **dict.fromkeys(("set", "frozenset"), 8),
    "memoryview": 56,
}
_NUMBERS = {
    "float": "d",
    "numpy.bool": "?",
    "numpy.bool_": "?",
    **{f"numpy.float{bits}": code for bits, code in ((16, "e"), (32, "f"), (64, "d"))},
    **{f"numpy.int{bits}": code for bits, code in ((8, "b"), (16, "h"), (32, "i"), (64, "q"))},
    **{f"numpy.uint{bits}": code for bits, code in ((8, "B"), (16, "H"), (32, "I"), (64, "Q"))},
}
_DIGIT_BITS, _MOST_DIGITS = 30, 4
"""A longer integer is more likely a key than a size."""
LONGEST_TEXT = 200
"""Text is kept whole or not at all, since a part of a secret could not be masked."""
_LONGEST_NAME, _MOST_BASES, _MOST_DIMENSIONS = 200, 32, 64


class Objects:
    """The objects of one process, whose memory may be damaged anywhere."""

    def __init__(self, runtime: Runtime, memory: Readable, header: int, *, with_text: bool) -> None:
        self._runtime, self._memory, self._header, self._with_text = runtime, memory, header, with_text
        self._lineages: dict[int, list[str]] = {}

    def variable(self, address: int) -> str | None:
        """None for a closure's variable that has no value yet."""
        try:
            if self._lineage(address)[0] == "cell" and not (address := self._field(address, 0)):
                return None
            return self._describe(address)
        except (ValueError, struct.error):
            return UNREADABLE

    def _describe(self, address: int) -> str:
        lineage = self._lineage(address)
        name = lineage[0].rpartition(".")[2]
        for base in lineage:
            if base == "NoneType":
                return "None"
            if base == "bool":
                return str(self._integer(address) != "0")
            if base == "int":
                return self._integer(address)
            if base == "complex":
                return repr(complex(*self._unpack(address, 0, "dd")))
            if base in _NUMBERS:
                number = self._unpack(address, 0, _NUMBERS[base])[0]
                return repr(float(f"{number:.7g}") if _NUMBERS[base] in "ef" else number)
            if base == "numpy.ndarray":
                return self._array(address)
            if base in _LENGTHS:
                length = self._field(address, _LENGTHS[base])
                return self._text(address, base, length) or f"{name}[{length}]"
            if base == "type":
                return f"class {self._type_name(address)}"
        return lineage[0]

    def _integer(self, address: int) -> str:
        size = int(self._unpack(address, 0, "q")[0])
        # From 3.12, the low bits of the size are its sign, and flags.
        digits, sign = (
            (size >> 3, 1 - (size & 3)) if self._runtime.version >= (3, 12) else (abs(size), 1 - 2 * (size < 0))
        )
        if not 0 <= digits <= _MOST_DIGITS:
            return f"int of about {digits * _DIGIT_BITS} bits"
        parts = self._unpack(address, WORD, f"{digits}I")
        return str(sign * sum(int(part) << (_DIGIT_BITS * index) for index, part in enumerate(parts)))

    def _array(self, address: int) -> str:
        rank = int(self._unpack(address, _ARRAY_RANK, "I")[0])
        if rank > _MOST_DIMENSIONS:
            raise ValueError("not an array")
        shape = struct.unpack(f"<{rank}q", self._memory.read(self._field(address, _ARRAY_SHAPE), rank * WORD))
        scalar = self._type_name(self._field(self._field(address, _ARRAY_DTYPE), 0))
        return f"{scalar.removeprefix('numpy.').rstrip('_')}[{', '.join(map(str, shape))}]"

    def _text(self, address: int, base: str, length: int) -> str | None:
        if not self._with_text or length > LONGEST_TEXT:
            return None
        if base == "bytes":
            return repr(self._memory.read(address + self._header + BYTES_DATA, length))
        if base == "bytearray":  # after its length, its capacity and its block
            return repr(self._memory.read(self._field(address, 3 * WORD), length))
        try:
            return repr(self._runtime.text(self._memory, address, self._header)) if base == "str" else None
        except ValueError:  # a subclass keeps its characters elsewhere
            return None

    def _lineage(self, address: int) -> list[str]:
        """The names of its type, and of those from which that has its layout."""
        kind = self._field(address, -WORD)
        if kind not in self._lineages:
            if not self._field(self._field(kind, -WORD), TYPE_FLAGS) & IS_METATYPE:
                raise ValueError("not an object")
            self._lineages[kind] = [self._type_name(base) for base in self._bases(kind)]
        return self._lineages[kind]

    def _bases(self, kind: int) -> Iterator[int]:
        for _ in range(_MOST_BASES):
            yield kind
            if not (kind := self._field(kind, TYPE_BASE)):
                return

    def _type_name(self, kind: int) -> str:
        name = self._memory.read(self._field(kind, TYPE_NAME), _LONGEST_NAME).partition(b"\0")[0].decode()
        if not name or not name.isprintable():
            raise ValueError("not a type")
        return name

    def _field(self, address: int, offset: int) -> int:
        return int(self._unpack(address, offset, "Q")[0])

    def _unpack(self, address: int, offset: int, layout: str) -> tuple[float, ...]:
        return struct.unpack(
            f"<{layout}", self._memory.read(address + self._header + offset, struct.calcsize(f"<{layout}"))
        )
