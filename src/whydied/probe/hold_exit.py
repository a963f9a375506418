"""Makes the interpreter shut down while its daemon threads are inside native code, and lets them come back to it."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from time import sleep

from .watch.statement import Statement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from .journal import JournalWriter

_LOOKS, _FIRST_LOOKS, _BETWEEN_LOOKS = 400, 50, 0.001
_LINGER_MICROSECONDS = 100_000


def hold_exit(journal: JournalWriter) -> None:
    """Must be the last exit handler, since any other could let the threads move on."""
    if journal.meter.threads() != 1 and sys.platform != "win32":
        import ctypes

        libc = ctypes.CDLL(None)  # C's exit handlers run once the interpreter has gone
        libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(_LINGER_MICROSECONDS), None)
    if len(sys._current_frames()) > 1:
        _wait_for_native_calls()


def _wait_for_native_calls() -> None:
    """Returns, still holding the GIL, when as many threads are in such a call as were ever seen in one together."""
    sys.setswitchinterval(0.1)
    is_native: dict[tuple[object, int], bool] = {}
    most = 1
    for look in range(_LOOKS):
        sleep(_BETWEEN_LOOKS)
        frames = [frame for thread, frame in sys._current_frames().items() if thread != get_ident()]
        inside = sum(is_native.get((frame.f_code, frame.f_lineno), False) for frame in frames)
        if look >= _FIRST_LOOKS and inside >= most:
            return
        most = max(most, inside)
        for frame in frames:  # reading a source file lets the threads move on, so the answer serves the next look
            if (place := (frame.f_code, frame.f_lineno)) not in is_native:
                is_native[place] = _calls_a_package(frame)


def _calls_a_package(frame: FrameType) -> bool:
    """A thread's innermost frame stays at such a call only while the callee is native."""
    try:
        callees = Statement(frame).callees()
    except Exception:  # its source cannot be read
        return False
    library = os.path.dirname(os.__file__)
    return any("-packages" in path or "ctypes" in path or not path.startswith(library) for path in callees)
