"""Registers and memory to native frames."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from whydied.diagnose.frames import is_interpreter_module, is_system_module
from whydied.model.stack import GENERATED, Frame, base_name
from whydied.stacks.core import Segment
from whydied.stacks.debuginfod import Debuginfod
from whydied.stacks.libdw import Dwfl, readable
from whydied.stacks.memory import Mapping, mapping_at, module_bases
from whydied.stacks.registers import HOST, WORD, Registers
from whydied.stacks.scanning import ReadWord, Scanner, lacks_tables

MOST_FRAMES = 2000
"""Enough to show any recursion. The Python frames beyond are kept, without the native ones between them."""
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|pyx|rs|f\d*)$", re.IGNORECASE)
_DESCRIBED: dict[tuple[str, str, int], list[Frame]] = {}
"""By path, build id and offset. Later deaths have mostly the same frames, and need not load debug files for them."""


def word_reader(file: int, segments: list[Segment]) -> ReadWord:
    starts = [segment.start for segment in segments]

    def read_word(address: int) -> int | None:
        index = bisect_right(starts, address) - 1
        if index < 0 or address + WORD > segments[index].end:
            return None
        return int.from_bytes(os.pread(file, WORD, segments[index].position + address - starts[index]), "little")

    return read_word


class Smash(NamedTuple):
    """A stack on which a return address has been overwritten."""

    inner: list[Frame]
    """It ends with the function whose return address that is. Empty if the function has returned there."""
    outer: list[Frame]
    """What was found beyond the damage."""


class Unwinder:
    """Gives the native stack of any thread of one process, and looks each address up once."""

    def __init__(self, mappings: list[Mapping]) -> None:
        self._mappings = mappings
        self._frames: dict[int, list[Frame]] = {}
        self._debuginfod = Debuginfod()
        self._bases = module_bases(mappings)
        self._session = Dwfl(self._bases, self._fetch)
        # The main stack is at the top of the address space, whose width depends on how the kernel was built.
        top = max((m.end - 1 for m in mappings if m.path != "[vsyscall]"), default=0)
        self._address_mask = (1 << top.bit_length()) - 1
        self.searched: set[Registers] = set()
        """The threads whose way out of the C library was found by searching the stack."""

    def close(self) -> None:
        self._session.close()

    def stack(self, registers: Registers, read_word: ReadWord) -> list[Frame]:
        given = registers
        if HOST.link is not None:
            registers, read_word = registers.with_link(self._unsigned), self._unsigning(read_word)
        innermost = self.frames([registers.pc])
        if innermost and lacks_tables(innermost[0].path) and not innermost[0].line:  # debug files have the tables
            if way := Scanner(self._mappings, self._session, read_word).way_out(registers):
                self.searched.add(given)
                return self.frames([*way.inside, *self._session.unwind(way.outside, read_word, MOST_FRAMES)])
            if HOST.link is None:  # libdw would follow a frame pointer, and silently skip the caller
                return innermost
        # glibc's clone has no unwind table at its system call, because it would be wrong for the child.
        if not self._is_code(registers.pc) or registers.starts_thread:
            caller = self._caller(registers, read_word)
            registers = caller if self._is_code(caller.pc) else registers
        return self.frames(self._session.unwind(registers, read_word, MOST_FRAMES))

    def smash(self, registers: Registers, read_word: ReadWord) -> Smash | None:
        """Code that was unloaded or freed leaves addresses that are no code too, but those look as they should."""
        scanner, sp = Scanner(self._mappings, self._session, read_word), registers.sp
        if not self._is_code(registers.pc):
            last_return = read_word(sp - WORD) if HOST.link is None else registers.words[HOST.link]
            was_called = self._is_code(self._caller(registers, read_word).pc)
            is_smashed, inner = last_return == registers.pc and not was_called and self._is_data(registers.pc), []
        elif scanner.is_at_return(registers):
            is_smashed, inner = self._is_data(read_word(sp) or 0), self.frames([registers.pc])
        else:
            addresses = self._session.unwind(registers, self._unsigning(read_word), MOST_FRAMES)
            inner, beyond = self.frames(addresses), next((each for each in addresses if not self._is_code(each)), 0)
            # Only a compiler's tables are sure to be right, and only with them is that word a return address.
            is_smashed = beyond > self._address_mask and _COMPILED.search(inner[-1].file or "") is not None
        return Smash(inner, self.frames(scanner.past_the_damage(registers, MOST_FRAMES))) if is_smashed else None

    def _is_data(self, word: int) -> bool:
        if mapping := mapping_at(self._mappings, word):
            return "w" in mapping.permissions and "x" not in mapping.permissions
        return word > self._address_mask or word < min(self._mappings[0].start, 1 << 32)

    def frames(self, addresses: Iterable[int]) -> list[Frame]:
        frames = []
        for address in addresses:
            if not self._is_code(address):  # the unwinder was guessing, as it must in generated code
                break
            if address not in self._frames:
                self._frames[address] = self._describe(address)
            frames += self._frames[address]
        return frames

    def bias_of(self, frame: Frame) -> int:
        """What was added to the addresses in its module when that was loaded."""
        module = self._session.modules.get(frame.path)
        return module.bias if module else 0

    def address_of(self, frame: Frame) -> int:
        return self.bias_of(frame) + int(frame.offset or "0", 16)

    def _unsigned(self, word: int) -> int:
        """Arm's pointer authentication keeps a signature in the unused top of a return address."""
        address = word & self._address_mask
        return address if address != word and self._is_code(address) else word

    def _unsigning(self, read_word: ReadWord) -> ReadWord:
        """Only recent releases of libdw can be told of signatures, so it never gets to see one."""
        return lambda address: (word := read_word(address)) and self._unsigned(word)

    def _caller(self, registers: Registers, read_word: ReadWord) -> Registers:
        """For when nothing has been pushed since the call, as after one through a bad pointer."""
        if HOST.link is not None:
            return registers.moved(max(registers.words[HOST.link] - 1, 0), registers.sp)
        return registers.moved((read_word(registers.sp) or 1) - 1, registers.sp + WORD)

    def _is_code(self, address: int) -> bool:
        mapping = mapping_at(self._mappings, address)
        return mapping is not None and "x" in mapping.permissions

    def _describe(self, address: int) -> list[Frame]:
        mapping = mapping_at(self._mappings, address)
        assert mapping is not None
        module = self._session.modules.get(mapping.path)
        if module is None:
            offset = address - self._bases.get(mapping.path, mapping.start)
            return [Frame("native", module=mapping.path or GENERATED, offset=hex(offset))]
        offset = address - module.bias
        key = module.path, module.build_id or "", offset
        if key not in _DESCRIBED or not module.build_id:
            _DESCRIBED[key] = [
                Frame("native", symbol and readable(symbol), file, line, module.path, hex(offset), module.build_id)
                for symbol, file, line in module.places(address)
            ]
        return _DESCRIBED[key]

    def _fetch(self, path: str, build_id: str) -> str | None:
        return None if is_system_module(path) else self._debuginfod.fetch(build_id)


def gap_in(native: list[Frame], executable: str, *, runs_python: bool, searched: bool) -> str | None:
    """A sentence on what a thread's native frames lack. With `searched`, the way out of libc was guessed."""
    if not native:
        return "The native frames are missing: the thread was outside any code that can be unwound."
    if not _is_whole(native, executable, runs_python):
        last = native[-1]
        place = f"{last.function} in {base_name(last.path)}" if last.function else base_name(last.path)
        return f"Native frames are missing: the stack could not be unwound beyond {place}."
    if searched:
        return "musl has no unwind tables, so these frames come from a search of the stack, and some may be missing."
    return None


def _is_whole(native: list[Frame], executable: str, runs_python: bool) -> bool:
    """A thread begins in the C library, or in the program's entry point, which calls that."""
    last = native[-1]
    if len(native) >= MOST_FRAMES or last.function == "_start":
        return True
    if runs_python and not any(is_interpreter_module(frame.path) for frame in native):
        return False
    if is_system_module(last.path):
        return not all(lacks_tables(frame.path) for frame in native)
    return last.path == executable and len(native) > 1 and is_system_module(native[-2].path)
