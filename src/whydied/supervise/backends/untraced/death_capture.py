"""Pieces the deaths of untraced processes together from what they left."""

import os
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.model.journal import Journal
from whydied.model.limit import Limit
from whydied.model.run import Ending
from whydied.model.signals import SANITIZER_VERDICT, signal_name
from whydied.probe.protocol import DUMP_FILE, INTERRUPTED_FILE, STDERR_FILE
from whydied.read.exit_codes import ACCESS_VIOLATION
from whydied.supervise.backends.left_behind import final_dump, with_captured_words
from whydied.supervise.context import Context
from whydied.supervise.output.last_words import file_tail
from whydied.supervise.sampler import is_followed

KILLED = -9
_GET_INFO = 0xC040FF0B
_INFO = struct.Struct("=Q52xi")
"""struct pidfd_info: which fields are wanted or given, and at its end the wait status."""
_EXIT = 1 << 3


class UntracedCapture:
    """Joins what a process left behind to its status, which its parent's probe or the kernel gives, often later."""

    def __init__(self, context: Context, is_traced: Callable[[int], bool]) -> None:
        self._context, self._is_traced = context, is_traced
        self._awaiting_status: dict[int, tuple[Ending, bool]] = {}
        self._exits = Exits()
        self._concluded: set[int] = set()
        self._statuses: dict[int, tuple[Ending, int]] = {}

    def ended(self, pid: int, ancestors: tuple[int, ...], command: tuple[str, ...], returncode: int) -> None:
        """A status that the supervisor knows at first hand."""
        self._statuses[pid] = (self._ending(pid, ancestors, command), returncode)

    def poll(self, journals: list[Journal]) -> None:
        for journal in journals:
            self._collect_statuses(journal)
            if is_followed(journal) and not self._is_traced(journal.pid):  # a shell above it would tell us nothing
                self._exits.follow(journal.pid)
        statuses, self._statuses = self._statuses, {}
        for journal in self._context.journals.live() if statuses else journals:
            if not self._is_traced(journal.pid) and (journal.pid in statuses or not _is_alive(journal.pid)):
                self._examine(journal, statuses[journal.pid][1] if journal.pid in statuses else None)
        for pid, (reported, returncode) in statuses.items():
            self._exits.take(pid)
            ending, unfinished = self._awaiting_status.pop(pid, (None, False))
            if ending is None and returncode < 0 and pid not in self._concluded:
                reported = replace(reported, limits=self._limits(reported.pid, reported.ancestors, returncode))
                ending = reported if reported.ancestors else self._context.endings.with_last_words(reported, None)
            saved = self._context.scratch / STDERR_FILE.format(pid=pid, number=0)  # by its parent, at the time
            if ending is not None and saved.exists():
                ending = self._context.endings.with_last_words(ending, file_tail(saved))
                saved.unlink()
            if ending is not None:  # we may have noticed it only after its test had ended
                self._conclude(replace(ending, time=min(ending.time, reported.time)), returncode, unfinished)

    def finish(self) -> None:
        for _ in range(2):  # a parent that is found dead in one round may hold statuses for the next
            self.poll(self._context.journals.live())
        for ending, unfinished in self._awaiting_status.values():
            self._conclude(ending, self._exits.take(ending.pid), unfinished)
        self._awaiting_status.clear()

    def _collect_statuses(self, parent: Journal) -> None:
        for reaped_at, pid, returncode in parent.reaped:
            reported = self._ending(pid, (parent.pid, *parent.ancestors), ())
            self._statuses[pid] = (replace(reported, time=reaped_at), returncode)
        parent.reaped.clear()

    def _ending(self, pid: int, ancestors: tuple[int, ...], command: tuple[str, ...]) -> Ending:
        return Ending(
            time=time.time(), id=self._context.endings.next_id(), pid=pid, ancestors=ancestors, command=command
        )

    def _examine(self, journal: Journal, returncode: int | None) -> None:
        context, killed = self._context, (returncode or 0) < 0
        context.journals.refresh(journal.pid)
        self._collect_statuses(journal)
        dump_file = context.scratch / DUMP_FILE.format(pid=journal.pid)
        captures = sorted(
            context.scratch.glob(STDERR_FILE.format(pid=journal.pid, number="*")), key=lambda path: int(path.suffix[1:])
        )
        dump = file_tail(dump_file)
        failed_near_root = bool(returncode) and len(journal.ancestors) == 1
        status_is_due = returncode is None and journal.ancestors == [os.getpid()]  # it ended between two looks
        eventful = bool(dump or killed or journal.runner or failed_near_root or status_is_due)
        if eventful:
            ending = self._ending(journal.pid, tuple(journal.ancestors), tuple(journal.command))
            died = _time_of_death(dump_file, journal) if dump else ending.time
            ending = replace(ending, time=min(died, ending.time), born=journal.start, dump=dump)
            if journal.interrupted is not None:  # diagnosis tells a library's interrupt from a user's
                captured = file_tail(context.scratch / INTERRUPTED_FILE.format(pid=journal.pid)) or None
                interrupt = context.endings.with_last_words(ending, captured, since=journal.start)
                interrupt = replace(interrupt, time=journal.interrupted)
                interrupt = replace(interrupt, limits=self._limits(journal.pid, (), None), id=context.endings.next_id())
                context.endings.add(replace(interrupt, signal="SIGINT", self_interrupted=True))
            if killed or journal.unfinished() or dump:
                ending = replace(ending, limits=self._limits(journal.pid, ending.ancestors, None))
            ending = with_captured_words(context, ending, is_closing=journal.position().phase == "shutdown")
            self._awaiting_status[journal.pid] = ending, journal.unfinished()
        else:
            self._exits.take(journal.pid)
        if dump and journal.silenced_faulthandler:
            context.relay.flush()
            with suppress(OSError):
                print(dump, end="", file=sys.stderr, flush=True)
        for path in [dump_file, *captures]:
            with suppress(OSError):
                path.unlink()
        context.journals.retire(journal.pid, keep=eventful)

    def _limits(self, pid: int, ancestors: tuple[int, ...], returncode: int | None) -> tuple[Limit, ...]:
        return self._context.gauges.after_death([pid, *ancestors], killed=returncode == KILLED)

    def _conclude(self, ending: Ending, returncode: int | None, unfinished: bool) -> None:
        if os.name == "nt":
            ending = replace(ending, dump=final_dump(ending.dump, returncode))
        signal = _fatal_signal(returncode, ending.dump)
        is_windows_crash = returncode is not None and returncode >= 0x80000000
        may_be_oom = signal == "SIGKILL" or (signal is None and returncode is None and unfinished)
        if may_be_oom and not any(limit.hit and limit.resource == "memory" for limit in ending.limits):
            after = self._limits(ending.pid, ending.ancestors, KILLED)
            ending = replace(ending, limits=(*ending.limits, *(each for each in after if each.hit)))
        unfinished |= bool(returncode and SANITIZER_VERDICT.search(ending.last_words))
        if signal or unfinished or is_windows_crash or ending.pid in self._context.endings.stalls:
            if ending.pid in self._context.endings.stalls:  # its parent will report it again
                self._concluded.add(ending.pid)
            self._context.endings.add(replace(ending, signal=signal, exit_code=None if signal else returncode))


