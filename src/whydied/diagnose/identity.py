"""When two deaths are one bug, and when a death points to damaged memory. Every experiment asks here.

This is looser than a fingerprint, since trials change the setting and one bug can kill in several ways.
"""

import re

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.bug import identity
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import layer
from whydied.diagnose.messages import recognise
from whydied.diagnose.readings.calls import code_frames, native_call
from whydied.diagnose.readings.waits import state_of
from whydied.model.bug import Bug
from whydied.model.death import Death
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, Stack, base_name

_MEMORY = {"memory-fault", "heap-corruption"}
_OF_BAD_STATE = {*_MEMORY, "failed-check", "uncaught-exception", "bus-error", "unknown"}
"""A race or a stray write can end in any of these, by chance."""
_NULL_PAGES = 1 << 16


def is_same_bug(one: Death, other: Death) -> bool:
    """The victim may differ: a leak or a damaged heap kills whichever test comes next."""
    if one.bug and other.bug:
        return is_same_report(one.bug, other.bug)
    if "hang" in (one.cause, other.cause):
        return _is_same_hang(one, other) if one.cause == other.cause else _is_same_race(one, other)
    if one.fingerprint == other.fingerprint:
        return True
    if one.cause in BYSTANDER_CAUSES or other.cause in BYSTANDER_CAUSES:
        return False
    if one.cause == other.cause and _message(one) and _message(one) == _message(other):
        return True
    if _is_aftermath(one) and _is_aftermath(other):
        return True
    if one.test != other.test or (one.test is None and one.phase != other.phase):
        return False
    if not (_is_native(one) and _is_native(other)):
        return (one.signal, one.cause) == (other.signal, other.cause)
    return not _are_told_apart(one, other)


def is_same_report(one: Bug, other: Bug) -> bool:
    """Whether the checker saw the same mistake twice. A stripped library has only its name to go by."""
    ours, theirs = ([_stem(frame.path) for frame in identity(bug)] for bug in (one, other))
    is_canary = not (one.used and one.used.stack and other.used and other.used.stack)
    is_alike = ours == theirs or (is_canary and one.size == other.size) or _is_in_another_release(one, other)
    return one.kind == other.kind and is_alike


def is_same_place(one: Stack, other: Stack) -> bool:
    """Whether both were in one call, and as far as both tell, in one native function."""
    ours, theirs = _entry(one), _entry(other)
    return _line(one) == _line(other) and (ours == theirs or None in (ours, theirs))


def is_same_call(one: Stack, other: Stack) -> bool:
    """Whether both were in one call, and as far as both tell, in one native library."""
    libraries = {_stem(frame.path) for stack in (one, other) if (frame := _own_frame(stack))}
    return _line(one) == _line(other) and len(libraries) < 2


def is_same_elsewhere(reference: Death, other: Death) -> bool:
    """For a script that was made of the tests, and so has lines of its own and no test."""
    if reference.cause == "hang" or reference.bug:
        return fault_of(reference) == fault_of(other)
    is_by_chance = (
        reference.phase == "shutdown" or racing_lines(reference) or any(map(_is_aftermath, (reference, other)))
    )
    if not is_by_chance and reference.cause == other.cause == "memory-fault" and _is_null(reference) != _is_null(other):
        return False
    stack = tuple(frame for frame in other.stack if frame.kind == "native")
    return is_same_bug(reference, replace(other, test=reference.test, phase=reference.phase, stack=stack))


def fault_of(death: Death) -> tuple[object, ...]:
    """What stays the same when the code around a crash is rewritten, and differs if it now crashes for another reason.

    That is the very instruction and the kind of address: freed code and a null pointer are called from one place.
    """
    if death.cause == "hang":
        return death.library, *(reading.kind for reading in death.readings if reading.kind != "held-lock")
    if death.bug:
        return death.bug.kind, death.bug.access, *(_stem(f.path) for f in identity(death.bug) if f.kind == "native")
    frame = _own_frame(death.stack)
    is_exact = frame is not None and death.cause != "stack-overflow" and not _is_aftermath(death)
    instruction = frame.offset if frame and is_exact else None
    return death.signal, variant(death), death.library, instruction, _is_null(death) and death.fault_address


def variant(death: Death) -> str:
    """The form that a death took, in a few words."""
    what = (death.signal or "a death") if death.cause == "unknown" else death.cause
    place = _entry(death.stack)
    return f"{what} in {place}" if place else what


def may_be_damage(death: Death) -> bool:
    """A null pointer is mostly the code's own mistake, but the interpreter meets one in objects that others broke."""
    in_interpreter = bool(death.stack) and layer(death.stack[0]) == "interpreter"
    is_wild = death.cause == "memory-fault" and (in_interpreter or not _is_null(death))
    return (is_wild and not death.shows_mistake) or death.bug is not None or _is_aftermath(death)


def strikes_anyone(death: Death) -> bool:
    """Whether the victim is just the test that came next."""
    return death.cause in BYSTANDER_CAUSES or _is_aftermath(death)


