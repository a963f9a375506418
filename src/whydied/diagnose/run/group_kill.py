"""A run whose record stops short because one kill took the supervisor with the tests.

An OOM kill does so under `memory.oom.group`, and so does a test that sends SIGKILL to its own process group.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from whydied.model.journal import Journal
from whydied.model.limit import NEARLY_FULL
from whydied.model.run import Ending, Evidence, Finished, Interrupted, Pressure
from whydied.model.wording import amount


def with_presumed_ending(evidence: Evidence) -> Evidence:
    """The process that sent the kill, or else the largest, gets the ending that nobody was left to record."""
    pressure = _last_pressure(evidence)
    is_full = pressure is not None and pressure.limit.fullness >= NEARLY_FULL
    senders = [each for each in evidence.journals if _ends_with_group_kill(each)] if _is_cut_short(evidence) else []
    largest = [each for each in evidence.journals if pressure and is_full and each.pid == pressure.pid]
    journal, endings = next(reversed(senders or largest), None), evidence.all(Ending)
    if journal is None or any(ending.pid == journal.pid and ending.time >= journal.start for ending in endings):
        return evidence
    ending = Ending(
        time=max(evidence.events[-1].time, journal.last_entry, *(kill.time for kill in journal.kills)),
        id=max((ending.id for ending in endings), default=0) + 1,
        pid=journal.pid,
        ancestors=tuple(journal.ancestors),
        command=tuple(journal.command),
        signal="SIGKILL",
        limits=(pressure.limit,) if pressure and not senders else (),
        presumed=True,
    )
    return replace(evidence, events=[*evidence.events, ending])


def group_kill_remarks(evidence: Evidence) -> Iterator[str]:
    """For a kill that came too fast to be seen coming."""
    if (pressure := _last_pressure(evidence)) and not any(ending.presumed for ending in evidence.all(Ending)):
        yield (
            f"It may have run out of memory: at the limit of {amount('memory', pressure.limit.value, bare=True)} "
            f"({pressure.limit.source}), the kernel kills whydied with the tests (memory.oom.group)."
        )


def _ends_with_group_kill(journal: Journal) -> bool:
    return any((kill.target, kill.signal) == (0, "SIGKILL") for kill in journal.kills[-1:])


def _is_cut_short(evidence: Evidence) -> bool:
    return not (evidence.live or evidence.last(Finished) or evidence.last(Interrupted))


def _last_pressure(evidence: Evidence) -> Pressure | None:
    return evidence.last(Pressure) if _is_cut_short(evidence) else None
