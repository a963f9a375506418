"""Is this ending a death, a tolerated crash, or an end that somebody meant?

A rule answers True or False, or None to leave it to the next. The first answer in `RULES` wins.
"""

from collections.abc import Callable
from typing import NamedTuple

from whydied.diagnose.frames import layer, phase_on
from whydied.diagnose.messages import recognise, stderr_lines
from whydied.diagnose.roles import Whereabouts
from whydied.diagnose.run.endings import Endings
from whydied.model.journal import Test
from whydied.model.run import Ending, Sender
from whydied.model.signals import CRASHES, SANITIZER_VERDICT


class Candidate(NamedTuple):
    """An ending that may be a death, with all that a rule may go by."""

    ending: Ending
    place: Whereabouts
    run: Endings

    @property
    def first_signal(self) -> str | None:
        """A handler may have turned it into another, or into an exit."""
        return self.ending.delivery.signal if self.ending.delivery else self.ending.signal

    @property
    def sender(self) -> Sender | None:
        return self.ending.delivery.sender if self.ending.delivery else None

    @property
    def sent_by_ancestor(self) -> bool:
        return self.sender is not None and self.sender.pid in self.ending.ancestors

    @property
    def is_child(self) -> bool:
        return self.place.role == "child"

    @property
    def test(self) -> Test | None:
        return self.place.position.test if self.place.position else None


def hung_or_out_of_memory(it: Candidate) -> bool | None:
    lacked_memory = any(limit.hit and limit.resource == "memory" for limit in it.ending.limits)
    return True if it.ending.stall or it.ending.presumed or lacked_memory else None


def cancelled(it: Candidate) -> bool | None:
    """A suite may shrug SIGINT off, and pass."""
    if not it.ending.cancelled:
        return None
    return it.run.status != 0 and not it.is_child


def echoes_a_child(it: Candidate) -> bool | None:
    """Wrappers such as `timeout` raise their child's signal on themselves, to pass its status on."""
    ending = it.ending
    if it.place.runner is not None or ending.signal is None:
        return None
    raised_it_itself = it.sender is not None and it.sender.pid == ending.pid
    if ending.delivery and not raised_it_itself:
        return None
    is_echo = any(
        other.signal == ending.signal and ending.pid in other.ancestors and abs(ending.time - other.time) < 2
        for other in it.run.all
    )
    return False if is_echo else None


def fell_with_a_hang(it: Candidate) -> bool | None:
    """We end a hung process's whole tree, idle workers and old helpers included."""
    if it.ending.signal not in ("SIGKILL", None):
        return None
    return False if any(other.stall and other.pid in it.ending.ancestors for other in it.run.all) else None


def interrupted_by_native_code(it: Candidate) -> bool | None:
    """Some libraries give up by raising SIGINT, which looks like Ctrl-C."""
    ending = it.ending
    if ending.signal != "SIGINT" or it.run.interruption(ending):
        return None
    same = [other for other in it.run.all if other.pid == ending.pid and other.signal == "SIGINT"]
    outlived_it = ending.self_interrupted and len(same) == 1
    if ending is not same[0] or (outlived_it and not _stopped_the_suite(it)):
        return None
    return True if _was_raised_by_native_code(it) else None


def interrupted_itself(it: Candidate) -> bool | None:
    return False if it.ending.self_interrupted else None


def crashed(it: Candidate) -> bool | None:
    """A test may send its own child any signal."""
    is_windows_exception = (it.ending.exit_code or 0) >= 2**31
    if it.first_signal not in CRASHES and not is_windows_exception:
        return None
    return not (it.is_child and it.sent_by_ancestor)


def stopped_by_a_sanitizer(it: Candidate) -> bool | None:
    """A process's parents share its stderr, and so its last words."""
    if not (it.ending.exit_code and SANITIZER_VERDICT.search(it.ending.last_words)):
        return None
    return not any(it.ending.pid in other.ancestors for other in it.run.all)


def broken_pipe(it: Candidate) -> bool | None:
    if it.first_signal != "SIGPIPE":
        return None
    return not it.is_child and it.place.own is not None and it.place.own.unfinished()


