"""What the parts of the supervisor share during one run."""

import itertools
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.model.lost import LostRecord
from whydied.model.run import Ending, Notice, Stall
from whydied.model.spec import RunSpec
from whydied.report.text import printable
from whydied.store.run import JOURNALS, Recorder
from whydied.supervise.limits.gauges import Gauges
from whydied.supervise.output.journals import Journals
from whydied.supervise.output.lost_output import lost_output
from whydied.supervise.output.relay import Relay
from whydied.supervise.output.secrets import RunSecrets
from whydied.supervise.sampler import Sampler

KEPT_WORDS = 16_000
KEPT_DUMP = 128_000


def warn(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"whydied: {printable(text)}", file=sys.stderr, flush=True)


class Context:
    """One run's request, record and measurements, and the ways to add an ending or a warning to it."""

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
        self.stalls: dict[int, Stall] = {}
        """The processes that we are ending because they hang."""
        self._secrets, self.mask = secrets, secrets.mask
        self.next_ending = itertools.count(1).__next__
        self._said: set[str] = set()

    def notice(self, text: str) -> None:
        """Something that the user needs only if the run goes wrong."""
        if text not in self._said:
            self._said.add(text)
            self.recorder.add(Notice(time=time.time(), text=text))

    def warn(self, text: str, *, approximates: str | None = None) -> None:
        """Something that the user needs now."""
        if text not in self._said:
            self._said.add(text)
            self.recorder.add(Notice(time=time.time(), text=text, printed=True, approximates=approximates))
            warn(self.mask(text))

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

    def with_words(self, ending: Ending, own: str | None, since: float | None = None) -> Ending:
        """`own` is from a file that the process had for stderr. Without one, ask the relay."""
        from whydied.read.crash.faulthandler import split_dump

        self._secrets.learn_environment(ending.pid)
        self._secrets.learn_command(ending.command)
        journal = self.journals.refresh(ending.pid)
        if since is None and journal is not None:
            position = journal.position()
            since = position.test.start if position.test else position.since
        # pytest has faulthandler write past its capture, so the dump may be in either place.
        words, dump = split_dump(self.relay.tail(since or ending.born or 0.0))
        if own is not None:
            words, own_dump = split_dump(own)
            is_only_runner = journal is not None and journal.runner is not None and journal.worker is None
            dump = own_dump or (dump if is_only_runner else "")
        if len(words) > KEPT_WORDS:
            from whydied.read.crash.asan import with_short_stacks
            from whydied.read.crash.backtrace import without_backtraces

            words = without_backtraces(with_short_stacks(words))
        return replace(
            ending,
            last_words=self.mask(words)[-KEPT_WORDS:],
            shared_words=own is None,
            dump=self.mask(ending.dump or dump)[:KEPT_DUMP],
        )

    def add_ending(self, ending: Ending) -> None:
        from whydied.read.crash.faulthandler import read_dump
        from whydied.stacks.source import Sources

        self._secrets.learn_command(ending.command)
        ending, delivery = replace(ending, stall=self.stalls.pop(ending.pid, None)), ending.delivery
        if delivery and delivery.sender and delivery.sender.command:
            sender = replace(delivery.sender, command=self.mask(delivery.sender.command)[:500])
            delivery = replace(delivery, sender=sender)
        dumped = dict.fromkeys(frame for thread in read_dump(ending.dump).threads for frame in thread.stack)
        dumped_code = tuple(frame for frame in Sources().with_code(list(dumped)) if frame.code)
        ending = replace(ending, delivery=delivery, dumped_code=dumped_code, lost_output=self._lost_output(ending))
        self.recorder.add(ending)

    def _lost_output(self, ending: Ending) -> tuple[LostRecord, ...]:
        self.journals.refresh(ending.pid)  # which gives nothing once the process is retired
        journal = next((each for each in reversed(self.journals.every) if each.pid == ending.pid), None)
        is_its_own = journal is not None and journal.start >= (ending.born or 0) - 1  # pids are used again
        return lost_output(self.scratch, journal, ending.time) if journal and journal.runner and is_its_own else ()
