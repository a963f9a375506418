"""Turns one ending of a recorded run into the clues that the shared rules explain."""

import os
from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from whydied.diagnose.clues import Clues
from whydied.diagnose.explain import explain
from whydied.diagnose.frames import DOCTEST, Owners, layer, phase_on, tears_down_fixtures, test_frame
from whydied.diagnose.messages import stderr_lines
from whydied.diagnose.readings import ADVICE
from whydied.diagnose.roles import Family, Whereabouts
from whydied.diagnose.run.crash_reports import report_evidence
from whydied.diagnose.run.deaths import Candidate, is_death, is_tolerated
from whydied.diagnose.run.endings import Endings
from whydied.diagnose.victim_file import victim_file
from whydied.model.death import Death
from whydied.model.journal import Phase
from whydied.model.run import BrokenChunk, Ending, Evidence, Stacks
from whydied.model.signals import CRASHES, FAULTS
from whydied.model.stack import Thread
from whydied.model.wording import some
from whydied.read.crash.faulthandler import COLLECTING, WATCHDOG, interrupted_signal

_TOGETHER = 30.0
"""Seconds. We end a hung tree at once, but examine its processes in turn."""


def clues_of(it: Candidate) -> Clues:
    ending, place, run = it
    threads = run.threads(ending)
    timed_out_by = _timeout_plugin(ending, threads) if ending.exit_code is not None else None
    if timed_out_by or _was_stopped_from_outside(it):
        threads = tuple(sorted(threads, key=lambda t: (phase_on(t.stack) is None, t.id != ending.pid)))
    test, phase = _test_in_flight(place, threads, run.evidence.started.directory)
    stacks, delivery, sender = run.stacks.get(ending.id), ending.delivery, run.sender(ending, threads)
    evidence = list(_gaps_in_stacks(ending, stacks, phase))
    if (interruption := run.interruption(ending)) and ending.signal not in CRASHES:
        is_from_within = sender is not None and bool(sender.stack)
        sender = sender if is_from_within else interruption.sender or sender
        reason = "" if is_from_within else ", as when CI cancels a job"
        evidence.append(f"The whole run was sent {interruption.signal}{reason}.")
    evidence += report_evidence(ending, run.crash_reports.get(ending.id), run.evidence.started.machine)
    evidence += [_describe_chunk(stacks.broken_chunk)] if stacks and stacks.broken_chunk else []
    evidence += _other_gaps(ending, place, test)
    death = Death(
        role=place.role,
        worker=place.runner.worker if place.runner else None,
        pid=ending.pid,
        command=() if ending.forked and place.runner else ending.command,
        time=ending.time,
        signal=None if ending.stall else ending.signal,
        exit_code=ending.exit_code,
        fault_address=hex(delivery.address) if delivery and delivery.address is not None else None,
        sender=sender,
        test=test,
        phase=phase,
        last_words=ending.last_words,
        lost_output=ending.lost_output,
        stack=threads[0].stack if threads else (),
        thread=threads[0].id if threads else None,
        threads=threads[1:],
        waits=stacks.waits if stacks and (ending.stall or timed_out_by) else (),
        evidence=tuple(evidence),
        core=ending.core,
        bug=run.bug(ending),
        executable=stacks.executable if stacks else None,
        full_file_system=delivery.full_file_system if delivery else None,
        instruction=delivery.instruction if delivery else None,
    )
    root = place.runner.invocation.root if place.runner else None
    death = replace(death, test_file=victim_file(death, root or run.evidence.started.directory))
    return Clues(
        death,
        delivery,
        shared_words=ending.shared_words,
        limits=ending.limits,
        stall=ending.stall,
        timed_out_by=timed_out_by,
        forked=ending.forked,
        collecting=COLLECTING in ending.dump,
        interrupted_signal=interrupted_signal(ending.dump),
        presumed=ending.presumed,
        loaded=" ".join([*ending.libraries, ending.dump]),
        thrown=run.thrown(ending),
        lacks_gil=bool(stacks and stacks.lacks_gil),
        smashed=stacks.smashed if stacks and delivery and delivery.signal in CRASHES and not ending.stall else None,
    )


def _was_stopped_from_outside(it: Candidate) -> bool:
    """The kernel hands a signal from another process to any thread, so what matters is where the test was."""
    sent_by_another = it.sender is not None and it.sender.pid != it.ending.pid
    return bool(it.ending.stall or it.ending.cancelled or sent_by_another)


def _describe_chunk(chunk: BrokenChunk) -> str:
    holds = f", where a header now reads as {chunk.holds}" if chunk.holds else ""
    return (
        f"The heap is broken just past a block of about {chunk.after:,} bytes{holds}. That block may have overflowed."
    )


