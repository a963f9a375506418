"""Native frames of a process that stands still, through dbghelp."""

import ctypes
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int32, c_uint32, c_uint64, c_void_p, c_wchar, c_wchar_p
from typing import Any

from whydied.model.stack import Frame
from whydied.supervise.backends.windows import calls
from whydied.supervise.backends.windows.exports import exports_of

_DEEPEST = 2000
_AMD64, _FLAT = 0x8664, 3
_OPTIONS = 0x2 | 0x4 | 0x10 | 0x200 | 0x80000
"""Undecorate names, load symbols on demand, load lines, and show no dialogue of either kind."""
_PAGE = 4096
_SYMBOL_HEADER, _LONGEST_NAME = 88, 1000
_LONGEST_STUB = 32
_CHAINED, _MOST_PIECES = 4, 32


class _Address(ctypes.Structure):
    _fields_ = (("offset", c_uint64), ("_segment", ctypes.c_uint16), ("mode", c_uint32))


class _StackFrame(ctypes.Structure):
    _fields_ = (("pc", _Address), ("_return", _Address), ("fp", _Address), ("sp", _Address), ("_rest", c_uint64 * 32))


class _Symbol(ctypes.Structure):
    _fields_ = (
        ("own_size", c_uint32),
        ("_to_module", c_uint32 * 9),
        ("_flags_and_value", c_uint64 * 2),
        ("address", c_uint64),
        ("_to_length", c_uint32 * 4),
        ("room", c_uint32),
        ("name", c_wchar * _LONGEST_NAME),
    )


class _Line(ctypes.Structure):
    _fields_ = (("own_size", c_uint32), ("_key", c_void_p), ("line", c_uint32), ("file", c_wchar_p), ("_at", c_uint64))


def _dbghelp(name: str, *arguments: Any, result: Any = c_int32) -> Any:
    return calls.function("dbghelp", name, result, *arguments)


_P = c_void_p
_set_options = _dbghelp("SymSetOptions", c_uint32)
_initialize = _dbghelp("SymInitializeW", _P, c_wchar_p, c_int32)
_walk = _dbghelp("StackWalk64", c_uint32, *[_P] * 8)
_function_entry = _dbghelp("SymFunctionTableAccess64", _P, c_uint64, result=_P)
_module_base = _dbghelp("SymGetModuleBase64", _P, c_uint64, result=c_uint64)
_symbol_at = _dbghelp("SymFromAddrW", _P, c_uint64, _P, _P)
_line_at = _dbghelp("SymGetLineFromAddrW64", _P, c_uint64, _P, _P)
_ReadMemory = ctypes.CFUNCTYPE(c_int32, _P, c_uint64, _P, c_uint32, _P)


class Unwinder:
    """It is never cleaned up: its process is about to end, and Wine faults in SymCleanup once it has read a PDB."""

    def __init__(self, process: int, modules: list[calls.Module]) -> None:
        self._process, self._modules = process, modules
        self._frames: dict[int, Frame] = {}
        self._exports: dict[calls.Module, dict[int, str]] = {}
        self._pages: dict[int, bytes] = {}
        self._reader = _ReadMemory(self._read_for_dbghelp)
        folders = dict.fromkeys(os.path.dirname(module.path) for module in modules)
        _set_options(_OPTIONS)
        if not _initialize(process, ";".join(filter(None, [*folders, os.environ.get("_NT_SYMBOL_PATH")])), True):
            raise calls.last_error()

    def stack(self, thread: int) -> list[Frame]:
        registers, at, frames = calls.registers_of(thread), _StackFrame(), []
        if not calls.is_committed(self._process, registers.pc):
            # After a call through a bad pointer, the caller's address is on top of the stack.
            frames.append(self._frame(registers.pc))
            registers.pc = int.from_bytes(self._read(registers.sp, 8), "little")
            registers.sp += 8
        for place, value in ((at.pc, registers.pc), (at.fp, registers.fp), (at.sp, registers.sp)):
            place.offset, place.mode = value, _FLAT
        state = ctypes.byref(at), ctypes.byref(registers), self._reader, _function_entry, _module_base, None
        while len(frames) < _DEEPEST and _walk(_AMD64, self._process, thread, *state) and at.pc.offset:
            address = at.pc.offset - bool(frames)  # a return address is already past its call
            if address not in self._frames:
                self._frames[address] = self._frame(address)
            frames.append(self._frames[address])
        return frames

    def _read(self, address: int, size: int) -> bytes:
        """By pages, since unwinding asks for a word at a time."""
        pages = range(address - address % _PAGE, address + size, _PAGE)
        for page in pages:
            if page not in self._pages:
                self._pages[page] = calls.read(self._process, page, _PAGE)
        return b"".join(self._pages[page] for page in pages)[address % _PAGE :][:size]

    def _read_for_dbghelp(self, _process: int, address: int, buffer: int, size: int, count: int | None) -> bool:
        try:
            ctypes.memmove(buffer, self._read(address, size), size)
        except OSError:
            return False
        if count:
            c_uint32.from_address(count).value = size
        return True

    def _frame(self, address: int) -> Frame:
        module = next((each for each in self._modules if 0 <= address - each.base < each.size), None)
        if module is None:
            return Frame("native")
        symbol = _Symbol(own_size=_SYMBOL_HEADER, room=_LONGEST_NAME)
        line = _Line(own_size=ctypes.sizeof(_Line))
        has_symbol = _symbol_at(self._process, address, ctypes.byref(c_uint64()), ctypes.byref(symbol))
        has_line = _line_at(self._process, address, ctypes.byref(c_uint32()), ctypes.byref(line))
        # Without lines, what dbghelp offers may be the nearest export, which is mostly another function's name.
        starts = self._possible_starts(address, module)
        is_its_own = has_symbol and (has_line or symbol.address in starts)
        return Frame(
            "native",
            function=symbol.name if is_its_own else next(filter(None, map(self._exported(module).get, starts)), None),
            file=line.file if has_line else None,
            line=line.line if has_line else None,
            module=module.path,
            offset=hex(address - module.base),
        )

    def _exported(self, module: calls.Module) -> dict[int, str]:
        """dbghelp does not always fall back on these when a PDB is of no use."""
        if module not in self._exports:
            self._exports[module] = {at: name for name, at in reversed(exports_of(self._process, module).items())}
        return self._exports[module]

    def _possible_starts(self, address: int, module: calls.Module) -> Sequence[int]:
        """Where the function that holds this address may start, nearest first."""
        entry = _function_entry(self._process, address)
        if not entry:  # a leaf, such as a system call's stub
            return range(address, address - _LONGEST_STUB, -1)
        begin, _, unwind = struct.unpack("<III", ctypes.string_at(entry, 12))
        starts = [module.base + begin]
        with suppress(OSError):
            while len(starts) < _MOST_PIECES:  # each piece of an optimised function points to an earlier one
                flags, _, codes, _ = self._read(module.base + unwind, 4)
                if not flags >> 3 & _CHAINED:
                    break
                after_codes = module.base + unwind + 4 + (codes + 1) // 2 * 4
                begin, _, unwind = struct.unpack("<III", self._read(after_codes, 12))
                starts.append(module.base + begin)
        return starts
