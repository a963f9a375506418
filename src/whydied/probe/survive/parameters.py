"""Tells the values of a test's parameters apart, so that another process can find the same ones under another id.

It reads objects as the garbage collector does. A `repr` could be slow, could crash, and often holds an address.
"""

from __future__ import annotations

import gc
from binascii import crc32
from collections import deque
from types import FunctionType, ModuleType
from typing import Any, Iterable, NamedTuple

_MOST_OBJECTS = 200
_MOST_BYTES = 1 << 20
_NUMBERS = (type(None), bool, float, complex, range)
_NUMERIC_MODULES = ("datetime", "decimal")
_PATH_MODULES = ("pathlib", "posix", "nt", "_pytest._py", "py._path")
_BUFFER_MODULES = ("numpy", "array")


class Parameters(NamedTuple):
    """Checksums of a test's values, from the least telling to the most."""

    kind: int
    """Their types."""
    words: int
    """With that, the text and the names of files in them. These stay when only numbers are drawn at random."""
    whole: int
    is_numbered: bool
    """Whether the test's id may be a mere place in a list, as in `path0`."""


class Describer:
    """Remembers values by their identity, so it must not outlive them."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, int]] = {}

    def describe(self, values: Iterable[Any], *, is_numbered: bool) -> Parameters:
        values = list(values)
        for value in values:
            if id(value) not in self._known:
                self._known[id(value)] = _checksums(value)
        kind = _checksum([type(value).__name__ for value in values])
        sums = [self._known[id(value)] for value in values]
        return Parameters(kind, _checksum([kind, *(words for words, _ in sums)]), _checksum(sums), is_numbered)


def _checksum(parts: list[Any]) -> int:
    return crc32(ascii(parts).encode())


def _checksums(value: Any) -> tuple[int, int]:
    """A checksum of the value's words, and one of all that was read from it."""
    if type(value) in (int, str):  # most are, and a suite may have 100,000
        word, content, _ = _read(value)
        return _checksum([word]), _checksum([(type(value).__name__, content)])
    words: set[str] = set()
    whole: list[Any] = []
    waiting, seen = deque([value]), {}
    while waiting and len(whole) < _MOST_OBJECTS:
        each = waiting.popleft()
        try:
            word, content, inside = _read(each)
        except Exception:  # such as an array that has no buffer
            word, content, inside = "", None, []
        words.add(word)
        whole.append((type(each).__name__, content))
        if id(each) not in seen:
            seen[id(each)] = each
            waiting += inside[:_MOST_OBJECTS]
    return _checksum(sorted(words)), _checksum(whole)


def _read(value: Any) -> tuple[str, Any, list[Any]]:
    """The word that it is, if any, its own content, and the objects inside it."""
    kind = type(value)
    module = f"{kind.__module__}."
    if kind is str:
        return value[:_MOST_BYTES], value[:_MOST_BYTES], []
    if kind is int:
        return "", hex(value), []  # Python refuses to print a long one in decimal
    if kind in _NUMBERS or _is_from(module, _NUMERIC_MODULES):
        return "", repr(value), []
    if _is_from(module, _PATH_MODULES) and hasattr(kind, "__fspath__"):
        path = str(value.__fspath__())
        return path.replace("\\", "/").rpartition("/")[2], path, []  # its folder may be a temporary one
    if issubclass(kind, (type, FunctionType, ModuleType)):
        line = value.__code__.co_firstlineno if kind is FunctionType else None
        return value.__name__, (value.__name__, line), []
    if kind in (bytes, bytearray) or _is_from(module, _BUFFER_MODULES):
        with memoryview(value) as view:
            return "", (view.shape, view.format, view.nbytes <= _MOST_BYTES and crc32(view.tobytes())), []
    if kind is dict:
        return "", len(value), [each for key in _ordered(value) for each in (key, value[key])]
    if kind in (set, frozenset):
        return "", len(value), _ordered(value)
    if kind in (list, tuple):
        return "", len(value), list(value[:_MOST_OBJECTS])
    return "", None, [each for each in gc.get_referents(value) if each is not kind]


def _is_from(module: str, packages: tuple[str, ...]) -> bool:
    return any(module.startswith(f"{package}.") for package in packages)


def _ordered(members: Iterable[Any]) -> list[Any]:
    """The order of strings in a set differs between processes."""
    return sorted(members, key=lambda member: member if type(member) is str else "")
