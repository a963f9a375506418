"""Searches the stack: for the way out of a C library with no unwind tables, such as musl, or past a smashed frame.

Earlier calls have left return addresses there too. So one counts only if the call before it leads to the frame below.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from whydied.diagnose.frames import is_system_module
from whydied.stacks.libdw import Dwfl
from whydied.stacks.memory import Mapping, mapping_at
from whydied.stacks.registers import HOST, WORD, Registers

ReadWord = Callable[[int], int | None]

_LARGEST_LIBRARY_FRAME, _LARGEST_FRAME, _LARGEST_FUNCTION = 4 << 10, 1 << 20, 4 << 10
_MOST_GUESSES = 12
_LARGEST_GAP = 64 << 10
_DEPTH = 24
"""A guess from which so many frames unwind is right."""
_CALL, _CALL_SLOT, _RETURN = b"\xe8", b"\xff\x15", b"\xc3"
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)  # [endbr64] [bnd] jmp *slot
_TAIL_CALL = re.compile(rb"(?=(\xe9|\xff\x25)(....))", re.DOTALL)
_WRAPPER_BYTES = 64


def lacks_tables(path: str) -> bool:
    return "/ld-musl-" in path or path.endswith("-linux-musl/libc.so")


class WayOut(NamedTuple):
    """The library's own frames, and the registers as they were at the call into it."""

    inside: list[int]
    outside: Registers


class Scanner:
    """Only for x86-64. On aarch64 libdw follows the link register and the frame records."""

    def __init__(self, mappings: list[Mapping], session: Dwfl, read_word: ReadWord) -> None:
        self._mappings, self._session, self._read_word = mappings, session, read_word

    def way_out(self, registers: Registers) -> WayOut | None:
        if HOST.link is not None:
            return None
        for inside, slot in self._exits(registers):
            outside = registers.moved((self._read_word(slot) or 0) - 1, slot + WORD)
            for guess in map(outside.with_frame_pointer, self._frame_pointers(registers, slot)):
                if self._unwinds(guess):
                    return WayOut(inside, guess)
        return None

    def is_at_return(self, registers: Registers) -> bool:
        return HOST.link is None and self._code(registers.pc, 1) == _RETURN

    def past_the_damage(self, registers: Registers, most: int) -> list[int]:
        """The frames from the first return address on the stack that leads from call to call to the thread's start."""
        for slot in range(registers.sp, registers.sp + _LARGEST_GAP, WORD) if HOST.link is None else ():
            if (address := self._read_word(slot)) and self._follows_call(address):
                outside = registers.moved(address - 1, slot + WORD)
                for guess in map(
                    outside.with_frame_pointer, self._frame_pointers(registers.moved(0, slot - WORD), slot)
                ):
                    found = self._session.unwind(guess, self._read_word, most)
                    if all(self._follows_call(each + 1) for each in found) and self._is_start(found):
                        return found
        return []

    def _is_start(self, addresses: list[int]) -> bool:
        """Whether they end in the C library, or in the program's entry point, which calls that."""
        mappings = map(self._mapping, addresses[1:][-2:])
        return any(mapping and is_system_module(mapping.path) for mapping in mappings) and len(addresses) > 2

    def _exits(self, registers: Registers) -> Iterator[tuple[list[int], int]]:
        """The library's frames, with a slot that may hold the return from the outermost. The likeliest first."""
        inside, by_pointer = [registers.pc], list[int]()
        slot = below = registers.sp
        while slot < below + _LARGEST_LIBRARY_FRAME and (address := self._read_word(slot)) is not None:
            callee = self._callee(address)
            if callee is not None and self._leads_to(callee, inside[-1]):
                if self._is_library(address):
                    inside, by_pointer, below = [*inside, address - 1], [], slot
                else:
                    yield inside, slot
            elif callee is None and not self._is_library(address) and self._follows_call(address):
                if slot == registers.sp:
                    yield inside, slot
                by_pointer.append(slot)
            slot += WORD
        if self._name(inside[-1]):  # only an exported function can be called from outside
            yield from ((inside, each) for each in by_pointer[:_MOST_GUESSES])

    def _frame_pointers(self, inside: Registers, slot: int) -> list[int]:
        """The library either left the caller's alone, or saved it."""
        saved = (self._read_word(each) or 0 for each in range(inside.sp, slot, WORD))
        plausible = {each for each in (inside.frame_pointer, *saved) if slot < each < slot + _LARGEST_FRAME}
        return [*sorted(plausible)[:_MOST_GUESSES], inside.frame_pointer]

    def _unwinds(self, guess: Registers) -> bool:
        """Whether it leads from call to call, far enough or back into the library, where every thread begins."""
        callers = self._session.unwind(guess, self._read_word, _DEPTH)[1:]
        for address in callers:
            if not self._follows_call(address + 1):
                return False
            if self._is_library(address):
                return True
        return len(callers) == _DEPTH - 1

    def _callee(self, after: int) -> int | None:
        """Where the call that ends here went, unless it went through a pointer."""
        call = self._code(after - 6, 6)
        if call.startswith(_CALL_SLOT):
            return self._read_word(after + _offset(call[2:]))
        is_direct = call[1:2] == _CALL and self._mapping(after + _offset(call[2:]))
        return self._past_stub(after + _offset(call[2:])) if is_direct else None

    def _past_stub(self, address: int) -> int:
        stub = _STUB.match(self._code(address, 16))
        return self._read_word(address + stub.end() + _offset(stub[1])) or 0 if stub else address

    def _leads_to(self, function: int, address: int) -> bool:
        """Whether the address is in that function, or in one that it jumps to at once, as free() does."""
        functions = [function]
        for jump in _TAIL_CALL.finditer(self._code(function, _WRAPPER_BYTES)):
            target = function + jump.end(2) + _offset(jump[2])
            functions.append(self._past_stub(target) if len(jump[1]) == 1 else self._read_word(target) or 0)
        near = (each for each in functions if 0 <= address - each < _LARGEST_FUNCTION and self._is_library(each))
        return any(self._name(each) == self._name(address) for each in near)

    def _follows_call(self, after: int) -> bool:
        before = self._code(after - 7, 7)
        if len(before) < 7:
            return False
        # A call through a pointer is FF /2, in any of five lengths.
        return before[2:3] == _CALL or any(before[-n] == 0xFF and before[1 - n] >> 3 & 7 == 2 for n in (2, 3, 4, 6, 7))

    def _name(self, address: int) -> str | None:
        module = self._session.modules.get(mapping.path) if (mapping := self._mapping(address)) else None
        return module.symbol(address) if module else None

    def _mapping(self, address: int) -> Mapping | None:
        mapping = mapping_at(self._mappings, address)
        return mapping if mapping and mapping.is_file and "x" in mapping.permissions else None

    def _is_library(self, address: int) -> bool:
        return (mapping := self._mapping(address)) is not None and lacks_tables(mapping.path)

    def _code(self, address: int, size: int) -> bytes:
        """From the file, since a core leaves code out."""
        if (mapping := self._mapping(address)) is None:
            return b""
        try:
            with open(mapping.path, "rb") as file:
                file.seek(mapping.offset + address - mapping.start)
                return file.read(size)
        except OSError:
            return b""


def _offset(field: bytes) -> int:
    return int.from_bytes(field, "little", signed=True)
