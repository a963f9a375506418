"""Who held the GIL or the lock that a hung process was waiting for, and whether that wait could end."""

import re

from whydied.diagnose import attribution
from whydied.diagnose.clues import Clues
from whydied.diagnose.frames import is_glue
from whydied.diagnose.readings.calls import code_frames, find, name_of, native_call, place_of, runtime_frames
from whydied.diagnose.readings.waits import has_timeout, state_of
from whydied.model.death import Death
from whydied.model.reading import Reading, ReadingKind
from whydied.model.stack import Stack, Wait

LOCKS = {"GIL": "the GIL", "mutex": "a mutex", "RLock": "an RLock"}
_YIELDS = re.compile(r"_*(GI_+)?sched_yield")
_SLEEPS = re.compile(r"_*(GI_+)?(clock_)?nanosleep")


def circular_wait(clues: Clues) -> Reading | None:
    """Each waits for a lock that the next one holds, so whatever other threads do cannot help."""
    death, waits = clues.death, {wait.thread: wait for wait in clues.death.waits}
    if state_of(death.stack) not in ("gil", "lock", "thread"):
        return None
    for wait in waits.values():
        circle = [wait]
        while (following := waits.get(circle[-1].holder)) and following not in circle:
            circle.append(following)
        if following == wait and not any(has_timeout(death.stacks[each.thread]) for each in circle):
            if len(circle) == 1:
                sentence = f"{_who(death, wait.thread)} waits{_where(death, wait.thread)} for a lock that it holds"
            else:
                sentence = "; ".join(
                    f"{_who(death, each.thread)} holds {LOCKS[held.lock]} and waits{_where(death, each.thread)} "
                    f"for {LOCKS[each.lock]}"
                    for held, each in zip([circle[-1], *circle], circle, strict=False)
                )
            return _reading("deadlock", death, f"{sentence}. None of that can end, so it is a deadlock.", circle)
    return None


def stuck_with_the_gil(clues: Clues) -> Reading | None:
    """A computation that holds the GIL ends by itself. A wait may well be for a thread that needs the GIL."""
    death, waits = clues.death, _for_the_gil(clues.death)
    if not waits:
        return None
    holder, stack = waits[0].holder, death.stacks[waits[0].holder]
    state, inner = state_of(stack), runtime_frames(stack)
    is_spinning = clues.stall and holder in clues.stall.spinning and state != "outside"
    if state in ("lock", "thread") and not has_timeout(stack):
        verb = "waits"
    elif not _is_its_worker(death, waits[0]):
        return None  # a loop may be watching a clock or a file, and have nothing to do with the other thread
    elif (is_spinning or find(inner, _YIELDS) is not None) and not _may_have_raced(death, waits):
        verb = "spins"
    elif state in ("lock", "thread") or find(inner, _SLEEPS) is not None:
        verb = "polls"
    else:
        return None
    return _reading("deadlock", death, f"{_holding(death, waits, verb)}. That is a deadlock.", waits)


def held_lock(clues: Clues) -> Reading | None:
    death = clues.death
    waits = _for_the_gil(death) or [wait for wait in death.waits if wait.thread == death.thread != wait.holder]
    if not waits or circular_wait(clues) or stuck_with_the_gil(clues):
        return None
    return _reading("held-lock", death, f"{_holding(death, waits, 'is')}.", waits)


def _for_the_gil(death: Death) -> list[Wait]:
    """Those of the user's threads, if native code holds it. Python code gives it up every few milliseconds."""
    stacks = death.stacks
    waits = [
        wait
        for wait in death.waits
        if wait.lock == "GIL" and code_frames(stacks[wait.thread]) and code_frames(native_call(stacks[wait.holder]))
    ]
    return sorted(waits, key=lambda wait: not _is_its_worker(death, wait))


def _is_its_worker(death: Death, wait: Wait) -> bool:
    """Whether the library that the holder is in started the thread that waits."""
    libraries = {frame.module for frame in code_frames(native_call(death.stacks[wait.holder]))}
    outermost = code_frames(death.stacks[wait.thread])[-1]
    return outermost.kind == "native" and any(f.module in libraries for f in code_frames(death.stacks[wait.thread]))


def _may_have_raced(death: Death, waits: list[Wait]) -> bool:
    """A race between threads that make the same call can leave one of them in a loop with no end."""
    line = attribution.own_line(death.stacks[waits[0].holder])
    frames = (frame for wait in waits for frame in death.stacks[wait.thread])
    return line is not None and any((frame.file, frame.function) == (line.file, line.function) for frame in frames)


def _holding(death: Death, waits: list[Wait], verb: str) -> str:
    holder, waiter = waits[0].holder, waits[0].thread
    others = f", as do {len(waits) - 1} more" if len(waits) > 2 else ", as does one more" if waits[1:] else ""
    return (
        f"{_who(death, holder)} holds {LOCKS[waits[0].lock]} and {verb}{_where(death, holder) or ' elsewhere'}, "
        f"while {_who(death, waiter)} waits for it{_where(death, waiter)}{others}"
    )


def _who(death: Death, thread: int) -> str:
    return "the main thread" if thread == death.pid else f"thread {thread}"


def _where(death: Death, thread: int) -> str:
    line, function = attribution.own_line(stack := death.stacks[thread]), _native_function(stack)
    return "".join([f" in {name_of(function[0])}" if function else "", f" at {place_of(line)}" if line else ""])


def _native_function(stack: Stack) -> Stack:
    own = (frame for frame in code_frames(native_call(stack)) if not is_glue(frame))
    return tuple(filter(None, [attribution.inside(tuple(own))]))


def _reading(kind: ReadingKind, death: Death, sentence: str, waits: list[Wait]) -> Reading:
    threads = tuple(dict.fromkeys(thread for wait in waits for thread in (wait.holder, wait.thread)))
    stacks = [death.stacks[thread] for thread in threads]
    frames = (*_native_function(stacks[0]), *attribution.own_lines(*stacks))
    return Reading(kind, sentence[0].upper() + sentence[1:], frames, threads)
