"""The Python frames of a stopped process, read straight from its memory.

This is for moments that come too often for pystack, which takes 80 ms a look, and for the addresses of variables, which
pystack does not give. The process runs no code for us, so it cannot tell that we looked.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TypeGuard

from whydied.diagnose.frames import is_interpreter_module
from whydied.model.stack import Frame
from whydied.probe.layouts import BYTES_DATA, IS_ENTRY_IN_3_11, NAMES_BEFORE_3_11, TEXT_LENGTH, TEXT_STATE, layout_of
from whydied.stacks.elf import exports
from whydied.stacks.memory import Mapping, Readable, module_bases
from whydied.stacks.registers import WORD

_TAGS = 3
"""From 3.14, a slot's low bits are tags. With both set it holds no object."""

_RUNTIME, _CODE_TYPE = b"_PyRuntime", b"PyCode_Type"
_TRAMPOLINES = ("<shim>", "__init__")
"""The files that the interpreter gives to frames of its own."""
_MOST_LINKS = 1 << 15
_LONGEST = 1 << 20
_CODE_BYTES = 256


class Runtime:
    """The threads and frames of one process's CPython. Raises LookupError for a Python that we cannot read."""

    def __init__(self, version: tuple[int, int], mappings: list[Mapping], memory: Readable) -> None:
        self.version = version
        symbols = _symbols(mappings)
        self._runtime, self._code_type = symbols[_RUNTIME], struct.pack("<Q", symbols[_CODE_TYPE])
        self.layout = layout_of(version, lambda place: _word(memory, self._runtime + place))

    def thread_states(self, memory: Readable) -> list[int]:
        """The thread states of the main interpreter, newest first."""
        layout = self.layout
        *_, interpreter = (
            0,
            *_chain(memory, _word(memory, self._runtime + layout.interpreters), layout.next_interpreter),
        )
        return [*_chain(memory, _word(memory, interpreter + layout.threads), layout.next_thread)]

    def frames(self, memory: Readable, state: int) -> Iterator[tuple[int, Frame]]:
        """Each with its address, innermost first. Whatever does not look like a frame is left out."""
        return ((address, frame) for address, frame in self._links(memory, state) if _is_real(frame))

    def activations(self, memory: Readable, state: int) -> list[list[Frame]]:
        """The same frames, grouped by the call of the C evaluation loop that runs them."""
        groups: list[list[Frame]] = [[]]
        for address, frame in self._links(memory, state):
            if _is_real(frame):
                groups[-1].append(frame)
            if self.version >= (3, 12):
                is_entry = frame is None or frame.file == _TRAMPOLINES[0]
            else:
                is_entry = self.version < (3, 11) or memory.read(address + IS_ENTRY_IN_3_11, 1) == b"\1"
            if is_entry:
                groups.append([])
        return [group for group in groups if group]

    def _links(self, memory: Readable, state: int) -> Iterator[tuple[int, Frame | None]]:
        innermost = _word(memory, state + self.layout.frame)
        if self.layout.frame_holder is not None:
            innermost = _word(memory, innermost + self.layout.frame_holder)
        for address in _chain(memory, innermost, self.layout.caller):
            try:
                yield address, self._frame(memory, address)
            except (ValueError, struct.error):
                yield address, None

    def variables(self, memory: Readable, frame: int) -> tuple[int, list[tuple[str, int]]]:
        """The size of an object's header, and the name and the address of each variable that has a value."""
        code = _word(memory, frame + self.layout.code) // WORD * WORD
        header = memory.read(code, 4 * WORD).index(self._code_type) + WORD
        names: list[str] = []
        # Since 3.11, co_localsplusnames is two fields before co_filename.
        for place in NAMES_BEFORE_3_11 if self.version < (3, 11) else (self.layout.file - 2 * WORD,):
            group = _word(memory, code + place)
            size = _word(memory, group + header) * WORD
            items = _exactly(memory, group + header + WORD * (2 if self.version >= (3, 14) else 1), size)
            names += [self.text(memory, name, header) for (name,) in struct.iter_unpack("<Q", items)]
        slots = struct.iter_unpack("<Q", _exactly(memory, frame + self.layout.variables, len(names) * WORD))
        pairs = zip(names, slots, strict=True)
        return header, [(name, slot & ~_TAGS) for name, (slot,) in pairs if slot > _TAGS and slot & _TAGS != _TAGS]

    def _frame(self, memory: Readable, address: int) -> Frame:
        layout = self.layout
        fields = memory.read(address, layout.instruction + WORD)
        code_address = _field(fields, layout.code) // WORD * WORD  # from 3.14, the low bits are tags
        code = memory.read(code_address, _CODE_BYTES)
        # An object's header ends with its type, and is longer in a build without the GIL.
        header = code.index(self._code_type, 0, 4 * WORD) + WORD
        if layout.index_scale:
            offset = _field(fields, layout.instruction, "<i") * layout.index_scale
        elif layout.copies:  # the array begins with its size
            index = _field(memory.read(address + layout.copy_index, 4), 0, "<i")
            copy = _word(memory, _word(memory, code_address + layout.copies) + WORD * (1 + index))
            offset = _field(fields, layout.instruction) - copy
        else:
            offset = _field(fields, layout.instruction) - code_address - layout.bytecode
        lines = _field(code, layout.lines)
        table = _exactly(memory, lines + header + BYTES_DATA, _word(memory, lines + header))
        line = _line(self.version, table, _field(code, layout.first_line, "<i"), max(offset, 0))
        name, file = (self.text(memory, _field(code, place), header) for place in (layout.name, layout.file))
        return _python_frame(name, file, line)

    def text(self, memory: Readable, address: int, header: int) -> str:
        fields = memory.read(address + header, TEXT_STATE + 4)
        length, state = _field(fields, TEXT_LENGTH), _field(fields, TEXT_STATE, "<I")
        state >>= 8 if header > 2 * WORD and self.version >= (3, 14) else 2  # past `interned`
        width, is_compact, is_ascii = state & 7, state & 8, state & 16
        if not is_compact or width not in (1, 2, 4):
            raise ValueError("not a plain string")
        start = self.layout.ascii_text if is_ascii else self.layout.other_text
        data = _exactly(memory, address + start, length * width)
        return data.decode({1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width], "surrogatepass")