def _fatal_signal(returncode: int | None, dump: str) -> str | None:
    if returncode is not None and returncode < 0:
        return signal_name(-returncode)
    if returncode == ACCESS_VIOLATION:
        return "SIGSEGV"
    status_cannot_tell = returncode is None or (os.name == "nt" and returncode != 0)
    if not status_cannot_tell:
        return None
    from whydied.read.crash.faulthandler import read_dump

    return read_dump(dump).signal


def _time_of_death(dump: Path, journal: Journal) -> float:
    """A file's time lags by a clock tick or more, so it can even precede what the process last wrote elsewhere."""
    alive = max([journal.start, journal.last_entry, *(when for when, _ in journal.forks[-1:])])
    return max(dump.stat().st_mtime + 0.004, alive + 1e-6)


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        # A main thread that has exited makes its process look like a zombie.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return True


class Exits:
    """Holds a pidfd for each followed process, to ask for its status once it has gone. Linux tells from 6.15 on."""

    def __init__(self) -> None:
        self._descriptors: dict[int, int | None] = {}

    def follow(self, pid: int) -> None:
        """While it lives."""
        if pid not in self._descriptors:
            self._descriptors[pid] = None
            with suppress(AttributeError, OSError):
                self._descriptors[pid] = os.pidfd_open(pid)

    def take(self, pid: int) -> int | None:
        """The process's return code, if its parent has waited for it by now. It is followed no further."""
        descriptor = self._descriptors.pop(pid, None)
        if descriptor is None:
            return None
        import fcntl

        try:
            given, status = _INFO.unpack(fcntl.ioctl(descriptor, _GET_INFO, _INFO.pack(_EXIT, 0)))
        except OSError:
            return None
        finally:
            os.close(descriptor)
        return os.waitstatus_to_exitcode(status) if given & _EXIT else None
