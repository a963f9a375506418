"""Whether a trial's death is the one under study. Looser than a fingerprint, since trials change the setting."""

import re

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import layer
from whydied.diagnose.messages import recognise
from whydied.model.death import Death
from whydied.model.trial import Outcome, Trial

_MEMORY = {"memory-fault", "heap-corruption"}


def outcome(trial: Trial, reference: Death | None) -> Outcome:
    """With no reference, any death is the same."""
    if any(reference is None or is_same_death(reference, death) for death in trial.deaths):
        return "same"
    return "other" if trial.deaths else "invalid" if trial.problem else "survived"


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
    heard = recognise(list(death.said))
    if heard is None or heard.message.cause != death.cause:
        return None
    return re.sub(r"0x[0-9a-f]+|\d+", "", "\n".join(death.said))


def _is_aftermath(death: Death) -> bool:
    """A damaged heap is discovered by whoever comes next, usually the allocator or the collector."""
    inner = " ".join(frame.function or "" for frame in death.stack[:8])
    return death.cause == "heap-corruption" or bool(re.search(r"malloc|_int_free|_PyObject_Free|gc_collect", inner))


def _entry(death: Death) -> str | None:
    """The innermost native function that is not the system's, or failing a name, its library."""
    frame = next((f for f in death.stack if f.kind == "native" and layer(f) == "code"), None)
    return (frame.function or re.split(r"[.-]", frame.path.rpartition("/")[2])[0]) if frame else None
