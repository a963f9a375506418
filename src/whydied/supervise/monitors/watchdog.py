"""Ends processes that make no progress."""

import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from whydied.model.journal import Journal
from whydied.model.run import Stall
from whydied.supervise import procfs
from whydied.supervise.backends.capture import RunCapture
from whydied.supervise.context import Context

if TYPE_CHECKING:
    import psutil

_WATCH = 0.3
"""Seconds for which a stalled process's CPU use is measured."""
_SUSPENDED = 3.0
_SPINNING = 0.5
_CLOCK_TICK = 0.02


class _Watch:
    """How busy a process and its descendants are. CPU time alone would call them idle on a crowded machine."""

    def __init__(self, pid: int) -> None:
        self.since, self._before = time.time(), _cpu_times(_tree(pid))
        self.runnable = set(self._before)
        """Those that have wanted a core at every look."""
        self.look()

    def look(self) -> None:
        self.runnable = set(filter(procfs.has_runnable_thread, self.runnable))

    def cores(self, tree: "list[psutil.Process]") -> dict[int, float]:
        elapsed, after = time.time() - self.since, _cpu_times(tree)
        return {pid: (after[pid] - self._before[pid]) / elapsed for pid in after.keys() & self._before}


class Watchdog:
    """Enforces `--hang-timeout`: finds what is stuck, measures its use of the CPU, and kills it."""

    def __init__(self, context: Context, capture: RunCapture, timeout: float) -> None:
        self._context, self._capture, self._backend = context, capture, capture.backend
        self._timeout = timeout
        self._awake_since = self._last_tick = self._last_activity = time.time()
        self._activity: object = None
        self._watched: dict[int, _Watch] = {}

    def tick(self) -> None:
        timeout, now = self._timeout, time.time()
        if now - self._last_tick > _SUSPENDED:  # Ctrl-Z, or a laptop's lid
            self._awake_since = now
        self._last_tick = now
        if self._backend.has_work():  # a suite that is being kept alive waits for our explanation
            self._last_activity = now
        stalled = self._stalled(now - timeout) if now - self._awake_since > timeout else {}
        self._watched = {pid: watch for pid, watch in self._watched.items() if pid in stalled}
        for pid, since in stalled.items():
            if pid not in self._watched:
                self._watched[pid] = _Watch(pid)
                continue
            self._watched[pid].look()
            if now - self._watched[pid].since >= _WATCH:
                self._end(pid, since, self._watched.pop(pid))
                self._awake_since = time.time()  # give the rest of the run time to react

    def _stalled(self, deadline: float) -> dict[int, float]:
        """The pid of each process to end, and when what it is stuck in began."""
        runners = [journal for journal in self._context.journals.known() if journal.runner]
        if not runners:
            return self._silent_command(deadline)
        self._last_activity = max(self._last_activity, *(journal.last_entry for journal in runners))
        if any(journal.in_debugger for journal in runners):
            return {}
        outer = [j for j in runners if not any(r.pid in j.ancestors and r.position().test for r in runners)]
        stuck = [journal for journal in outer if _is_working(journal, outer) and journal.last_entry < deadline]
        if not stuck and self._last_activity < deadline:
            # Idle workers and their controller wait for one another, so they hang only when all are still.
            leaders = [j for j in outer if not any(other.pid in j.ancestors for other in outer)]
            closing = all(journal.position().phase == "shutdown" for journal in leaders)
            stuck = ([j for j in outer if j not in leaders] if closing else []) or leaders
        return {journal.pid: _began(journal) for journal in stuck}

    def _silent_command(self, deadline: float) -> dict[int, float]:
        """With no runner to report progress, any new process or any output counts."""
        import psutil

        activity: list[float] = []
        for process in _tree(self._backend.pid):
            with suppress(psutil.Error):
                activity.append(process.pid)
                activity.append(_written(process))
        if not hasattr(psutil.Process, "io_counters"):
            activity += _output_sizes()
            if self._context.relay.tail(self._last_activity):
                self._last_activity = time.time()
        if activity != self._activity:
            self._activity, self._last_activity = activity, time.time()
        return {self._backend.pid: 0.0} if self._last_activity < deadline else {}

    def _end(self, pid: int, began: float, watch: _Watch) -> None:
        import psutil

        context, tree = self._context, _tree(pid)
        cores = watch.cores(tree)
        to_kill = {}
        for process in tree:
            with suppress(psutil.Error):
                command = tuple(process.cmdline())
                if "multiprocessing.resource_tracker" in " ".join(command):
                    continue  # it cleans up after the others, then leaves
                cpu, runnable = cores.get(process.pid), process.pid in watch.runnable
                above = tuple(parent.pid for parent in process.parents())
                to_kill[process.pid] = above[: above.index(os.getpid())] if os.getpid() in above else above, command
                journal = context.journals.refresh(process.pid)
                is_idle_worker = journal is not None and journal.worker is not None
                is_the_tests = _born(process) >= began - _CLOCK_TICK and not is_idle_worker
                if process.pid == pid or is_the_tests or runnable or (cpu or 0) > _SPINNING:
                    context.endings.stalls[process.pid] = Stall(self._timeout, cpu, runnable)
        with self._capture.killing({each: to_kill[each] for each in to_kill if each in context.endings.stalls}):
            # All at once, and under a tracer each stops on its way out: no stack shows a reaction to another's end.
            _send(list(to_kill), getattr(signal, "SIGKILL", signal.SIGTERM))


def _written(process: "psutil.Process") -> float:
    """macOS does not count a process's writes. Each costs CPU time, which it counts finely, so that stands in."""
    if not hasattr(process, "io_counters"):
        return sum(process.cpu_times()[:2])
    counters = process.io_counters()
    return getattr(counters, "write_chars", counters.write_bytes)


def _output_sizes() -> list[int]:
    """The command shares our stdout and stderr, which may be files."""
    with suppress(OSError):
        return [os.fstat(descriptor).st_size for descriptor in (1, 2)]
    return []


def _is_working(journal: Journal, runners: list[Journal]) -> bool:
    phase = journal.position().phase
    if phase in ("between-tests", "shutdown") or journal.cut:
        return False
    return phase != "startup" or not any(journal.pid in other.ancestors for other in runners)


def _began(journal: Journal) -> float:
    position = journal.position()
    return position.test.start if position.test else 0.0


def _tree(pid: int) -> "list[psutil.Process]":
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        return [each for each in (root, *root.children(recursive=True)) if each.status() != psutil.STATUS_ZOMBIE]
    return []


def _born(process: "psutil.Process") -> float:
    """On Linux psutil counts from a boot time that is cut to whole seconds."""
    import psutil

    if not hasattr(time, "CLOCK_BOOTTIME"):
        return process.create_time()
    return process.create_time() - psutil.boot_time() + time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _cpu_times(processes: "list[psutil.Process]") -> dict[int, float]:
    import psutil

    times = {}
    for process in processes:
        with suppress(psutil.Error):
            times[process.pid] = sum(process.cpu_times()[:2])
    return times


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