def racing_lines(death: Death) -> Stack:
    """Where threads were calling packages at once, if the thread that died had company."""
    if death.phase == "shutdown" or death.cause in BYSTANDER_CAUSES:
        return ()
    company = [thread.stack for thread in death.threads if attribution.own_line(thread.stack)]
    at_work = [stack for stack in company if attribution.called(stack) or state_of(stack) in ("running", "gil")]
    if death.cause == "hang":  # the test's own thread only waits for the others
        running = [stack for stack in at_work if state_of(stack) == "running"]
        # One that a race has left stuck in native code may be alone by now, since its rivals have finished.
        is_busy = running and (len(at_work) > 1 or code_frames(native_call(running[0])))
        return attribution.own_lines(*running, *at_work) if is_busy else ()
    if not company or not attribution.own_line(death.stack) or (not at_work and death.thread == death.pid):
        return ()
    return attribution.own_lines(death.stack, *at_work)


def _is_in_another_release(one: Bug, other: Bug) -> bool:
    """A release may rename its libraries, so between two the package and the calling line decide."""
    if not (identity(one) and identity(other) and one.used and other.used):
        return False
    (ours,), (theirs,), line = identity(one), identity(other), _line(one.used.stack)
    is_release = ours.distribution == theirs.distribution and ours.version != theirs.version
    return is_release and line is not None and line == _line(other.used.stack)


def _is_same_hang(one: Death, other: Death) -> bool:
    if (one.role == "child") != (other.role == "child"):
        return False
    if _line(one.stack) is None or _line(other.stack) is None or _loops_in_python(one):
        return one.fingerprint == other.fingerprint
    ours, theirs = ({_line(thread.stack) for thread in death.threads} - {None} for death in (one, other))
    return _line(one.stack) == _line(other.stack) and (bool(ours & theirs) or not (ours and theirs))


def _loops_in_python(death: Death) -> bool:
    """A loop in Python is caught at any of its lines."""
    is_in_call = any(frame.kind == "native" for frame in attribution.called(death.stack))
    return not is_in_call and any(reading.kind == "spinning" for reading in death.readings)


def _is_same_race(one: Death, other: Death) -> bool:
    """A race that usually crashes may leave a thread stuck in the same call instead."""
    hang, crash = (one, other) if one.cause == "hang" else (other, one)
    stuck = {_line(stack) for stack in (hang.stack, *(thread.stack for thread in hang.threads))}
    # A worker may meet the damage only as it ends, and then has no line to compare.
    is_late = crash.thread != crash.pid and may_be_damage(crash) and _line(crash.stack) is None
    spins = any(_entry(each.stack) and _line(each.stack) and state_of(each.stack) == "running" for each in hang.threads)
    is_same_call = any(_line((frame,)) in stuck for frame in racing_lines(crash))
    return hang.test == crash.test and _is_native(crash) and (is_same_call or (is_late and spins))


def _are_told_apart(one: Death, other: Death) -> bool:
    if (one.role == "child") != (other.role == "child"):
        return True
    if one.cause != other.cause and not {one.cause, other.cause} <= _OF_BAD_STATE:
        return True
    if _is_aftermath(one) or _is_aftermath(other):
        return False
    ours, theirs = _owners(one), _owners(other)
    if ours and theirs and not ours & theirs:
        return True
    # A race, with other threads or with the shutdown, can be lost in many places. Any other crash has its line.
    is_race = one.phase == "shutdown" or racing_lines(one) or racing_lines(other)
    lines = _line(one.stack), _line(other.stack)
    return not is_race and None not in lines and lines[0] != lines[1]


def _is_native(death: Death) -> bool:
    return (death.signal in CRASHES or death.cause in _MEMORY) and death.cause not in (*BYSTANDER_CAUSES, "hang")


def _is_aftermath(death: Death) -> bool:
    """A damaged heap is discovered by whoever comes next, usually the allocator or the collector."""
    return death.bug is None and (death.cause == "heap-corruption" or death.met_damage)


def _is_null(death: Death) -> bool:
    return death.fault_address is not None and int(death.fault_address, 16) < _NULL_PAGES


def _message(death: Death) -> str | None:
    match = recognise(list(death.said))
    if match is None or match.known.cause != death.cause:
        return None
    return re.sub(r"0x[0-9a-f]+|\d+", "", "\n".join(death.said))


def _line(stack: Stack) -> tuple[str, int | None] | None:
    """Without the folder, since a trial may run in a copy."""
    line = attribution.own_line(stack)
    return (base_name(line.path), line.line) if line else None


def _owners(death: Death) -> set[str]:
    """The packages and libraries whose native code was running."""
    frames = [frame for frame in death.stack if frame.kind == "native" and layer(frame) == "code"]
    return {name for frame in frames for name in (frame.package, _stem(frame.path)) if name}


def _own_frame(stack: Stack) -> Frame | None:
    return next((frame for frame in stack if frame.kind == "native" and layer(frame) == "code"), None)


def _entry(stack: Stack) -> str | None:
    """The innermost native function that is not the system's, or failing a name, its library."""
    frame = _own_frame(stack)
    return (frame.function or _stem(frame.path)) if frame else None


def _stem(path: str) -> str:
    """Without ABI tags and auditwheel's hashes."""
    return re.split(r"[.-]", base_name(path))[0]
