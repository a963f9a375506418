"""Looks at one line just before it runs."""

from __future__ import annotations

import re
import tracemalloc
import zlib

from .notes import is_projects, places
from .oddities import oddities
from .statement import Statement
from .tracing import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

    from .notes import Notes

_MOST_LOOKS = 5000
_MOST_CALLS = 300
_ADDRESSES = 1 << 40
_ORDINARY = (StopIteration, StopAsyncIteration, GeneratorExit, KeyError, AttributeError)
_WAITED_FOR = re.compile(r"(?i).*(lock|event|condition|semaphore|barrier|queue|thread|future|pool|executor|process)$")


class LineWatcher(Tracer):
    """Notes only what has changed since the line last ran, so the last note is about the call that died."""

    def __init__(self, notes: Notes, path: str, line: int, *, makers: bool) -> None:
        super().__init__()
        # An installed file lies elsewhere in an environment with other releases.
        self._notes, self._file, self._line, self._makers = (
            notes,
            "".join(path.rpartition("-packages")[1:]),
            line,
            makers,
        )
        self.on_first_look: Callable[[], None] = lambda: None
        self._calls = 0
        self._arguments: dict[str, str] | None = None
        self._looks = 0
        self._last: list[str] | None = None
        self._raised: tuple[str, list[tuple[str, int, str]]] | None = None
        self._error = 0
        if makers:
            tracemalloc.start(6)
        self.start()

    def wants(self, path: str) -> bool:
        return path.endswith(self._file) or is_projects(path)

    def test_begins(self, test: str) -> None:
        self._looks, self._last, self._raised, self._arguments = 0, None, None, None
        self.start()

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "exception" and not issubclass(argument[0], _ORDINARY) and id(argument[1]) != self._error:
            self._error = id(argument[1])  # it passes through each frame on its way out
            self._raised = f"{argument[0].__name__}: {argument[1]}".partition("\n")[0], places(frame)[:1]
        elif event == "line" and frame.f_lineno == self._line and frame.f_code.co_filename.endswith(self._file):
            self._looks += 1
            self._look(frame)

    def _look(self, frame: FrameType) -> None:
        if self._raised:
            self._notes.add("caught", self._raised[0], stack=self._raised[1])
            self._raised = None
        statement = Statement(frame) if self._looks <= _MOST_LOOKS else None
        calls = list(statement.calls()) if statement else []
        odd = [each for call in calls for each in oddities(call)]
        if self._last is None:
            self.on_first_look()
            for place in statement.compiled() if statement else ():
                self._notes.add("compiled", stack=[place])
        if (arguments := _digests(calls)) != self._arguments:
            self._arguments, self._calls = arguments, self._calls + 1
            if statement and self._calls < _MOST_CALLS:
                self._notes.add("reached", callees=statement.callees(), values=arguments)
            elif self._calls == _MOST_CALLS or not statement:
                self._notes.add("overflowed")
        if odd != (self._last or []):
            self._notes.add("odd", "; ".join(odd), self._looks)
        self._last = odd
        for name, value in statement.objects().items() if statement and self._makers else ():
            if _WAITED_FOR.match(kind := type(value).__name__) and (made := tracemalloc.get_object_traceback(value)):
                stack = [(each.filename, each.lineno, "") for each in reversed(made)]
                self._notes.add("made", f"the {kind} {name}", stack=stack)


def _digests(calls: list[dict[str, object]]) -> dict[str, str]:
    """Of the simple arguments, by their place. Of text and containers only the length counts, and none is quoted."""
    digests = {}
    for number, call in enumerate(calls):
        for name, value in call.items():
            is_number = (
                value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < _ADDRESSES)
            )
            if is_number or type(value) in (str, bytes, list, tuple):
                text = repr(value if is_number else len(value))  # type: ignore[arg-type]
                digests[f"{number}:{zlib.crc32(ascii(name).encode()):x}"] = f"{zlib.crc32(text.encode()) & 0xFFFF:x}"
    return digests
