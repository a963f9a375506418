"""Examines a debugged process as it dies, and records what it finds."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose.frames import collapse_recursion
from whydied.model.run import Ending, Stacks
from whydied.model.signals import SANITIZER_VERDICT
from whydied.model.stack import Thread
from whydied.probe.protocol import DUMP_FILE, STDERR_FILE
from whydied.read.crash.faulthandler import read_dump
from whydied.stacks.merge import merge
from whydied.stacks.source import Sources
from whydied.supervise.backends.left_behind import final_dump, with_captured_words
from whydied.supervise.backends.windows import calls
from whydied.supervise.backends.windows.debugger import Process
from whydied.supervise.backends.windows.exceptions import CONTROL_C_EXIT, Fault, is_failure_of_the_system
from whydied.supervise.backends.windows.reader import Reading, Request, read_process
from whydied.supervise.context import Context
from whydied.supervise.output.last_words import file_tail

_STACKS_PER_CHILD_PROGRAM = 20
"""A fuzzer or a respawning pool can crash children without end, and each stack costs a process."""
_KEPT_MINIDUMPS = 5


class _Examined(NamedTuple):
    ending: Ending
    reading: Reading


class DebuggedCapture:
    """Looks at a process while it stands still, and records its `Ending` and `Stacks` once its status is known."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._examined: dict[Process, _Examined] = {}
        self._fallen: set[Process] = set()
        self._ended: set[int] = set()
        self._crashes: Counter[str] = Counter()
        self._minidumps = 0

    def dump_file(self, process: Process) -> Path:
        return self._context.scratch / DUMP_FILE.format(pid=process.pid)

    def forget_namesake(self, process: Process) -> None:
        """Windows soon uses a pid again. Its last holder's files were still open when we heard of its end."""
        if process.pid in self._ended:
            captures = self._context.scratch.glob(STDERR_FILE.format(pid=process.pid, number="*"))
            for path in (self.dump_file(process), *captures):
                with suppress(OSError):
                    path.unlink()

    def faulted(self, process: Process, thread: int, record: calls.ExceptionRecord) -> None:
        if process in self._examined:  # a second thread, or a library that faults as it is unloaded
            return
        fault = Fault(record.code, tuple(record.parameters[: record.count]))
        is_committed = fault.address is not None and calls.is_committed(process.handle, fault.address)
        dump = final_dump(file_tail(self.dump_file(process)), fault.code)
        ending = replace(self._describe(process, dump), signal=fault.signal)
        self._examine(process, thread, replace(ending, delivery=fault.delivery(is_committed=is_committed)), record)

    def exiting(self, process: Process, thread: int, status: int) -> None:
        if process in self._examined:
            return
        dump = final_dump(file_tail(self.dump_file(process)), status)
        signal = read_dump(dump).signal if status else None  # the C runtime answers each signal with status 3
        if signal or self._is_unfinished(process):
            self._examine(process, thread, replace(self._describe(process, dump), signal=signal), None)

    def stalled(self, process: Process) -> None:
        """The process's threads have been suspended."""
        if process.threads and process not in self._examined:
            self._examine(process, next(iter(process.threads)), self._describe(process, ""), None)

    def conclude(self, process: Process, status: int) -> None:
        context = self._context
        self._ended.add(process.pid)
        journal, everything = context.journals.refresh(process.pid), file_tail(self.dump_file(process))
        examined = self._examined.pop(process, None) or self._unexamined(process, status)
        if examined is not None:
            ending, reading = examined
            if process.pid in context.endings.stalls:  # the headline is of the signal that we raised
                dump = final_dump(everything, status).partition("\n")[2]
                ending, everything = replace(ending, signal="SIGKILL", dump=dump), ""
            self._record(process, ending, reading, status)
        if everything and journal is not None and journal.silenced_faulthandler:
            context.relay.flush()
            with suppress(OSError):
                print(everything, end="", file=sys.stderr, flush=True)
        context.journals.retire(process.pid, keep=examined is not None)

    def _record(self, process: Process, ending: Ending, reading: Reading, status: int) -> None:
        threads = merged(reading.threads, ending.dump)
        innermost = [frame.function for thread in threads[:1] for frame in thread.stack[:8]]
        signal = ending.signal or ("SIGABRT" if "abort" in innermost else None)
        self._fallen.add(process)
        if self._context.journals.is_runner(process.pid):
            with suppress(OSError):
                calls.open_process(process.pid)  # never closed, so that no later runner gets the pid that names it
        self._context.endings.add(replace(ending, signal=signal, exit_code=None if signal else status))
        self._context.recorder.add(
            Stacks(
                time=time.time(), ending=ending.id, executable=process.program, threads=threads, problem=reading.problem
            )
        )

    def _unexamined(self, process: Process, status: int) -> _Examined | None:
        """An end that gave us no chance to look, if it may be a death."""
        is_own_failure = is_failure_of_the_system(status) and status not in process.statuses_below
        if not (is_own_failure or self._is_unfinished(process) or process.pid in self._context.endings.stalls):
            return None
        was_terminated = process.trap.is_set and not is_failure_of_the_system(status)
        has_fallen_with_another = any(above in self._fallen or above in self._examined for above in process.ancestors())
        if was_terminated and has_fallen_with_another and process.pid not in self._context.endings.stalls:
            return None
        ending = self._describe(process, final_dump(file_tail(self.dump_file(process)), status))
        if status == CONTROL_C_EXIT:
            return _Examined(replace(ending, signal="SIGINT"), Reading())
        if was_terminated and not SANITIZER_VERDICT.search(ending.last_words):
            problem = f"TerminateProcess ended it at once, with status {status}"
            return _Examined(replace(ending, signal="SIGTERM"), Reading(problem=problem))
        return _Examined(ending, Reading(problem="it was gone before it could be examined"))

    def _is_unfinished(self, process: Process) -> bool:
        journal = self._context.journals.refresh(process.pid)
        return journal is not None and journal.unfinished()

    def _describe(self, process: Process, dump: str) -> Ending:
        journal = self._context.journals.refresh(process.pid)
        ending = Ending(
            time=time.time(),
            id=self._context.endings.next_id(),
            pid=process.pid,
            ancestors=tuple(ancestor.pid for ancestor in process.ancestors()),
            born=process.born,
            command=tuple(journal.command) if journal else _command_of(process),
            dump=dump,
        )
        is_closing = journal is not None and journal.position().phase == "shutdown"
        return with_captured_words(self._context, ending, is_closing=is_closing)

    def _examine(self, process: Process, thread: int, ending: Ending, record: calls.ExceptionRecord | None) -> None:
        context = self._context
        ending = replace(ending, libraries=tuple(sorted(module.path for module in calls.modules_of(process.handle))))
        if self._is_one_too_many(process):
            self._examined[process] = _Examined(ending, Reading(problem="too many children crashed in the same way"))
            return
        is_kept = context.spec.keep_core and self._minidumps < _KEPT_MINIDUMPS
        path = str(context.recorder.folder / f"core.{process.pid}.dmp") if is_kept else None
        threads = (thread, *(other for other in process.threads if other != thread))
        reading = read_process(Request(process.pid, threads, None if record is None else bytes(record), path))
        if path and reading.minidump_problem:
            context.warn(f"cannot keep {path} ({reading.minidump_problem}).")
        elif path:
            self._minidumps += 1
            ending = replace(ending, core=path)
        self._examined[process] = _Examined(ending, reading)

    def _is_one_too_many(self, process: Process) -> bool:
        """Counts this death too. The command itself and the runners always get their stacks."""
        if process.parent is None or self._context.journals.is_runner(process.pid):
            return False
        self._crashes[process.program] += 1
        return self._crashes[process.program] > _STACKS_PER_CHILD_PROGRAM


def _command_of(process: Process) -> tuple[str, ...]:
    import psutil

    with suppress(psutil.Error, OSError):
        return tuple(psutil.Process(process.pid).cmdline()) or (process.program,)
    return (process.program,)


def merged(native: Sequence[Thread], dump: str) -> tuple[Thread, ...]:
    """A dump does not say which call of the interpreter ran which frame, so all stand at the innermost."""
    python, sources = {thread.id: thread for thread in read_dump(dump).threads}, Sources()
    threads = []
    for thread in native:
        dumped = python.get(thread.id, Thread(thread.id))
        frames = merge(list(thread.stack), [list(dumped.stack)] if dumped.stack else [])
        threads.append(replace(dumped, stack=sources.with_code(collapse_recursion(frames))))
    return tuple(threads)
