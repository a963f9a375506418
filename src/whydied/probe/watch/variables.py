"""Notes the short values that the statements of a script give to its variables."""

from __future__ import annotations

import os
import sys

from .literals import literal, texts_in
from .tracing import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .notes import Notes

_LONGEST = 70


class VariableWatcher(Tracer):
    """Each is noted with the line that ran just before it changed."""

    def __init__(self, notes: Notes, *, any_text: bool) -> None:
        super().__init__()
        self._notes, self._line = notes, 0
        self._seen: dict[str, str | None] = {}
        self._may_quote = None if any_text else texts_in(sys.argv[0])
        self.start()

    def wants(self, path: str) -> bool:
        return os.path.basename(path) == os.path.basename(sys.argv[0])

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_back is None and event == "line" and frame.f_lineno > self._line:
            public = ((name, value) for name, value in frame.f_globals.items() if name[0] != "_")
            now = {name: literal(value, self._may_quote, _LONGEST) for name, value in public}
            if changed := {name: text for name, text in now.items() if text and text != self._seen.get(name)}:
                self._notes.add("set", number=self._line, values=changed)
            self._seen, self._line = now, frame.f_lineno
