"""Copies a stopped process into a core, and records the stacks that are read from it."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from whydied.model.run import Ending, Stacks
from whydied.report.bug import hit_in
from whydied.stacks.core import StoppedThread, write_core
from whydied.stacks.guard import Sighting, Tables, find_tables
from whydied.stacks.memory import Memory
from whydied.stacks.reader import ReadStacks, StackReader, memory_file
from whydied.stacks.registers import Registers
from whydied.supervise import procfs
from whydied.supervise.backends.ptrace.origin import access_of
from whydied.supervise.backends.ptrace.tracer import Process, Received
from whydied.supervise.context import Context

STACKS_PER_CHILD_SITE = 20
"""A fuzzer or a respawning pool can crash children without end, and each stack costs a core."""
_BACKLOG = 128
_KEPT_CORES = 5
_CORES_IN_MEMORY = 2
"""When the disk has no room for them."""


class Snapshots:
    """Gives an ending its `Stacks` event: the stacks themselves, once they are read, or why there are none."""

    def __init__(self, context: Context) -> None:
        self._context, self.reader = context, StackReader()
        self._sites: Counter[object] = Counter()
        self._kept_cores = 0

    def take(
        self,
        process: Process,
        ending: Ending,
        origin: tuple[int, Received] | None,
        memory: Memory,
        threads: dict[int, Registers],
    ) -> Ending:
        """Returns the ending with its libraries, and with the path of its core if that is kept."""
        libraries = {mapping.path for mapping in memory.mappings if "x" in mapping.permissions and mapping.is_file}
        ending = replace(ending, libraries=tuple(sorted(libraries)))
        tables, sighting = self._ask_checker(ending, origin, memory, threads)
        ending = replace(ending, checked=tables.checked if tables else None)
        if origin is not None:
            victim, received = origin
            threads, siginfo = threads | {victim: received.registers}, received.info.raw
        else:
            default = process.pid if process.pid in threads else memory.thread
            exiting = (thread for thread, registers in threads.items() if registers.ends_process)
            victim, siginfo = next(exiting, default), b""
        if victim not in threads or not memory.mappings:
            self.give_up(ending, "it was gone before it could be examined")
        elif self._is_one_too_many(process, threads[victim]):
            self.give_up(ending, "too many children crashed in the same way")
        else:
            order = [victim, *sorted(threads.keys() - {victim})]
            stopped = [StoppedThread(thread, procfs.thread_name(thread), threads[thread]) for thread in order]
            ending = replace(ending, core=self._submit(process, ending, memory, stopped, siginfo, tables, sighting))
        return ending

    def _ask_checker(
        self, ending: Ending, origin: tuple[int, Received] | None, memory: Memory, threads: dict[int, Registers]
    ) -> tuple[Tables | None, Sighting | None]:
        tables = sighting = None
        with self._context.guard("reading the memory checker"):
            tables = find_tables(memory) if self._context.checker else None
            if tables and origin and ending.delivery:
                now = threads.get(origin[0], origin[1].registers)
                sighting = tables.sighting(ending.delivery, origin[1].registers, access_of(origin[1], now, memory))
            if sighting and ending.ancestors:  # the run goes on, and its report may be many minutes away
                self._context.warn(hit_in(sighting.bug, ending.pid))
        return tables, sighting

    def give_up(self, ending: Ending, problem: str) -> None:
        self._record(ending, ReadStacks(problem=problem))

    def _is_one_too_many(self, process: Process, registers: Registers) -> bool:
        """Counts this death too. The command itself and the runners always get their stacks."""
        if process.parent is None or self._context.journals.is_runner(process.pid):
            return False
        site = (process.command, registers.pc % 4096)  # the part that no load address changes
        self._sites[site] += 1
        return self._sites[site] > STACKS_PER_CHILD_SITE or len(self.reader) > _BACKLOG

    def _submit(
        self,
        process: Process,
        ending: Ending,
        memory: Memory,
        stopped: list[StoppedThread],
        siginfo: bytes,
        tables: Tables | None,
        sighting: Sighting | None,
    ) -> str | None:
        """Writes the core to the first place that takes it, and queues it. Returns its path, if it has one."""
        for path, create in self._places(process.pid):
            core: IO[bytes] | None = None
            try:
                core = create()
                snapshot = write_core(
                    core.fileno(), process.pid, memory, stopped, siginfo, whole=path is not None, tables=tables
                )
                allocations = tables.allocations(stopped[0].registers) if tables and not sighting else ()
                snapshot = replace(snapshot, sighting=sighting, allocations=allocations)
                break
            except OSError as error:
                problem = f"its core could not be written ({error.strerror})"
                self._discard(core, path, error)
        else:
            self.give_up(ending, problem)
            return None
        spec = self._context.spec
        snapshot = replace(
            snapshot, record_text=spec.record_text is True, native_values=spec.native_values is not False
        )
        self._kept_cores += path is not None
        alive = set() if ending.self_interrupted else process.threads | process.missed
        missing = tuple(sorted(alive - {thread.id for thread in stopped}))
        self.reader.submit(snapshot, core, lambda reading: self._record(ending, reading, snapshot.executable, missing))
        return str(path) if path else None

    def _places(self, pid: int) -> Iterator[tuple[Path | None, Callable[[], IO[bytes]]]]:
        """A core holds secrets. Unless it is wanted it has no name, so not even a killed supervisor leaks it."""
        if self._context.spec.keep_core and self._kept_cores < _KEPT_CORES:
            path = self._context.recorder.folder / f"core.{pid}"
            yield path, lambda: open(path, "w+b", opener=_private)  # noqa: SIM115
        yield None, tempfile.TemporaryFile
        if len(self.reader) < _CORES_IN_MEMORY:
            yield None, memory_file

    def _discard(self, core: IO[bytes] | None, path: Path | None, error: OSError) -> None:
        with suppress(OSError):
            if core is not None:
                core.close()
            if path is not None:
                self._context.warn(f"cannot keep {path} ({error.strerror}).")
                path.unlink()

    def _record(
        self, ending: Ending, reading: ReadStacks, executable: str | None = None, missing: tuple[int, ...] = ()
    ) -> None:
        cells = self._context.endings.cells()
        self._context.recorder.add(
            Stacks(
                time=time.time(),
                ending=ending.id,
                executable=executable,
                threads=tuple(replace(each, stack=cells.annotate(each.stack)) for each in reading.threads),
                bug=reading.bug and reading.bug.with_stacks(cells.annotate),
                problem=reading.problem,
                gap=reading.gap,
                missing=missing,
                waits=reading.waits,
                lacks_gil=reading.lacks_gil,
                smashed=reading.smashed,
                thrown=reading.thrown,
                broken_chunk=reading.broken_chunk,
            )
        )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
