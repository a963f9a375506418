"""What an investigation comes to. These values are the JSON that users read, so their keys never change."""

from typing import Literal

from msgspec import Struct

from whydied.model.stack import Frame, Stack

MOST_LINES = 3

Kind = Literal[
    "killed",
    "exhaustion",
    "unsafe-fork",
    "race",
    "abi-mismatch",
    "refcount",
    "overflow",
    "use-after-free",
    "invalid-free",
    "uninitialized",
    "shutdown",
    "deadlock",
    "bad-input",
    "unknown",
]
"""Where two are shown, the earlier explains the later: a race ends in a double free, and only some input meets it."""


class Conclusion(Struct, frozen=True, kw_only=True):
    """The bug behind a death. Each part was shown by a trial or an observation, or is left unknown."""

    summary: str
    kind: Kind = "unknown"
    package: str | None = None
    """The distribution that has the bug or was misused. Null for the project's own code, or when unknown."""
    version: str | None = None
    test: str | None = None
    """The test that does the damage, which need not be the victim."""
    lines: Stack = ()
    """At most three Python frames to read first."""
    inside: Frame | None = None
    """The native function in which it happens."""
    fixed_in: str | None = None
    """The first release of `package` that was seen to survive."""
    then: str | None = None
    """How the damage becomes the death."""
    shown: tuple[str, ...] = ()
    """The trials and observations that it rests on."""
    fix: str | None = None
    """The best change that trials verified, in a sentence."""
    command: str | None = None
    """That change as a shell line, if it is one."""
    advice: str | None = None
    """What to try where no fix was verified."""
    next: tuple[str, ...] = ()
    """Shell lines, each with a comment that says what it is for."""
    fingerprint: str = ""
    """Of the death that it explains."""
