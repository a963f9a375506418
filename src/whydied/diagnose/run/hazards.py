"""Risky things that a dead process had loaded or done. They are shown beside its cause, not as it."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import module_name
from whydied.diagnose.roles import Family, Whereabouts
from whydied.diagnose.run.builds import builds_on_the_stack, describe_build
from whydied.diagnose.run.requirements import on_the_stack
from whydied.model.death import Death
from whydied.model.journal import Journal
from whydied.model.run import Ending, Evidence, Interpreter
from whydied.model.stack import base_name
from whydied.model.wording import count, some

_RUNTIMES = {
    "OpenMP": re.compile(r"lib(gomp|omp|iomp5)\b[^/]*$"),
    "BLAS": re.compile(r"lib(?:scipy_)?(openblas|mkl_rt|blis)[^/]*$"),
}
"""The group names the maker."""
_CROWDED = 4
_UNEXPLAINED = ("unknown", "hang")
"""Causes that leave the reason open, so that any risk is a lead."""


class Hazard(NamedTuple):
    """Something true of the process, and whether it could have led to this death."""

    text: str
    is_related: bool
    is_usual: bool = False
    """Countless healthy processes are the same."""


def with_hazards(death: Death, ending: Ending, place: Whereabouts, evidence: Evidence, family: Family) -> Death:
    journal = place.own or place.runner
    broken = on_the_stack(death, ending, evidence, journal.executable) if journal else ()
    pythons = {each.executable: each for each in evidence.all(Interpreter)}
    python = pythons.get(journal.executable) if journal else None
    builds = tuple(builds_on_the_stack(death, ending, python)) if python else ()
    local = [describe_build(each, python.version) for each in builds if python and each.origin == "source"]
    hazards = [
        *(Hazard(text, death.cause not in BYSTANDER_CAUSES) for text in [*(each.sentence for each in broken), *local]),
        *_stale_libraries(death),
        *_duplicate_runtimes(death, ending),
        *_fork_beside_threads(death, ending, place, family),
        *_crowding(death, ending, place, evidence, family),
    ]
    return replace(
        death,
        broken_requirements=broken,
        builds=builds,
        warnings=tuple(hazard.text for hazard in hazards if hazard.is_related or not hazard.is_usual),
        background=(*death.background, *(hazard.text for hazard in hazards if not hazard.is_related)),
    )


def _stale_libraries(death: Death) -> Iterator[Hazard]:
    sites = (death.bug.used, death.bug.freed, death.bug.allocated) if death.bug else ()
    stale = [frame for stack in (death.stack, *(s.stack for s in sites if s)) for frame in stack if frame.is_stale]
    for library in dict.fromkeys(map(module_name, stale)):
        files = list(dict.fromkeys(base_name(each.source) for each in stale if module_name(each) == library))
        text = f"{some(files)} {'are' if files[1:] else 'is'} newer than {library}, so what ran may be older code."
        yield Hazard(f"{text} Rebuild it. Until then its line numbers may be off, and its code is not shown.", True)


def _duplicate_runtimes(death: Death, ending: Ending) -> Iterator[Hazard]:
    for name, pattern in _RUNTIMES.items():
        makers = {path: match[1] for path in ending.libraries if (match := pattern.search(path))}
        if len(makers) < 2:
            continue
        # Wheels bring private copies, as NumPy's and SciPy's each do of OpenBLAS, and those are built to coexist.
        is_usual = len(set(makers.values())) == 1
        is_inside = any(pattern.search(frame.path) for frame in death.stack)
        is_related = is_inside or death.cause == "thread-exhaustion"
        if not is_usual and death.cause in (*_UNEXPLAINED, "duplicate-runtime"):
            is_related = True
        loaded = ", ".join(os.path.join(*path.split("/")[-2:]) for path in makers)
        text = f"{len(makers)} {name} runtimes were loaded, each with its own thread pool: {loaded}."
        yield Hazard(text, is_related, is_usual)


def _fork_beside_threads(death: Death, ending: Ending, place: Whereabouts, family: Family) -> Iterator[Hazard]:
    is_related = death.cause in (*_UNEXPLAINED, "unsafe-fork")
    parent = family.journal(ending.ancestors[0], ending.time) if ending.ancestors else None
    may_be_a_fork = place.role == "child" and (ending.forked or place.own)
    if may_be_a_fork and parent and ending.born:
        # The parent notes the fork just after the child is born.
        near = [threads for time, threads in parent.forks if abs(time - ending.born) < 0.25]
        runs_same_program = ending.forked or (place.own and place.own.command == parent.command)
        if near and runs_same_program:
            text = (
                f"It came from a fork while {count(max(near), 'native thread')} ran in its parent. "
                "Locks that they held stay locked in the child; the spawn start method avoids that."
            )
            yield Hazard(text, is_related)
    elif place.own and (forks := [threads for time, threads in place.own.forks if time < ending.time]):
        text = f"It had called fork {count(len(forks), 'time')} while up to {count(max(forks), 'native thread')} ran."
        yield Hazard(text, is_related)


def _crowding(death: Death, ending: Ending, place: Whereabouts, evidence: Evidence, family: Family) -> Iterator[Hazard]:
    runner, machine = place.runner, evidence.started.machine
    workers = [journal for journal in family.runners if journal.worker]
    if runner is None or (workers and not runner.worker):  # a controller's threads only listen to its workers
        return
    pool = _largest_pool(runner, ending.time)
    gone = {other.pid for other in evidence.all(Ending) if other.time < ending.time} if workers else set()
    beside = [each for each in workers if each is not runner and each.pid not in gone and _ran_at(each, ending.time)]
    alike = 1 + sum(_largest_pool(worker, ending.time) >= pool for worker in beside)
    cores = evidence.started.spec.imitation.cpus or machine.cores
    usable = min(filter(None, [cores, machine.cpu_quota]), default=None)
    if usable and pool > 1 and alike * pool >= max(8, _CROWDED * usable):
        room = count(cores or 0, "core") if usable == cores else f"a CPU quota of {usable:g} cores"
        pools = f"{alike} workers with pools of {pool} threads" if alike > 1 else f"A pool of {pool} threads"
        is_related = death.cause in (*_UNEXPLAINED, "thread-exhaustion", "out-of-memory")
        yield Hazard(f"{pools} had {room} to run on.", is_related)


def _ran_at(worker: Journal, time: float) -> bool:
    return worker.start < time and (worker.last_entry >= time or worker.unfinished())


def _largest_pool(runner: Journal, until: float) -> int:
    """A pool starts all at once, so the largest jump in a process's threads is its size."""
    readings = zip(runner.readings.times, runner.readings.column("threads"), strict=True)
    known = [threads for time, threads in readings if time <= until and threads > 0]
    return max((after - before for before, after in pairwise(known)), default=0)
