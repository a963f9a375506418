"""Records the interpreters that matter, and their packages, while their environments still exist."""

import time

from whydied.model.journal import Journal
from whydied.model.run import Ending, Interpreter, Survivors
from whydied.supervise.context import Context
from whydied.supervise.host.packages import list_packages


class Interpreters:
    """Adds an `Interpreter` event for each Python that ran tests or died."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorded: dict[str, bool] = {}
        self._events_seen = 0

    def update(self) -> None:
        evidence = self._context.recorder.evidence
        fresh, self._events_seen = evidence.events[self._events_seen :], len(evidence.events)
        ended = {pid for e in fresh if isinstance(e, Ending) for pid in (e.pid, *e.ancestors[:1])}
        ended |= {event.pid for event in fresh if isinstance(event, Survivors)}
        runners = {journal.executable: journal for journal in reversed(evidence.journals) if journal.runner}
        for journal in [*reversed(runners.values())] or evidence.journals[:1]:
            self.record(journal, with_roots=False)
        for journal in evidence.journals if ended else ():
            if journal.pid in ended:
                self.record(journal, with_roots=True)

    def record(self, journal: Journal, *, with_roots: bool) -> None:
        """Finding each package's files takes a while, and only a stack needs them."""
        has_roots = self._recorded.get(journal.executable)
        if has_roots is None or (with_roots and not has_roots):
            self._recorded[journal.executable] = with_roots
            packages = list_packages(journal.path, with_roots=with_roots)
            self._context.recorder.add(
                Interpreter(
                    time=time.time(),
                    executable=journal.executable,
                    version=journal.version,
                    packages=packages,
                )
            )
