"""Covers every process of a run, whichever backend was chosen."""

from collections.abc import Iterator
from contextlib import contextmanager

from whydied.supervise.backends.table import start_backend
from whydied.supervise.backends.untraced.death_capture import KILLED, UntracedCapture
from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import Launcher


class RunCapture:
    """Starts the command under a backend, and captures the deaths that it misses as if there were no tracer.

    Even a tracer misses some: it steps aside for a debugger, and for LeakSanitizer.
    """

    def __init__(self, context: Context, launcher: Launcher) -> None:
        self._context = context
        self.backend = start_backend(context, launcher)
        self._unwatched = UntracedCapture(context, self.backend.watches)

    def tick(self) -> None:
        self._unwatched.poll(self._context.journals.live())

    @contextmanager
    def killing(self, stalled: dict[int, tuple[tuple[int, ...], tuple[str, ...]]]) -> Iterator[None]:
        """Wraps our own killing of these processes, each of which comes with its ancestors and its command."""
        unwatched = [pid for pid in stalled if not self.backend.watches(pid)]
        self.backend.before_killing([pid for pid in stalled if pid not in unwatched])
        if unwatched:
            from whydied.supervise.backends.untraced.dumps import ask_for_dumps

            ask_for_dumps(unwatched, self._context.scratch)
        yield
        for pid in unwatched:
            if pid != self.backend.pid:
                self._unwatched.ended(pid, *stalled[pid], KILLED)

    def finish(self) -> None:
        """Records the ends that are still open."""
        backend = self.backend
        if not backend.saw_root_end and backend.returncode is not None:
            self._unwatched.ended(backend.pid, (), self._context.spec.command, backend.returncode)
        self._unwatched.finish()
