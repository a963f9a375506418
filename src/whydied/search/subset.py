"""Which items a death needs: tests that ran before the victim, changed packages or changed settings.

Put the items in a row. The shortest start of that row which dies ends in an item that is needed. Keep that item, and
bisect what came before it for a second. What these two cannot do without the rest is cumulative.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from random import Random
from typing import Literal

from whydied.search.boundary import Boundary
from whydied.search.comparison import Comparison, ErrorBudget, accusation, rounds_needed
from whydied.search.oracle import Oracle, dies

Design = tuple[int, ...]
Verdict = Literal["alone", "found", "cumulative", "inconclusive", "not-reproduced"]
# Disjoint groups of items that die together, and not with any one group left out. No groups: the victim dies alone.
Claim = list[Design]

# Quick guesses at a lone culprit: how unsure of the boundary the search may be, and how many deaths the suspect may
# fail to deliver by itself before the search goes on.
_GUESSES = ((0.65, 1.5), (0.4, 2.5), (0.2, 3.5), (0.05, 4.5))
# How unsure of a boundary each careful attempt may be, and how unsure that the first item found is enough.
_DOUBTS = (0.01, 0.0001)
_DOUBT_OF_ENOUGH = 0.3
# The prior chance that no further item is needed. In a long row it is high enough that the first trial has none of
# the items. In a short one, bisection reaches that design within a few deaths anyway.
_NONE_NEEDED, _NONE_OF_FEW_NEEDED = 0.45, 0.2
_FEW = 24
# The prior chance that a needed item was hinted at.
_HINTED = 0.6


@dataclass(frozen=True)
class SubsetAnswer:
    """What a search for the items that the death needs has found so far."""

    verdict: Verdict
    culprits: Design  # Confirmed on fresh trials; empty unless the verdict is "found".
    dying: Design  # The smallest set seen to die.
    remaining: int | None
    belief: str
    suspects: Design = ()  # The one or two that are being confirmed.


class SubsetSearch:
    """Finds the items, numbered from 0, that a death needs. `hints` are suspects, likeliest first."""

    def __init__(
        self, size: int, oracle: Oracle[Design], rng: Random, errors: ErrorBudget, hints: Sequence[int] = ()
    ) -> None:
        if not all(0 <= hint < size for hint in hints):
            raise ValueError(f"Hints must be among the {size} items, and {list(hints)} are not.")
        self._row = list(dict.fromkeys([*hints, *range(size)]))
        self._hinted = len(set(hints))
        self._trials = _RecordingOracle(oracle, size)
        self._rng, self._errors = rng, errors
        self._comparison: Comparison[Design] | None = None
        self._suspects: Design = ()
        self._first = Boundary(self._prior(size))
        self._bisecting: Boundary | None = None
        self._belief = "waiting for the first death"
        self._final: SubsetAnswer | None = None

    @property
    def answer(self) -> SubsetAnswer:
        """The verdict once `run` has returned, and until then the best that is known."""
        if self._final:
            return self._final
        answer = SubsetAnswer("inconclusive", (), self._trials.dying, None, self._belief)
        if not self._trials.deaths:
            return answer
        if self._comparison:
            return replace(answer, remaining=self._comparison.remaining, suspects=self._suspects)
        remaining = 2 * rounds_needed(self._first.rate(), self._errors.next)
        if self._bisecting is None:
            return replace(answer, remaining=remaining)
        first, last = self._bisecting.bracket()
        belief = f"narrowed to {max(last - max(first, 1) + 1, 1)} of {len(self._row)}"
        if self._bisecting is not self._first:
            belief = f"one is not enough; a second is {belief}"
        elif self._first.chance(0) > 0.5:
            belief = "probably needs none of them"
        return replace(answer, remaining=remaining + self._bisecting.remaining(), belief=belief)

    def run(self) -> SubsetAnswer:
        verdict, culprits, belief = self._search()
        self._final = SubsetAnswer(verdict, culprits, self._trials.dying, 0, belief)
        return self._final

    def _search(self) -> tuple[Verdict, Design, str]:
        size = len(self._row)
        if not dies(self._trials, _design(self._row)):
            return "not-reproduced", (), "did not die again"
        for died in self._trials.of(_design(self._row)):
            self._first.observe(size, died)
        for claim in self._claims() if size else [[]]:
            if not claim:
                return "alone", (), "needs none of them"
            if not self._confirms(claim):
                continue
            if len(claim) == 3:
                return "cumulative", (), "builds up"
            return "found", _design(*claim), f"needs {len(claim)} of {size}"
        return "inconclusive", (), "no suspect was confirmed"

    def _claims(self) -> Iterator[Claim]:
        """Explanations to put to the comparison, cheapest first."""
        # One death with a lone suspect says more than many survivals without it, so try that early.
        for doubt, deaths_due in _GUESSES:
            length = self._bisect(self._first, (), doubt)
            if length == 0:
                # No comparison stands behind the verdict that nothing is needed, so a guess may not give it.
                length = self._bisect(self._first, (), _DOUBTS[0])
            if length == 0:
                yield []
            if not length:
                break
            suspect = (self._row[length - 1],)
            tries = ceil(deaths_due / self._first.rate()) - 1 - len(self._trials.of(suspect))
            if dies(self._trials, suspect, tries):
                yield [suspect]
        for doubt in _DOUBTS:
            if (claim := self._pinpoint(doubt)) is not None:
                yield claim
            # Where the rate climbs gradually no single item is decisive, but a third of them is. Any two items lie
            # within two of the thirds, so if every third is needed then no pair explains the death.
            items = self._row[: self._first.bracket()[1]]
            if len(items) >= 3:
                self._rng.shuffle(items)
                yield [_design(items[start::3]) for start in range(3)]

    def _pinpoint(self, doubt: float) -> Claim | None:
        """Bisect for one needed item, then for a second, then ask whether those two are enough."""
        claim: Claim = []
        boundary = self._first
        while length := self._bisect(boundary, _design(*claim), doubt):
            claim.append((self._row[length - 1],))
            if length == 1:
                return claim
            if len(claim) == 2:
                enough = dies(self._trials, _design(*claim), ceil(4 / self._first.rate()) - 1)
                return claim if enough else [*claim, _design(self._row[: length - 1])]
            boundary = Boundary(self._prior(length - 1), rates_from=self._first)
            for died in self._trials.of(claim[0]):
                boundary.observe(0, died)
            if doubt == _DOUBTS[0] and self._bisect(boundary, claim[0], _DOUBT_OF_ENOUGH) == 0:
                return claim
        return None if length is None else claim

    def _bisect(self, boundary: Boundary, kept: Design, doubt: float) -> int | None:
        """How much of the row must join the kept items for them to die."""
        self._bisecting = boundary
        length = boundary.settle(self._trials, lambda length: _design(kept, self._row[:length]), doubt)
        self._bisecting, self._belief = None, "trying the suspects by themselves"
        return length

    def _confirms(self, claim: Claim) -> bool:
        self._belief = "confirming " + ("one suspect", "two suspects", "that it builds up")[len(claim) - 1]
        self._suspects = _design(*claim) if len(claim) < 3 else ()
        controls = [_design(*claim[:i], *claim[i + 1 :]) for i in range(len(claim))]
        known = len(self._trials.of(()))
        self._comparison = accusation(_design(*claim), controls, self._first.rate())
        confirmed = self._comparison.run(self._trials, self._rng, self._errors) == "shown"
        self._comparison = None
        # The control of a lone suspect is the victim alone, and its deaths are the best evidence for that verdict.
        for died in self._trials.of(())[known:]:
            self._first.observe(0, died)
        return confirmed

    def _prior(self, size: int) -> list[float]:
        """The weight of each length from 0 to `size` as the shortest start of the row that dies."""
        ranks = [1 / rank for rank in range(1, min(self._hinted, size) + 1)]
        scale = _HINTED / (1 - _HINTED) / sum(ranks) if ranks else 0
        weights = [1 / size + scale * rank for rank in ranks] + [1 / size for _ in range(len(ranks), size)]
        none = _NONE_NEEDED if len(self._row) > _FEW else _NONE_OF_FEW_NEEDED
        return [none / (1 - none) * (sum(weights) or 1), *weights]


class _RecordingOracle:
    """Remembers the outcomes of each design, and the smallest design that died."""

    def __init__(self, oracle: Oracle[Design], size: int) -> None:
        self._oracle, self.width = oracle, oracle.width
        self._seen: dict[Design, list[bool]] = {}
        self.deaths = 0
        self.dying = tuple(range(size))

    def __call__(self, designs: Sequence[Design]) -> list[bool]:
        results = self._oracle(designs)
        for design, died in zip(designs, results, strict=True):
            self._seen.setdefault(design, []).append(died)
            self.deaths += died
            if died and len(design) <= len(self.dying):
                self.dying = design
        return results

    def of(self, design: Design) -> list[bool]:
        return self._seen.get(design, [])


def _design(*groups: Iterable[int]) -> Design:
    return tuple(sorted([item for group in groups for item in group]))
