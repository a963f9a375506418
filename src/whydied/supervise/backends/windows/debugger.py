"""Follows a tree of processes through their debug events, and lets each go on as if it had no debugger."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PureWindowsPath
from typing import Protocol

from whydied.supervise.backends.windows import calls, exit_trap
from whydied.supervise.backends.windows.exceptions import BREAKPOINT, BREAKPOINT_32_BIT, FOR_DEBUGGERS


class Process:
    """A process that is being debugged. Windows closes its handles for us when it ends."""

    def __init__(self, pid: int, handle: int, parent: "Process | None") -> None:
        self.pid, self.handle, self.parent = pid, handle, parent
        self.born = time.time()
        self.program = calls.program_of(handle)
        self.threads: dict[int, int] = {}
        """Handles by id, oldest first."""
        self.trap = exit_trap.ExitTrap(handle)
        self.awaited = {BREAKPOINT, BREAKPOINT_32_BIT}
        """The loader stops once at each of these, for a debugger's sake."""
        self.statuses_below: set[int] = set()
        """Those that its children ended with, and that it may pass on."""

    def ancestors(self) -> Iterator["Process"]:
        process = self.parent
        while process is not None:
            yield process
            process = process.parent

    @property
    def looks_like_launcher(self) -> bool:
        """A venv's python.exe, a script's .exe and py.exe only start the real Python, and wait for it."""
        program = PureWindowsPath(self.program.lower())
        return program.parent.name == "scripts" or program.name == "py.exe"


class Listener(Protocol):
    """Hears of a process while it stands still."""

    def started(self, process: Process) -> None: ...

    def faulted(self, process: Process, thread: int, record: calls.ExceptionRecord) -> None:
        """No handler has taken the exception, so it will end the process."""

    def exiting(self, process: Process, thread: int, status: int) -> None: ...

    def ended(self, process: Process, status: int) -> None: ...


class Debugger:
    """Only the thread that started the command may use it. If that thread ends first, Windows ends the tree."""

    def __init__(self, pid: int, listener: Listener) -> None:
        self._root, self._listener = pid, listener
        self._is_leaving = False
        self.processes: dict[int, Process] = {}
        self.status: int | None = None

    def serve(self, seconds: float) -> bool:
        """Deal with the next event. Returns whether there was one in that time."""
        event = calls.next_event(seconds)
        if event is None:
            return False
        handled = event.kind != calls.EXCEPTION
        try:
            handled = self._dispatch(event)
        finally:
            calls.resume(event, handled=handled)
        return True

    def leave(self) -> None:
        """Let what outlives the command run on by itself."""
        self._is_leaving = True
        for process in self.processes.values():
            process.trap.remove()
        deadline = time.monotonic() + 1
        while self.processes and self.serve(0.02) and time.monotonic() < deadline:
            pass  # a thread may have run into its trap already
        for pid in self.processes:
            calls.detach(pid)
        self.processes.clear()

    def _dispatch(self, event: calls.DebugEvent) -> bool:
        if event.kind in (calls.PROCESS_CREATED, calls.LIBRARY_LOADED) and event.handle:
            calls.close(event.handle)  # or the file could not be deleted
        if event.kind == calls.PROCESS_CREATED:
            self._adopt(event)
        elif (process := self.processes.get(event.pid)) is None:
            return bool(event.kind != calls.EXCEPTION)
        elif event.kind == calls.THREAD_CREATED:
            process.threads[event.thread] = event.handle
        elif event.kind == calls.THREAD_EXITED:
            process.threads.pop(event.thread, None)
        elif event.kind == calls.PROCESS_EXITED:
            self._end(process, event.status)
        elif event.kind == calls.EXCEPTION:
            return self._is_ours(process, event)
        return True

    def _adopt(self, event: calls.DebugEvent) -> None:
        parent = self.processes.get(calls.parent_of(event.created.process))
        process = self.processes[event.pid] = Process(event.pid, event.created.process, parent)
        process.threads[event.thread] = event.created.thread
        self._listener.started(process)

    def _end(self, process: Process, status: int) -> None:
        del self.processes[process.pid]
        if process.parent is not None:
            process.parent.statuses_below.add(status)
        if process.pid == self._root and self.status is None:
            self.status = status
        self._listener.ended(process, status)

    def _is_ours(self, process: Process, event: calls.DebugEvent) -> bool:
        """Whether the exception exists only because of us. Any other goes to the program's handlers."""
        record = event.raised.record
        if not event.raised.is_first_chance:
            self._listener.faulted(process, event.thread, record)
            return False
        if record.code == BREAKPOINT and record.address == exit_trap.ADDRESS:
            with suppress(OSError):  # it has just been killed
                self._listener.exiting(process, event.thread, process.trap.step_back(process.threads[event.thread]))
            return True
        if record.code in process.awaited:
            process.awaited.remove(record.code)
            if record.code == BREAKPOINT and not self._is_leaving:
                process.trap.set()
            return True
        return record.code in FOR_DEBUGGERS
