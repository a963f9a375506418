"""Notes the objects that the project's lines make and what drops them, or keeps some of them alive."""

from __future__ import annotations

import _thread
import atexit
import builtins
import gc
import opcode
import sys
import types
import weakref
from functools import partial

from .cycles import cycle_around, is_miscounted
from .instrument import Instrumenter
from .notes import places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .instrument import Hook
    from .notes import Notes

_PLAIN = {kind for module in (builtins, types) for kind in vars(module).values() if isinstance(kind, type)}
_PLAIN -= {bytes, bytearray}  # native code keeps pointers into these
_MOST_FOLLOWED = 100
"""Of one type from one line, in each test."""
_MOST_INSPECTED = 5
_SPARE_REFERENCES = 100
_DROPS = {"DELETE": "del", "STORE": "rebinding"}


class ObjectWatcher:
    """Follows each object by a weak reference, so that it goes when it would have gone."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._followed: dict[int, weakref.ref[Any]] = {}
        self._counts: dict[object, int] = {}
        self._noted: set[object] = set()
        self._collector: int | None = None
        """The thread that is collecting garbage."""
        gc.callbacks.append(self._on_collection)
        Instrumenter(lambda path, line: partial(self._on_result, path, line))

    def test_begins(self, test: str) -> None:
        self._counts.clear()

    def test_ends(self) -> None:
        pass

    def _on_collection(self, phase: str, _: object) -> None:
        self._collector = _thread.get_ident() if phase == "start" else None

    def _on_result(self, path: str, line: int, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN or issubclass(kind, (type, BaseException)) or id(value) in self._followed:
            return value
        origin = path, line, kind.__name__
        count = self._counts[origin] = self._counts.get(origin, 0) + 1
        if count == 1:
            files = [getattr(sys.modules.get(base.__module__), "__file__", None) or "" for base in kind.__mro__[:-1]]
            has_finalizer = hasattr(kind, "__del__") or not all(file.endswith(".py") for file in files)
            made = (path, line, sys._getframe(1).f_code.co_name)
            self._notes.add("object", kind.__name__, int(has_finalizer), [made], dict.fromkeys(filter(None, files)))
        if count <= _MOST_FOLLOWED and kind.__weakrefoffset__:
            state = id(value), origin, places(sys._getframe(1)), _thread.get_ident(), self._notes.test
            self._followed[id(value)] = weakref.ref(value, partial(self._on_drop, *state))
        return value

    def _on_drop(
        self,
        address: int,
        origin: tuple[str, int, str],
        makers: list[tuple[str, int, str]],
        thread: int,
        test: str | None,
        _: object,
    ) -> None:
        del self._followed[address]
        frame = sys._getframe().f_back
        how = {"by": "collector"} if self._collector == _thread.get_ident() else _how_dropped(frame, makers)
        if thread != _thread.get_ident():
            how["thread"] = "other"
        stack = places(frame)
        if (key := (origin, test, *how.values(), *stack[:1])) not in self._noted:
            self._noted.add(key)
            test = None if how["by"] in _DROPS.values() else test  # then it is the running test that drops it
            self._notes.add("dropped", origin[2], stack=[(*origin[:2], makers[0][2]), *stack], values=how, test=test)


def _how_dropped(frame: FrameType | None, makers: list[tuple[str, int, str]]) -> dict[str, str]:
    """`frame` was running as the object went, and `makers` is the stack that made the object."""
    if frame is None:
        return {"by": "shutdown" if sys.is_finalizing() else "release"}
    instruction = opcode.opname[frame.f_code.co_code[frame.f_lasti]].partition("_")[0]
    if instruction in _DROPS:
        return {"by": _DROPS[instruction]}
    if (place := (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)) not in makers:
        return {"by": "release"}
    depth = makers.index(place)
    return {"by": "scope", "function": makers[depth - 1][2]} if depth else {"by": "temporary"}


class ObjectKeeper:
    """Holds the objects of some types that some lines make. `Keep` in model/watch.py has the modes."""

    def __init__(self, notes: Notes, objects: list[list[Any]], mode: str) -> None:
        import ctypes

        self._notes = notes
        self._types: dict[tuple[str, int], set[str]] = {}
        for path, line, name in objects:
            self._types.setdefault((path, line), set()).add(name)
        self._kept: list[object] = []
        self._references = {"control": 0, "inspect": _SPARE_REFERENCES}.get(mode, 1)
        self._is_inspecting, self._has_cycle = mode == "inspect", False
        # The list is leaked, since the shutdown would otherwise finalize its objects and die in the same way.
        ctypes.pythonapi["Py_IncRef"](ctypes.py_object(self._kept))
        atexit.register(self._release if mode == "late" else self.test_ends)
        Instrumenter(self._hook_for, {path for path, _ in self._types}.__contains__)

    def _hook_for(self, path: str, line: int) -> Hook | None:
        names = self._types.get((path, line))
        return partial(self._on_result, names) if names else None

    def _on_result(self, names: set[str], value: Any) -> Any:
        if type(value).__name__ in names:
            self._kept += [value] * self._references
            if self._is_inspecting and not self._has_cycle:
                gc.set_debug(gc.DEBUG_SAVEALL)  # the collector then leaves what had held the object in gc.garbage
        return value

    def _release(self) -> None:
        self._kept.clear()
        gc.collect()

    def test_begins(self, test: str) -> None:
        pass

    def test_ends(self) -> None:
        if not (self._is_inspecting and self._kept):
            return
        gc.collect()
        for index in range(0, len(self._kept), _SPARE_REFERENCES)[-_MOST_INSPECTED:]:
            if is_miscounted(self._kept, index):
                self._notes.add("miscounted")
            if not self._has_cycle and (cycle := cycle_around(self._kept[index], gc.garbage)):
                self._has_cycle = True
                self._notes.add("cycle", cycle)
                gc.set_debug(0)
