"""How a run's processes ended, indexed for the rules that judge one ending by the others."""

import re

from msgspec.structs import replace

from whydied.diagnose.bug import with_owners
from whydied.diagnose.frames import Owners, collapse_recursion
from whydied.diagnose.run.crash_reports import merged_threads, with_report
from whydied.model.bug import Bug
from whydied.model.run import CrashReport, Ending, Evidence, Finished, Interrupted, Sender, Stacks
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, Stack, Thread
from whydied.read.crash.faulthandler import read_dump

_EARLY, _LATE = 0.01, 5.0
"""Seconds from a kill to the end that it explains. A large process takes long to go, and clocks are rounded."""
_SENDS = re.compile(r"_*(GI_+)?(kill|killpg|raise|tgkill|pthread_kill\w*)")


class Endings:
    """All the endings of one run, with their stacks and the signals that the run as a whole was sent."""

    def __init__(self, evidence: Evidence, owners: Owners) -> None:
        self.evidence = evidence
        self.crash_reports = {report.ending: report for report in evidence.all(CrashReport)}
        self.all = [with_report(ending, self.crash_reports.get(ending.id)) for ending in evidence.all(Ending)]
        self.stacks = {stacks.ending: stacks for stacks in evidence.all(Stacks)}
        finished = evidence.last(Finished)
        self.status = finished.status if finished else None
        """The command's own, once it has finished."""
        self._interruptions = evidence.all(Interrupted)
        self._owners = owners

    def interruption(self, ending: Ending) -> Interrupted | None:
        # When a whole process group is signalled, the command may die before we have read our own copy.
        before = [each for each in self._interruptions if each.time < ending.time + (0 if ending.cancelled else 0.5)]
        return min(before, key=lambda each: each.signal == "SIGINT", default=None)  # CI sends SIGINT, then SIGTERM

    def sender(self, ending: Ending, threads: tuple[Thread, ...]) -> Sender | None:
        """The kernel's answer, completed by what the run's processes say that they sent."""
        known = ending.delivery.sender if ending.delivery else None
        signal = ending.delivery.signal if ending.delivery else ending.signal
        if ending.stall or any(limit.hit for limit in ending.limits):
            return known
        for journal, kill in ((each, kill) for each in self.evidence.journals for kill in each.kills):
            is_timely = (ending.born or 0) <= kill.time and -_EARLY < ending.time - kill.time < _LATE
            is_same = kill.signal == signal and kill.target in (0, ending.pid)
            if is_timely and is_same and (known is None or known.pid == journal.pid):
                return Sender(journal.pid, " ".join(journal.command), True, self._owners.annotate(kill.stack))
        if known is None and signal == "SIGKILL":  # native code that kills its own process is stopped in the call
            senders = [each for each in threads if each.stack and _SENDS.fullmatch(each.stack[0].function or "")]
            known, threads = (Sender(ending.pid, None, True), tuple(senders)) if senders else (None, ())
        if known and known.pid == ending.pid and signal not in CRASHES and threads:
            return replace(known, stack=tuple(frame for frame in threads[0].stack if frame.kind == "python")[:8])
        return known

    def bug(self, ending: Ending) -> Bug | None:
        stacks = self.stacks.get(ending.id)
        return with_owners(stacks.bug if stacks else None, self._owners)

    def thrown(self, ending: Ending) -> Stack:
        stacks = self.stacks.get(ending.id)
        return self._owners.annotate(stacks.thrown if stacks else ())

    def threads(self, ending: Ending) -> tuple[Thread, ...]:
        """From the core, with faulthandler's dump standing in for whatever the core did not give."""
        stacks = self.stacks.get(ending.id)
        threads = stacks.threads if stacks else ()
        if report := self.crash_reports.get(ending.id):
            threads = merged_threads(report, _dumped_threads(ending))
        elif stacks is None or stacks.problem:
            dumped = _dumped_threads(ending)
            if threads and dumped:
                threads = (replace(threads[0], stack=threads[0].stack + dumped[0].stack), *threads[1:])
            threads = threads or tuple(dumped)
        return tuple(replace(thread, stack=self._owners.annotate(thread.stack)) for thread in threads)


def _dumped_threads(ending: Ending) -> list[Thread]:
    known = {(frame.file, frame.line): frame for frame in ending.dumped_code}

    def with_code(frame: Frame) -> Frame:
        twin = known.get((frame.file, frame.line), frame)
        return replace(frame, code=twin.code, cell=twin.cell)

    return [
        replace(thread, stack=collapse_recursion(list(map(with_code, thread.stack))))
        for thread in read_dump(ending.dump).threads
    ]
