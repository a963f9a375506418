"""What the probe can look at, or change, inside one trial. `probe/watch/` has a module for each."""

from typing import Literal, NamedTuple

from msgspec import Struct

from whydied.model.growth import Allocation, Growing
from whydied.model.stack import Stack

Place = tuple[str, int]
"""A file and a line."""
KeepMode = Literal["forever", "late", "control", "inspect"]
"""`late` lets go on the main thread once the tests have ended. `control` runs the same code and keeps nothing.
`inspect` also notes a cycle that holds such an object, and a reference count that is too low."""


class Origin(NamedTuple):
    """The objects of one type that one line makes."""

    path: str
    line: int
    type: str


class Keep(Struct, frozen=True):
    """Objects to keep alive, and for how long."""

    objects: tuple[Origin, ...]
    mode: KeepMode


class GrowthWatch(Struct, frozen=True, kw_only=True):
    """Between which points to measure what is taken and not given back."""

    resource: Growing
    marks: tuple[str, ...]
    """From the start of the first of these tests to the end of each other one. With none, from the process's start."""
    limit: int = 0
    """Measure until the process is halfway to this limit."""


class Watch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All of these may be slow."""

    line: Place | None = None
    """Note that this line ran, what it called and with what, and the exceptions that came before."""
    raises: Place | None = None
    """Note where each IndexError that comes out of this line was raised."""
    loaded: bool = False
    """Note the installed modules and native libraries that are loaded."""
    makers: bool = False
    """With `line`: note where the locks and queues that it uses were made."""
    parameters: bool = False
    """Note the parameters of each test that pytest collects."""
    origins: bool = False
    """Note the lines that fork, and the one that registered each exit hook as it runs."""
    references: tuple[str, ...] = ()
    """In these tests, note the lines that lose references to None and its like. None of those can run out."""
    miscounts: str | None = None
    """Note the lines at which an object of this type comes to have more references than it has counted."""
    growth: GrowthWatch | None = None
    """Note the sites that grow, and what holds their blocks or descriptors."""
    objects: bool = False
    """Note the objects that the project's lines make, and what drops them."""
    keep: Keep | None = None
    follow: tuple[Place, ...] = ()
    """Trace these lines as `serial` would, at the same cost, but take no lock."""
    serial: tuple[Place, ...] = ()
    """Let one thread at a time be at any of these lines."""
    packages: tuple[str, ...] = ()
    """With either: also the lines that use these."""
    first: tuple[str, ...] = ()
    """Import these modules before any other."""
    uses: bool = False
    """Note each line that calls into a package."""
    outline: bool = False
    """Note each fixture and test that pytest calls."""
    variables: bool = False
    """Note the short values that a script gives its variables."""
    text: bool = False
    """With either of those: also text that is not in the source, which may be a secret that the program has read."""
    checkout: tuple[str, str] | None = None
    """The user's, and another that stands in for it. Note any module that still comes from the first."""


class Observation(Struct, frozen=True, omit_defaults=True):
    """One thing that the probe saw."""

    kind: Literal[
        "reached",
        "overflowed",
        "loaded",
        "odd",
        "caught",
        "raised",
        "compiled",
        "made",
        "object",
        "dropped",
        "cycle",
        "miscounted",
        "parameters",
        "forked",
        "hook",
        "lost",
        "fell",
        "grew",
        "called",
        "set",
        "failed",
        "broken",
    ]
    test: str | None = None
    text: str = ""
    number: int = 0
    stack: Stack = ()
    """Python frames, innermost first. For `dropped`, the line that made the object comes before them."""
    callees: Stack = ()
    """A frame for the file of each module that the line calls into."""
    values: dict[str, str] = {}
    """Of variables, where one with the name of a secret is masked. For `reached`, a digest of each simple argument."""
    parameters: dict[str, str] = {}
    """Of a test, whose id has them anyway."""
    sites: tuple[Allocation, ...] = ()
