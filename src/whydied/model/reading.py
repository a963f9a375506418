"""What an expert would see in a death's stacks. These values are JSON that users read, so their keys never change."""

from typing import Literal

from msgspec import Struct

from whydied.model.stack import Stack

ReadingKind = Literal[
    "shared-call",
    "exit-hook",
    "finalizer",
    "daemon-at-shutdown",
    "forked-wait",
    "earlier-damage",
    "freed-object",
    "no-gil",
    "smashed-stack",
    "uncaught",
    "after-python",
    "endless-recursion",
    "deadlock",
    "spinning",
    "held-lock",
    "background-thread",
]


class Reading(Struct, frozen=True):
    """One thing that the stacks show. It is a lead: only an experiment proves that it is the reason."""

    kind: ReadingKind
    sentence: str
    frames: Stack = ()
    """The few frames that show it, innermost first."""
    threads: tuple[int, ...] = ()
    """The ids of the threads that take part, when it is about more than the one that died."""
