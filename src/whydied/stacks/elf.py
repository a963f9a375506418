"""Reads the symbols and notes of a 64-bit ELF file, far sooner than libdw can be loaded."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

_HEADER = struct.Struct("<16xH22xQ12xHH")
_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_DYNAMIC = struct.Struct("<qQ")
_MAGIC = b"\x7fELF\x02\x01"
_ET_EXEC, _SHT_DYNAMIC, _SHT_DYNSYM, _SHN_ABS, _STB_GLOBAL, _DT_NEEDED = 2, 6, 11, 0xFFF1, 1, 1


class _Section(NamedTuple):
    name: int
    type: int
    start: int
    size: int
    link: int


class _File:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.kind, table, count, self._names = _HEADER.unpack_from(data)
        rows = _SECTION.iter_unpack(data[table : table + count * _SECTION.size])
        self._sections = list(map(_Section._make, rows))

    def table(self, section_type: int) -> tuple[bytes, bytes]:
        """A section's entries, and the strings that they point into."""
        found = next((each for each in self._sections if each.type == section_type), None)
        return (self._read(found), self._read(self._sections[found.link])) if found else (b"", b"")

    def section(self, name: str) -> bytes:
        names = self._read(self._sections[self._names])
        return b"".join(self._read(each) for each in self._sections if _string(names, each.name) == name)

    def _read(self, section: _Section) -> bytes:
        return self._data[section.start : section.start + section.size]


@contextmanager
def _opened(path: str) -> Iterator[_File]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[: len(_MAGIC)] != _MAGIC:
            raise ValueError(f"{path} is not a 64-bit ELF file")
        yield _File(data)


def _string(strings: bytes, start: int) -> str:
    return strings[start : strings.find(b"\0", start)].decode(errors="replace")


_UNREADABLE = (OSError, ValueError, IndexError, struct.error)


def exports(path: str, base: int, names: tuple[bytes, ...]) -> dict[bytes, int]:
    """The addresses of those that the file defines, when it is loaded at `base`."""
    with _opened(path) as elf:
        table, strings = elf.table(_SHT_DYNSYM)
    bias = 0 if elf.kind == _ET_EXEC else base
    wanted = {strings.find(name + b"\0"): name for name in names}
    symbols = _SYMBOL.iter_unpack(table)
    return {wanted[name]: bias + value for name, _, defined, value in symbols if defined and name in wanted}


def definitions(path: str) -> dict[str, bool]:
    """Each symbol that the file exports, and whether it is strong. C++ makes weak ones of all inline code."""
    with suppress(*_UNREADABLE), _opened(path) as elf:
        table, strings = elf.table(_SHT_DYNSYM)
        symbols = (each for each in _SYMBOL.iter_unpack(table) if each[0] and each[2] not in (0, _SHN_ABS))
        return {_string(strings, name): info >> 4 == _STB_GLOBAL for name, info, _, _ in symbols}
    return {}


def needed(path: str) -> list[str]:
    """The names of the libraries that the file is linked against."""
    with suppress(*_UNREADABLE), _opened(path) as elf:
        table, strings = elf.table(_SHT_DYNAMIC)
        return [_string(strings, name) for tag, name in _DYNAMIC.iter_unpack(table) if tag == _DT_NEEDED]
    return []


def has_lines(path: str) -> bool:
    """Whether the file holds debug information that gives source lines."""
    with suppress(*_UNREADABLE), _opened(path) as elf:
        return bool(elf.section(".debug_line") or elf.section(".zdebug_line"))
    return False


def compilers(path: str) -> list[str]:
    """What the compilers and the linker wrote into `.comment`."""
    with suppress(*_UNREADABLE), _opened(path) as elf:
        return [each for each in elf.section(".comment").decode(errors="replace").split("\0") if each]
    return []
