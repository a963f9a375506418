"""What an investigation comes to. These values are the JSON that users read, so their keys never change."""

from typing import Literal

from msgspec import Struct

from whydied.model.stack import Frame

MOST_LINES = 3

Kind = Literal[
    "killed",
    "exhaustion",
    "unsafe-fork",
    "gil",
    "race",
    "abi-mismatch",
    "refcount",
    "overflow",
    "lifetime",
    "use-after-free",
    "invalid-free",
    "uninitialized",
    "shutdown",
    "deadlock",
    "uncaught-exception",
    "bad-input",
    "unknown",
]
"""Where two are shown, the earlier explains the later: a race ends in a double free, and only some input meets it."""
WhereToFix = Literal["project", "package", "interpreter", "environment"]
LineRole = Literal["used", "freed", "allocated", "called", "started", "waits", "holds"]


class Line(Frame, frozen=True):
    """A frame to read, with its part in the bug."""

    role: LineRole = "called"


class Lead(Struct, frozen=True, kw_only=True):
    """Something that is suspected, or was seen on the way, and is not shown to be the cause."""

    summary: str
    kind: Kind | None = None
    package: str | None = None
    test: str | None = None
    next: str | None = None
    """A shell line that takes it further."""


class Conclusion(Struct, frozen=True, kw_only=True):
    """The bug behind a death. Each part was shown by a trial or an observation, or is left unknown."""

    summary: str
    kind: Kind = "unknown"
    package: str | None = None
    """The distribution that has the bug or was misused. Null for the project's own code, or when unknown."""
    version: str | None = None
    where_to_fix: WhereToFix | None = None
    """Null when nothing shows it."""
    test: str | None = None
    """The test that does the damage, which need not be the victim."""
    lines: tuple[Line, ...] = ()
    """At most three frames to read first."""
    inside: Frame | None = None
    """The native function in which it happens."""
    fixed_in: str | None = None
    """The first release of `package` that was seen to survive."""
    then: str | None = None
    """How the damage becomes the death."""
    shown: tuple[str, ...] = ()
    """The trials and observations that it rests on."""
    fix: str | None = None
    """The best change that trials verified and that removes the cause, with what else it breaks."""
    workaround: str | None = None
    """Where there is no fix, a change that trials verified and that only keeps the death off."""
    command: str | None = None
    """The fix or the workaround as a shell line, if it is one."""
    advice: str | None = None
    """What to try where no fix was verified."""
    reproducer: str | None = None
    """The shortest shell line that was seen to die of it."""
    leads: tuple[Lead, ...] = ()
    next: tuple[str, ...] = ()
    """Shell lines, each with a comment that says what it is for."""
    fingerprint: str = ""
    """Of the death that it explains."""
