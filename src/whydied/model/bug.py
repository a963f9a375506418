"""What a memory checker saw. These values are JSON that users read, so their keys never change."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from whydied.model.stack import Stack

BugKind = Literal["overflow", "use-after-free", "invalid-free", "uninitialized"]
Access = Literal["read", "write", "free", "call"]
FreedBy = Literal["drop", "collector", "call"]
Gap = Literal[
    "not-started",
    "untraced",
    "unloaded",
    "refused",
    "other-allocator",
    "over-budget",
    "too-large",
    "nothing-chosen",
    "misaligned",
]
LeftOut = Literal["small-objects", "outside-tests", "other-tests", "other-sizes", "other-packages", "spared"]


class Site(Struct, frozen=True):
    """Where something was done to a block."""

    test: str | None = None
    """Null outside any test, as during collection."""
    stack: Stack = ()


class Bug(Struct, frozen=True, kw_only=True):
    """The first bad access to a block of memory, or the first bad free."""

    kind: BugKind
    """An overflow may be at either end, and an unmapped file counts as freed. `uninitialized` is the use of a
    pointer that was never written."""
    access: Access | None = None
    size: int | None = None
    """Of the block, in bytes."""
    offset: int | None = None
    """From the block's start. Negative for an underflow."""
    used: Site | None = None
    """For damage that a canary showed after a test, the stack is empty."""
    freed: Site | None = None
    allocated: Site | None = None
    file: str | None = None
    """The file that was mapped there."""
    object: str | None = None
    """The type of the Python object that was freed there."""
    generated_code: bool = False
    """The block is machine code that was made at run time, as by a JIT compiler."""
    freed_by: FreedBy | None = None
    """`drop`: the project's Python let go of the block's owner, by a `del`, a rebinding or the end of a scope.
    `collector`: the garbage collector or a finalizer disposed of the owner, at a time that no line chose.
    `call`: the code that was called freed the block. Null where the stack does not show which."""

    def with_stacks(self, change: Callable[[Stack], Stack]) -> "Bug":
        used, freed, made = (
            site and Site(site.test, change(site.stack)) for site in (self.used, self.freed, self.allocated)
        )
        return replace(self, used=used, freed=freed, allocated=made)


class Complaint(Struct, frozen=True, kw_only=True):
    """One report of a sanitizer's or valgrind's."""

    tool: Literal["AddressSanitizer", "UBSan", "ThreadSanitizer", "valgrind"]
    message: str
    sites: tuple[Site, ...]
    """Where it happened. A race has two."""
    bug: Bug | None = None
    """If it is a misuse of memory."""
    variable: str | None = None
    """The local or global variable that is the bug's block."""

    @property
    def has_stopped(self) -> bool:
        """Whether the process was ended there. The other tools let it go on."""
        return self.tool.endswith("Sanitizer")

    @property
    def is_race(self) -> bool:
        return len(self.sites) > 1

    @property
    def all_sites(self) -> tuple[Site, ...]:
        return (*self.sites, *([self.bug.freed] if self.bug and self.bug.freed else []))

    def with_stacks(self, change: Callable[[Stack], Stack]) -> "Complaint":
        sites = tuple(Site(site.test, change(site.stack)) for site in self.sites)
        return replace(self, sites=sites, bug=self.bug and self.bug.with_stacks(change))


class Guarded(Struct, frozen=True, kw_only=True):
    """How much of a run the memory checker saw. A clean run rules out nothing beyond that."""

    blocks: int = 0
    gaps: tuple[Gap, ...] = ()
    """Why blocks that should have been guarded were not. `misaligned`: a death may be the checker's own doing."""
    left_out: tuple[LeftOut, ...] = ()
    """The classes of block that were never to be guarded, by the run's options or for its kind of Python."""

    @property
    def is_complete(self) -> bool:
        return not self.gaps and not self.left_out
