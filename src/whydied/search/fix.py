"""Whether a change fixed a death.

Run "after" r times for each run of "before". If the change did nothing, the first k deaths all fall on "before" with
a chance of at most (1 + r) ** -k, whatever the rate. That is the p-value, and it holds whenever the test stops.
"""

from dataclasses import dataclass
from math import floor, log
from random import Random
from typing import Literal

from whydied.search.oracle import PATIENCE, Oracle, outcomes
from whydied.search.statistics import error_rate

Verdict = Literal["fixed", "not-fixed", "inconclusive", "not-reproduced"]


@dataclass(frozen=True)
class FixAnswer:
    verdict: Verdict
    before_deaths: int
    before_trials: int
    after_deaths: int
    after_trials: int
    p_value: float | None  # None until something has died.
    remaining: int | None
    belief: str


class FixTest:
    """Interleaves trials of the designs "before" and "after"."""

    def __init__(self, oracle: Oracle[str], rng: Random, confidence: float = 0.95) -> None:
        self._oracle = oracle
        self._rng = rng
        self._error = error_rate(confidence)
        # The cost is k * (1 + r) / rate trials, which is least where 1 + r is near e.
        self._needed = max(round(-log(self._error)), 2)
        self._ratio: float = max(self._error ** (-1 / self._needed) - 1, 1.5)
        self._trials = {"before": 0, "after": 0}
        self._deaths = {"before": 0, "after": 0}
        # Deaths of "before" count only once "after" has had its matching trials.
        self._matched = 0
        self._verdict: Verdict | None = None

    @property
    def answer(self) -> FixAnswer:
        """The verdict once `run` has returned, and until then the counts so far."""
        deaths, trials = self._deaths, self._trials
        counts = deaths["before"], trials["before"], deaths["after"], trials["after"]
        belief = f"before died {deaths['before']} of {trials['before']}, after {deaths['after']} of {trials['after']}"
        return FixAnswer(self._verdict or "inconclusive", *counts, self._p_value(), self._remaining(), belief)

    def run(self) -> FixAnswer:
        self._verdict = self._test()
        return self.answer

    def _test(self) -> Verdict:
        while self._matched < self._needed:
            if self._trials["before"] >= PATIENCE and not self._matched:
                return "not-reproduced"
            if self._trials["before"] >= 2 * PATIENCE * self._needed:
                return "inconclusive"
            schedule, width = self._schedule(), self._oracle.width
            for done, (design, died) in enumerate(outcomes(self._oracle, schedule), 1):
                self._trials[design] += 1
                self._deaths[design] += died
                if self._deaths["after"] and (done % width == 0 or done == len(schedule)):
                    return "not-fixed"
            self._matched = self._deaths["before"]
        return "fixed"

    def _schedule(self) -> list[str]:
        """The next trials of "before", with as many of "after" as keep the ratio, in an order drawn by lot."""
        before = max(floor(self._oracle.width / (1 + self._ratio)), 1)
        after = floor((self._trials["before"] + before) * self._ratio) - self._trials["after"]
        schedule = ["before"] * before + ["after"] * after
        self._rng.shuffle(schedule)
        return schedule

    def _p_value(self) -> float | None:
        if self._deaths["after"]:
            return 1.0
        if not self._matched:
            return None
        p_value = (1 + self._ratio) ** -self._matched
        # The ratio was chosen to reach the allowed error exactly, and rounding must not overshoot it.
        return min(p_value, self._error) if self._matched >= self._needed else p_value

    def _remaining(self) -> int | None:
        if self._verdict:
            return 0
        if not self._matched:
            return None
        return round((self._needed - self._matched) * sum(self._trials.values()) / self._matched)
