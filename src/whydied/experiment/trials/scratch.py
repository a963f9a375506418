"""Runs a script that nobody has read: in a folder of its own, and with limits on its time and its memory."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from whydied.model import InputError
from whydied.model.trial import TrialSpec

SCRIPT = "repro.py"
_MOST_MEMORY = 4 << 30
_GRACE = 3
_INTERVAL = 0.2


class Runaway(BaseException):
    """It is no Exception, since the supervisor goes on after those."""


@contextmanager
def confined(spec: TrialSpec, folder: Path) -> Iterator[None]:
    """The hang timeout spares a script that keeps printing, and `ulimit -v` would rule the memory checker out."""
    import psutil

    assert isinstance(spec.script, str)
    for name in ("work", "tmp"):
        (folder / name).mkdir(exist_ok=True)
    if not spec.without:
        os.chdir(folder / "work")
    os.environ |= {"TMPDIR": str(folder / "tmp"), "PYTHONDONTWRITEBYTECODE": "1"}
    Path(SCRIPT).write_text(spec.script, encoding="utf-8")
    deadline = time.monotonic() + _GRACE * (spec.run.hang_timeout or 0) + 10
    most = spec.run.imitation.max_memory or min(_MOST_MEMORY, psutil.virtual_memory().total // 2)

    def look(*_: object) -> None:
        with suppress(psutil.Error):
            used = max((each.memory_info().rss for each in psutil.Process().children(recursive=True)), default=0)
            if used > most or time.monotonic() > deadline:
                raise Runaway

    if not hasattr(signal, "setitimer"):
        raise InputError("Running a shrunken script needs a timer signal, and is not available on Windows.")
    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