def _gaps_in_stacks(ending: Ending, stacks: Stacks | None, phase: Phase | None) -> Iterator[str]:
    if stacks is None:
        if ending.cancelled:
            yield "The stack is missing: the job ended before it had been read."
        return
    # Late in a shutdown there is no interpreter left to read, and so nothing is missing.
    if stacks.problem and not (phase == "shutdown" and stacks.threads):
        yield f"Part or all of the stack is missing: {stacks.problem}."
    if stacks.gap:
        yield stacks.gap
    if stacks.missing:
        yield _missing_threads(stacks.missing, ending.pid)


def _other_gaps(ending: Ending, place: Whereabouts, test: str | None) -> Iterator[str]:
    if ending.words_diverted and not stderr_lines(ending.last_words) and ending.signal not in FAULTS:
        yield "Its stderr was a pipe to another process, so look for its last words there."
    if place.own is None and place.runner is None and test is not None:
        yield "The probe was not loaded (python -I or -E?), so the test is named from the stack."


def _test_in_flight(place: Whereabouts, threads: tuple[Thread, ...], directory: str) -> tuple[str | None, Phase | None]:
    if place.position is not None:
        if place.runner and place.role != "child" and any(tears_down_fixtures(t.stack) for t in threads):
            # The next module's first test has begun by the time that the last module is torn down.
            ended = next((test for test in reversed(place.runner.tests) if test.end is not None), None)
            if ended and place.runner.runner == "unittest" and place.position.phase in ("between-tests", "setup"):
                return ended.id, "teardown"
        return place.position.test.id if place.position.test else None, place.position.phase
    for thread in threads:
        # `python -m doctest` never imports the module that the probe watches for.
        if example := next(filter(None, (DOCTEST.match(frame.path) for frame in thread.stack)), None):
            return example[1], "call"
        if phase := phase_on(thread.stack):
            frame = test_frame(thread.stack)
            file = (frame.file or "").removeprefix(directory + os.sep) if frame else ""
            name = f"{file}::{(frame.function or '').replace('.', '::')}" if frame else None
            return name, cast(Phase, phase)
    return None, None


def _missing_threads(missing: tuple[int, ...], pid: int) -> str:
    names = some(["the main thread" if thread == pid else f"thread {thread}" for thread in missing])
    return f"The stack is missing for {names}, which did not stop in time to be examined."


def _timeout_plugin(ending: Ending, threads: tuple[Thread, ...]) -> str | None:
    """Both of these watch from a thread of their own, and end the process with _exit."""
    stack = threads[0].stack if threads else ()
    if any(frame.function == "timeout_timer" and "pytest_timeout" in frame.path for frame in stack):
        return "pytest-timeout"
    if stack:  # faulthandler's is the only thread that runs nothing but the interpreter's C, which may be stripped
        is_watchdog = threads[0].id != ending.pid and {layer(frame) for frame in stack} == {"system", "interpreter"}
    else:
        is_watchdog = WATCHDOG.match(ending.dump) is not None
    return "faulthandler's timeout" if is_watchdog and ending.exit_code == 1 and not ending.delivery else None


def explained_deaths(evidence: Evidence, family: Family, owners: Owners) -> Iterator[tuple[Candidate, Death, bool]]:
    """In order of time, each with whether it was tolerated."""
    endings = Endings(evidence, owners)
    for ending in sorted(endings.all, key=lambda ending: ending.time):
        candidate = Candidate(ending, family.place(ending), endings)
        if is_death(candidate):
            yield candidate, explain(clues_of(candidate)), is_tolerated(candidate)


def with_stuck_children(deaths: list[Death], endings: list[Ending]) -> list[Death]:
    """A parent that hangs with its forked child is only waiting for it, whatever its own threads were doing."""
    by_death = {(ending.pid, ending.time): ending for ending in endings}
    stuck = [
        (by_death[death.pid, death.time], reading)
        for death in deaths
        for reading in death.readings
        if reading.kind == "forked-wait" and death.pid is not None and death.time is not None
    ]

    def revise(death: Death) -> Death:
        theirs = [r for end, r in stuck if death.pid in end.ancestors and abs(end.time - (death.time or 0)) < _TOGETHER]
        if death.cause != "hang" or not theirs:
            return death
        wrong = {reading.sentence for reading in death.readings}
        evidence = (theirs[0].sentence, *(fact for fact in death.evidence if fact not in wrong))
        return replace(death, readings=(theirs[0],), evidence=evidence, advice=ADVICE["forked-wait"])

    return [revise(death) for death in deaths]
