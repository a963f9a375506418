"""Notes where an IndexError that comes out of one line was raised."""

from __future__ import annotations

import traceback

from .tracing import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .notes import Notes


class RaiseWatcher(Tracer):
    """It follows no lines, since the code that it watches may be a hot loop."""

    def __init__(self, notes: Notes, path: str, line: int) -> None:
        super().__init__()
        self._notes, self._path, self._line = notes, path, line
        self.start()

    def wants(self, path: str) -> bool:
        return path == self._path

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        frame.f_trace_lines = False
        if event == "exception" and frame.f_lineno == self._line and issubclass(argument[0], IndexError):
            inner = [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in traceback.walk_tb(argument[2])][1:]
            self._notes.add("raised", stack=reversed(inner))
