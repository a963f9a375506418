"""Experiments: the trials that they run, and what they find."""

from typing import Literal

from msgspec import Struct

from whydied.model import FORMAT
from whydied.model.death import Death
from whydied.model.run import RunSpec

Outcome = Literal["same", "other", "survived", "invalid"]
Question = Literal["rate", "tests", "deps", "env", "fix"]
Verdict = Literal[
    "reproduced", "alone", "found", "cumulative", "no-effect", "fixed", "not-fixed", "inconclusive", "not-reproduced"
]


class TrialSpec(Struct, frozen=True, kw_only=True):
    run: RunSpec
    directory: str
    variables: dict[str, str | None] = {}
    """Changes to the environment; None unsets."""
    keep_in: str | None = None
    """A store that gets the trial's run, if something dies in it."""


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    seconds: float
    deaths: tuple[Death, ...] = ()
    """Without their bulk."""
    problem: str | None = None
    """Why it is invalid: it did not do what it was meant to test."""
    lasting: bool = False
    """The problem will not go away by trying again."""
    status: int | None = None
    tests: int = 0
    failed: int = 0
    kept: str | None = None
    """The name of its run in the store."""


class Rate(Struct, frozen=True):
    low: float
    high: float


class Culprit(Struct, frozen=True):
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
    confidence: float = 0.95
    spent: int = 0
    """All the trials that the question took."""
    tallies: tuple[Tally, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_answer(self) -> bool:
        return self.verdict not in ("inconclusive", "not-reproduced", "not-fixed")


class Findings(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    findings: tuple[Finding, ...] = ()
    death: Death | None = None
    """The one under study."""
    run: str | None = None
    stopped: str | None = None
    """Why the experiment ended early."""
