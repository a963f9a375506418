"""What only the inside knows about threads: the Python code that starts them, and forks made beside them."""

from __future__ import annotations

import _thread
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .journal import Journal


def offer_stacks(journal: Journal, scratch: str) -> None:
    """Let the tracer ask for the Python stack, as a thread is being started, by sending SIGURG.

    faulthandler answers from C, so it works while native code runs. SIGURG does nothing by default, so a
    test that resets the handlers comes to no harm.
    """
    import _signal  # type: ignore[import-not-found]
    import faulthandler

    try:
        if _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
            file = journal.files.open(os.path.join(scratch, f"{journal.pid}.starts"), journal.files.append)
            faulthandler.register(_signal.SIGURG, file, all_threads=False)
    except OSError:
        pass


def note_forks(journal: Journal) -> None:
    python_threads = _thread._count

    def forked() -> None:
        # Counted afterwards, because a library that handles forks, such as OpenBLAS, stops its threads first.
        native = journal.meter.threads() - 1 - python_threads()
        if native > 0:
            journal.note("forked", native)

    os.register_at_fork(after_in_parent=forked)
