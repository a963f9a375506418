"""Mistakes in native code that the stack shows as they are made, so that no earlier damage need be suspected."""

import re
from itertools import takewhile
from typing import NamedTuple

from whydied.diagnose.clues import Clues
from whydied.diagnose.frames import is_glue, layer
from whydied.diagnose.readings.calls import api_name, code_frames, name_of, native_call, place_of, python_entry
from whydied.diagnose.readings.cleanup import is_shutting_down
from whydied.model.death import Death
from whydied.model.reading import Reading
from whydied.model.stack import Frame, Stack

_SAYS_NO_GIL = re.compile(
    r"without holding the GIL|must be called with the GIL held|PyThreadState_Get: no current thread"
    r"|(without|must be called with) an active thread state|PyGILState_Check\(\) failure"
    r"|GIL was not held|without the GIL being held"
)
_API = re.compile(r"_?Py|pymalloc")
_NEEDS_NO_GIL = re.compile(
    r"_?Py(Mem_(Debug)?Raw|GILState_|Thread_|ThreadState_(New|Delete|Swap|Attach)|InterpreterState_|Mutex_|TraceMalloc_"
    r"|Eval_(Restore|Acquire|Release|Save|InitThreads)|OS_|Time_|Err_SetInterrupt|_AddPendingCall|_FatalError"
    r"|_(De|En)codeLocale|_Is(Initialized|Finalizing)|_Exit|_Finalize|_\w+Interpreter)"
)
_RUNS_ANY_CODE = re.compile(r".*([cC]all|Dealloc|Iter|Import)")
_THROWN = re.compile(
    r"after throwing an instance of '(?P<type>.+)'(\s+what\(\):\s*(?P<text>.*))?"
    r"|uncaught exception of type (?P<llvm_type>.+?)(: (?P<llvm_text>.*))?$",
    re.MULTILINE,
)
_PANIC = re.compile(r"panicked at (?P<file>\S+?):(?P<line>\d+):\d+:\s*(?P<text>.*)")
_FOLLOWS_A_PANIC = re.compile(r"panic in a (function that cannot unwind|destructor during cleanup)")
_THROWS = re.compile(r"__cxa_throw")
_RESUMES = re.compile(r"_Unwind_Resume$")
_LONGEST_TEXT = 200


class Thrown(NamedTuple):
    """A C++ exception or a Rust panic."""

    what: str
    text: str | None
    stack: Stack
    """From where it was thrown. Empty if those frames are gone."""


def no_gil(clues: Clues) -> Reading | None:
    """At a shutdown nobody holds the GIL, and the mistake is to be there at all."""
    death, entry = clues.death, python_entry(clues.death.stack)
    was_said = any(map(_SAYS_NO_GIL.search, death.said))
    if is_shutting_down(death) or "runtime state: finaliz" in death.last_words or death.cause == "hang":
        return None
    if not (was_said or (clues.lacks_gil and death.cause == "memory-fault" and _needs_gil(entry))):
        return None
    caller = _written(code_frames(native_call(death.stack)))
    who = _named(caller[0]) if caller else "Native code"
    what = api_name(entry[-1]) if entry else "Python's C API"
    return Reading("no-gil", f"{who} called {what} while its thread did not hold the GIL.", (*entry[-1:], *caller[:1]))


def _needs_gil(entry: Stack) -> bool:
    """A call that runs any code may have come to a built-in module, which has released the GIL itself."""
    names = [frame.function or "" for frame in entry]
    if not entry or not _API.match(names[-1]) or _NEEDS_NO_GIL.match(names[-1]):
        return False
    is_in_api = any(_API.match(frame.function or "") for frame in entry if frame.offset == entry[0].offset)
    return is_in_api or not any(map(_RUNS_ANY_CODE.match, names))


def smashed_stack(clues: Clues) -> Reading | None:
    stack = clues.death.stack
    if clues.calls("__stack_chk_fail"):
        frame, what = next(iter(code_frames(native_call(stack))), None), "the guard beside its return address"
    elif clues.smashed is not None:
        places = [(each.module, each.offset) for each in clues.smashed]
        frame, what = next((each for each in stack if (each.module, each.offset) in places), None), "its return address"
    else:
        return None
    if frame is None:
        return Reading("smashed-stack", "A function returned to an address that had been overwritten, and is unknown.")
    # The buffer may be that of any function which was inlined there.
    frame = [each for each in stack if (each.module, each.offset) == (frame.module, frame.offset)][-1]
    sentence = f"Something in the call of {name_of(frame)} overwrote {what}. A local array was most likely overrun."
    return Reading("smashed-stack", sentence, (frame,))


def uncaught(clues: Clues) -> Reading | None:
    if (thrown := thrown_in(clues.death)) is None:
        return None
    what = thrown.what + (f' ("{thrown.text}")' if thrown.text else "")
    if frames := _written(thrown.stack or code_frames(clues.thrown)):
        return Reading("uncaught", f"Nothing caught {what}, which came from {_named(frames[0])}.", frames)
    if frames := _written(code_frames(native_call(clues.death.stack))):
        sentence = f"Nothing caught {what}. It got as far as {name_of(frames[0])}, and the frames inside that are gone."
        return Reading("uncaught", sentence)
    return Reading("uncaught", f"Nothing caught {what}.")


def thrown_in(death: Death) -> Thrown | None:
    """A thread that is cancelled, as Python does to a daemon at shutdown, unwinds with no type, and is none."""
    native = native_call(death.stack)
    if death.cause == "uncaught-exception" and (match := _THROWN.search("\n".join(death.said))):
        text = match["text"] or match["llvm_text"]
        return Thrown(match["type"] or match["llvm_type"], text and text[:_LONGEST_TEXT], _from_the_throw(native))
    panics = [each for each in _PANIC.finditer(death.last_words) if not _FOLLOWS_A_PANIC.match(each["text"])]
    if not (panics and death.cause == "failed-check" and death.summary.startswith("Rust")):
        return None
    file, line, text = panics[-1]["file"], int(panics[-1]["line"]), panics[-1]["text"][:_LONGEST_TEXT]
    own = code_frames(native)
    there = [frame for frame in own if frame.line == line and (frame.file or "").endswith(file)]
    told = Frame("native", file=file, line=line, module=own[0].module if own else None)
    return Thrown("a Rust panic", text or None, (there[0] if there else told,))


def _from_the_throw(native: Stack) -> Stack:
    """With no handler anywhere nothing is unwound. On the way to a noexcept function, each cleanup drops frames."""
    runtime = [frame.function or "" for frame in takewhile(lambda frame: layer(frame) == "system", native)]
    is_whole = any(map(_THROWS.match, runtime)) and not any(map(_RESUMES.match, runtime))
    return code_frames(native) if is_whole else ()


def _written(frames: Stack) -> Stack:
    """The innermost few that are no templates of a library's."""
    own = [frame for frame in frames if not is_glue(frame)]
    return tuple(own[:3]) or frames[:1]


def _named(frame: Frame) -> str:
    place = place_of(frame) if frame.file and frame.line else None
    return f"{name_of(frame)} ({place})" if place and frame.function else place or name_of(frame)
