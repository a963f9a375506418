"""Why a thread got nowhere: it waited for what could not come, went round a loop, or recursed."""

import re

from whydied.diagnose.clues import Clues
from whydied.diagnose.frames import deepest_cycle, layer
from whydied.diagnose.readings.calls import code_frames, is_in, name_of, native_call, python_caller
from whydied.diagnose.readings.held_locks import circular_wait, stuck_with_the_gil
from whydied.diagnose.readings.waits import state_of
from whydied.model.reading import Reading
from whydied.model.stack import Stack, Thread
from whydied.model.wording import some

_IDLE, _BUSY = 0.01, 0.1
"""Shares of a core."""
_ENDLESS = 200
"""Frames. A small stack can overflow in fewer, and then a larger one is the cure."""
_OPENMP = re.compile(r"lib(gomp|omp|iomp5)\b[^/]*$")


def forked_wait(clues: Clues) -> Reading | None:
    death, stack = clues.death, clues.death.stack
    is_forked = clues.forked or any(is_in(frame, "multiprocessing/popen_fork", "_launch") for frame in stack)
    # Another thread of its own could be the one that it waits for.
    if death.cause != "hang" or not is_forked or death.threads or _cpu(clues) >= _BUSY:
        return None
    own = code_frames(stack)
    where = f" in {name_of(caller[0])}" if (caller := python_caller(stack) or own) else ""
    if own and _OPENMP.search(own[0].path):
        sentence = f"A forked child waits{where} for OpenMP's threads, and a fork does not copy threads."
    elif state_of(stack) == "lock":
        sentence = (
            f"A forked child waits for a lock{where}, and has no other thread to release it. "
            "Most likely a thread of its parent held the lock at the fork."
        )
    else:
        return None
    return Reading("forked-wait", sentence, _entry(stack))


def deadlock(clues: Clues) -> Reading | None:
    return circular_wait(clues) or stuck_with_the_gil(clues) or _all_waiting(clues)


def _all_waiting(clues: Clues) -> Reading | None:
    death, state = clues.death, state_of(clues.death.stack)
    if death.cause != "hang" or state not in ("lock", "thread") or _cpu(clues) >= _IDLE or forked_wait(clues):
        return None
    # The threads of the standard library may bring news from outside, but they hold none of the user's locks.
    layers = ("code",) if state == "lock" else ("code", "stdlib")
    others = [t for t in death.threads if not _is_the_runners(t) and any(layer(f) in layers for f in t.stack)]
    if any(state_of(thread.stack) not in ("lock", "thread") for thread in others):
        return None
    if any("/multiprocessing/" in frame.path for frame in death.stack if frame.kind == "python") and not clues.forked:
        return None
    parties = [thread for thread in others if python_caller(thread.stack) or state_of(thread.stack) == "lock"]
    stacks = [death.stack, *(thread.stack for thread in parties)]
    frames = tuple(dict.fromkeys(frame for stack in stacks for frame in python_caller(stack) or code_frames(stack)[:1]))
    where = f", in {some([name_of(frame) for frame in frames])}" if frames else ""
    if parties:
        who = f"{len(stacks)} threads wait for locks or for one another{where}, and none is running"
    else:
        who = f"It waits for {'a lock' if state == 'lock' else 'another thread'}{where}, and no thread is running"
    threads = (*filter(None, [death.thread]), *(thread.id for thread in parties)) if parties else ()
    return Reading("deadlock", f"{who}. Unless a wait has a timeout, that is a deadlock.", frames[:4], threads)


def spinning(clues: Clues) -> Reading | None:
    death, state = clues.death, state_of(clues.death.stack)
    is_running = state == "running" or (state == "unknown" and not death.threads)
    if death.cause != "hang" or _cpu(clues) < _BUSY or not is_running or not (frames := _entry(death.stack)):
        return None
    if stuck_with_the_gil(clues):
        return None
    where = ", called from ".join(map(name_of, frames))
    return Reading("spinning", f"It was running in {where}: a loop with no end, or very slow work.", frames)


def endless_recursion(clues: Clues) -> Reading | None:
    cycle = deepest_cycle(clues.death.stack)
    if clues.death.cause != "stack-overflow" or not cycle or len(cycle) * cycle[0].repeats < _ENDLESS:
        return None
    frames = (code_frames(cycle) or tuple(frame for frame in cycle if frame.function) or cycle)[:3]
    sentence = (
        f"The recursion through {name_of(frames[0])} was at least {cycle[0].repeats:,} calls deep. "
        "It has no end, or goes as deep as its input."
    )
    return Reading(
        "endless-recursion", sentence, (*frames, *(f for f in python_caller(clues.death.stack) if f not in frames))
    )


def _cpu(clues: Clues) -> float:
    """Zero where it was not measured, so that only the stacks speak. To wait for a core is to be busy."""
    return max(clues.stall.cpu or 0.0, _BUSY * clues.stall.runnable) if clues.stall else 0.0


def _entry(stack: Stack) -> Stack:
    """The native function that Python called, and the line that called it. Deeper frames change at each look."""
    return (*code_frames(native_call(stack))[-1:], *python_caller(stack))


def _is_the_runners(thread: Thread) -> bool:
    layers = {layer(frame) for frame in thread.stack}
    return "runner" in layers and "code" not in layers
