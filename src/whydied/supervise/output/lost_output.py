"""Reads the warnings and log records that the probe kept for a runner that has died."""

from contextlib import suppress
from pathlib import Path

from whydied.model.journal import Journal
from whydied.model.lost import LostRecord
from whydied.probe.protocol import LOST_FILE, LOST_SLOT

_MOST_SLOTS = 64


def lost_output(scratch: Path, journal: Journal, time: float) -> tuple[LostRecord, ...]:
    """The victim's, and the earlier ones that may bear on any test. Oldest first."""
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
