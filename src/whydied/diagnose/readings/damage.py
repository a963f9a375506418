"""Faults in code that only met what other code had broken."""

import re

from whydied.diagnose.clues import Clues
from whydied.diagnose.frames import follows_the_type, layer
from whydied.diagnose.readings.calls import COLLECTOR, code_frames, find, name_of, native_call, runtime_frames
from whydied.diagnose.readings.cleanup import finalizer
from whydied.model.reading import Reading
from whydied.model.stack import Stack

_ALLOCATOR = re.compile(
    r"(__GI_)?(__libc_|_int_|c)?(malloc|free|realloc|calloc|memalign)(_printerr|_consolidate|_\w*chunk)?$|unlink_chunk"
    r"|tcache_(get|put)|pymalloc_(alloc|free|realloc)|_?Py(Object|Mem)_(Malloc|Calloc|Realloc|Free)$"
    r"|_?mi_\w*(malloc|free)"
)
_SANITIZER = re.compile(r"__(asan|sanitizer)")
_CONSTRUCTOR = re.compile(r"(?:.*::)?(\w+)::\1\b")
_OBJECT_HEADER = 16
"""A fault below this address is a null pointer in place of an object, and no object that was freed."""


def earlier_damage(clues: Clues) -> Reading | None:
    stack = clues.death.stack
    if not _may_be_damage(clues):
        return None
    if (at := find(runtime_frames(stack), _ALLOCATOR)) is not None:
        how = "The allocator gave up" if clues.signal == "SIGABRT" else "The fault is inside the allocator"
        sentence = f"{how}, which usually means that the heap was damaged earlier.{_toucher(stack)}"
        return Reading("earlier-damage", sentence, stack[at : at + 1])
    at = find(native_call(stack), COLLECTOR)
    is_unseen = clues.collecting and find(stack, COLLECTOR) is None
    if (at is None and not is_unseen) or finalizer(clues):
        return None
    sentence = "It was collecting garbage, so the broken object may be an earlier test's."
    if at is None:
        return Reading("earlier-damage", sentence)
    return Reading("earlier-damage", sentence + _toucher(stack[at:]), (*code_frames(stack[:at])[:1], stack[at]))


def freed_object(clues: Clues) -> Reading | None:
    stack, delivery = clues.death.stack, clues.delivery
    if clues.calls("__cxa_pure_virtual"):
        own = code_frames(native_call(stack))
        if not own or any(_CONSTRUCTOR.match(frame.function or "") for frame in own):
            return None
        sentence = f"{name_of(own[0])} called a pure virtual method, as happens once its object has been destroyed."
        return Reading("freed-object", sentence, own[:1])
    if clues.death.cause != "memory-fault" or not _may_be_damage(clues) or earlier_damage(clues):
        return None
    jumped, address = bool(delivery and delivery.bad_jump), clues.death.fault_address
    is_null = address is not None and int(address, 16) < _OBJECT_HEADER
    frame = next((frame for frame in stack[: 1 + jumped] if frame.function and (frame.module or not jumped)), None)
    if frame is None or frame.kind != "native" or (is_null and frame.function != "_Py_Dealloc"):
        return None
    if follows_the_type(frame):
        sentence = f"Python met a broken object in {frame.function}, most likely one that had been freed."
        return Reading("freed-object", sentence + _toucher(stack), (frame, *code_frames(stack)[:1]))
    if jumped and layer(frame) == "code" and "::" in (frame.function or ""):
        sentence = f"{name_of(frame)} called an address that holds no code, as a virtual call on a freed object does."
        return Reading("freed-object", sentence, (frame,))
    return None


def _may_be_damage(clues: Clues) -> bool:
    """A checker stops at the damage itself, and often inside its own allocator."""
    death = clues.death
    is_checked = death.bug is not None or any(_SANITIZER.match(frame.function or "") for frame in death.stack)
    return death.cause in ("memory-fault", "heap-corruption", "bus-error") and not is_checked


def _toucher(stack: Stack) -> str:
    frame = next(iter(code_frames(stack)), None)
    who = f"The code of {frame.package}" if frame and frame.package else "The code on this stack"
    return f" {who} may only be the first to touch it."
