"""Makes threads take turns in their calls of native code, to test whether they race there."""

from __future__ import annotations

import _thread
import os
import sys
import time

from .notes import is_projects
from .statement import Statement
from .tracing import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .notes import Notes

_GLANCE = 0.2
"""Seconds after which a thread that waits for its turn looks whether the one that has it is getting anywhere."""
_PATIENCE = 25
"""So many glances are all that it can go by where threads have no clocks of their own."""


class Turnstile(Tracer):
    """A frame holds the lock from when it comes to one of the lines until its next event.

    So do the project's other lines that use one of the packages, since a race may be between two different calls.
    """

    def __init__(self, notes: Notes, lines: list[list[Any]], packages: list[str], *, is_locked: bool) -> None:
        super().__init__()
        self._notes, self._lines, self._is_locked = notes, dict.fromkeys(map(tuple, lines), True), is_locked
        self._packages = [f"-packages{os.sep}{name}" for name in packages]
        self._lock = _thread.RLock()
        self._turn: tuple[int, tuple[str, int]] | None = None
        """The thread whose turn it is, and its line."""
        self._held: dict[int, _thread.RLock] = {}
        self._is_complete = True
        self.start()

    def wants(self, path: str) -> bool:
        return is_projects(path) or any(path == wanted for wanted, _ in list(self._lines))

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if lock := self._held.pop(id(frame), None):
            lock.release()
        if event == "line" and self._is_chosen(frame) and self._is_locked:
            self._held[id(frame)] = self._take_turn()
            self._turn = _thread.get_ident(), (frame.f_code.co_filename, frame.f_lineno)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        """An operator, a finalizer or a pool's worker can enter a package from no line that takes turns."""
        is_out_of_turn = self._held and self._is_complete and not self._lock._is_owned()  # type: ignore[attr-defined]
        if is_out_of_turn and self._is_in_packages(frame.f_code.co_filename):
            self._is_complete = False
            self._notes.add("failed", "a thread called the package out of turn")
        return super()._on_call(frame, event, argument)

    def _is_in_packages(self, path: str) -> bool:
        return any(package in path for package in self._packages)

    def _take_turn(self) -> _thread.RLock:
        """A thread that does no work in its turn may be waiting for another. Its line then takes no more turns."""
        glances = 0
        while True:
            lock, turn = self._lock, self._turn
            before = _work_done(turn)
            if lock.acquire(timeout=_GLANCE):
                if lock is self._lock:
                    return lock
                lock.release()
            elif turn and turn is self._turn and lock is self._lock:
                glances += 1
                if glances >= _PATIENCE if before is None else _work_done(turn) == before:
                    self._lines[turn[1]], self._lock = False, _thread.RLock()
                    self._notes.add("failed", "a thread waited in its turn")

    def _is_chosen(self, frame: FrameType) -> bool:
        place = frame.f_code.co_filename, frame.f_lineno
        if place not in self._lines:
            callees = Statement(frame).callees() if is_projects(place[0]) and self._packages else ()
            self._lines[place] = any(map(self._is_in_packages, callees))
        return self._lines[place]


def _work_done(turn: tuple[int, object] | None) -> float | None:
    """The processor time of the thread whose turn it is, to a hundredth of a glance."""
    if turn is None or not hasattr(time, "pthread_getcpuclockid") or turn[0] not in sys._current_frames():
        return None
    return time.clock_gettime(time.pthread_getcpuclockid(turn[0])) // (_GLANCE / 100)
