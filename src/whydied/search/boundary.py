"""Bisection when a survival proves little: a posterior over where, in a row of designs, the deaths begin.

Designs from the boundary on die at one unknown rate, and those before it at a much lower one, the background.
The posterior only chooses trials and suspects. Blame is left to the gate.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import log, log2
from operator import mul

from whydied.search.oracle import D, Oracle

# Each rate and each background with its prior weight. Many deaths are deterministic, and most have no background.
_RATES = {0.99: 0.3, 0.7: 0.12, 0.45: 0.18, 0.27: 0.18, 0.13: 0.14, 0.04: 0.08}
_BACKGROUNDS = {0.0: 0.7, 0.02: 0.26, 0.08: 0.04}
_PAIRS = [(rate, background) for rate in _RATES for background in _BACKGROUNDS if rate > 4 * background]
_PAIR_PRIOR = [_RATES[rate] * _BACKGROUNDS[background] for rate, background in _PAIRS]
_RATE = [rate for rate, _ in _PAIRS]
_BACKGROUND = [background for _, background in _PAIRS]

# The prior weight of a boundary past the last design, which means that none of them has the cause.
_NOWHERE = 0.002
# A trial tells most when it has this chance of holding the cause: 1/2 for a sure death, 1/e for a rare one.
_AIM = 0.42
_MOST_TRIALS = 2000


class Boundary:
    """The belief about the first position that has the cause.

    Positions that no trial has told apart share one likelihood, so the cost follows the trials, not the positions.
    """

    def __init__(self, prior: Sequence[float], rates_from: "Boundary | None" = None) -> None:
        self.size = len(prior)
        self._prior_below = [0.0, *accumulate([*prior, _NOWHERE * sum(prior)])]
        # Stretch i holds the positions from _edges[i] up to _edges[i + 1], and has a likelihood for each of _PAIRS.
        self._edges = [0, self.size + 1]
        self._likelihoods = [rates_from._weights(rates_from.size + 1) if rates_from else _PAIR_PRIOR]
        self._died_at: set[int] = set()
        self._weigh()

    def observe(self, position: int, died: bool) -> None:
        """Take in the outcome of one trial."""
        cut = bisect_left(self._edges, position + 1)
        if self._edges[cut] != position + 1:
            self._edges.insert(cut, position + 1)
            self._likelihoods.insert(cut, self._likelihoods[cut - 1])
        with_cause, without = (
            [(rate if died else 1 - rate) / self._total for rate in rates] for rates in (_RATE, _BACKGROUND)
        )
        self._likelihoods = [
            list(map(mul, likelihood, with_cause if i < cut else without))
            for i, likelihood in enumerate(self._likelihoods)
        ]
        if died:
            self._died_at.add(position)
        self._weigh()

    def settle(self, oracle: Oracle[D], design: Callable[[int], D], doubt: float) -> int | None:
        """Run trials until one position is the boundary but for this doubt. None if there seems to be no boundary."""
        # About one death a halving is enough. Many more mean that the rate climbs gradually, or not at all.
        deaths_left = 2 * log2(self.size) + 20
        for _ in range(max(_MOST_TRIALS // oracle.width, 20)):
            best = self.quantile(0.5)
            if self.chance(best) >= 1 - doubt and (best in self._died_at or best == self.size):
                return best if best < self.size else None
            if deaths_left < 0:
                break
            positions = self.probes(oracle.width)
            results = oracle([design(position) for position in positions])
            for position, died in zip(positions, results, strict=True):
                self.observe(position, died)
            deaths_left -= any(results)
        return None

    def probes(self, count: int) -> list[int]:
        """The positions to try next."""
        return [self._probe(2 * _AIM * (i + 1) / (count + 1)) for i in range(count)]

    def quantile(self, share: float) -> int:
        """The first position at or before which the boundary lies with this chance."""
        mass = share * self._total
        i = bisect_left(self._mass_below, mass, 1) - 1
        prior = self._prior_below[self._edges[i]] + (mass - self._mass_below[i]) / self._densities[i]
        return bisect_left(self._prior_below, prior, self._edges[i] + 1, self._edges[i + 1]) - 1

    def chance(self, position: int) -> float:
        """The chance that the boundary is exactly here."""
        prior = self._prior_below[position + 1] - self._prior_below[position]
        return prior * self._densities[bisect_right(self._edges, position) - 1] / self._total

    def bracket(self) -> tuple[int, int]:
        """The first and last position that the boundary may well have."""
        return min(self.quantile(0.025), self.size - 1), min(self.quantile(0.975), self.size - 1)

    def rate(self) -> float:
        """The expected death rate of a design that has the cause."""
        return _dot(self._weights(self.size + 1), _RATE)

    def remaining(self) -> int:
        """Roughly how many trials it will take to settle."""
        first, last = self.bracket()
        rate = self.rate()
        return round(log2(last - first + 1) * (2 - rate) / rate)

    def _probe(self, aim: float) -> int:
        position = self.quantile(aim)
        last = self.size - 1
        # Where one position holds much of the belief, ask whichever question about it is most open.
        first = position if self.chance(position) < 0.1 else max(position - 1, 0)
        everything = self._weights(self.size + 1)
        options = []
        for cut in range(min(first, last), min(position, last) + 1):
            below = self._weights(cut + 1)
            above = [whole - part for whole, part in zip(everything, below, strict=True)]
            options.append((_information(below, _RATE, above, _BACKGROUND), cut))
            # Few deaths up to here mean a later boundary or a rare death, and the last design tells which.
            options.append((_information(below, _RATE, above, _RATE), last))
        return max(options)[1]

    def _weights(self, end: int) -> list[float]:
        """For each pair of rates, the chance that it holds and that the boundary lies before `end`."""
        edges = [*self._edges[: bisect_left(self._edges, end)], end]
        priors = [(self._prior_below[b] - self._prior_below[a]) / self._total for a, b in pairwise(edges)]
        return [_dot(priors, column) for column in zip(*self._likelihoods, strict=True)]

    def _weigh(self) -> None:
        priors = [self._prior_below[b] - self._prior_below[a] for a, b in pairwise(self._edges)]
        self._densities: list[float] = list(map(sum, self._likelihoods))
        self._mass_below: list[float] = [0.0, *accumulate(map(mul, priors, self._densities))]
        self._total = self._mass_below[-1]


def _information(one: list[float], its_rates: list[float], other: list[float], other_rates: list[float]) -> float:
    """How much a trial tells about which of two groups of hypotheses holds."""
    groups = [(sum(one), _dot(one, its_rates)), (sum(other), _dot(other, other_rates))]
    within = sum(chance * _entropy(death / chance) for chance, death in groups if chance > 0)
    return _entropy(sum(death for _, death in groups)) - within


def _entropy(chance: float) -> float:
    return -chance * log(chance) - (1 - chance) * log(1 - chance) if 0 < chance < 1 else 0.0


def _dot(a: Sequence[float], b: Sequence[float]) -> float:
    total: float = sum(map(mul, a, b))
    return total
