"""Examines a traced process as it dies, and records what it finds."""

import os
import signal
import stat
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from whydied.model.journal import Journal
from whydied.model.limit import Limit
from whydied.model.run import Ending
from whydied.model.signals import CRASHES, SANITIZER_VERDICT, signal_name
from whydied.stacks.memory import Memory, mapping_at
from whydied.stacks.registers import Registers
from whydied.supervise import procfs
from whydied.supervise.backends.ptrace.origin import describe, find_origin
from whydied.supervise.backends.ptrace.tracer import Process, Received
from whydied.supervise.context import Context
from whydied.supervise.output.journals import Journals
from whydied.supervise.output.last_words import file_tail

if TYPE_CHECKING:
    from whydied.supervise.backends.ptrace.snapshots import Snapshots

_INTERRUPTS = 2
"""How many of one process's SIGINTs to itself are examined."""


class TracedCapture:
    """Decides whether to hold a process on its way out, examines it while it is held, and records its `Ending`."""

    def __init__(self, context: Context, snapshots: Callable[[], "Snapshots"]) -> None:
        self._context, self._snapshots = context, snapshots
        self._examined: dict[Process, Ending] = {}
        self._limits: dict[Process, tuple[Limit, ...]] = {}
        self._interrupted: Counter[Process] = Counter()
        self._is_cancelled = False

    def should_hold(self, process: Process, status: int, thread: int) -> bool:
        journal = self._context.journals.refresh(process.pid)
        if process.pid in self._context.endings.stalls:
            return True
        if status == signal.SIGTERM and self._is_cancelled:  # we have the stacks that matter, and little time
            return False
        if status == signal.SIGKILL and self._is_oom_kill(process, thread):
            if not self._context.gauges.shares_memory_with(process.pid):
                return True
            # Its memory is freed only when we let it go, and until then we can allocate none ourselves.
            self._examined[process] = self._ending_with_words(process, thread)
            return False
        if os.WIFSIGNALED(status):
            return _signal_may_be_death(process, os.WTERMSIG(status), journal, self._context.journals)
        return _exit_may_be_death(process, status, journal)

    def _is_oom_kill(self, process: Process, thread: int) -> bool:
        """Keeps the limits that it reads, for the ending."""
        limits = self._limits[process] = self._context.gauges.at_death(process.pid, thread, killed=True)
        return any(limit.resource == "memory" and limit.hit for limit in limits)

    def examine(self, process: Process) -> None:
        assert process.status is not None
        fatal = os.WTERMSIG(process.status) if os.WIFSIGNALED(process.status) else None
        # It is no use asking through the leader if that thread has already gone.
        live_thread = next(iter(process.held), process.pid)
        if process not in self._limits:
            self._limits[process] = self._context.gauges.at_death(process.pid, live_thread, killed=False)
        ending = self._examined[process] = self._ending_with_words(process, live_thread)
        try:
            memory = Memory(live_thread)
        except OSError as error:
            self._snapshots().give_up(ending, f"its memory could not be read ({error.strerror})")
            return
        with memory:
            origin = find_origin(process, fatal, memory)
            if origin is not None:
                self._examined[process] = ending = replace(ending, delivery=describe(origin[1], memory))
            if origin or not self._is_ordinary_exit(process, ending):
                self._examined[process] = self._snapshots().take(
                    process, ending, origin, memory, process.let_go | process.held
                )
            else:
                del self._examined[process]

    def _is_ordinary_exit(self, process: Process, ending: Ending) -> bool:
        if os.WIFSIGNALED(process.status or 0) or SANITIZER_VERDICT.search(ending.last_words):
            return False
        return not _may_be_unfinished(process, self._context.journals.refresh(process.pid))

    def examine_interrupt(self, process: Process, thread: int, received: Received) -> None:
        """OpenBLAS gives up by raising SIGINT, which then passes for Ctrl-C. Look while the caller is there."""
        with Memory(thread) as memory:
            if self._interrupted[process] >= _INTERRUPTS or _called_by_interpreter(received, memory):
                return
            self._interrupted[process] += 1
            if procfs.ignores(process.pid, signal.SIGINT):
                self._context.warn(
                    f"native code in process {process.pid} gave up by raising SIGINT, which is ignored there, as in a "
                    "job started with &. It may now hang, and --hang-timeout would end it."
                )
            ending = replace(
                self._ending_with_words(process, thread),
                signal="SIGINT",
                self_interrupted=True,
                delivery=describe(received, memory),
                limits=self._context.gauges.at_death(process.pid, thread, killed=False),
            )
            self._context.endings.add(self._snapshots().take(process, ending, (thread, received), memory, {}))

    def examine_cancelled(self, process: Process, stopped: dict[int, Registers]) -> None:
        """Look before SIGINT unwinds the test, and while there is time to read the stacks."""
        live_thread = process.pid if process.pid in stopped else next(iter(stopped))
        ending = self._ending_with_words(process, live_thread)
        with Memory(live_thread) as memory:
            ending = replace(ending, signal="SIGINT", cancelled=True)
            self._context.endings.add(self._snapshots().take(process, ending, None, memory, stopped))
        self._is_cancelled = True

    def conclude(self, process: Process, status: int) -> bool:
        """Record the process's end if it may be a death."""
        ending, limits = self._examined.pop(process, None), self._limits.pop(process, None)
        interrupted = self._interrupted.pop(process, 0) > 0
        fatal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
        if ending is None:  # no thread stopped on its way out, or there was no reason to hold it
            journal = self._context.journals.refresh(process.pid)
            if fatal in (None, signal.SIGPIPE) and not (journal and journal.unfinished()):
                return interrupted
            ending = self._describe(process, fatal)
        elif ending.delivery is None and fatal is not None:
            ending = replace(ending, delivery=self._describe(process, fatal).delivery)
        if limits is None and fatal == signal.SIGKILL:
            limits = self._context.gauges.at_death(process.pid, process.pid, killed=True)
        ending = replace(ending, limits=limits or ())
        exit_code = None if fatal else os.WEXITSTATUS(status)
        self._context.endings.add(replace(ending, signal=signal_name(fatal) if fatal else None, exit_code=exit_code))
        return True

    def _describe(self, process: Process, fatal: int | None) -> Ending:
        origin = find_origin(process, fatal, None) if fatal else None
        return Ending(
            time=time.time(),
            id=self._context.endings.next_id(),
            pid=process.pid,
            ancestors=tuple(ancestor.pid for ancestor in process.ancestors()),
            born=process.born,
            command=process.command,
            forked=process.forked,
            delivery=describe(origin[1], None) if origin else None,
        )

    def _ending_with_words(self, process: Process, thread: int) -> Ending:
        return with_last_words(self._context, self._describe(process, None), process, thread)


