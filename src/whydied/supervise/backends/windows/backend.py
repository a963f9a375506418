"""A command that runs under the debugger."""

import signal
import time

from whydied.model.stack import base_name
from whydied.supervise.backends.windows import calls
from whydied.supervise.backends.windows.death_capture import DebuggedCapture
from whydied.supervise.backends.windows.debugger import Debugger, Process
from whydied.supervise.backends.windows.exports import exports_of
from whydied.supervise.context import Context

_SHORTEST_TURN = 0.1
"""Seconds. Else, where the periodic work is slow, the command would get one event past us for each round of it."""
_DUMP_PATIENCE = 3.0
_ADOPTION_PATIENCE = 30.0


class WindowsBackend:
    """Answers the supervisor, and passes the debugger's news to the capture."""

    def __init__(self, context: Context, pid: int) -> None:
        self._context = context
        self._debugger = Debugger(pid, self)
        self._deaths = DebuggedCapture(context)
        self._dumping: set[Process] = set()
        self.pid = pid
        self.saw_root_end = True
        self._debugger.serve(_ADOPTION_PATIENCE)  # the first event is the command's creation

    @property
    def returncode(self) -> int | None:
        return self._debugger.status

    def serve(self, until: float) -> bool:
        """It does wait, since no signal tells of a debug event, and every DLL that is loaded makes one."""
        until = max(until, time.monotonic() + _SHORTEST_TURN)
        while self.returncode is None and self._debugger.serve(until - time.monotonic()) and time.monotonic() < until:
            pass
        if self.returncode is not None:
            self._debugger.leave()
        return True

    def has_work(self) -> bool:
        return self.returncode is not None and bool(self._debugger.processes)

    def watches(self, pid: int) -> bool:
        return pid in self._debugger.processes

    def has_received(self, number: int, since: float) -> bool:
        return False

    def look_at(self, pid: int) -> None:
        pass

    def before_killing(self, pids: list[int]) -> None:
        stalled = [process for pid in pids if (process := self._debugger.processes.get(pid))]
        for process in stalled:  # all first, so that no stack shows a reaction to another's end
            for thread in process.threads.values():
                calls.suspend(thread)
        for process in stalled:
            if process.looks_like_launcher and any(other.parent is process for other in stalled):
                del self._context.endings.stalls[process.pid]
                continue
            with self._context.guard("examining a hang"):
                self._deaths.stalled(process)
                if self._deaths.dump_file(process).exists() and ask_for_dump(process.handle):
                    self._dumping.add(process)
        deadline = time.monotonic() + _DUMP_PATIENCE
        while self._dumping and time.monotonic() < deadline:
            self._debugger.serve(0.05)
        self._dumping.clear()

    def started(self, process: Process) -> None:
        with self._context.guard("noting a new process"):
            self._deaths.forget_namesake(process)

    def faulted(self, process: Process, thread: int, record: calls.ExceptionRecord) -> None:
        with self._context.guard("examining a death"):
            self._deaths.faulted(process, thread, record)

    def exiting(self, process: Process, thread: int, status: int) -> None:
        if process in self._dumping:
            self._dumping.remove(process)
            calls.suspend(process.threads[thread])
            return
        with self._context.guard("judging an exit"):
            self._context.sampler.last_look(process.pid, process.pid)
            self._deaths.exiting(process, thread, status)

    def ended(self, process: Process, status: int) -> None:
        self._dumping.discard(process)
        with self._context.guard("recording a death"):
            self._deaths.conclude(process, status)


def ask_for_dump(process: int) -> bool:
    """Windows cannot send a hung Python a signal, but it can start a thread there that raises one.

    faulthandler answers SIGABRT, and then runs into the exit trap. Returns whether it was asked.
    """
    runtime = next((m for m in calls.modules_of(process) if base_name(m.path).lower() == "ucrtbase.dll"), None)
    if runtime is None or (address := exports_of(process, runtime).get("raise")) is None:
        return False
    try:
        calls.start_thread(process, address, signal.SIGABRT)
    except OSError:
        return False
    return True
