"""Whether a trial's death is the one under study. Looser than a fingerprint, since trials change the setting."""

import re

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import layer
from whydied.diagnose.messages import recognise
from whydied.model.death import Death

_MEMORY = {"memory-fault", "heap-corruption"}
_OF_BAD_STATE = {*_MEMORY, "failed-check", "uncaught-exception", "bus-error", "unknown"}
"""A race or a stray write can end in any of these, by chance."""
_NATIVE_SIGNALS = {"SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP"}


def is_same_bug(one: Death, other: Death) -> bool:
    """A bug is not a stack: native deaths of one test, or at shutdown, are one unless the evidence tells them apart."""
    if is_same_death(one, other):
        return True
    is_same_moment = one.test == other.test and (one.test is not None or one.phase == other.phase == "shutdown")
    return is_same_moment and _is_native(one) and _is_native(other) and not _are_told_apart(one, other)


def strikes_anyone(death: Death) -> bool:
    """Whether its victim is just the test that came next."""
    return death.cause in BYSTANDER_CAUSES or (death.cause in _MEMORY and _is_aftermath(death))


def variant(death: Death) -> str:
    """The form that a death took, in a few words."""
    what = (death.signal or "a death") if death.cause == "unknown" else death.cause
    place = _entry(death)
    return f"{what} in {place}" if place else what


def _is_native(death: Death) -> bool:
    is_native_kind = death.signal in _NATIVE_SIGNALS or death.cause in _MEMORY
    return is_native_kind and death.cause not in BYSTANDER_CAUSES and death.cause != "hang"


def _are_told_apart(one: Death, other: Death) -> bool:
    if (one.role == "child") != (other.role == "child"):
        return True
    if one.cause != other.cause and not {one.cause, other.cause} <= _OF_BAD_STATE:
        return True
    if _is_aftermath(one) or _is_aftermath(other):
        return False
    ours, theirs = _owners(one), _owners(other)
    return bool(ours and theirs and not ours & theirs)


def _owners(death: Death) -> set[str]:
    """The packages and libraries whose native code was running."""
    frames = [frame for frame in death.stack if frame.kind == "native" and layer(frame) == "code"]
    return {name for frame in frames for name in (frame.package, _stem(frame.path)) if name}


def _stem(path: str) -> str:
    return re.split(r"[.-]", path.rpartition("/")[2])[0]


def is_same_death(one: Death, other: Death) -> bool:
    """The victim may differ: a leak kills whichever test reaches the limit."""
    if one.fingerprint == other.fingerprint:
        return True
    if one.cause in BYSTANDER_CAUSES or other.cause in BYSTANDER_CAUSES:
        return False
    # One bug can kill a later test or, when there is none, the interpreter's shutdown, saying the same.
    if one.cause == other.cause and _message(one) and _message(one) == _message(other):
        return True
    if one.phase == other.phase == "shutdown":  # a race with the shutdown can be lost in many places
        return one.signal == other.signal
    if {one.cause, other.cause} <= _MEMORY and (_is_aftermath(one) or _is_aftermath(other)):
        return one.test == other.test or (_is_aftermath(one) and _is_aftermath(other))
    if one.signal != other.signal or one.cause != other.cause or one.test != other.test:
        return False
    # Without tracing there are no native frames, and in another release of a library its offsets differ.
    return _entry(one) is None or _entry(other) is None or _entry(one) == _entry(other)


def _message(death: Death) -> str | None:
    matched_message = recognise(list(death.said))
    if matched_message is None or matched_message.known.cause != death.cause:
        return None
    return re.sub(r"0x[0-9a-f]+|\d+", "", "\n".join(death.said))


def _is_aftermath(death: Death) -> bool:
    """A damaged heap is discovered by whoever comes next, usually the allocator or the collector."""
    inner = " ".join(frame.function or "" for frame in death.stack[:8])
    return death.cause == "heap-corruption" or bool(re.search(r"malloc|_int_free|_PyObject_Free|gc_collect", inner))


def _entry(death: Death) -> str | None:
    """The innermost native function that is not the system's, or failing a name, its library."""
    frame = next((f for f in death.stack if f.kind == "native" and layer(f) == "code"), None)
    return (frame.function or _stem(frame.path)) if frame else None
