"""Tells a suite that is being kept alive what only the supervisor knows: why a process died, and how much room is left.

Each answer is a file in the scratch folder, named after the process that it is about.
"""

import time
from contextlib import suppress

import msgspec

from whydied.diagnose.run import explain_ending
from whydied.model.journal import Journal
from whydied.model.limit import RECYCLABLE
from whydied.model.run import Ending, Stacks
from whydied.probe.protocol import DEATH_FILE, GPU_FILE, ROOM_FILE
from whydied.report.death import death_lines
from whydied.supervise.context import Context
from whydied.supervise.sampler import usage_of

_DUTY = 50
"""Wait this many times as long as measuring the room took."""


class SurvivalUpdates:
    """Writes each dead runner's explanation, and each live one's room, for the probe to read."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._events_seen = 0
        self._unexplained: dict[int, Ending] = {}
        self._read: set[int] = set()
        """The endings that have their stacks."""
        self._told_room: set[int] = set()
        self._next_look = 0.0
        self._gpu_rooms: dict[int, tuple[int, int, str]] = {}

    def tick(self) -> None:
        if self._context.spec.survival.recycle:
            self._measure_room()
            self._tell_gpu_room()

    def is_behind(self) -> bool:
        return bool(self._unexplained) or self._events_seen < len(self._context.recorder.evidence.events)

    def explain_deaths(self, *, reading_stacks: bool) -> None:
        evidence = self._context.recorder.evidence
        fresh, self._events_seen = evidence.events[self._events_seen :], len(evidence.events)
        endings = [event for event in fresh if isinstance(event, Ending)]
        runners = {journal.pid for journal in evidence.journals if journal.runner} if endings else set()
        self._unexplained |= {ending.id: ending for ending in endings if ending.pid in runners}
        self._read |= {event.ending for event in fresh if isinstance(event, Stacks)}
        for number in [number for number in self._unexplained if number in self._read or not reading_stacks]:
            ending, text = self._unexplained.pop(number), ""
            try:
                lines = death_lines([explain_ending(evidence, ending)], evidence.started.directory)
                text = "\n".join(map(str, lines))
            finally:  # someone is waiting for the file
                self._publish(
                    DEATH_FILE.format(pid=ending.pid), text.encode(errors="backslashreplace"), is_awaited=True
                )

    def _measure_room(self) -> None:
        runners = [journal for journal in self._context.journals.known() if journal.kept or journal.worker]
        runners = [journal for journal in runners if journal.worker] or runners
        began = time.monotonic()
        if began < self._next_look and self._told_room >= {journal.pid for journal in runners}:
            return
        usage = {journal.pid: dict(zip(RECYCLABLE, usage_of(journal.pid), strict=True)) for journal in runners}
        for journal in runners:
            self._told_room.add(journal.pid)
            self._publish(ROOM_FILE.format(pid=journal.pid), msgspec.json.encode(self._rooms(journal, usage)))
        self._next_look = began + _DUTY * (time.monotonic() - began)

    def _tell_gpu_room(self) -> None:
        if gpu := self._context.sampler.gpu:
            for journal in self._context.journals.known():
                if journal.runner and (room := gpu.room(journal.pid)) and room != self._gpu_rooms.get(journal.pid):
                    self._gpu_rooms[journal.pid] = room
                    self._publish(GPU_FILE.format(pid=journal.pid), msgspec.json.encode(room))

    def _rooms(self, journal: Journal, usage: dict[int, dict[str, int | None]]) -> list[tuple[str, int, bool, str]]:
        """Under each limit, what the test processes that share it could hold in all, beside everything else."""
        rooms = []
        for limit in self._context.gauges.read(journal.pid):
            if limit.resource in RECYCLABLE and limit.used is not None:
                sharers = usage.values() if limit.shared else [usage[journal.pid]]
                held = sum(each[limit.resource] or 0 for each in sharers)
                rooms.append((limit.resource, limit.value - max(0, limit.used - held), limit.shared, limit.source))
        return list(rooms)

    def _publish(self, name: str, content: bytes, *, is_awaited: bool = False) -> None:
        draft = self._context.scratch / f"{name}.draft"
        with suppress(OSError):
            try:
                draft.write_bytes(content)
            except OSError:
                if not is_awaited:
                    raise
                draft.write_bytes(b"")  # fits on a full disk, and spares the suite its wait
            draft.replace(self._context.scratch / name)
