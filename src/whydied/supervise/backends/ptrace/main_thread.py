"""The Python frames of a thread that is stopped again and again, and waits while we read them."""

from itertools import islice

from whydied.model.stack import Frame, Stack
from whydied.stacks.live import Runtime
from whydied.stacks.memory import Mapping, Readable
from whydied.stacks.registers import WORD

_REFERENCE_COUNTS = 3 * WORD
"""They end within this much of an object, with the GIL or without."""


class MainThread(Runtime):
    """One interpreter's first thread. Raises LookupError for a Python that we cannot read."""

    def __init__(self, version: str, mappings: list[Mapping], memory: Readable) -> None:
        major, minor, *_ = version.split(".")
        super().__init__((int(major), int(minor)), mappings, memory)
        self._state = self.thread_states(memory)[-1]
        self._known: dict[bytes, tuple[Frame, tuple[tuple[int, bytes], ...]]] = {}
        """By its instruction and its code object's fields: a frame, and the characters of its name and file."""

    def stack(self, memory: Readable, depth: int) -> Stack:
        """The innermost frames."""
        return tuple(frame for _, frame in islice(self.frames(memory, self._state), depth))

    def _frame(self, memory: Readable, address: int) -> Frame:
        """Most frames were in the last stack too, and to recognise one is quicker than to decode it."""
        layout = self.layout
        fields = memory.read(address, layout.instruction + WORD)
        code = memory.read(_pointer(fields, layout.code), layout.lines + WORD)
        key = fields[layout.instruction :] + code[_REFERENCE_COUNTS:]
        frame, texts = self._known.get(key, (None, ()))
        # Generated code and its names come and go at the same addresses.
        if frame is None or any(memory.read(place, len(text)) != text for place, text in texts):
            frame = super()._frame(memory, address)
            places = (_pointer(code, field) + layout.ascii_text for field in (layout.name, layout.file))
            spellings = (f"{text}\0".encode(errors="replace") for text in (frame.function, frame.file))
            self._known[key] = frame, tuple(zip(places, spellings, strict=True))
        return frame


def _pointer(structure: bytes, offset: int) -> int:
    """Without the tags that it has from 3.14 on."""
    return int.from_bytes(structure[offset : offset + WORD], "little") // WORD * WORD
