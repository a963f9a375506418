"""Follows a process tree with ptrace, and holds a dying process still while a listener looks at it."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from whydied.stacks.registers import Registers
from whydied.supervise import procfs
from whydied.supervise.backends.ptrace import calls as ptrace
from whydied.supervise.backends.ptrace.calls import Siginfo, StopEvent
from whydied.supervise.backends.ptrace.waits import Waits

HOLD_PATIENCE = 0.25
"""Seconds without news after which we stop waiting for a dying process's other threads.

Some never report: a SIGKILL that follows a fault can turn the leader into a zombie silently, and before
Linux 5.16 the thread that dumps core waits for the very threads that we hold.
"""
_LONGEST_HOLD = 10.0
"""Seconds, when one of them only waits for its turn on a busy machine."""
_PAUSE_PATIENCE = 1.0
_BACKLOG_PATIENCE = 2.0
"""Seconds more, when their news may be among the stops that we have yet to handle."""
_SENDER_MEMORY = 10.0
"""Seconds for which a pid is taken to mean the process that last had it."""

_JOB_STOPS = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_HARMLESS = {signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH, signal.SIGCONT, *_JOB_STOPS}


class Received(NamedTuple):
    """A signal on its way to a thread. It may yet be handled."""

    time: float
    info: Siginfo
    registers: Registers
    sender_command: tuple[str, ...]
    sender_in_run: bool


class Process(Struct, eq=False):
    """What the tracer knows of one process."""

    pid: int
    parent: "Process | None"
    command: tuple[str, ...]
    born: float = field(default_factory=time.time)
    threads: set[int] = field(default_factory=set)
    """Those that have not begun to exit."""
    signals: dict[int, deque[Received]] = field(default_factory=dict)
    """The last few of each thread."""
    held: dict[int, Registers] = field(default_factory=dict)
    let_go: dict[int, Registers] = field(default_factory=dict)
    """Threads that left before we could know why. Their stacks are still in memory."""
    missed: set[int] = field(default_factory=set)
    """Threads that ended without a stop."""
    status: int | None = None
    """The wait status that it is dying with."""
    last_held: float = 0.0
    forker: int | None = None
    """The parent's thread that started it, and that gets its SIGCHLD."""
    forked: bool = True
    starts_threads: bool = False
    sanitized: bool = False
    leaving: bool = False

    def ancestors(self) -> Iterator["Process"]:
        process = self.parent
        while process is not None:
            yield process
            process = process.parent

    def is_worth_waiting_for(self, now: float) -> bool:
        """Whether more of its threads may yet stop on their way out."""
        silence = now - self.last_held
        return silence < HOLD_PATIENCE or (
            silence < _LONGEST_HOLD and any(procfs.waits_for_its_turn(thread) for thread in self.threads)
        )


class Listener(Protocol):
    """Receives the tracer's events. No method may raise."""

    def executed(self, process: Process) -> None:
        """The process is stopped before the first instruction of a new program."""

    def thread_started(self, process: Process, creator: int, thread: int) -> None:
        """The creator is stopped in its call."""

    def thread_ended(self, process: Process, thread: int) -> None: ...

    def interrupting_itself(self, process: Process, thread: int, received: Received) -> None:
        """The thread is stopped with a SIGINT from its own process."""

    def should_hold(self, process: Process, status: int, thread: int) -> bool | None:
        """Asked once, when the first thread stops on its way out."""

    def dying(self, process: Process) -> None:
        """Its memory and descriptors are still there, and `held` has the threads that stopped in time."""

    def ended(self, process: Process, status: int) -> None: ...


