"""The parts of a stack that the rules speak of, and their names in a sentence."""

import re
from itertools import takewhile

from whydied.diagnose.frames import bare_function, layer
from whydied.model.stack import Frame, Stack, base_name

COLLECTOR = re.compile(r"gc_collect|_?PyGC_Collect|_Py_RunGC|collect(_with_callback|_generations)?$")
_LONGEST_NAME = 80


def native_call(stack: Stack) -> Stack:
    """The frames inside the innermost Python one."""
    return tuple(takewhile(lambda frame: frame.kind == "native", stack))


def runtime_frames(stack: Stack) -> Stack:
    """The innermost frames, as far as they are the C runtime's or the interpreter's."""
    return tuple(takewhile(lambda frame: layer(frame) != "code", native_call(stack)))


def python_entry(stack: Stack) -> Stack:
    """The innermost frames, if they are those of a call from other native code into the interpreter."""
    inner = tuple(takewhile(lambda frame: "ffi" not in base_name(frame.path), runtime_frames(stack)))
    is_entry = inner and layer(inner[-1]) == "interpreter" and len(inner) < len(native_call(stack))
    return inner if is_entry else ()


def api_name(entry: Frame) -> str:
    """A public function often ends in a jump to a private one, which is then all that the stack shows."""
    return entry.function if entry.function and entry.function.startswith("Py") else "Python's C API"


def code_frames(stack: Stack) -> Stack:
    return tuple(frame for frame in stack if layer(frame) == "code")


def python_caller(stack: Stack) -> Stack:
    """The innermost Python frame that can be the user's problem, if there is one."""
    return tuple(frame for frame in code_frames(stack) if frame.kind == "python")[:1]


def find(stack: Stack, pattern: re.Pattern[str]) -> int | None:
    """The index of the innermost such function of a runtime. A library may use the same name for its own."""
    for index, frame in enumerate(stack):
        if frame.kind == "native" and layer(frame) != "code" and pattern.match(frame.function or ""):
            return index
    return None


def is_in(frame: Frame, module: str, *functions: str) -> bool:
    """Whether it is one of these functions of a module of the standard library."""
    is_there = frame.path.replace("\\", "/").endswith(f"/{module}.py") and layer(frame) == "stdlib"
    return is_there and (frame.function or "").rpartition(".")[2] in functions


def name_of(frame: Frame) -> str:
    if frame.kind == "python":
        return f"{frame.function} ({place_of(frame)})"
    if frame.function is None:
        return f"a function of {base_name(frame.path) or 'unknown code'}"
    name = bare_function(frame.function)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def place_of(frame: Frame) -> str:
    return base_name(frame.source) + (f":{frame.line}" if frame.line else "")
