"""Where memory or descriptors went, and what keeps them. These values are JSON that users read."""

from typing import Literal

from msgspec import Struct

from whydied.model.stack import Frame, Stack

Growing = Literal["memory", "files"]


class Link(Struct, frozen=True):
    """One object in a chain of references. It never has a value or a key."""

    name: str
    """For the first, a global, class, fixture or variable. Then `.attribute`, `[...]` for an item, or empty."""
    type: str


class Holder(Struct, frozen=True, kw_only=True):
    """What keeps allocations alive."""

    chain: tuple[Link, ...]
    """From a root to one of the objects that own them."""
    amount: int
    """How much of the site's growth that root keeps."""
    line: Frame | None = None
    """Where the global, cache or fixture is defined."""
    keeper: Frame | None = None
    """The file of the last class or module in the chain before it fans out. That code decides what is kept."""


class Allocation(Struct, frozen=True, kw_only=True):
    """One place at which more was taken than was given back."""

    amount: int
    """In resident bytes, or in descriptors."""
    blocks: int = 0
    """Those that are live. This and `types` are estimates where there are thousands."""
    stack: Stack = ()
    other_lines: int = 0
    """How many more lines of the project's lead to the same place."""
    types: dict[str, int] = {}
    """How many objects of each type are or own its live blocks, or how many of its descriptors are of each sort."""
    holder: Holder | None = None
    is_unheld: bool = False
    """The search was complete, and no object that Python can reach holds most of it."""


class Growth(Struct, frozen=True, kw_only=True):
    """What some tests took in a trial, beside what they had taken in the run that died."""

    resource: Growing
    tests: int
    in_run: int
    """For a test or a script that took too much by itself, what it had taken when the trial looked."""
    is_in_one_go: bool = False
    sites: tuple[Allocation, ...] = ()
    """The largest first."""
