"""Which of several changes makes a death go away.

One death under a change rules it out, so most cost only a few trials. One that keeps surviving is cut down to the
members that matter, and then put to the gate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from random import Random
from typing import Literal

from whydied.search.gate import Gate
from whydied.search.oracle import Oracle, dies

Design = tuple[int, ...]
"""The changes that are made. With none, it is the original."""
Verdict = Literal["found", "no-effect", "inconclusive", "not-reproduced"]

# A change is a suspect once it has survived the trials in which this many deaths were due.
_DEATHS_DUE = 2.5


class Unusable(Exception):
    """The oracle's way to say that these changes cannot be tried."""


@dataclass(frozen=True)
class CureAnswer:
    verdict: Verdict
    cure: Design
    ruled_out: tuple[Design, ...]
    """It died in spite of each of these."""
    remaining: int | None
    belief: str


class CureSearch:
    """`bundles` are sets of changes, likeliest first. The search ends at the first that is confirmed."""

    def __init__(
        self,
        bundles: Sequence[Design],
        oracle: Oracle[Design],
        rng: Random,
        confidence: float = 0.95,
        announce: Callable[[Design], None] = lambda _: None,
    ) -> None:
        self._bundles, self._oracle, self._announce = bundles, oracle, announce
        self._gate = Gate(rng, confidence)
        self._seen: dict[Design, list[bool]] = {}
        self._tried = 0
        self._belief = "waiting for the first death"
        self._final: tuple[Verdict, Design] | None = None

    @property
    def width(self) -> int:
        return self._oracle.width

    def __call__(self, designs: Sequence[Design]) -> list[bool]:
        results = self._oracle(designs)
        for design, died in zip(designs, results, strict=True):
            self._seen.setdefault(design, []).append(died)
        return results

    @property
    def answer(self) -> CureAnswer:
        """The verdict once `run` has returned, and until then the best that is known."""
        verdict, cure = self._final or ("inconclusive", ())
        ruled_out = tuple(bundle for bundle in self._bundles if self._died(bundle))
        remaining = ceil((len(self._bundles) - self._tried + 1) / self._rate()) if self._died(()) else None
        return CureAnswer(verdict, cure, ruled_out, remaining, self._belief)

    def run(self) -> CureAnswer:
        self._final = self._search()
        return self.answer

    def _search(self) -> tuple[Verdict, Design]:
        if not dies(self, ()):
            return "not-reproduced", ()
        undecided = False
        for bundle in self._bundles:
            self._tried += 1
            self._belief = f"trying change {self._tried} of {len(self._bundles)}"
            self._announce(bundle)
            try:
                if cure := self._confirmed_part(bundle):
                    return "found", cure
            except Unusable:
                continue
            undecided |= not self._died(bundle)
        return "inconclusive" if undecided else "no-effect", ()

    def _confirmed_part(self, bundle: Design) -> Design | None:
        for attempt in (1, 2):
            if not self._survives(bundle, attempt):
                return None
            self._belief = "confirming a change"
            cure = self._reduce(bundle, attempt)
            if self._gate.confirms(self, (), [cure], self._rate()) and not self._died(cure):
                return cure
        return None

    def _reduce(self, bundle: Design, patience: int) -> Design:
        for member in bundle if len(bundle) > 1 else ():
            if self._survives((member,), patience):
                return (member,)
        for member in bundle:
            rest = tuple(each for each in bundle if each != member)
            if len(rest) > 1 and self._survives(rest, patience):
                bundle = rest
        return bundle

    def _survives(self, design: Design, patience: int) -> bool:
        wanted = ceil(patience * _DEATHS_DUE / self._rate()) - len(self._seen.get(design, ()))
        return not self._died(design) and not dies(self, design, wanted)

    def _died(self, design: Design) -> bool:
        return any(self._seen.get(design, ()))

    def _rate(self) -> float:
        """From every design that has died. Each was stopped at its first death, so lean low."""
        deadly = [outcomes for outcomes in self._seen.values() if any(outcomes)]
        return (sum(map(sum, deadly)) + 0.25) / (sum(map(len, deadly)) + 1.5)
