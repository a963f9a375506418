"""Makes the output of several generations read as one session's."""

from __future__ import annotations

import io
from contextlib import contextmanager
from typing import Any, Iterator

from . import compat


class Terminal:
    """Keeps pytest's terminal quiet while a generation says what another has said, or will say."""

    def __init__(self, config: Any) -> None:
        self._reporter = config.pluginmanager.get_plugin("terminalreporter")
        self._real_file: Any = None
        """Set while it is muted."""

    def mute(self) -> None:
        if self._real_file is None and (file := compat.terminal_file(self._reporter)) is not None:
            self._real_file = file
            compat.set_terminal_file(self._reporter, io.StringIO())

    def unmute(self) -> None:
        if self._real_file is not None:
            self.end_line()
            self._reporter.currentfspath = None
            compat.set_terminal_file(self._reporter, self._real_file)
            self._real_file = None

    @contextmanager
    def record_muted(self, output: list[str]) -> Iterator[None]:
        """Add to `output` whatever it hides meanwhile."""
        before = len(self._hidden())
        try:
            yield
        finally:
            output.append(self._hidden()[before:])

    def _hidden(self) -> str:
        return "" if self._real_file is None else str(compat.terminal_file(self._reporter).getvalue())

    def end_line(self) -> None:
        if self._reporter is not None and compat.is_in_mid_line(self._reporter):
            self._reporter.line("")
            self._reporter.flush()
