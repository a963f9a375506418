"""What threads that outlived their tests had to do with a death. Having started one is seldom enough for blame."""

from collections import Counter

from msgspec.structs import replace

from whydied.diagnose.frames import is_installed, layer
from whydied.diagnose.leaks.process import ProcessGrowth
from whydied.diagnose.readings.calls import place_of
from whydied.model.death import MOST_SUSPECTS, Death, Suspect
from whydied.model.reading import Reading
from whydied.model.run import Survivor
from whydied.model.stack import Frame, Stack, base_name
from whydied.model.wording import count, some


def with_lingering_threads(death: Death, process: ProcessGrowth) -> Death:
    alive = [thread for thread in process.survivors.threads if thread.ended is None] if process.survivors else []
    if dying := next((thread for thread in alive if thread.id == death.thread), None):
        return _with_starter(death, dying, process)
    if death.phase != "shutdown":
        return death
    if death.cause == "hang" and _awaits_threads(death.stack):
        in_python = {thread.id for thread in death.threads if any(frame.kind == "python" for frame in thread.stack)}
        # Python never waits for a native thread, such as an idle one of BLAS.
        return _with_awaited(death, _left_by([thread for thread in alive if thread.id in in_python], process))
    if left := _left_by(alive, process):
        tests = some([test for test, _ in left.most_common()])
        return replace(death, background=(f"Threads were still alive at shutdown that began during {tests}.",))
    return death


def _with_starter(death: Death, thread: Survivor, process: ProcessGrowth) -> Death:
    """A pool's thread works for whoever comes next, and a fixture's for every test that uses it."""
    position, started = process.journal.position(thread.born), started_by_hand(process.creator_of(thread))
    if position.test and position.test.id == death.test:
        return death
    if started and death.test and (position.test is None or position.phase == "call"):
        sentence = f"Its thread was started before this test, at {place_of(started)}."
        reading = Reading("background-thread", sentence, (started,))
        death = replace(death, readings=(*death.readings, reading), evidence=(*death.evidence, reading.sentence))
    if position.test is None:
        return death
    if position.phase == "call" and started:
        suspect = Suspect(position.test.id, "started the thread that died")
        return replace(death, suspects=(suspect,), blame="An earlier test had left this thread running.")
    fact = f"The thread dates from {position.test.id} ({position.phase}), but may have been doing another test's work."
    if death.test:
        return replace(death, background=(fact,))
    if death.phase == "shutdown" and not started:
        lead = "A library's thread works for any test, so this work was most likely left by one of the last."
        return replace(death, evidence=(*death.evidence, lead), background=(fact,))
    return replace(death, evidence=(*death.evidence, fact))  # with no victim, it is the only lead


def started_by_hand(creator: Stack) -> Frame | None:
    """The line of the project's own Python that started it, if no library or executor came between."""
    callers = (frame for frame in creator if layer(frame) in ("code", "stdlib") and not _is_threading(frame))
    caller = next(callers, None)
    is_own = caller and (caller.kind, layer(caller)) == ("python", "code") and not is_installed(caller)
    return caller if is_own else None


def _is_threading(frame: Frame) -> bool:
    return layer(frame) == "stdlib" and base_name(frame.path) == "threading.py"


def _awaits_threads(stack: Stack) -> bool:
    return any(frame.function == "_shutdown" and _is_threading(frame) for frame in stack)


def _with_awaited(death: Death, left: Counter[str]) -> Death:
    suspects = tuple(
        Suspect(test, f"left {count(threads, 'thread')} running at shutdown")
        for test, threads in left.most_common(MOST_SUSPECTS)
    )
    blame = "Python was waiting for a thread that is not a daemon to end. It may be one of these."
    return replace(death, suspects=suspects, blame=blame) if suspects else death


def _left_by(threads: list[Survivor], process: ProcessGrowth) -> Counter[str]:
    """How many of these each test started. Without a tracer, only the rises in their number are known."""
    if process.survivors is not None:
        return Counter(test.id for thread in threads if (test := process.journal.position(thread.born).test))
    steps = (step for growth in process.growths if growth.series.resource == "threads" for step in growth.steps)
    return Counter({step.test.id: step.amount for step in steps if step.test})
