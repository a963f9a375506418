"""What an experiment finds. These values are the JSON that users read, so their keys never change."""

from typing import Literal

from msgspec import Struct

from whydied.model.growth import Growth

Question = Literal[
    "rate",
    "provoke",
    "tests",
    "deps",
    "env",
    "fix",
    "upgrade",
    "python",
    "memory",
    "rebuild",
    "holders",
    "lifetime",
    "threads",
    "fork",
    "input",
    "commits",
    "shrink",
]
Verdict = Literal[
    "reproduced", "alone", "found", "cumulative", "no-effect", "fixed", "not-fixed", "inconclusive", "not-reproduced"
]


class Rate(Struct, frozen=True):
    """A confidence interval for the share of trials that die."""

    low: float
    high: float

    @property
    def is_vague(self) -> bool:
        """It is so wide, as from 1 death in 2 trials, that it would tell a reader nothing."""
        return self.high - self.low > 2 / 3


class Culprit(Struct, frozen=True):
    """A test, package or setting that the death depends on, with its values where it has any."""

    name: str
    good: str | None = None
    bad: str | None = None


class Tally(Struct, frozen=True):
    """The trials of one arm, or the deaths of one fingerprint."""

    name: str
    deaths: int
    trials: int
    rate: Rate
    fingerprint: str | None = None


class Finding(Struct, frozen=True, kw_only=True):
    """The result of one question."""

    question: Question
    verdict: Verdict
    summary: str
    culprits: tuple[Culprit, ...] = ()
    trials: int = 0
    """With `deaths` and `rate`, these describe `command` where there is one, and otherwise the whole search."""
    deaths: int = 0
    rate: Rate = Rate(0.0, 1.0)
    p_value: float | None = None
    command: str | None = None
    pin: str | None = None
    """A requirement that keeps the bad releases out."""
    confidence: float = 0.95
    spent: int = 0
    """All the trials that the question took."""
    tallies: tuple[Tally, ...] = ()
    notes: tuple[str, ...] = ()
    script: str | None = None
    """The text of the file that `shrink` wrote, which `command` runs."""
    growth: Growth | None = None
    """For `holders`: the sites that grew, and what keeps them."""

    @property
    def is_answer(self) -> bool:
        return self.verdict not in ("inconclusive", "not-reproduced", "not-fixed")
