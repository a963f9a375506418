"""What many runs show together. `History` and what it holds are JSON that users read."""

from msgspec import Struct

from whydied.model import FORMAT
from whydied.model.death import Death, Suspect
from whydied.model.finding import Rate
from whydied.model.side import Side


class Ranked(Struct, frozen=True):
    """An earlier test that one death points to."""

    test: str
    """Without its parameters, if several of its cases ran."""
    share: float
    """Of all the suspicion. It orders the tests, and is no probability."""
    reason: str


class Record(Struct, frozen=True, kw_only=True):
    """One stored run or one log, cut down to what history needs."""

    name: str
    time: float | None
    deaths: tuple[Death, ...] = ()
    histories: tuple[tuple[str, ...], ...] = ()
    """For each death, the tests that its process ran before the victim."""
    rankings: tuple[tuple[Ranked, ...], ...] = ()
    """For each death, the likeliest of those."""
    tests: int = 0
    """How many it is known to have run."""
    finished: bool = True
    side: Side


class Sighting(Struct, frozen=True):
    """A run or a log in which a death was seen."""

    name: str
    time: float | None


class Precursor(Struct, frozen=True):
    """A test that tends to run before a death."""

    test: str
    """Or a file, where whole files move together."""
    probability: float


class Factor(Struct, frozen=True, kw_only=True):
    """A fact about runs, such as a version, with how often those that share it died."""

    name: str
    value: str
    deaths: int
    runs: int
    other_deaths: int
    other_runs: int
    """Those that record another value."""
    p_value: float
    next: str


class Group(Struct, frozen=True, kw_only=True):
    """The deaths that share a fingerprint, over many runs."""

    fingerprint: str
    count: int
    """Of the runs in which it struck."""
    rate: Rate
    first: Sighting
    last: Sighting
    victims: dict[str, int]
    death: Death
    suspects: tuple[Precursor, ...] = ()
    leads: tuple[Suspect, ...] = ()
    """Where the orders name no suspect: the earlier tests that have most in common with its deaths."""
    factors: tuple[Factor, ...] = ()
    next: tuple[str, ...] = ()


class History(Struct, frozen=True, kw_only=True):
    """What many runs and logs show together."""

    format: int = FORMAT
    runs: int = 0
    groups: tuple[Group, ...] = ()
    suspects: tuple[Precursor, ...] = ()
    """Over all deaths together, where no group has its own. Damaged memory kills in many places."""
    next: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
