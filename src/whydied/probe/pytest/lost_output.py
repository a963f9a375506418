"""Keeps the latest warnings and log records where a death does not take them along.

pytest holds both in memory until it reports. Nothing here runs for a test that has neither. They go to a few slots of a
scratch file and not to the journal, so that a talkative suite fills no disk and passing tests leave nothing behind.
"""

from __future__ import annotations

import os
import time
import warnings

from ..journal import BRIEF
from ..patching import around
from ..protocol import LOST_FILE, LOST_SLOT, SCRATCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..journal import JournalWriter

__tracebackhide__ = True

_RINGS = {"log": (0, 20), "warning": (20, 8), "collection": (28, 4), "build": (32, 4)}
"""The first slot of each, and how many it has. They are apart so that a flood of one kind spares the others."""
_OF_A_BUILD = ("size changed", "binary incompatib", "compile time version", "compiletime version", "built against")
"""These come once, at an import, and may explain a death in any later test."""
_DEPRECATIONS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
_LONGEST_MASKED = 20_000


class LostOutput:
    """Writes to this process's `LOST_FILE`."""

    def __init__(self, journal: JournalWriter) -> None:
        # Tests mock these, so they are bound before any test runs.
        self._write, self._seek, self._now = os.write, os.lseek, time.time_ns
        self._flags = os.O_WRONLY | os.O_CREAT
        self._journal, self._prefix = journal, os.path.join(os.environ[SCRATCH], "")
        self._counts = dict.fromkeys(_RINGS, 0)
        self._last: dict[str, object] = {}

    def follow_warnings(self) -> None:
        """Every warning that passes the filters goes through this function, which `catch_warnings` leaves alone."""
        show = getattr(warnings, "_showwarnmsg", None)
        if show is None or getattr(show, "__module__", None) == __name__:
            return

        def _showwarnmsg(warning: Any) -> None:
            try:
                self._note_warning(warning)
            except Exception:  # whatever the test has mocked, its warning stands
                pass
            show(warning)

        warnings._showwarnmsg = _showwarnmsg  # type: ignore[attr-defined]

    def follow_logs(self, handler: Any) -> None:
        """`handler` is pytest's own, so we see what it would have shown and change nothing of the logging set-up."""
        emit = handler.emit

        def emit_and_note(record: Any) -> None:
            emit(record)
            try:  # its formatter has made the message, and to make it again would run the arguments' code twice
                self._note("log", "log", record.levelname, record.message, record.name)
            except Exception:
                pass

        handler.emit = emit_and_note

    def follow_qt(self, capture: type) -> None:
        """pytest-qt holds Qt's messages too. Qt aborts after a fatal one, so that goes where Qt would have put it."""

        def append_and_note(append: Callable[..., None], held: Any, /, *args: Any, **kwargs: Any) -> None:
            append(held, *args, **kwargs)
            try:
                record = held._records[-1]
                if record.log_type_name == "FATAL":
                    self._write(2, f"{record.message}\n".encode("utf-8", "replace"))
                else:
                    self._note("log", "log", record.log_type_name, record.message, "Qt")
            except Exception:
                pass

        if hasattr(capture, "_append_new_record"):
            around(capture, "_append_new_record", append_and_note)

    def _note_warning(self, warning: Any) -> None:
        text, category = str(warning.message), warning.category
        if any(words in text for words in _OF_A_BUILD):
            ring = "build"
        elif self._journal.test is not None or not self._journal.in_session:
            ring = "warning"
        elif issubclass(category, _DEPRECATIONS) or category.__module__ == "pytest":
            return
        else:
            ring = "collection"
        self._note(ring, "warning", category.__name__, text, f"{warning.filename}:{warning.lineno}")

    def _note(self, ring: str, kind: str, level: str, text: str, origin: str) -> None:
        journal = self._journal
        record = (journal.test, level, text, origin)
        if journal.runner is None or self._last.get(ring) == record:  # a forked child has no runner
            return
        self._last[ring] = record
        if len(text) > BRIEF:  # a part of a secret could not be found later
            text = f"{journal.secrets.mask_message(text[:_LONGEST_MASKED])[:BRIEF]} ..."
        else:
            text = journal.secrets.in_text.mask(text)
        is_lasting = ring in ("collection", "build")
        fields = (str(self._now()), "1" * is_lasting, kind, level[:80], text, origin[-BRIEF:], "")
        data = "\0".join([field.replace("\0", " ") for field in fields]).encode("utf-8", "replace")
        first, slots = _RINGS[ring]
        slot = first + self._counts[ring] % slots
        self._counts[ring] += 1
        # A descriptor that stayed open would count as the test's leak.
        descriptor = journal.files.open(self._prefix + LOST_FILE.format(pid=journal.pid), self._flags)
        try:
            self._seek(descriptor, slot * LOST_SLOT, 0)
            self._write(descriptor, data)
        finally:
            journal.files.close(descriptor)
