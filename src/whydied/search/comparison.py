"""The one test behind every causal claim: does the control die more often than a changed design?

Each round runs the control and the change in an order drawn by lot, and bets that the control dies and the change
survives. If the change makes no difference, the bet cannot expect to gain, whatever the rate is in that round. By
Ville's inequality its stake then grows k-fold with a chance of at most 1/k, however long it is watched.
"""

from collections.abc import Sequence
from math import ceil, expm1, log, prod, sqrt
from random import Random
from typing import Generic, Literal, NamedTuple

from whydied.search.oracle import PATIENCE, D, Oracle, outcomes
from whydied.search.statistics import error_rate

Verdict = Literal["shown", "refuted", "undecided", "quiet"]
"""`quiet` means that the control stopped dying, so that there was nothing to compare."""

_HOPELESS = 0.02
"""A stake that has shrunk to this is not worth more trials."""
_DROUGHT = 7
"""The control is quiet after a run of survivals that had the chance e to the minus this."""
_STALEMATE = 40
"""Deaths of the control after which a comparison ends undecided."""


class ErrorBudget:
    """The chance of a false claim that a whole experiment may run, however many comparisons it makes.

    Each comparison takes a share of what is left. One that shows its claim gives the share back, since up to the first
    false claim only true claims have done so.
    """

    def __init__(self, confidence: float = 0.95, share: float = 0.9) -> None:
        self.confidence, self.left, self._share = confidence, error_rate(confidence), share
        self._held: dict[object, float] = {}

    @property
    def next(self) -> float:
        return self.left * self._share

    def take(self, name: object) -> float:
        """A comparison that is paused and reads its trials back is still one test, so it keeps its share."""
        if name not in self._held:
            self._held[name] = self.next
            self.left -= self._held[name]
        return self._held[name]

    def give_back(self, name: object) -> None:
        self.left += self._held.pop(name)


class Round(NamedTuple):
    """The trials of one bet."""

    expected: float
    """The control's rate, as it was estimated before the round."""
    control_died: bool
    changes: int
    changes_died: int


class Comparison(Generic[D]):
    """Shows that the control dies more than `rarer` times as often as each of the changes.

    `seen` is the deaths and trials of the control so far. They size the bets, so wrong ones cost trials and never
    validity. With no `leakage`, one death of a change refutes the claim. Otherwise the bet expects that many deaths of
    a change for each of the control.
    """

    def __init__(
        self, control: D, changes: Sequence[D], seen: tuple[float, float], *, rarer: float = 1, leakage: float = 0
    ) -> None:
        self._control, self._rarer, self._leakage = control, rarer, leakage
        self._deaths, self._trials = seen
        self._ratio = ceil(sqrt(2 * (rarer - 1))) or 1  # changes a round, near the number that needs fewest trials
        self._rounds: dict[D, list[Round]] = {change: [] for change in changes}
        self._stakes = dict.fromkeys(changes, 1.0)
        self._error = 0.05

    @property
    def p_value(self) -> float:
        return 1 / max(min(self._stakes.values()), 1)

    @property
    def times_rarer(self) -> float:
        """The factor by which the changes have been shown to die less often. Up to 1, nothing has been shown."""
        factors = (self._rarer * tenths / 100 for tenths in range(100, 0, -1))
        return next((factor for factor in factors if factor >= 1 and self._has_shown(factor)), 0)

    @property
    def remaining(self) -> int:
        """Roughly how many more trials it takes, if the claim is true."""
        stake = min(self._stakes.values())
        rounds = rounds_needed(self._rate, self._error * stake, self._ratio, self._rarer) if stake else 0
        return rounds * (1 + self._ratio * len(self._stakes))

    def run(self, oracle: Oracle[D], rng: Random, errors: ErrorBudget, name: str | None = None) -> Verdict:
        """Comparisons of one `name` read the same trials."""
        self._error = errors.take(name or self)
        deaths, drought, patience = 0, 0, self._patience()
        while changes := [change for change, stake in self._stakes.items() if stake * self._error < 1]:
            if drought >= patience:
                return "quiet"
            if deaths > _STALEMATE:
                return "undecided"
            for died in self._run_rounds(oracle, rng, changes):
                self._bet(died)
                deaths, drought = (deaths + 1, 0) if died[self._control] else (deaths, drought + 1)
                patience = patience if drought else self._patience()
            if min(self._stakes.values()) <= (_HOPELESS if self._leakage else 0):
                return "refuted"
        errors.give_back(name or self)
        return "shown"

    @property
    def _rate(self) -> float:
        return (self._deaths + 0.5) / (self._trials + 1)

    def _patience(self) -> int:
        """A few early deaths may overstate the rate, so this allows for all the rates that they leave open."""
        survivals = (self._trials + 1) * expm1(_DROUGHT / (self._deaths + 1))
        return min(ceil(survivals), 2 * PATIENCE) if self._deaths else PATIENCE

    def _run_rounds(self, oracle: Oracle[D], rng: Random, changes: list[D]) -> list[dict[D, int]]:
        """The deaths of each design, in as many rounds as the oracle runs at once, or in one."""
        designs = [self._control, *changes * self._ratio]
        rounds = [dict.fromkeys(designs, 0) for _ in range(max(oracle.width // len(designs), 1))]
        schedule = [design for _ in rounds for design in rng.sample(designs, len(designs))]
        for done, (design, died) in enumerate(outcomes(oracle, schedule)):
            rounds[done // len(designs)][design] += died
            if died and design != self._control and not self._leakage:
                break
        return rounds

    def _bet(self, died: dict[D, int]) -> None:
        for change in died.keys() - {self._control}:
            played = Round(self._rate, bool(died[self._control]), self._ratio, died[change])
            self._rounds[change].append(played)
            self._stakes[change] *= payoff(played, self._rarer, self._leakage)
        self._deaths, self._trials = self._deaths + died[self._control], self._trials + 1

    def _has_shown(self, rarer: float) -> bool:
        stakes = (prod(payoff(each, rarer, self._leakage) for each in rounds) for rounds in self._rounds.values())
        return min(stakes) * self._error >= 1


def payoff(played: Round, rarer: float = 1, leakage: float = 0) -> float:
    """The likelihood of a round if the claim is true, over its likelihood at the nearest rates where it is false."""
    rate, changes = played.expected, played.changes
    leaked = rate * leakage / rarer
    # The false rates are `null` and `null / rarer`, where the true ones expect the round to be likeliest.
    deaths = rate + changes * leaked
    middle = deaths * (1 + rarer) + (1 - rate) * rarer + changes * (1 - leaked)
    null = (middle - sqrt(middle**2 - 4 * (1 + changes) * deaths * rarer)) / (2 * (1 + changes))
    control = rate / null if played.control_died else (1 - rate) / (1 - null)
    died, survived = leaked * rarer / null, (1 - leaked) / (1 - null / rarer)
    return control * died**played.changes_died * survived ** (changes - played.changes_died)


def rounds_needed(rate: float, error: float, changes: int = 1, rarer: float = 1) -> int:
    """To show a true claim, on average, when the control dies at this rate."""
    rate = min(rate, 0.95)
    died, survived = (log(payoff(Round(rate, each, changes, 0), rarer)) for each in (True, False))
    return max(ceil(-log(error) / (rate * died + (1 - rate) * survived)), 1)


def accusation(accused: D, controls: Sequence[D], rate: float) -> Comparison[D]:
    """For a search's suspect, which need not be the only cause. The search's estimate counts as ten trials."""
    return Comparison(accused, controls, (10 * rate, 10), leakage=0.02)
