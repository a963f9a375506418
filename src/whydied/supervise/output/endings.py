"""Completes the end of a process with what it wrote, and records it."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from whydied.model.journal import Journal
from whydied.model.lost import LostRecord
from whydied.model.run import Ending, Stall
from whydied.probe.protocol import LOST_FILE, LOST_SLOT
from whydied.store.masking import RunSecrets
from whydied.store.run import Recorder
from whydied.supervise.output.journals import Journals
from whydied.supervise.output.relay import Relay

if TYPE_CHECKING:
    from whydied.supervise.output.cells import Cells

_KEPT_WORDS = 16_000
_KEPT_DUMP = 128_000
_MOST_SLOTS = 64


class EndingRecorder:
    """Text is masked here before it is cut, since a part of a secret could not be found."""

    def __init__(
        self, recorder: Recorder, relay: Relay, journals: Journals, scratch: Path, secrets: RunSecrets
    ) -> None:
        self._recorder, self._relay, self._journals = recorder, relay, journals
        self._scratch, self._secrets = scratch, secrets
        self.stalls: dict[int, Stall] = {}
        """The processes that we are ending because they hang."""
        self.next_id = itertools.count(1).__next__

    def with_last_words(self, ending: Ending, own: str | None, since: float | None = None) -> Ending:
        """`own` is from a file that the process had for stderr. Without one, ask the relay."""
        from whydied.read.crash.faulthandler import split_dump

        self._secrets.learn_environment(ending.pid)
        self._secrets.learn_command(ending.command)
        journal = self._journals.refresh(ending.pid)
        if since is None and journal is not None:
            position = journal.position()
            since = position.test.start if position.test else position.since
        # pytest has faulthandler write past its capture, so the dump may be in either place.
        words, dump = split_dump(self._relay.tail(since or ending.born or 0.0))
        if own is not None:
            words, own_dump = split_dump(own)
            is_only_runner = journal is not None and journal.runner is not None and journal.worker is None
            dump = own_dump or (dump if is_only_runner else "")
        if len(words) > _KEPT_WORDS:
            from whydied.read.crash.asan import with_short_stacks
            from whydied.read.crash.backtrace import without_backtraces

            words = without_backtraces(with_short_stacks(words))
        return replace(
            ending,
            last_words=self._secrets.mask(words)[-_KEPT_WORDS:],
            shared_words=own is None,
            dump=self._secrets.mask(ending.dump or dump)[:_KEPT_DUMP],
        )

    def add(self, ending: Ending) -> None:
        from whydied.read.crash.faulthandler import read_dump
        from whydied.stacks.source import Sources

        self._secrets.learn_command(ending.command)
        ending, delivery = replace(ending, stall=self.stalls.pop(ending.pid, None)), ending.delivery
        if delivery and delivery.sender and delivery.sender.command:
            sender = replace(delivery.sender, command=self._secrets.mask(delivery.sender.command)[:500])
            delivery = replace(delivery, sender=sender)
        dumped = dict.fromkeys(frame for thread in read_dump(ending.dump).threads for frame in thread.stack)
        dumped_code = tuple(frame for frame in self.cells().annotate(Sources().with_code(list(dumped))) if frame.code)
        ending = replace(ending, delivery=delivery, dumped_code=dumped_code, lost_output=self._lost_output(ending))
        self._recorder.add(ending)

    def cells(self) -> "Cells":
        from whydied.supervise.output.cells import Cells

        return Cells(self._scratch, self._recorder.evidence.started.spec.command)

    def _lost_output(self, ending: Ending) -> tuple[LostRecord, ...]:
        self._journals.refresh(ending.pid)  # which gives nothing once the process is retired
        journal = next((each for each in reversed(self._journals.every) if each.pid == ending.pid), None)
        is_its_own = journal is not None and journal.start >= (ending.born or 0) - 1  # pids are used again
        return (
            _read_lost_output(self._scratch, journal, ending.time) if journal and journal.runner and is_its_own else ()
        )


def _read_lost_output(scratch: Path, journal: Journal, time: float) -> tuple[LostRecord, ...]:
    """The victim's warnings and log records, and the earlier ones that may bear on any test. Oldest first."""
    try:
        with open(scratch / LOST_FILE.format(pid=journal.pid), "rb") as file:
            data = file.read(_MOST_SLOTS * LOST_SLOT)
    except OSError:
        return ()
    position = journal.position(time)
    since = position.test.start if position.test else position.since
    records: list[tuple[float, LostRecord]] = []
    for start in range(0, len(data), LOST_SLOT):
        with suppress(ValueError):  # a slot that was never written
            fields = data[start : start + LOST_SLOT].decode(errors="replace").split("\0", 6)
            stamp, is_lasting, kind, level, text, origin, _ = fields
            at = int(stamp) / 1e9
            if at >= since or (is_lasting and at >= journal.start):
                records.append((at, LostRecord("log" if kind == "log" else "warning", level, text, origin, at < since)))
    return tuple(record for _, record in sorted(records, key=lambda each: each[0]))