class Tracer:
    """Handles every ptrace stop in the command's tree, and tells its listener of those that matter."""

    def __init__(self, pid: int, command: tuple[str, ...], listener: Listener) -> None:
        ptrace.seize(pid)
        self.root = Process(pid, None, command, threads={pid})
        self.status: int | None = None
        """The root's wait status, once it has ended."""
        self.processes = {pid: self.root}
        self.dying: set[Process] = set()
        self._owners = {pid: self.root}
        self._unstarted: set[int] = set()
        """Threads that have yet to make their first stop."""
        self._departed: deque[tuple[float, Process]] = deque(maxlen=256)
        self._listener = listener
        self._postponed: list[tuple[float, int, Process]] = []
        self._waits = Waits()
        self._pausing: Process | None = None
        self._paused: dict[int, int] = {}
        """The signal that each thread is to get when it goes on."""

    def serve(self, until: float) -> bool:
        """Handle the stops that are waiting. Returns whether more may be."""
        now = time.monotonic()
        while busy := self._serve_one():
            if time.monotonic() > until:
                break
        overdue = now - _BACKLOG_PATIENCE if busy else now
        for process in [p for p in self.dying if not p.is_worth_waiting_for(overdue)]:
            self._release(process)
        if self._postponed:
            self._resume_postponed(now)
        return busy

    def leave(self, process: Process) -> None:
        """Stop tracing a process and what it starts from now on. Each thread is let go at its next stop."""
        process.leaving = True
        self._interrupt(process)

    @contextmanager
    def pause(self, process: Process) -> Iterator[dict[int, Registers]]:
        """Keep a live process still. Gives the threads that stopped in time."""
        self._pausing, deadline = process, time.monotonic() + _PAUSE_PATIENCE
        try:
            self._interrupt(process)
            while process.threads - self._paused.keys() and time.monotonic() < deadline:
                if not self._serve_one():
                    time.sleep(0.001)
            stopped = {}
            for thread in process.threads & self._paused.keys():
                with suppress(ProcessLookupError):
                    stopped[thread] = ptrace.registers(thread)
            yield stopped
        finally:
            paused, self._pausing, self._paused = self._paused, None, {}
            for thread, number in paused.items():
                with suppress(ProcessLookupError):
                    self._resume(process, thread, number)

    def _interrupt(self, process: Process) -> None:
        for thread in process.threads:
            self._waits.foresee(thread)
            with suppress(OSError):
                ptrace.interrupt(thread)

    def _serve_one(self) -> bool:
        try:
            thread, status = os.waitpid(-1, os.WNOHANG | ptrace.WAIT_ALL)
        except ChildProcessError:
            return False
        if thread == 0:
            return False
        if not os.WIFSTOPPED(status):
            self._reaped(thread, status)
            return True
        try:
            self._stopped(thread, status >> 16, os.WSTOPSIG(status))
        except ProcessLookupError:
            pass  # killed while stopped; it will be reported again
        except Exception:
            self._waits.forget(thread)
            is_signal = not status >> 16 and os.WSTOPSIG(status) != ptrace.AT_CALL
            with suppress(OSError):
                ptrace.resume(thread, os.WSTOPSIG(status) if is_signal else 0)
            raise
        return True

    def _stopped(self, thread: int, event: int, number: int) -> None:
        # A new thread can report before the one that made it does.
        process = self._owners.get(thread) or self._find_owner(thread)
        is_first = thread in self._unstarted
        self._unstarted.discard(thread)
        if process is None:
            ptrace.resume(thread, 0 if event else number)
        elif event == StopEvent.EXIT:
            self._exiting(process, thread)
        elif event == StopEvent.STOP and number in _JOB_STOPS and not process.leaving:
            ptrace.confirm_stop(thread)
            ptrace.listen(thread)
        elif event == StopEvent.EXEC:
            self._executed(process)
        elif event == StopEvent.STOP:
            if not is_first:
                self._waits.woken(process.pid, thread, 0)
            self._resume(process, thread)
        elif event:
            child = ptrace.event_message(thread)
            ptrace.confirm_stop(thread)  # or the message was its exit status
            self._spawned(process, thread, child, event)
            self._resume(process, thread)
        elif number == ptrace.AT_CALL:
            self._waits.at_call(thread)
            self._resume(process, thread)
        else:
            self._waits.woken(process.pid, thread, number)
            if number not in _HARMLESS:
                self._note_signal(process, thread, number)
            self._resume(process, thread, number)

    def _resume(self, process: Process, thread: int, number: int = 0) -> None:
        if process is self._pausing:
            self._paused[thread] = number
            return
        ptrace.confirm_stop(thread)
        if not process.leaving:
            (ptrace.resume_until_call if self._waits.follows(thread) else ptrace.resume)(thread, number)
            return
        ptrace.detach(thread, number)
        self._forget(process, thread)
        if not process.threads:
            self.processes.pop(process.pid, None)

    def _spawned(self, parent: Process, creator: int, child: int, event: int) -> None:
        if child not in self._owners:
            if event == StopEvent.CLONE and ptrace.is_thread_of(parent.pid, child):
                self._add_thread(parent, child)
            else:
                self._adopt(child, parent)
        if child in parent.threads:
            parent.starts_threads = True
            self._listener.thread_started(parent, creator, child)
        elif process := self.processes.get(child):
            process.forker = creator

    def _find_owner(self, thread: int) -> Process | None:
        """Reading its status costs as much as all the rest of a short thread, so try the likely processes first."""
        for process in self.processes.values():
            if process.starts_threads and ptrace.is_thread_of(process.pid, thread):
                return self._add_thread(process, thread)
        return self._adopt(thread)

    def _adopt(self, thread: int, parent: Process | None = None) -> Process | None:
        status = procfs.status(thread)
        if not status or (parent is not None and status.get("TracerPid") == "0"):
            return None  # it has come and gone already
        pid = int(status["Tgid"])
        if pid not in self.processes:
            parent = parent or self.processes.get(int(status["PPid"]))
            self.processes[pid] = Process(pid, parent, parent.command if parent else ())
        return self._add_thread(self.processes[pid], thread)

    def _add_thread(self, process: Process, thread: int) -> Process:
        self._owners[thread] = process
        self._unstarted.add(thread)
        process.threads.add(thread)
        return process

    def _executed(self, process: Process) -> None:
        # Whichever thread called exec has taken the leader's id, and the others are gone.
        for thread in process.threads - {process.pid}:
            self._forget(process, thread)
        process.threads, process.status, process.forked = {process.pid}, None, False
        process.signals.clear()
        process.let_go.clear()
        process.missed.clear()
        self._waits.forget(process.pid)
        process.command = procfs.command(process.pid)
        self._listener.executed(process)
        if process.leaving:  # a debugger must not start before its target is free
            self._postponed.append((time.monotonic() + 1, process.pid, process))
        else:
            ptrace.resume(process.pid)

    def _resume_postponed(self, now: float) -> None:
        waiting = {process for _, _, process in self._postponed}
        if self._postponed[0][0] < now or all(p in waiting for p in self.processes.values() if p.leaving):
            postponed, self._postponed = self._postponed, []
            for _, thread, process in postponed:
                with suppress(ProcessLookupError):
                    self._resume(process, thread)

    def _note_signal(self, process: Process, thread: int, number: int) -> None:
        info = ptrace.siginfo(thread)
        if info.number != number:  # it has been killed since, and this describes its exit stop
            raise ProcessLookupError
        sender = None if info.from_kernel else self._sender(info.sender)
        command = sender.command if sender else () if info.from_kernel else procfs.command(info.sender)
        received = Received(time.time(), info, ptrace.registers(thread), command, sender is not None)
        process.signals.setdefault(thread, deque(maxlen=6)).append(received)
        if sender is process and info.number == signal.SIGINT:
            self._listener.interrupting_itself(process, thread, received)

    def _sender(self, pid: int) -> Process | None:
        """A `kill` may have ended by the time that its signal arrives."""
        recent = time.monotonic() - _SENDER_MEMORY
        departed = (process for ended, process in reversed(self._departed) if process.pid == pid and ended > recent)
        return self.processes.get(pid) or next(departed, None)

    def _exiting(self, process: Process, thread: int) -> None:
        registers = ptrace.registers(thread)
        process.threads.discard(thread)
        if not process.threads and process.forker in self._owners:
            self._waits.foresee(process.forker)
        if process.status is None:
            status = ptrace.event_message(thread)
            # When one thread calls exit, another that goes down with it may be the first to report.
            follows_an_exit = status != 0 and not registers.ends_thread
            if os.WIFSIGNALED(status) or registers.ends_process or follows_an_exit:
                process.status = status
                if self._listener.should_hold(process, status, thread):
                    self.dying.add(process)
        if process not in self.dying:
            if process.status is None and registers.ends_thread:
                process.signals.pop(thread, None)
                self._listener.thread_ended(process, thread)
            elif process.status is None:  # it goes down with an exit(0), or with an exec, which would wait for it
                process.let_go[thread] = registers
            ptrace.resume(thread)
            return
        process.held[thread] = registers
        process.last_held = time.monotonic()
        if not process.threads:
            self._release(process)

    def _release(self, process: Process) -> None:
        self.dying.discard(process)
        self._listener.dying(process)
        for thread in process.held:
            with suppress(ProcessLookupError):
                ptrace.resume(thread)
        process.held.clear()

    def _reaped(self, thread: int, status: int) -> None:
        if thread == self.root.pid and self.status is None:
            self.status = status
        process = self._owners.get(thread)
        if process is None:
            return
        if thread in process.threads:
            process.missed.add(thread)
        self._forget(process, thread)
        if registers := process.held.pop(thread, None):  # a SIGKILL took it from us
            process.let_go[thread] = registers
        if thread == process.pid:  # the leader is reported last
            self.dying.discard(process)
            self.processes.pop(thread, None)
            self._departed.append((time.monotonic(), process))
            self._listener.ended(process, status)
        elif process in self.dying and not process.threads:
            self._release(process)

    def _forget(self, process: Process, thread: int) -> None:
        self._owners.pop(thread, None)
        self._unstarted.discard(thread)
        self._waits.forget(thread)
        process.threads.discard(thread)
