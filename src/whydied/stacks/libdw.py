"""The few elfutils calls that we need, from the libdw that pystack is linked against, or else the system's.

pystack unwinds only whole Python processes, and looks a caller up at its return address, which after a
call to abort() belongs to the next function. libdw itself unwinds any registers over any memory.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from whydied.read import symbols
from whydied.stacks.registers import HOST, Registers


def _library_with(symbol: str, system_library: str) -> ctypes.CDLL:
    """pystack's wheels bring their own copy, but its binary is private, and may move or hide its symbols."""
    with suppress(ImportError, OSError):
        from pystack import _pystack

        library = ctypes.CDLL(_pystack.__file__)
        if hasattr(library, symbol):  # dlsym on a library also searches its dependencies
            return library
    return ctypes.CDLL(system_library)


_libdw = _library_with("dwfl_begin", "libdw.so.1")
_libstdcxx = _library_with("__cxa_demangle", "libstdc++.so.6")


def _function(name: str, result: Any, *arguments: Any, library: ctypes.CDLL = _libdw) -> Any:
    return CFUNCTYPE(result, *arguments)((name, library))


_P, _ADDRESS = c_void_p, c_uint64
_Die, _Attribute = c_uint64 * 4, c_uint64 * 3
_DEBUGINFO_ARGUMENTS = (_P, _P, _P, _ADDRESS, _P, _P, c_uint, _P)
_FindDebuginfo = CFUNCTYPE(c_int, *_DEBUGINFO_ARGUMENTS)
_NextThread = CFUNCTYPE(c_int, _P, _P, _P)
_GetThread = CFUNCTYPE(c_bool, _P, c_int, _P, _P)
_ReadMemory = CFUNCTYPE(c_bool, _P, _ADDRESS, POINTER(c_uint64), _P)
_SetRegisters = CFUNCTYPE(c_bool, _P, _P)
_OnEach = CFUNCTYPE(c_int, _P, _P)

_begin = _function("dwfl_begin", _P, _P)
_end = _function("dwfl_end", None, _P)
_report_elf = _function("dwfl_report_elf", _P, _P, c_char_p, c_char_p, c_int, _ADDRESS, c_bool)
_report_end = _function("dwfl_report_end", c_int, _P, _P, _P)
_attach_state = _function("dwfl_attach_state", c_bool, _P, _P, c_int, _P, _P)
_thread_frames = _function("dwfl_getthread_frames", c_int, _P, c_int, _OnEach, _P)
_set_registers = _function("dwfl_thread_state_registers", c_bool, _P, c_int, c_uint, _P)
_set_pc = _function("dwfl_thread_state_register_pc", None, _P, _ADDRESS)
_frame_pc = _function("dwfl_frame_pc", c_bool, _P, _P, _P)
_standard_debuginfo = _function("dwfl_standard_find_debuginfo", c_int, *_DEBUGINFO_ARGUMENTS)
_module_elf = _function("dwfl_module_getelf", _P, _P, _P)
_build_id = _function("dwfl_module_build_id", c_int, _P, _P, _P)
_symbol = _function("dwfl_module_addrinfo", c_char_p, _P, _ADDRESS, _P, _P, _P, _P, _P)
_source = _function("dwfl_module_getsrc", _P, _P, _ADDRESS)
_line_info = _function("dwfl_lineinfo", c_char_p, _P, _P, _P, _P, _P, _P)
_compile_directory = _function("dwfl_line_comp_dir", c_char_p, _P)
_unit = _function("dwfl_module_addrdie", _P, _P, _ADDRESS, _P)
_scopes = _function("dwarf_getscopes", c_int, _P, _ADDRESS, _P)
_enclosing_scopes = _function("dwarf_getscopes_die", c_int, _P, _P)
_functions = _function("dwarf_getfuncs", c_ssize_t, _P, _OnEach, _P, c_ssize_t)
_has_pc = _function("dwarf_haspc", c_int, _P, _ADDRESS)
_child = _function("dwarf_child", c_int, _P, _P)
_sibling = _function("dwarf_siblingof", c_int, _P, _P)
_tag = _function("dwarf_tag", c_int, _P)
_attribute = _function("dwarf_attr_integrate", _P, _P, c_uint, _P)
_as_string = _function("dwarf_formstring", c_char_p, _P)
_as_number = _function("dwarf_formudata", c_int, _P, _P)
_files = _function("dwarf_getsrcfiles", c_int, _P, _P, _P)
_file = _function("dwarf_filesrc", c_char_p, _P, c_size_t, _P, _P)
_demangle = _function("__cxa_demangle", c_char_p, c_char_p, _P, _P, _P, library=_libstdcxx)

