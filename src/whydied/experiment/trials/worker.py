"""Gives each trial a process of its own, which leaves nothing running.

Each line of stdin has a folder and a TrialSpec. The line that answers it has the Trial, a space and the exit status.
"""

import ctypes
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from whydied.experiment.trials import cleanup
from whydied.experiment.trials.run import conduct, end_descendants
from whydied.model import codec
from whydied.model.trial import Trial, TrialSpec

FORKS = sys.platform == "linux"
"""Our imports take as long as a short trial, so they are done once. Elsewhere a worker runs one trial itself."""
_IMPORTED_LATE = (
    "psutil",
    *(f"whydied.supervise.backends.ptrace.{name}" for name in ("backend", "creators", "death_capture", "snapshots")),
    *(f"whydied.supervise.{name}" for name in ("host.builds", "launch.preload", "monitors.watchdog")),
    *(f"whydied.diagnose.{name}" for name in ("next_steps", "run.clues", "run.hazards", "run.suspects")),
)
"""A run imports these only when it needs them, which would be again in each trial."""
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main() -> None:
    if not FORKS:
        _run(sys.stdin.buffer.readline(), ending=b" 0\n")
        return
    _end_with_parent()
    for module in _IMPORTED_LATE:
        import_module(module)
    for request in sys.stdin.buffer:
        if (child := os.fork()) == 0:
            try:
                os.setsid()  # a test may signal its whole group
                adopt_orphans()
                _end_with_parent()
                _run(request)
                os._exit(0)
            finally:
                os._exit(1)
        os.write(1, b" %d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def adopt_orphans() -> None:
    """Daemons become our children, so that we can find them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def _run(request: bytes, ending: bytes = b"") -> None:
    path, spec = codec.decode(request, tuple[str, TrialSpec])
    folder, parent, answer = Path(path), os.getppid(), os.dup(1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        with open(folder / "output", "wb") as output, open(os.devnull) as nothing:
            for source, descriptor in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(source.fileno(), descriptor)
        try:
            trial = conduct(spec, folder)
        except Exception as error:
            trial = Trial(seconds=0.0, problem=f"internal error: {error!r}")
        with open(answer, "wb") as file:
            file.write(codec.encode(trial) + ending)
    finally:
        end_descendants(os.getpid())
        if os.getppid() != parent:  # the experiment was killed, and cannot clean up
            cleanup.undo(cleanup.writes(folder))
            cleanup.remove(folder)
