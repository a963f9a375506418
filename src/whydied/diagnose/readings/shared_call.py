"""Several threads inside one native function as one of them died."""

from whydied.diagnose.clues import Clues
from whydied.diagnose.frames import is_glue, layer
from whydied.diagnose.readings.calls import code_frames, name_of, native_call, place_of, python_caller
from whydied.diagnose.readings.waits import state_of
from whydied.model.death import Death
from whydied.model.reading import Reading
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, Stack, Thread, base_name


def shared_call(clues: Clues) -> Reading | None:
    death = clues.death
    if clues.signal not in CRASHES or death.cause in ("stack-overflow", "hang", "illegal-instruction"):
        return None
    # A thread that wants the GIL back has been at work without it.
    working = [thread for thread in death.threads if state_of(thread.stack) in ("running", "gil")]
    if own := code_frames(native_call(death.stack)):
        found = _in_one_function(death, own, working) or _in_one_library(death, own[0], working)
        if found or any(native_call(thread.stack) for thread in death.threads):
            return found
    return _at_one_line(death)


def _in_one_function(death: Death, own: Stack, working: list[Thread]) -> Reading | None:
    inside = [(thread, _functions(thread.stack)) for thread in working]
    mine = _functions(death.stack)
    company = {
        frame: [thread for thread, functions in inside if (frame.module, frame.function) in functions]
        for frame in own
        if frame.module == own[0].module and (frame.module, frame.function) in mine
    }
    frame = max(company, key=lambda frame: len(company[frame]), default=None)
    if frame is None or not company[frame]:
        return None
    others = company[frame]
    sentence = f"{len(others) + 1} threads were inside {name_of(frame)} at once"
    stacks = [death.stack, *(thread.stack for thread in others)]
    if sum(any(each.kind == "python" for each in stack) for stack in stacks) < 2:
        return _reading(death, f"{sentence}, though native threads may be meant to share that work.", frame, others)
    return _reading(death, f"{sentence}. If they share an object that is not thread-safe, it is a race.", frame, others)


def _functions(stack: Stack) -> set[tuple[str | None, str]]:
    """Less the one that a native thread began in, where each thread of a pool spends its life."""
    frames = code_frames(native_call(stack))
    named = [(frame.module, frame.function) for frame in frames if frame.function and not is_glue(frame)]
    return set(named if any(frame.kind == "python" for frame in stack) else named[:-1])


def _in_one_library(death: Death, innermost: Frame, working: list[Thread]) -> Reading | None:
    """A stripped library has no names to compare, but one line of Python makes one call."""
    line = _line(death.stack)
    others = [
        thread
        for thread in working
        if line and _line(thread.stack) == line and innermost.module in {f.module for f in native_call(thread.stack)}
    ]
    if not others:
        return None
    sentence = (
        f"{len(others) + 1} threads were inside one call of {base_name(innermost.path)} at once. "
        "If they share an object that is not thread-safe, it is a race."
    )
    return _reading(death, sentence, innermost, others)


def _at_one_line(death: Death) -> Reading | None:
    """All that a dump of Python stacks can show."""
    frame = next((frame for frame in death.stack if frame.kind == "python"), None)
    if frame is None or layer(frame) != "code":
        return None
    unseen = [thread for thread in death.threads if state_of(thread.stack) == "unknown"]
    others = [t for t in unseen if t.stack and t.stack[0].kind == "python" and _line(t.stack) == _line(death.stack)]
    if not others:
        return None
    sentence = (
        f"{len(others) + 1} threads were at {place_of(frame)}, in {frame.function}, "
        "so they may have been racing inside one native call."
    )
    return _reading(death, sentence, frame, others)


def _line(stack: Stack) -> tuple[str | None, int | None] | None:
    return next(((frame.file, frame.line) for frame in stack if frame.kind == "python"), None)


def _reading(death: Death, sentence: str, frame: Frame, others: list[Thread]) -> Reading:
    frames = tuple(dict.fromkeys([frame, *python_caller(death.stack)]))
    ids = [*filter(None, [death.thread]), *(thread.id for thread in others)]
    return Reading("shared-call", sentence, frames, tuple(ids))
