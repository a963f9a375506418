"""Risky things that a dead process had loaded or done. They are shown beside its cause, not as it."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise

from whydied.diagnose.roles import Family, Place
from whydied.model.run import Ending, Evidence
from whydied.model.wording import count

_RUNTIMES = {
    "OpenMP": re.compile(r"lib(gomp|omp|iomp5)\b[^/]*$"),
    "BLAS": re.compile(r"lib((scipy_)?openblas|mkl_rt|blis)[^/]*$"),
}
_CROWDED = 4


def hazards(ending: Ending, place: Place, evidence: Evidence, family: Family) -> tuple[str, ...]:
    return (*_duplicate_runtimes(ending), *_fork_beside_threads(ending, place, family), *_crowding(ending, evidence))


def _duplicate_runtimes(ending: Ending) -> Iterator[str]:
    for name, pattern in _RUNTIMES.items():
        loaded = [os.path.join(*path.split("/")[-2:]) for path in ending.libraries if pattern.search(path)]
        if len(loaded) > 1:
            yield f"{len(loaded)} {name} runtimes were loaded, each with its own thread pool: {', '.join(loaded)}."


def _fork_beside_threads(ending: Ending, place: Place, family: Family) -> Iterator[str]:
    parent = family.journal(ending.ancestors[0], ending.time) if ending.ancestors else None
    if place.role == "child" and parent and ending.born and (ending.forked or place.own):
        # The parent notes the fork just after the child is born.
        near = [threads for time, threads in parent.forks if abs(time - ending.born) < 0.25]
        if near and (ending.forked or (place.own and place.own.command == parent.command)):
            yield (
                f"It came from a fork while {count(max(near), 'native thread')} ran in its parent. "
                "Locks that they held stay locked in the child; the spawn start method avoids that."
            )
    elif place.own and (forks := [threads for time, threads in place.own.forks if time < ending.time]):
        yield f"It had called fork {count(len(forks), 'time')} while up to {count(max(forks), 'native thread')} ran."


def _crowding(ending: Ending, evidence: Evidence) -> Iterator[str]:
    machine = evidence.started.machine
    cores = evidence.started.spec.imitation.cpus or machine.cores
    runners = [journal for journal in evidence.journals if journal.runner and journal.start < ending.time]
    workers = len({journal.worker for journal in runners if journal.worker and journal.last_entry > ending.time - 1})
    # A pool starts all at once, so the largest jump in a process's threads is its size.
    jumps = (after - before for j in runners for before, after in pairwise(j.readings.column("threads")))
    pool = max(jumps, default=0)
    usable = min(filter(None, [cores, machine.cpu_quota]), default=None)
    if usable and pool > 1 and max(workers, 1) * pool >= max(8, _CROWDED * usable):
        room = count(cores or 0, "core") if usable == cores else f"a CPU quota of {usable:g} cores"
        pools = f"{workers} workers with pools of {pool} threads" if workers > 1 else f"A pool of {pool} threads"
        yield f"{pools} had {room} to run on."
