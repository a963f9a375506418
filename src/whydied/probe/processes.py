"""What only the inside knows about other processes: the forks beside native threads, and who sent a SIGKILL."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys

from .journal import BRIEF
from .patching import Builtin
from .protocol import LineKind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .journal import JournalWriter

__unittest = __tracebackhide__ = True  # unittest and pytest leave the frames of such a module out of tracebacks
_STOPS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGQUIT")
_STOP_OWN_CHILDREN = ("subprocess", "multiprocessing.popen_fork")
_MOST_FRAMES = 8


def note_forks(journal: JournalWriter) -> None:
    python_threads = _thread._count

    def forked() -> None:
        # Counted afterwards, because a library that handles forks, such as OpenBLAS, stops its threads first.
        native = journal.meter.threads() - 1 - python_threads()
        if native > 0:
            journal.note(LineKind.FORKED, native)

    os.register_at_fork(after_in_parent=forked)


def note_kills(journal: JournalWriter) -> None:
    """SIGKILL does not name its sender, and no signal names the line that sent it. So they are noted beforehand."""
    names, own_group = {getattr(_signal, name): name for name in _STOPS}, os.getpgrp

    def noting(send: Callable[..., None], sign: int) -> Builtin:
        def note_and_send(target: Any, number: Any, /) -> None:
            try:
                caller, pid = sys._getframe(2), sign * target
                is_news = number in names and caller.f_globals.get("__name__") not in _STOP_OWN_CHILDREN
                if is_news and (pid >= 0 or pid == -own_group()):
                    journal.note(LineKind.KILLS, max(pid, 0), names[number], _places(caller, journal))
            except Exception:  # the call itself will reject bad arguments
                pass
            send(target, number)

        return Builtin(send, note_and_send)

    os.kill, os.killpg = noting(os.kill, 1), noting(os.killpg, -1)


def _places(frame: Any, journal: JournalWriter) -> list[tuple[str, str, int, str]]:
    """With their source, since the supervisor may not outlive the signal."""
    from linecache import getline

    places: list[tuple[str, str, int, str]] = []
    while frame is not None and len(places) < _MOST_FRAMES:
        file, line = frame.f_code.co_filename, frame.f_lineno or 0
        places.append(
            (frame.f_code.co_name, file, line, journal.secrets.mask_message(getline(file, line).strip())[:BRIEF])
        )
        frame = frame.f_back
    return places
