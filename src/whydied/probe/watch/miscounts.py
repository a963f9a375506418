"""Finds the line at which native code takes a reference to an object, or drops one, and does not count it.

Across such a line, the references that can be found grow by more than the object's count does. That also happens when
a holder that the collector cannot see lets go, so a line is noted only if the count is still too low after the test.
"""

from __future__ import annotations

import gc
import inspect
import linecache
import sys
from collections import Counter
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType

from .cycles import is_miscounted
from .notes import is_projects
from .statement import Statement
from .tracing import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .notes import Notes

_SPARE = 100
"""References that we hold to each object, so that it lives to be measured."""
_MOST_OBJECTS, _MOST_NEIGHBOURS, _MOST_LOOKS = 40, 1000, 300
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COPIES_LOCALS = sys.version_info < (3, 13)
_EXECUTED = "<string>"


@lru_cache(maxsize=None)
def _source_of(code: CodeType, module: str | None) -> str | None:
    """Suites share tests between classes by passing a file's text to exec(), which forgets the file's name."""
    if code.co_filename != _EXECUTED:
        return code.co_filename
    beside = map(str, Path(module).parent.glob("*.py")) if module and is_projects(module) else ()
    start = f"def {code.co_name}("
    files = [path for path in beside if linecache.getline(path, code.co_firstlineno).lstrip().startswith(start)]
    return files[0] if len(files) == 1 else None


class MiscountWatcher(Tracer):
    """Follows the objects of one type that the project's variables lead to."""

    def __init__(self, notes: Notes, type_name: str) -> None:
        import ctypes

        super().__init__()
        self._notes, self._type = notes, type_name
        self._held: list[object] = []
        ctypes.pythonapi["Py_IncRef"](ctypes.py_object(self._held))  # or the shutdown would free them too often
        self._first = 0

    def wants(self, path: str) -> bool:
        return is_projects(path) or path == _EXECUTED

    def test_begins(self, test: str) -> None:
        self._first, self._looks = len(self._held), 0
        self._frames: dict[int, tuple[tuple[str, int, str], list[str], dict[int, int]]] = {}
        """By frame: the line that is running, what it calls, and each object's lowest surplus so far."""
        self._suspects: dict[int, tuple[tuple[str, int, str], list[str]]] = {}
        self.start()

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception" or frame.f_code.co_flags & _SUSPENDS or self._looks > _MOST_LOOKS:
            return
        if (path := _source_of(frame.f_code, frame.f_globals.get("__file__"))) is None:
            return
        self._adopt(frame)
        surplus = self._surplus(frame)
        place, callees, lowest = self._frames.pop(id(frame), (("", 0, ""), [], {}))
        for index, number in surplus.items():
            if number < lowest.setdefault(index, number):
                lowest[index] = number
                self._suspects.setdefault(index, (place, callees))
        if event == "line":
            place = path, frame.f_lineno, frame.f_code.co_name
            self._frames[id(frame)] = place, Statement(frame, path).callees(), lowest

    def _adopt(self, frame: FrameType) -> None:
        near = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
        near = [each for each in near if not inspect.ismodule(each)]
        for _ in range(2):
            near += gc.get_referents(*near[:_MOST_NEIGHBOURS])[:_MOST_NEIGHBOURS]
        known = set(map(id, self._held[self._first :: _SPARE]))
        for value in near:
            if type(value).__name__ == self._type and id(value) not in known and len(known) < _MOST_OBJECTS:
                known.add(id(value))
                self._held += [value] * _SPARE

    def _surplus(self, frame: FrameType) -> dict[int, int]:
        """For each object, by its place: its count, less the references that can be found."""
        places = range(self._first, len(self._held), _SPARE)
        if not places:
            return {}
        self._looks += 1
        code, variables = frame.f_code, frame.f_locals
        holders = gc.get_referrers(*self._held[self._first :: _SPARE])
        holders = [each for each in holders if not isinstance(each, FrameType) and each is not variables]
        found = Counter(map(id, gc.get_referents(*holders)))
        is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)
        for name in variables:  # the collector sees a cell, and not the slots of a running frame
            has_slot = is_function and name not in code.co_cellvars + code.co_freevars
            found[id(variables[name])] += has_slot + (_COPIES_LOCALS or not is_function)
        return {place: sys.getrefcount(self._held[place]) - found[id(self._held[place])] for place in places}

    def test_ends(self) -> None:
        self.stop()
        gc.collect()
        for index, (place, callees) in self._suspects.items():
            if is_miscounted(self._held, index):
                self._notes.add("miscounted", stack=[place], callees=callees)
