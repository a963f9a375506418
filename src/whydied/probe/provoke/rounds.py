"""The rounds of `--loop` after the first: how long they go on, and how they are journalled."""

from __future__ import annotations

from _json import encode_basestring_ascii
from time import monotonic, time_ns

from ..protocol import LineKind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..journal import JournalWriter

_AGAIN_LINE = f'["{LineKind.AGAIN}",%de-9,%d,%b,%b,%b,%b]'.encode()
_ROOM = (("threads", 200), ("memory", 500 << 20), ("open files", 200))
"""How far the process may grow after its first round. Beyond that, a leak would soon end it through our doing."""


class Rounds:
    """Made as the first round begins. From the second on, it stands in for the journal's lines about each test."""

    def __init__(self, journal: JournalWriter, seconds: float) -> None:
        self._journal, self._deadline = journal, monotonic() + seconds
        self._number = 1
        self._reason: str | None = None
        self._test: list[bytes] = []
        """Its id, and the times of its start, its call and its teardown."""

    def is_over(self) -> bool:
        return self._reason is not None or monotonic() >= self._deadline

    def begin_another(self) -> bool:
        usage = self._journal.meter.peek()
        if self._number == 1:
            self._first_usage = usage
        for (resource, room), first, now in zip(_ROOM, self._first_usage, usage):
            if now > first + room:
                self._reason = self._reason or f"the tests leak {resource}"
        if self.is_over():
            return False
        self._number += 1
        self._journal.rounds = self
        return True

    def fail(self, test: str) -> None:
        """The test in flight has failed, as it did not at first. The rest of it is journalled like any test."""
        self._reason = self._reason or f"{self._journal.mask(test)} failed, and did not in the first round"
        self._journal.rounds = None

    def finish(self) -> None:
        self._journal.rounds = None
        self._journal.note(LineKind.LOOPED, self._number, self._reason)

    def begin_test(self, test: str) -> None:
        self._test = [encode_basestring_ascii(test).encode(), b"%de-9" % time_ns(), b"null", b"null"]
        self._write()

    def enter(self, phase: bytes) -> None:
        if phase in (b"call", b"teardown"):
            self._test[2 if phase == b"call" else 3] = b"%de-9" % time_ns()
            self._write()

    def end_test(self) -> None:
        self._test = [b"null"] * 4
        self._write()

    def _write(self) -> None:
        self._journal.rewrite_last_line(_AGAIN_LINE % (time_ns(), self._number, *self._test))