_TAG_INLINED, _AT_NAME, _AT_CALL_FILE, _AT_CALL_LINE, _AT_LINKAGE_NAME = 0x1D, 0x03, 0x58, 0x59, 0x6E


class SourceLine(NamedTuple):
    """A function, and a place in its source."""

    symbol: str | None
    file: str | None
    line: int | None


def demangle_cxx(symbol: str) -> str:
    return _text(_demangle(symbol.encode(), None, None, None)) or symbol


class Module:
    """A loaded executable or shared library, in which addresses can be looked up."""

    def __init__(self, handle: int, path: str) -> None:
        self._handle, self.path = handle, path
        bias = c_uint64()
        _module_elf(handle, byref(bias))
        self.bias = bias.value
        self.build_id = _read_build_id(handle)

    def symbol(self, address: int) -> str | None:
        offset, entry = c_uint64(), (c_uint64 * 3)()
        name = _symbol(self._handle, address, byref(offset), entry, None, None, None)
        # In a stripped file, libdw falls back on any earlier label that has no size.
        return _text(name) if offset.value < (entry[2] or 256) else None

    def places(self, address: int) -> list[SourceLine]:
        """The function at the address, after those that were inlined into it there."""
        file, line, folder = None, c_int(), ""
        if source := _source(self._handle, address):
            file = _text(_line_info(source, None, byref(line), None, None, None))
            folder = _text(_compile_directory(source)) or ""
        here = SourceLine(None, file, line.value or None)
        places = []
        for call in self._inlined_calls(address):
            places.append(here._replace(symbol=call.symbol))
            here = call
        places.append(here._replace(symbol=self.symbol(address)))
        return [place._replace(file=place.file and _resolved(place.file, folder)) for place in places]

    def _inlined_calls(self, address: int) -> Iterator[SourceLine]:
        bias, found, scopes, files = c_uint64(), POINTER(_Die)(), POINTER(_Die)(), _P()
        unit = _unit(self._handle, address, byref(bias))
        if not unit:
            return
        pc = address - bias.value
        if (innermost := found if _scopes(unit, pc, byref(found)) > 0 else _nested_scope(unit, pc)) is None:
            return
        _files(unit, byref(files), None)
        for index in range(_enclosing_scopes(innermost, byref(scopes))):
            scope = scopes[index]
            if _tag(scope) == _TAG_INLINED:
                name = _string(scope, _AT_LINKAGE_NAME) or _string(scope, _AT_NAME)
                file = _text(_file(files, _number(scope, _AT_CALL_FILE), None, None))
                yield SourceLine(name, file, _number(scope, _AT_CALL_LINE) or None)


