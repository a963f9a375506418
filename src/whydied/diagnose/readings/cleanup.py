"""Code that ran late, when what it needs may be gone: exit hooks, finalizers, and threads that outlive Python."""

import re

from whydied.diagnose.clues import Clues
from whydied.diagnose.frames import is_glue, layer
from whydied.diagnose.readings.calls import COLLECTOR, api_name, code_frames, find, is_in, name_of, python_caller
from whydied.model.death import Death
from whydied.model.reading import Reading
from whydied.model.stack import Frame, Stack

_FINALIZE = re.compile(r"_?Py_Finalize")
_PYTHON_HOOKS = re.compile(r"atexit_(callfuncs|run_exitfuncs)|_PyAtExit_Call|call_py_exitfuncs")
_NATIVE_HOOKS = re.compile(r"_*(run_exit_handlers|cxa_finalize\w*|dl_(call_)?fini|call_ll_exitfuncs|(GI_)?exit)$")
_DISPOSAL = re.compile(r"finalize_garbage|delete_garbage|handle_weakrefs|(slot_tp|PyObject_Call)_?[fF]inalize")
_DESTRUCTOR = re.compile(r".*(dealloc|finalize|tp_clear|::~|__del__)")
_ENDS_THREAD = re.compile(r"PyThread_(exit|hang)_thread")
_PYTHON_THREAD = re.compile(r"thread_run|t_bootstrap|pythread_wrapper")


def after_python(clues: Clues) -> Reading | None:
    """The C library runs its hooks once Python has been finalized, unless native code called exit() itself."""
    death, stack = clues.death, clues.death.stack
    if (at := find(stack, _NATIVE_HOOKS)) is None or death.cause == "hang" or death.test or code_frames(stack[at:]):
        return None
    if any(frame.kind == "python" for frame in stack) or find(stack, _FINALIZE) is not None:
        return None
    if not (inner := [frame for frame in stack[:at] if layer(frame) == "interpreter"]):
        return None
    own = code_frames(stack[stack.index(inner[-1]) : at])
    destructors = [frame for frame in reversed(own) if "::~" in (frame.function or "")]
    frame = next((each for each in destructors if not is_glue(each)), next(iter(destructors), None))
    who = f"{name_of(own[-1])}, a C atexit hook or a static destructor," if own else "A static destructor or a C hook"
    who = f"{name_of(frame)}, the destructor of a static object," if frame else who
    sentence = f"{who} called {api_name(inner[-1])} after Python had been finalized."
    return Reading("after-python", sentence, (inner[-1], *([frame] if frame else own[-1:])))


def exit_hook(clues: Clues) -> Reading | None:
    stack = clues.death.stack
    if after_python(clues):
        return None
    if (at := _python_hooks(stack)) is not None and (inside := _called(stack[:at])):
        sentence = f"It was in {name_of(inside[-1])}, an atexit hook, which runs after the last test."
    elif (at := find(stack, _NATIVE_HOOKS)) is not None and (inside := code_frames(stack[:at])):
        sentence = f"It was in {name_of(inside[-1])}, a C atexit hook or a static destructor, as the process exited."
    elif inside := _called_by_unnamed_shutdown(stack):
        sentence = f"Python called {name_of(inside[-1])} as it shut down, most likely as an atexit hook."
    else:
        return None
    return Reading("exit-hook", sentence, tuple(dict.fromkeys([inside[0], inside[-1]])))


def _python_hooks(stack: Stack) -> int | None:
    if (at := find(stack, _PYTHON_HOOKS)) is not None:
        return at
    # A dump has no native frames, but the standard library's own hooks are known by name.
    hooks = (("weakref", "_exitfunc"), ("multiprocessing/util", "_exit_function"), ("logging/__init__", "shutdown"))
    return len(stack) if stack and any(is_in(stack[-1], *hook) for hook in hooks) else None


def _called(stack: Stack) -> Stack:
    return code_frames(stack) or tuple(frame for frame in stack if layer(frame) == "stdlib")


