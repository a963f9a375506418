"""Sorts a run's endings into deaths, tolerated crashes, and ends that somebody meant."""

import os
from typing import cast

from msgspec.structs import replace

from whydied.diagnose.causes import Clues
from whydied.diagnose.frames import Owners, collapse_recursion, phase_on, test_frame
from whydied.diagnose.roles import Place
from whydied.model.death import Death
from whydied.model.journal import Phase
from whydied.model.run import Ending, Evidence, Finished, Interpreter, Interrupted, Sender, Stacks
from whydied.model.signals import CRASHES
from whydied.model.stack import Thread
from whydied.read.faulthandler import read_dump


class Inquest:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._stacks = {stacks.ending: stacks for stacks in evidence.all(Stacks)}
        self._endings = evidence.all(Ending)
        self._interruptions = evidence.all(Interrupted)
        self._finished = evidence.last(Finished)
        self.owners = Owners(package for python in evidence.all(Interpreter) for package in python.packages)

    def is_death(self, ending: Ending, place: Place) -> bool:
        began = ending.delivery.signal if ending.delivery else ending.signal
        sender = ending.delivery.sender if ending.delivery else None
        if self._echoes_a_child(ending, place):
            return False
        if began in CRASHES or (ending.exit_code or 0) >= 2**31:
            return not (place.role == "child" and sender and sender.pid in ending.ancestors)
        if began == "SIGPIPE":
            return False
        if interruption := self._interruption(ending):
            return interruption.signal != "SIGINT" and place.role != "child" and self._was_busy(place)
        if place.role == "child":
            return self._is_childs_death(ending, place, sender)
        if ending.signal is None:
            return self._left_early(ending, place)
        if place.role == "worker" and place.position and place.position.phase == "shutdown":
            return False  # xdist ends workers that linger
        if place.role == "worker" and sender and sender.pid in ending.ancestors:
            return False
        # Python ends itself with SIGINT after an unhandled KeyboardInterrupt.
        return ending.signal != "SIGINT" or (sender is not None and not sender.in_run)

    def _interruption(self, ending: Ending) -> Interrupted | None:
        # When a whole process group is signalled, the command may die before we have read our own copy.
        return next((each for each in self._interruptions if each.time < ending.time + 0.5), None)

    def _was_busy(self, place: Place) -> bool:
        """When a job is cancelled, an xdist controller has nothing to add to what its workers were running."""
        runner = place.runner
        return not (runner and any(j.worker and runner.pid in j.ancestors for j in self._evidence.journals))

    def _echoes_a_child(self, ending: Ending, place: Place) -> bool:
        """Wrappers such as `timeout` raise their child's signal on themselves, to pass its status on."""
        sender = ending.delivery.sender if ending.delivery else None
        if place.runner is not None or ending.signal is None or (sender and sender.pid != ending.pid):
            return False
        if ending.delivery and not sender:  # a real fault
            return False
        return any(
            other.signal == ending.signal and ending.pid in other.ancestors and abs(ending.time - other.time) < 2
            for other in self._endings
        )

    def _is_childs_death(self, ending: Ending, place: Place, sender: Sender | None) -> bool:
        test = place.position.test if place.position else None
        if ending.signal is None or (sender and sender.in_run and sender.pid != ending.pid):
            return False
        if sender and not sender.in_run:
            return True
        # subprocess.run kills the child itself when its timeout passes.
        if test is None or test.outcome != "failed" or test.error == "TimeoutExpired":
            return False
        # Without a tracer the sender is unknown, and anything but SIGKILL is most likely the parent's doing.
        return ending.signal == "SIGKILL" or (sender is not None and ending.signal != "SIGINT")

    def _left_early(self, ending: Ending, place: Place) -> bool:
        if place.own is None:
            threads = self.threads(ending)
            return bool(threads) and phase_on(threads[0].stack) not in (None, "shutdown")
        if place.role == "worker" and any(other.pid in ending.ancestors for other in self._endings):
            return False  # execnet makes a worker leave when its controller has died
        return place.own.unfinished()

    def is_tolerated(self, ending: Ending, place: Place) -> bool:
        if place.role != "child":
            return False
        if self._finished and self._finished.status == 0:
            return True
        if place.position and place.position.test:
            return place.position.test.outcome in ("passed", "xfailed", "skipped")
        # Outside any test, it failed nothing if the suite went on and no test failed after it.
        journals = [place.runner] if place.runner else self._evidence.journals
        later = [test for journal in journals for test in journal.tests if test.start > ending.time]
        return bool(later) and all(test.outcome not in ("failed", None) for test in later)

    def threads(self, ending: Ending) -> tuple[Thread, ...]:
        """From the core, with faulthandler's dump standing in for whatever the core did not give."""
        stacks = self._stacks.get(ending.id)
        threads = stacks.threads if stacks else ()
        if stacks is None or stacks.problem:
            dumped = [replace(t, stack=collapse_recursion(t.stack)) for t in read_dump(ending.dump).threads]
            if threads and dumped:
                threads = (replace(threads[0], stack=threads[0].stack + dumped[0].stack), *threads[1:])
            threads = threads or tuple(dumped)
        return tuple(replace(thread, stack=self.owners.annotate(thread.stack)) for thread in threads)

    def clues(self, ending: Ending, place: Place) -> Clues:
        threads = self.threads(ending)
        stacks, delivery = self._stacks.get(ending.id), ending.delivery
        test, phase = self._test_in_flight(place, threads)
        sender = delivery.sender if delivery else None
        evidence = [f"Part or all of the stack is missing: {stacks.problem}."] if stacks and stacks.problem else []
        if (interruption := self._interruption(ending)) and ending.signal not in CRASHES:
            sender = interruption.sender or sender
            evidence.append(f"The whole run was sent {interruption.signal}, as when CI cancels a job.")
        if place.runner is None and test is not None:
            evidence.append("The probe was not loaded (python -I or -E?), so the test is named from the stack.")
        death = Death(
            role=place.role,
            worker=place.runner.worker if place.runner else None,
            pid=ending.pid,
            command=ending.command,
            time=ending.time,
            signal=ending.signal,
            exit_code=ending.exit_code,
            fault_address=hex(delivery.address) if delivery and delivery.address is not None else None,
            sender=sender,
            test=test,
            phase=phase,
            last_words=ending.last_words,
            stack=threads[0].stack if threads else (),
            threads=threads[1:],
            evidence=tuple(evidence),
            core=ending.core,
            executable=stacks.executable if stacks else None,
        )
        return Clues(death, delivery, shared_words=ending.shared_words)

    def _test_in_flight(self, place: Place, threads: tuple[Thread, ...]) -> tuple[str | None, Phase | None]:
        if place.position is not None:
            return place.position.test.id if place.position.test else None, place.position.phase
        for thread in threads:
            if phase := phase_on(thread.stack):
                frame = test_frame(thread.stack)
                file = (frame.file or "").removeprefix(self._evidence.started.directory + os.sep) if frame else ""
                name = f"{file}::{(frame.function or '').replace('.', '::')}" if frame else None
                return name, cast(Phase, phase)
        return None, None
