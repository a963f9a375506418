"""Remembers who started each thread, cheaply, and works out the stacks only for threads that survive."""

import tempfile
import time
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec import Struct, field

from whydied.diagnose.frames import is_evaluator
from whydied.model.journal import Journal
from whydied.model.run import Survivor, Survivors
from whydied.model.stack import Stack
from whydied.stacks.memory import Mapping, Memory, read_mappings
from whydied.stacks.registers import Registers
from whydied.supervise.backends.ptrace import calls as ptrace
from whydied.supervise.backends.ptrace.main_thread import MainThread
from whydied.supervise.backends.ptrace.tracer import Process
from whydied.supervise.context import Context

if TYPE_CHECKING:
    from whydied.stacks.reader import ReadStacks, StackReader

_STACK_BYTES = 48 << 10
_BURST, _PER_SECOND = 200, 5
"""How many call sites are copied in full. Beyond that, a start shares the native stack of an earlier one."""
_SHORT_LIVED = 0.02
_MOST_RESOLVED = 300
_PYTHON_FRAMES = 30


class _StackCopy(Struct):
    """The top of a creator's stack."""

    data: bytes
    is_compressed: bool = False

    def compress(self) -> None:
        self.data, self.is_compressed = zlib.compress(self.data, 1), True

    def read(self) -> bytes:
        return zlib.decompress(self.data) if self.is_compressed else self.data


class _Site(Struct, eq=False):
    """A copy of the creator's registers and stack, taken as it started a thread."""

    registers: Registers
    stack: _StackCopy
    python: Stack = ()


class _StartedThread(Struct):
    """When a thread lived, and where it was started."""

    id: int
    born: float
    site: _Site | None
    ended: float | None = None


class _ThreadHistory(Struct):
    """The threads that one process has started."""

    journal: Journal
    alive: dict[int, _StartedThread] = field(default_factory=dict)
    departed: list[_StartedThread] = field(default_factory=list)
    sites: dict[int, tuple[int, _Site]] = field(default_factory=dict)
    """By the creator's stack pointer: the journal's stamp at the time, and the site."""
    mappings: list[Mapping] = field(default_factory=list)
    copied: int = 0
    main_thread: MainThread | None = None