def _called_by_unnamed_shutdown(stack: Stack) -> Stack:
    """A stripped interpreter names only its public functions."""
    python = [index for index, frame in enumerate(stack[: find(stack, _FINALIZE) or 0]) if frame.kind == "python"]
    if not python or stack[python[-1]].function in ("__del__", "_shutdown"):
        return ()
    between = stack[python[-1] + 1 : find(stack, _FINALIZE)]
    is_unnamed = bool(between) and between[-1].function is None and find(between, COLLECTOR) is None
    return code_frames(stack[: python[-1] + 1]) if is_unnamed else ()


def finalizer(clues: Clues) -> Reading | None:
    stack = clues.death.stack
    at = find(stack, COLLECTOR)
    if at is None and not clues.collecting:
        return None
    inside = _called(stack[:at])
    frame = next((each for each in reversed(inside) if each.function == "__del__" or _is_destructor(each)), None)
    if frame is None and at is not None and find(stack[:at], _DISPOSAL) is not None:
        frame = next(reversed(code_frames(inside)), None)
    if frame is None:
        return None
    # The class is known from `self`, where the core gave the frame's values.
    owner = frame.values.get("self", "").partition("[")[0] if frame.function == "__del__" else ""
    what = f"{owner}.{name_of(frame)}" if owner.isidentifier() else name_of(frame)
    sentence = f"The garbage collector was running a finalizer, {what}. The object may be an earlier test's."
    return Reading("finalizer", sentence, tuple(dict.fromkeys([inside[0], frame])))


def finalizers(stack: Stack) -> Stack:
    """The frames that dispose of an object, whether the collector or a reference count began that."""
    return tuple(frame for frame in stack if (frame.function or "").endswith("__del__") or _is_destructor(frame))


def _is_destructor(frame: Frame) -> bool:
    return frame.kind == "native" and _DESTRUCTOR.match(frame.function or "") is not None


def daemon_at_shutdown(clues: Clues) -> Reading | None:
    death, stack = clues.death, clues.death.stack
    if any("at interpreter shutdown, possibly due to daemon threads" in line for line in death.said):
        return Reading("daemon-at-shutdown", "Another thread held the lock of a file that the shutdown had to flush.")
    is_main = death.thread is not None and death.thread == death.pid
    if is_main or death.cause == "hang" or not stack or _is_leaving(stack):
        return None
    leaving = [thread.id for thread in death.threads if _is_leaving(thread.stack)]
    is_pythons = is_python_thread(stack)
    was_ended = find(stack, _ENDS_THREAD) is not None
    # A dump leaves out the main thread once that has no Python frames.
    is_alone = all(not t.stack or is_in(t.stack[-1], "threading", "_bootstrap") for t in death.threads)
    if not (leaving or was_ended or (is_pythons and death.phase == "shutdown" and is_alone)):
        return None
    own = code_frames(stack)
    who = "A daemon thread" if is_pythons else "A native thread"
    sentence = f"{who} was still {f'in {name_of(own[0])}' if own else 'running'} while the process shut down."
    if was_ended:
        sentence += " Python ends such a thread when it asks for the GIL, in the middle of its native calls."
    threads = (*filter(None, [death.thread]), *leaving)
    return Reading("daemon-at-shutdown", sentence, tuple(dict.fromkeys([*own[:1], *python_caller(stack)])), threads)


def is_python_thread(stack: Stack) -> bool:
    """Late in a shutdown, a thread's Python frames can no longer be read."""
    return find(stack, _PYTHON_THREAD) is not None or any(is_in(frame, "threading", "_bootstrap") for frame in stack)


def is_shutting_down(death: Death) -> bool:
    return any(map(_is_leaving, death.stacks.values()))


def _is_leaving(stack: Stack) -> bool:
    """Until it has joined the threads that are no daemons, Python is whole."""
    is_joining = any(is_in(frame, "threading", "_shutdown") for frame in stack)
    return not is_joining and (find(stack, _FINALIZE) is not None or find(stack, _NATIVE_HOOKS) is not None)
