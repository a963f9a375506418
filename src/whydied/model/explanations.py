"""The facts that name a kind of bug. Each has its sentences in `report/facts/explanations.py`."""

from dataclasses import dataclass
from typing import Literal

from whydied.model.bug import Bug, Complaint
from whydied.model.build import Build
from whydied.model.conclusion import Kind, Line, WhereToFix
from whydied.model.facts import Compared, Dropped, Fact, Reproducer
from whydied.model.growth import Growth
from whydied.model.reading import Reading
from whydied.model.stack import Frame


@dataclass(frozen=True, kw_only=True)
class Explanation(Fact):
    """A kind of bug, with as much as is known of its place."""

    kind: Kind
    is_shown: bool = True
    """By an observation or by `proof`. Otherwise it is a lead."""
    proof: Compared | None = None
    owner: Frame | None = None
    """A frame of the package that was at work, or of the project's own native code."""
    where: WhereToFix | None = None
    """As far as this fact shows. A release that cures the death overrides it."""
    test: str | None = None
    lines: tuple[Line, ...] = ()
    inside: Frame | None = None
    reading: Reading | None = None
    """What the stacks show of it."""

    @property
    def python_lines(self) -> tuple[Line, ...]:
        """Those that the probe can watch."""
        return tuple(line for line in self.lines if line.kind == "python")


@dataclass(frozen=True, kw_only=True)
class Killed(Explanation):
    """A signal that was sent, and no crash."""


@dataclass(frozen=True, kw_only=True)
class Exhausted(Explanation):
    """A limit that was reached, or a disk that was full."""


@dataclass(frozen=True, kw_only=True)
class Hoard(Explanation):
    """Where the memory or the descriptors went. It is shown if a few sites account for the growth of the run."""

    growth: Growth
    blamed: int = 0
    """How many of the largest sites it takes."""


@dataclass(frozen=True, kw_only=True)
class Confessed(Explanation):
    """The process gave the kind of bug as its reason to stop."""

    message: str


@dataclass(frozen=True, kw_only=True)
class WithoutGil(Explanation):
    """A call of Python's C API by a thread that does not hold the GIL."""


@dataclass(frozen=True, kw_only=True)
class SmashedStack(Explanation):
    """A return address that was overwritten, or the guard beside one."""


@dataclass(frozen=True, kw_only=True)
class Uncaught(Explanation):
    """A C++ exception or a Rust panic that nothing catches."""

    what: str
    text: str | None
    is_in_thread: bool


@dataclass(frozen=True, kw_only=True)
class MemoryBug(Explanation):
    """What a memory checker saw. It is shown once it is tied to the death."""

    bug: Bug
    seen_in: Reproducer | None = None
    """The trials that the checker stopped. None if it is the death under study itself."""
    miscount: Frame | None = None
    """The native line that borrowed the freed object, or the Python line whose call lost count of it."""


@dataclass(frozen=True, kw_only=True)
class Complained(Explanation):
    """What a sanitizer or valgrind saw in the project's own native code. It is shown once it is tied to the death."""

    complaint: Complaint
    command: str | None = None


@dataclass(frozen=True, kw_only=True)
class LostReferences(Explanation):
    """References to None, or its like, that ran out."""

    subject: str
    lost: int = 0
    """By `test`, beyond those that any object held."""
    other_tests: int = 0
    """How many lost at least half as many."""


@dataclass(frozen=True, kw_only=True)
class Lifetime(Explanation):
    """An object that is finalized while native code still needs it, or on a thread that does not own it."""

    dropped: Dropped
    is_in_finalizer: bool
    """The process dies as the object is finalized, and not at a later use."""


@dataclass(frozen=True, kw_only=True)
class OutOfBounds(Explanation):
    """A package's own bounds check raised where the process had died."""


@dataclass(frozen=True, kw_only=True)
class Race(Explanation):
    """Threads that must not be in some calls at once."""


@dataclass(frozen=True, kw_only=True)
class PoolRace(Explanation):
    """Threads of a native pool, such as OpenMP's, that race within one call."""

    threads: int
    """How many were seen in that code at once."""


@dataclass(frozen=True, kw_only=True)
class UnsafeFork(Explanation):
    """A child that inherits state which only makes sense in its parent."""

    threads: int
    """The other Python threads at the fork."""


@dataclass(frozen=True, kw_only=True)
class Deadlock(Explanation):
    """Threads that wait for one another, with no timeout."""

    awaited: str | None = None
    """The type and name of the lock or queue."""
    holds_gil: bool = False
    """One of them keeps the GIL while it waits."""


@dataclass(frozen=True, kw_only=True)
class AtShutdown(Explanation):
    """Code that ran while the interpreter was being finalized."""


@dataclass(frozen=True, kw_only=True)
class Mismatch(Explanation):
    """An extension that expects another release of what it uses."""

    dependency: str
    installed: str
    wanted: str
    """A specifier for releases that should fit."""
    sign: Literal["requirement", "warning", "numpy-1"]
    quote: str
    """The requirement, the warning or the library's name."""


@dataclass(frozen=True, kw_only=True)
class BadBuild(Explanation):
    """A build from source that dies where the wheel of the same release does not."""

    build: Build


@dataclass(frozen=True, kw_only=True)
class NewerPython(Explanation):
    """An extension that was built from source for a newer Python than its release supports."""

    build: Build
    python: str
    supported_in: str | None = None
    """The release that lists this Python, and cures the death."""


@dataclass(frozen=True, kw_only=True)
class Clash(Explanation):
    """Two loaded libraries that define the same symbols."""

    library: Frame
    """The owner's, or one of the system's that it uses."""
    rival: Frame
    runtime: str | None
    """What both hold a copy of, if it is well known."""
    symbols: tuple[str, ...]
    is_bound: bool
    """The loader bound those symbols of the library to the rival. Otherwise both only define them."""


@dataclass(frozen=True, kw_only=True)
class BadInput(Explanation):
    """A call that dies with some values and not with others."""