class Creators:
    """Notes each start of a thread, and records `Survivors` when a process ends with some to explain."""

    def __init__(self, context: Context, reader: Callable[[], "StackReader"]) -> None:
        self._context, self._reader = context, reader
        self._histories: dict[Process, _ThreadHistory] = {}
        self._unprobed: set[Process] = set()
        self._uncompressed: list[_StackCopy] = []

    def started(self, process: Process, creator: int, thread: int) -> None:
        history = self._histories.get(process) or self._open(process)
        if history is not None:
            history.alive[thread] = _StartedThread(thread, time.time(), self._site(process, history, creator))

    def ended(self, process: Process, thread: int) -> None:
        history = self._histories.get(process)
        if history is None or (gone := history.alive.pop(thread, None)) is None:
            return
        gone.ended = time.time()
        if gone.ended - gone.born > _SHORT_LIVED:
            history.departed.append(gone)
            if len(history.departed) % 1024 == 0:
                history.departed = _outlasting(history)[-8192:]

    def compress(self) -> None:
        """For a moment when no creator waits for us."""
        while self._uncompressed:
            self._uncompressed.pop().compress()

    def forget(self, process: Process) -> None:
        self._histories.pop(process, None)
        self._unprobed.discard(process)

    def conclude(self, process: Process, *, died: bool) -> None:
        history = self._histories.get(process)
        self.forget(process)
        if history is None or not (survivors := [*_outlasting(history), *history.alive.values()]):
            return
        if died or _may_leak(survivors, history.journal) or _exceed_cap(survivors, history.journal):
            self._resolve(process.pid, history, survivors)

    def _open(self, process: Process) -> _ThreadHistory | None:
        journal = None if process in self._unprobed else self._context.journals.refresh(process.pid)
        if journal is None:
            self._unprobed.add(process)
            return None
        return self._histories.setdefault(process, _ThreadHistory(journal))

    def _site(self, process: Process, history: _ThreadHistory, creator: int) -> _Site | None:
        """Within one test, the same stack pointer all but always means the same chain of calls."""
        registers, step = ptrace.registers(creator), self._context.journals.stamp(process.pid)
        seen_at, site = history.sites.get(registers.sp, (None, None))
        if seen_at == step:
            return site
        if history.copied >= _BURST + _PER_SECOND * (time.time() - process.born):
            return site and _Site(site.registers, site.stack)
        history.copied += 1
        with suppress(OSError), Memory(creator) as memory:
            if site is None:  # it may be in a library that has been loaded since
                history.mappings = read_mappings(creator)
            stack = _StackCopy(memory.read(registers.sp, _STACK_BYTES))
            self._uncompressed.append(stack)
            site = _Site(registers, stack, _python_stack(history, memory) if creator == process.pid else ())
            history.sites[registers.sp] = step, site
        return site

    def _resolve(self, pid: int, history: _ThreadHistory, survivors: list[_StartedThread]) -> None:
        # Few runs come here, and the first thread of each would wait for these.
        from whydied.stacks.core import Segment, Snapshot, StoppedThread
        from whydied.stacks.source import Sources

        sites = list(dict.fromkeys(thread.site for thread in survivors if thread.site))[:_MOST_RESOLVED]
        sources = Sources()
        python = [sources.with_code(site.python) for site in sites]
        samples, stopped = tempfile.TemporaryFile(), []  # noqa: SIM115
        for index, site in enumerate(sites):
            stack, sp = site.stack.read(), site.registers.sp
            stopped.append(StoppedThread(index, None, site.registers, Segment(sp, sp + len(stack), samples.tell())))
            samples.write(stack)
        samples.flush()
        indices: dict[_Site | None, int] = {site: index for index, site in enumerate(sites)}
        when = time.time()

        def deliver(reading: "ReadStacks") -> None:
            native = {thread.id: thread.stack for thread in reading.threads}
            self._context.recorder.add(
                Survivors(
                    time=when,
                    pid=pid,
                    threads=tuple(Survivor(t.id, t.born, t.ended, indices.get(t.site)) for t in survivors),
                    creators=tuple(_join(native.get(index, ()), frames) for index, frames in enumerate(python)),
                )
            )

        self._reader().submit(Snapshot("", stopped, history.mappings, []), samples, deliver)


def _python_stack(history: _ThreadHistory, memory: Memory) -> Stack:
    with suppress(LookupError):
        history.main_thread = history.main_thread or MainThread(history.journal.version, history.mappings, memory)
        return history.main_thread.stack(memory, _PYTHON_FRAMES)
    return ()


def _join(native: Stack, python: Stack) -> Stack:
    """The Python frames come without their places among the native ones, so keep the innermost native run."""
    inner = takewhile(lambda frame: not is_evaluator(frame), native)
    return (*inner, *python)


def _outlasting(history: _ThreadHistory) -> list[_StartedThread]:
    """Threads that ended, but only after the last test had begun, as a pool's do at shutdown."""
    tests = history.journal.tests
    return [t for t in history.departed if t.born < tests[-1].start < (t.ended or 0)] if tests else history.departed


def _may_leak(survivors: list[_StartedThread], journal: Journal) -> bool:
    """Whether there may be a leak to explain. A pool that starts once, as OpenBLAS's does, costs us nothing."""
    times = journal.readings.times
    steps: dict[int | None, set[int]] = defaultdict(set)
    for thread in survivors:
        step = bisect_left(times, thread.born) if times else int(thread.born * 10)
        steps[thread.site.registers.sp if thread.site else None].add(step)
    return any(len(each) > 1 for each in steps.values()) or len(set().union(*steps.values())) > 3


def _exceed_cap(survivors: list[_StartedThread], journal: Journal) -> bool:
    """Whether one place started more threads than `--threads` allows."""
    places = Counter(thread.site.registers.sp for thread in survivors if thread.site)
    return journal.cap is not None and max(places.values(), default=0) > journal.cap + 1
