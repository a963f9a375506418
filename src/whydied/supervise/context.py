"""What the parts of the supervisor share during one run."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from whydied.model.run import Notice
from whydied.model.spec import RunSpec
from whydied.report.text import printable
from whydied.store.masking import RunSecrets
from whydied.store.run import JOURNALS, Recorder
from whydied.supervise.limits.gauges import Gauges
from whydied.supervise.output.endings import EndingRecorder
from whydied.supervise.output.journals import Journals
from whydied.supervise.output.relay import Relay
from whydied.supervise.sampler import Sampler


def warn(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"whydied: {printable(text)}", file=sys.stderr, flush=True)


class Context:
    """One run's request, record and measurements, and the ways to add a warning to it."""

    def __init__(
        self, spec: RunSpec, recorder: Recorder, relay: Relay, scratch: Path, plan: dict[str, str], secrets: RunSecrets
    ) -> None:
        self.spec = spec
        self.recorder = recorder
        self.relay = relay
        self.scratch = scratch
        self.plan = plan
        """The variables that name it, if there is one."""
        self.checker: Path | None = None
        """The memory checker's library, if it is to be preloaded."""
        self.journals = Journals(recorder.folder / JOURNALS, recorder.evidence.journals, secrets.listen)
        self.gauges = Gauges()
        self.sampler = Sampler(recorder, self.journals, self.gauges)
        self.endings = EndingRecorder(recorder, relay, self.journals, scratch, secrets)
        self._recorded: set[str] = set()

    def notice(self, text: str) -> None:
        """Something that the user needs only if the run goes wrong."""
        if text not in self._recorded:
            self._recorded.add(text)
            self.recorder.add(Notice(time=time.time(), text=text))

    def warn(self, text: str, *, approximates: str | None = None) -> None:
        """Something that the user needs now."""
        if text not in self._recorded:
            self._recorded.add(text)
            warn(self.recorder.add(Notice(time=time.time(), text=text, printed=True, approximates=approximates)).text)

    @contextmanager
    def guard(self, doing: str) -> Iterator[None]:
        """A failure of ours costs a warning, never the suite."""
        try:
            yield
        except Exception as error:
            self.failed(doing, error)

    def failed(self, doing: str, error: Exception) -> None:
        if os.environ.get("WHYDIED_DEBUG"):
            import traceback

            traceback.print_exception(error)
        self.warn(f"internal error while {doing}; the run goes on: {error!r}")
