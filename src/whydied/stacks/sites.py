"""Gives a bug that the memory checker saw its three stacks, and tells from them why the block was freed."""

import re
from itertools import dropwhile, takewhile

from msgspec.structs import replace

from whydied.diagnose.frames import is_checker_module, is_evaluator, is_installed, is_test_code, layer
from whydied.model.bug import Bug, FreedBy, Site
from whydied.model.stack import Frame, Stack, base_name
from whydied.stacks.guard import NATIVE_DEPTH, Sighting
from whydied.stacks.native import Unwinder
from whydied.stacks.source import Sources

_PUBLIC = {"malloc", "calloc", "realloc", "free", "memalign", "aligned_alloc", "posix_memalign"}
_PUBLIC |= {"mmap", "mmap64", "munmap", "mremap", "mprotect"}
_DEALLOCATES = re.compile(r"[dD]ealloc(?!at)|Frame_?Clear|clear_thread_frame")
"""By convention every tp_dealloc is so named. C++'s `deallocate` is any container's."""
_ALLOCATES = re.compile(r"(Raw|_)(Malloc|Realloc)$|Object_(GC_)?New")
_CALLS = re.compile(r"cfunction_|method_vectorcall|MakeTpCall")
_COLLECTS = re.compile(r"_?Py_?GC_Collect|gc_collect|collect$|collect_\w+|delete_garbage|_Py_RunGC")


def with_stacks(sighting: Sighting, dying: Stack, unwinder: Unwinder, sources: Sources) -> Bug:
    def whole(site: Site | None, addresses: tuple[int, ...]) -> Site | None:
        native = takewhile(lambda frame: not is_evaluator(frame), unwinder.frames(addresses))
        return site and replace(site, stack=sources.with_code([*_from_entry(tuple(native)), *site.stack]))

    blocks = [replace(each.bug, allocated=whole(each.bug.allocated, each.allocated)) for each in sighting.sources]
    bug = _only_source(blocks, dying) or sighting.bug
    freed = whole(bug.freed, sighting.freed)
    return replace(
        bug,
        used=bug.used and Site(bug.used.test, () if sighting.by_canary else _from_entry(dying)),
        freed=freed,
        allocated=whole(bug.allocated, sighting.allocated) if bug is sighting.bug else bug.allocated,
        freed_by=freed and freed_by(freed.stack, sighting.drops, is_cut=len(sighting.freed) >= NATIVE_DEPTH),
    )


def throw_site(allocations: tuple[tuple[int, ...], ...], unwinder: Unwinder) -> Stack:
    """C++ allocates an exception where it is thrown, so the checker has the frames that unwinding has since dropped."""
    stacks = (_from_entry(tuple(unwinder.frames(each))) for each in allocations)
    thrown = [stack for stack in stacks if any(frame.function == "__cxa_allocate_exception" for frame in stack[:2])]
    return tuple(takewhile(lambda frame: not is_evaluator(frame), thrown[0])) if len(thrown) == 1 else ()


def _only_source(blocks: list[Bug], dying: Stack) -> Bug | None:
    """The block that an unwritten value came from, if the library that used it had allocated just one that fits.

    Python's own containers have room to spare, which is unwritten and harmless.
    """
    user = next((frame for frame in dying if layer(frame) == "code"), None)
    by_line: dict[Frame, Bug] = {}
    for block in blocks:
        stack = block.allocated.stack if block.allocated else ()
        inner = list(takewhile(lambda frame: layer(frame) != "code", stack))
        is_raw = not inner or layer(inner[-1]) == "system" or _ALLOCATES.search(inner[-1].function or "")
        caller = next(iter(stack[len(inner) :]), None)
        if is_raw and user and caller and caller.kind == "native" and caller.module == user.module:
            by_line.setdefault(caller, replace(block, offset=None))
    return next(iter(by_line.values())) if len(by_line) == 1 else None


def freed_by(stack: Stack, drops: tuple[bool, ...], *, is_cut: bool = False) -> FreedBy | None:
    """`drops` says of each Python frame whether its instruction only lets go of a reference.

    That needs no symbols. The native frames tell the rest, such as `del table[key]` and a temporary's end.
    """
    python = [frame for frame in stack if frame.kind == "python"]
    if not python:
        return None
    called = list(takewhile(lambda frame: not _is_callers(frame), python))
    finalizers = [index for index, frame in enumerate(called) if _is_finalizer(frame)]
    reason: FreedBy | None
    if finalizers:
        outer = finalizers[-1] + 1
        if outer == len(python) or not drops[outer]:
            return "collector"
        called, reason = called[outer:], "drop"
    elif drops[0]:
        reason = "drop"
    elif is_cut:
        reason = None
    else:
        reason = _native_reason([frame for frame in stack if frame.kind == "native"])
    is_in_package = any(layer(frame) == "code" for frame in called)
    return "collector" if reason == "collector" else "call" if is_in_package else reason


def _is_callers(frame: Frame) -> bool:
    """The project's own Python, or the runner that drops a test's arguments and fixtures for it."""
    return layer(frame) == "runner" or (layer(frame) == "code" and (is_test_code(frame) or not is_installed(frame)))


def _is_finalizer(frame: Frame) -> bool:
    return frame.function == "__del__" or (frame.function == "__call__" and base_name(frame.path) == "weakref.py")


def _native_reason(frames: list[Frame]) -> FreedBy | None:
    """Follows the calls inwards from the interpreter loop, until one shows which way it went."""
    are_named, was_called = True, False
    for frame in reversed(frames):
        name, is_interpreter = frame.function or "", layer(frame) == "interpreter" and not _is_foreign_call(frame)
        if is_interpreter and _COLLECTS.match(name):
            return "collector"
        if _DEALLOCATES.search(name):
            return "drop"
        if not is_interpreter:
            # A deallocator is often entered by a jump, so without its own name it looks like any function.
            is_call = are_named if layer(frame) == "system" else name or was_called or _is_foreign_call(frame)
            return "call" if is_call else None
        are_named &= bool(name)
        was_called |= bool(_CALLS.search(name))
    return None


def _is_foreign_call(frame: Frame) -> bool:
    return "ffi" in base_name(frame.path)


def _from_entry(stack: Stack) -> Stack:
    """Of the checker's own frames, only the one that was called from outside, such as `free`."""

    def is_ours(frame: Frame) -> bool:
        return is_checker_module(frame.path)

    ours = list(takewhile(is_ours, dropwhile(lambda frame: not is_ours(frame), stack)))
    if not ours:
        return stack
    rest = stack[stack.index(ours[-1]) + 1 :]
    is_public = ours[-1].function in _PUBLIC
    return (replace(ours[-1], file=None, line=None), *rest) if is_public else rest
