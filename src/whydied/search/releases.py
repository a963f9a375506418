"""Which release brought a death."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from whydied.search.boundary import Boundary
from whydied.search.comparison import ErrorBudget, accusation, rounds_needed
from whydied.search.oracle import Oracle, dies

Verdict = Literal["found", "inconclusive", "not-reproduced", "good-dies"]

# How unsure of the boundary the search may be at each attempt. Only the comparison counts, so the first is hasty.
_DOUBTS = (0.05, 0.005, 0.0001)
# The prior chance that the good end is not good.
_GOOD_DIES = 0.1


@dataclass(frozen=True)
class ReleaseAnswer:
    """What a search for the first bad release has found so far."""

    verdict: Verdict
    good: int  # The last good and the first bad release if "found", and otherwise the bracket so far.
    bad: int
    remaining: int | None
    belief: str


class ReleaseSearch:
    """Finds the first bad one among releases 0 (said to be good) to size - 1 (said to be bad)."""

    def __init__(
        self, size: int, oracle: Oracle[int], usable: Callable[[int], bool], rng: Random, errors: ErrorBudget
    ) -> None:
        if size < 2:
            raise ValueError(f"A search needs a good release and a bad one, but was given {size}.")
        self._size = size
        self._trials = _CheckingOracle(oracle, usable)
        self._rng, self._errors = rng, errors
        self._releases = list(range(size))
        self._boundary = self._recall()
        self._accused: tuple[int, int] | None = None
        self._final: ReleaseAnswer | None = None

    @property
    def answer(self) -> ReleaseAnswer:
        """The verdict once `run` has returned, and until then the best that is known."""
        if self._final:
            return self._final
        if not self._trials.deaths():
            return ReleaseAnswer("inconclusive", 0, self._size - 1, None, "waiting for the first death")
        remaining = 2 * rounds_needed(self._boundary.rate(), self._errors.next)
        if self._accused:
            return ReleaseAnswer("inconclusive", *self._accused, remaining, "confirming one release")
        good, bad = self._bracket()
        belief = f"narrowed to {bad - good} of {self._size - 1}"
        return ReleaseAnswer("inconclusive", good, bad, remaining + self._boundary.remaining(), belief)

    def run(self) -> ReleaseAnswer:
        while self._final is None:
            try:
                self._final = self._search()
            except _UnusableRelease as unusable:
                self._releases.remove(unusable.release)
                if len(self._releases) < 2:
                    self._final = self._whole_range("inconclusive", "fewer than two releases are usable")
                else:
                    self._boundary = self._recall()
        return self._final

    def _search(self) -> ReleaseAnswer:
        oldest, newest = self._releases[0], self._releases[-1]
        if not self._trials.deaths() and not dies(self._trials, newest):
            if newest < self._size - 1:
                return self._whole_range("inconclusive", "the bad end is unusable, and the next did not die")
            return self._whole_range("not-reproduced", "the bad end did not die")
        for doubt in _DOUBTS:
            self._boundary = self._recall()
            position = self._boundary.settle(self._trials, self._releases.__getitem__, doubt)
            if position and self._confirms(good := self._releases[position - 1], bad := self._releases[position]):
                return ReleaseAnswer("found", good, bad, 0, "found the first bad release")
            # No comparison stands behind this verdict, so the hasty attempt may not give it.
            if position == 0 and doubt != _DOUBTS[0]:
                if oldest > 0:
                    return self._whole_range("inconclusive", "the good end is unusable, and the next one dies")
                return self._whole_range("good-dies", "the good end dies too")
        return ReleaseAnswer("inconclusive", *self._bracket(), 0, "no release was confirmed")

    def _confirms(self, good: int, bad: int) -> bool:
        self._trials.check([good, bad])
        self._accused = good, bad
        verdict = accusation(bad, [good], self._boundary.rate()).run(self._trials, self._rng, self._errors)
        self._accused = None
        return verdict == "shown"

    def _recall(self) -> Boundary:
        """What all trials so far say about the releases not known to be unusable."""
        steps = len(self._releases) - 1
        boundary = Boundary([_GOOD_DIES, *[(1 - _GOOD_DIES) / steps] * steps])
        for release, died in self._trials.seen:
            boundary.observe(self._releases.index(release), died)
        return boundary

    def _bracket(self) -> tuple[int, int]:
        first, last = self._boundary.bracket()
        return self._releases[max(first - 1, 0)], self._releases[max(last, 1)]

    def _whole_range(self, verdict: Verdict, belief: str) -> ReleaseAnswer:
        return ReleaseAnswer(verdict, 0, self._size - 1, 0, belief)


class _UnusableRelease(Exception):
    """A release that the search chose cannot be tried."""

    def __init__(self, release: int) -> None:
        self.release = release


class _CheckingOracle:
    """An oracle that checks each release before its first trial, and remembers what it saw."""

    def __init__(self, oracle: Oracle[int], usable: Callable[[int], bool]) -> None:
        self._oracle, self._usable, self.width = oracle, usable, oracle.width
        self._checked: set[int] = set()
        self.seen: list[tuple[int, bool]] = []

    def __call__(self, releases: Sequence[int]) -> list[bool]:
        self.check(releases)
        results = self._oracle(releases)
        self.seen += zip(releases, results, strict=True)
        return results

    def check(self, releases: Sequence[int]) -> None:
        for release in releases:
            if release not in self._checked and not self._usable(release):
                raise _UnusableRelease(release)
            self._checked.add(release)

    def deaths(self) -> int:
        return sum(died for _, died in self.seen)