class Dwfl:
    """The modules of one process."""

    def __init__(self, bases: dict[str, int], fetch: Callable[[str, str], str | None]) -> None:
        """`fetch(path, build id)` may supply a debug file that the machine does not have."""
        self._fetch = fetch
        self.modules: dict[str, Module] = {}
        # libdw keeps pointers to the callbacks and their tables, so they must live as long as we do.
        self._callbacks = (
            _FindDebuginfo(self._find_debuginfo),
            _NextThread(lambda *_: 0),
            _GetThread(lambda *_: True),
            _ReadMemory(self._read_memory),
            _SetRegisters(self._give_registers),
        )
        find, *threads = (ctypes.cast(callback, _P) for callback in self._callbacks)
        self._tables = (_P * 4)(None, find), (_P * 6)(*threads)
        self._dwfl = _begin(self._tables[0])
        handles = {
            path: _report_elf(self._dwfl, os.fsencode(path), os.fsencode(path), -1, base, False)
            for path, base in bases.items()
        }
        _report_end(self._dwfl, None, None)
        self.modules = {path: Module(handle, path) for path, handle in handles.items() if handle}
        _attach_state(self._dwfl, None, 1, self._tables[1], None)

    def close(self) -> None:
        """libdw holds a descriptor for each module."""
        self.modules = {}
        _end(self._dwfl)

    def unwind(self, registers: Registers, read_word: Callable[[int], int | None], most: int) -> list[int]:
        """An address inside the current instruction of each frame."""
        self._registers, self._read_word = registers, read_word
        addresses: list[int] = []
        pc, exact = c_uint64(), c_bool()

        def on_frame(frame: int, _: None) -> int:
            if not _frame_pc(frame, byref(pc), byref(exact)):
                return 1
            addresses.append(pc.value - (not exact.value))
            return len(addresses) >= most

        _thread_frames(self._dwfl, 1, _OnEach(on_frame), None)
        return addresses

    def _read_memory(self, dwfl: int, address: int, result: Any, _: None) -> bool:
        word = self._read_word(address)
        result[0] = word or 0
        return word is not None

    def _give_registers(self, thread: int, _: None) -> bool:
        count = len(HOST.dwarf_order)
        _set_pc(thread, self._registers.pc)
        return bool(_set_registers(thread, 0, count, (c_uint64 * count)(*self._registers.in_dwarf_order())))

    def _find_debuginfo(self, handle: int, data: int, name: int, *rest: int) -> int:
        descriptor: int = _standard_debuginfo(handle, data, name, *rest)
        build_id = _read_build_id(handle)
        # libdw also comes here for a debug file's supplement, which has another build id.
        if descriptor < 0 and build_id and (path := self._fetch(os.fsdecode(ctypes.string_at(name)), build_id)):
            return os.open(path, os.O_RDONLY)
        return descriptor


def _resolved(file: str, folder: str) -> str:
    """A compiler notes the path that it was given. A build that hides its own folder leaves that relative."""
    path = os.path.join(folder, file) if os.path.isabs(folder) else file
    return os.path.realpath(path) if os.path.isabs(path) else os.path.normpath(path)


def _nested_scope(unit: int, pc: int) -> Any:
    """GCC describes the body of an OpenMP loop inside a function that does not cover it, where libdw does not look."""
    found = []

    def on_function(function: int, _: None) -> int:
        if _has_pc(function, pc) > 0:
            found.append(_Die.from_buffer_copy(_Die.from_address(function)))
        return len(found)

    _functions(unit, _OnEach(on_function), None, 0)
    while found and _child(found[-1], child := _Die()) == 0:
        while _has_pc(child, pc) <= 0:
            if _sibling(child, child) != 0:
                return found[-1]
        found.append(child)
    return found[-1] if found else None


def _read_build_id(module: int) -> str | None:
    bits, address = _P(), c_uint64()
    size = _build_id(module, byref(bits), byref(address))
    return ctypes.string_at(bits, size).hex() if size > 0 else None


def _string(die: Any, name: int) -> str | None:
    attribute = _Attribute()
    return _text(_as_string(attribute)) if _attribute(die, name, attribute) else None


def _number(die: Any, name: int) -> int:
    attribute, value = _Attribute(), c_uint64()
    if _attribute(die, name, attribute):
        _as_number(attribute, byref(value))
    return value.value


def _text(data: bytes | None) -> str | None:
    return data.decode(errors="replace") if data else None


def readable(symbol: str) -> str:
    """The symbol as its programmer wrote it."""
    return symbols.readable(symbol, demangle_cxx)