def _is_real(frame: Frame | None) -> TypeGuard[Frame]:
    return frame is not None and frame.file not in _TRAMPOLINES


def _symbols(mappings: list[Mapping]) -> dict[bytes, int]:
    """A program's own copy of a symbol comes before libpython's."""
    symbols: dict[bytes, int] = {}
    for path, base in module_bases(mappings).items():
        if is_interpreter_module(path) and len(symbols) < 2:
            with suppress(OSError, ValueError, struct.error):
                symbols = exports(path, base, (_RUNTIME, _CODE_TYPE)) | symbols
    return symbols


@lru_cache(maxsize=1024)
def _python_frame(name: str, file: str, line: int | None) -> Frame:
    """Shared, since the runner's frames are in every stack."""
    return Frame("python", name, file, line)


@lru_cache(maxsize=256)
def _line(version: tuple[int, int], table: bytes, line: int, offset: int) -> int | None:
    if version >= (3, 11):  # the table's format is our own interpreter's
        code = _word.__code__.replace(co_linetable=table, co_firstlineno=line)
        return next((number for start, end, number in code.co_lines() if start <= offset < end), None)
    end = 0
    for length, step in struct.iter_unpack("Bb", table):
        end += length
        if version < (3, 10):  # here a step applies after its stretch of bytecode
            line += step if end <= offset else 0
        elif step != -128:  # which marks a stretch with no line
            line += step
        if end > offset:
            break
    return line


def _chain(memory: Readable, address: int, link: int) -> Iterator[int]:
    for _ in range(_MOST_LINKS):
        if not address:
            return
        yield address
        address = _word(memory, address + link)


def _exactly(memory: Readable, address: int, size: int) -> bytes:
    if size > _LONGEST or len(data := memory.read(address, size)) < size:
        raise ValueError("not in the process's memory")
    return data


def _word(memory: Readable, address: int) -> int:
    """Zero where nothing can be read."""
    return int.from_bytes(memory.read(address, WORD), "little")


def _field(structure: bytes, offset: int, layout: str = "<Q") -> int:
    return int(struct.unpack_from(layout, structure, offset)[0])