def whole_run_was_signalled(it: Candidate) -> bool | None:
    interruption = it.run.interruption(it.ending)
    if interruption is None:
        return None
    is_told = any(other.cancelled for other in it.run.all)
    if interruption.signal == "SIGINT" or is_told:
        return False
    return not it.is_child and _was_busy(it)


def child_ended(it: Candidate) -> bool | None:
    if not it.is_child:
        return None
    ending, sender = it.ending, it.sender
    sent_within_run = sender is not None and sender.in_run and sender.pid != ending.pid
    if ending.signal is None or sent_within_run:
        return False
    if sender and not sender.in_run:
        return True
    meant = any(ending.pid in journal.signalled for journal in it.run.evidence.journals)
    if it.test is None or it.test.outcome != "failed" or meant:
        return False
    # Without a tracer the sender is unknown, and anything but SIGKILL is most likely the parent's doing.
    return ending.signal == "SIGKILL" or (sender is not None and ending.signal != "SIGINT")


def runner_exited(it: Candidate) -> bool | None:
    """A runner's exit is a death if it came before its tests were done."""
    if it.ending.signal is not None:
        return None
    if it.place.own is None:
        threads = it.run.threads(it.ending)
        return bool(threads) and phase_on(threads[0].stack) not in (None, "shutdown")
    if it.place.role == "worker" and any(other.pid in it.ending.ancestors for other in it.run.all):
        return False  # execnet makes a worker leave when its controller has died
    return it.place.own.unfinished()


def worker_was_dismissed(it: Candidate) -> bool | None:
    """xdist ends workers that linger."""
    if it.place.role != "worker":
        return None
    lingered = it.place.position is not None and it.place.position.phase == "shutdown"
    return False if lingered or it.sent_by_ancestor else None


def keyboard_interrupt(it: Candidate) -> bool | None:
    """Python ends itself with SIGINT after an unhandled KeyboardInterrupt."""
    if it.ending.signal != "SIGINT":
        return None
    return it.sender is not None and not it.sender.in_run


RULES: tuple[Callable[[Candidate], bool | None], ...] = (
    hung_or_out_of_memory,
    cancelled,
    echoes_a_child,
    fell_with_a_hang,
    interrupted_by_native_code,
    interrupted_itself,
    crashed,
    stopped_by_a_sanitizer,
    broken_pipe,
    whole_run_was_signalled,
    child_ended,
    runner_exited,
    worker_was_dismissed,
    keyboard_interrupt,
)


def is_death(it: Candidate) -> bool:
    """What no rule speaks of is a runner that a signal killed."""
    return next((answer for rule in RULES if (answer := rule(it)) is not None), True)


def is_tolerated(it: Candidate) -> bool:
    """Whether it was a child's death that failed nothing."""
    if not it.is_child or it.ending.stall:
        return False
    if it.run.status == 0:
        return True
    if it.test:
        return it.test.outcome in ("passed", "xfailed", "skipped")
    # Outside any test, it failed nothing if the suite went on and no test failed after it.
    journals = [it.place.runner] if it.place.runner else it.run.evidence.journals
    later = [test for journal in journals for test in journal.tests if test.start > it.ending.time]
    return bool(later) and all(test.outcome not in ("failed", None) for test in later)


def _stopped_the_suite(it: Candidate) -> bool:
    if it.test and not it.is_child:
        return it.test.outcome in ("failed", None)
    was_interrupted = it.place.own is not None and it.place.own.interrupted
    return bool(was_interrupted or (it.place.role == "main" and it.run.status))


def _was_raised_by_native_code(it: Candidate) -> bool:
    frames = (frame for thread in it.run.threads(it.ending)[:1] for frame in thread.stack)
    caller = next((frame for frame in frames if layer(frame) != "system"), None)
    if caller is not None and caller.kind == "native":
        return layer(caller) == "code"
    matched_message = recognise(stderr_lines(it.ending.last_words))
    return matched_message is not None and not matched_message.known.survivable


def _was_busy(it: Candidate) -> bool:
    """When a job is cancelled, a shell, an xdist controller or an idle worker adds nothing to what was running."""
    runner, journals = it.place.runner, it.run.evidence.journals
    if runner is None:
        return not any(j.runner and j.unfinished() for j in journals)
    if runner.worker:
        return bool(runner.position().test) or not any(j.worker and j.position().test for j in journals)
    return not any(j.worker and runner.pid in j.ancestors for j in journals)