def _called_by_interpreter(received: Received, memory: Memory) -> bool:
    """A glance that spares tests of signal handling a core each: whose is the nearest return address?"""
    from whydied.diagnose.frames import is_interpreter_module, is_system_module

    for address in memoryview(memory.read(received.registers.sp, 512)).cast("Q"):
        code = mapping_at(memory.mappings, address)
        if code and "x" in code.permissions and not is_system_module(code.path):
            return is_interpreter_module(code.path)
    return False


def with_last_words(context: Context, ending: Ending, process: Process, thread: int) -> Ending:
    """Finds a stopped process's last words by where its stderr leads."""
    try:
        stderr = os.stat(f"/proc/{thread}/fd/2")
    except OSError:
        return context.endings.with_last_words(ending, None)
    if stat.S_ISREG(stderr.st_mode):
        words = file_tail(f"/proc/{thread}/fd/2")
        if not words.strip() and os.WIFEXITED(process.status or 0):  # Fortran and BLAS complain on stdout
            words = file_tail(f"/proc/{thread}/fd/1")
        return context.endings.with_last_words(ending, words)
    if context.relay.is_channel(stderr):
        return context.endings.with_last_words(ending, None)
    if _is_under_runner(process, context.journals) and not context.journals.is_runner(process.pid):
        return replace(ending, words_diverted=True)  # a pipe that the test reads
    if context.journals.is_runner(process.pid):
        time.sleep(0.05)  # as in `pytest 2>&1 | tee log`: give the words time to come round
    relayed = context.endings.with_last_words(ending, None)
    if not relayed.last_words.strip() and (copy := procfs.tee_file(stderr, ending.ancestors)):
        return replace(
            context.endings.with_last_words(ending, file_tail(copy)), shared_words=True
        )  # they left by stdout
    return replace(relayed, words_diverted=True)


def _exit_may_be_death(process: Process, status: int, journal: Journal | None) -> bool:
    handler_may_be_exiting = status != 0 and (_may_have_crashed(process) or process.sanitized)
    return handler_may_be_exiting or _may_be_unfinished(process, journal)


def _signal_may_be_death(process: Process, number: int, journal: Journal | None, journals: Journals) -> bool:
    is_crash = signal_name(number) in CRASHES
    follows_crash = number == signal.SIGKILL and _may_have_crashed(process)
    if is_crash or follows_crash:
        return True
    is_runner = bool(journal and journal.runner)
    if number == signal.SIGPIPE:  # the usual end of a child in a pipeline
        return is_runner and _may_be_unfinished(process, journal)
    return is_runner or not _is_under_runner(process, journals)  # a test may end its own children as it likes


def _may_be_unfinished(process: Process, journal: Journal | None) -> bool:
    return journal.unfinished() if journal else _is_unprobed_runner(process)


def _is_under_runner(process: Process, journals: Journals) -> bool:
    return any(journals.is_runner(ancestor.pid) for ancestor in process.ancestors())


def _may_have_crashed(process: Process) -> bool:
    return any(signal_name(r.info.number) in CRASHES for history in process.signals.values() for r in history)


def _is_unprobed_runner(process: Process) -> bool:
    """Under `python -I`, only the stack can tell whether an exit came in the middle of a test."""
    command = process.command
    is_python = bool(command) and os.path.basename(command[0]).startswith("python")
    names_runner = any(os.path.basename(word) in ("pytest", "unittest") for word in command[1:6])
    return is_python and names_runner and not process.forked
