"""Simulate the searches against known causes, beside plain halving and fixed repeats, and judge each target."""

import argparse
import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from statistics import fmean, stdev
from typing import Any

from whydied.experiment.verify import RARER
from whydied.search.comparison import Comparison, ErrorBudget
from whydied.search.releases import ReleaseSearch
from whydied.search.statistics import interval
from whydied.search.subset import SubsetSearch


class Simulator:
    """An oracle whose trials die by lot."""

    def __init__(self, chance: Callable[[Any], float], rng: Random, width: int = 1) -> None:
        self.chance, self.rng, self.width, self.trials = chance, rng, width, 0

    def __call__(self, designs: Sequence[Any]) -> list[bool]:
        self.trials += len(designs)
        return [self.rng.random() < self.chance(design) for design in designs]


@dataclass(frozen=True)
class Result:
    trials: int
    right: bool
    misblamed: bool = False


@dataclass(frozen=True)
class Cause:
    """The victim dies once the loads of the items present reach `needed`, give or take `blur`."""

    loads: dict[int, float]
    needed: float
    verdict: str
    blur: float = 0

    def strength(self, design: Sequence[int]) -> float:
        load = sum(self.loads[item] for item in self.loads.keys() & design)
        return min(max((load - self.needed) / (2 * self.blur) + 0.5, 0), 1) if self.blur else load >= self.needed


Draw = Callable[[int, Random], Cause]
Experiment = Callable[[Random], Result]


def culprits(count: int) -> Draw:
    verdict = "found" if count else "alone"
    return lambda size, rng: Cause(dict.fromkeys(rng.sample(range(size), count), 1), count, verdict)


def even_leak(size: int, rng: Random) -> Cause:
    return Cause(dict.fromkeys(rng.sample(range(size), 40), 1), 25, "cumulative")


def uneven_leak(size: int, rng: Random) -> Cause:
    loads = {item: rng.lognormvariate(0, 1) for item in rng.sample(range(size), 40)}
    two_largest = sum(sorted(loads.values())[-2:])
    return Cause(loads, max(0.6 * sum(loads.values()), 1.01 * two_largest), "cumulative")


def blurred_leak(size: int, rng: Random) -> Cause:
    return Cause(dict.fromkeys(rng.sample(range(size), 40), 1), 25, "cumulative", blur=8)


def alternate_leak(size: int, rng: Random) -> Cause:
    return Cause(dict.fromkeys(range(0, size, 2), 1), 20, "cumulative")


def subset(size: int, rate: float, draw: Draw, background: float = 0, hint: str = "", width: int = 1) -> Experiment:
    def experiment(rng: Random) -> Result:
        cause = draw(size, rng)
        oracle = Simulator(lambda design: max(rate * cause.strength(design), background), rng, width)
        innocent = [item for item in range(size) if item not in cause.loads]
        hints = list(cause.loads) if hint == "right" else rng.sample(innocent, 3) if hint == "wrong" else []
        answer = SubsetSearch(size, oracle, Random(rng.random()), ErrorBudget(), hints).run()
        return judge(cause, answer.verdict, answer.culprits, oracle.trials)

    return experiment


def halving(size: int, rate: float, draw: Draw, repeat: bool, background: float = 0) -> Experiment:
    """Keep the first half if it dies, and else the second. With `repeat` it is told the rate, and is 95% sure."""
    repeats = math.ceil(math.log(0.1 / math.log2(size)) / math.log(1 - rate)) if repeat and rate < 1 else 1

    def experiment(rng: Random) -> Result:
        cause = draw(size, rng)
        oracle = Simulator(lambda design: max(rate * cause.strength(design), background), rng)
        items = range(size)
        while len(items) > 1:
            first, second = items[: len(items) // 2], items[len(items) // 2 :]
            items = first if any(oracle([first])[0] for _ in range(repeats)) else second
        return judge(cause, "found", tuple(items), oracle.trials)

    return experiment


def judge(cause: Cause, verdict: str, named: tuple[int, ...], trials: int) -> Result:
    right = verdict == cause.verdict and (verdict != "found" or set(named) == set(cause.loads))
    return Result(trials, right, misblamed=not set(named) <= set(cause.loads))


def releases(size: int, rate: float, background: float = 0, good_dies: bool = False, width: int = 1) -> Experiment:
    def experiment(rng: Random) -> Result:
        first_bad = 0 if good_dies else rng.randrange(1, size)
        oracle = Simulator(lambda release: rate if release >= first_bad else background, rng, width)
        answer = ReleaseSearch(size, oracle, lambda _: True, Random(rng.random()), ErrorBudget()).run()
        misblamed = answer.verdict == "found" and answer.bad != first_bad
        return Result(
            oracle.trials, answer.verdict == ("good-dies" if good_dies else "found") and not misblamed, misblamed
        )

    return experiment


def fix(before: float, after: float, width: int = 1, rarer: float = RARER) -> Experiment:
    def experiment(rng: Random) -> Result:
        oracle = Simulator({"before": before, "after": after}.__getitem__, rng, width)
        comparison = Comparison("before", ["after"], (0, 0), rarer=rarer)
        verdict = comparison.run(oracle, Random(rng.random()), ErrorBudget(share=1))
        return Result(oracle.trials, verdict == ("refuted" if after else "shown"), after > 0 and verdict == "shown")

    return experiment


@dataclass(frozen=True)
class Row:
    """A scenario and its targets. A rate misses only when its whole interval does."""

    name: str
    experiment: Experiment
    mean: float | None = None  # The most trials on average.
    right: float | None = None  # The least share of right answers.
    false: float | None = None  # The greatest share of false claims.
    within: int | None = None  # Also give the share that is right within this many trials. It is no target.
    scale: int = 1  # Cheap rows run more searches.


ONE, PAIR, NONE = culprits(1), culprits(2), culprits(0)
TABLES = {
    "200 tests": [
        Row("One polluter, p = 1", subset(200, 1, ONE), mean=35, false=0.01, within=52),
        Row("One polluter, p = 0.3", subset(200, 0.3, ONE), mean=130, right=0.95, false=0.01),
        Row("Pair, p = 0.3", subset(200, 0.3, PAIR), mean=260, right=0.95, false=0.01),
        Row("Even leak, p = 0.3", subset(200, 0.3, even_leak), mean=270, right=0.95, false=0.01),
        Row("Uneven leak, p = 0.3", subset(200, 0.3, uneven_leak), mean=270, right=0.95, false=0.01),
        Row("Order irrelevant, p = 0.3", subset(200, 0.3, NONE), false=0.01),
        Row("One polluter, p = 0.3, 2% background", subset(200, 0.3, ONE, 0.02), false=0.01),
    ],
    "Simpler methods on 200 tests": [
        Row("Halving: one polluter, p = 1", halving(200, 1, ONE, False)),
        Row("Halving: one polluter, p = 0.3", halving(200, 0.3, ONE, False)),
        Row("Repeats: one polluter, p = 0.3", halving(200, 0.3, ONE, True)),
        Row("Repeats: the same, 2% background", halving(200, 0.3, ONE, True, 0.02)),
        Row("Repeats: pair, p = 0.3", halving(200, 0.3, PAIR, True)),
        Row("Repeats: even leak, p = 0.3", halving(200, 0.3, even_leak, True)),
        Row("Repeats: order irrelevant, p = 0.3", halving(200, 0.3, NONE, True)),
    ],
    "Smaller sets": [
        Row("64 tests, one polluter, p = 0.3", subset(64, 0.3, ONE), within=242),
        Row("64 tests, pair, p = 1", subset(64, 1, PAIR), within=102),
        Row("64 tests, 20 of 32 leakers, p = 1", subset(64, 1, alternate_leak), within=142),
        Row("64 tests, order irrelevant, p = 0.5", subset(64, 0.5, NONE), within=32, scale=5),
        Row("3 tests, pair, p = 1", subset(3, 1, PAIR), right=0.99),
        Row("1 test, p = 0.5", subset(1, 0.5, ONE), right=0.99),
    ],
    "32 releases": [
        Row("p = 1", releases(32, 1)),
        Row("p = 0.3", releases(32, 0.3), mean=110, right=0.97),
        Row("p = 0.3, 2% background", releases(32, 0.3, 0.02), mean=150, right=0.95),
        Row("The good end dies too, p = 0.3", releases(32, 0.3, good_dies=True)),
    ],
    "Fixes": [
        *(Row(f"Real fix, p = {rate}", fix(rate, 0), mean=52 / rate, scale=10) for rate in (1, 0.3, 0.1)),
        *(Row(f"No fix, p = {rate}", fix(rate, rate), false=0.05, scale=10) for rate in (0.8, 0.3, 0.05)),
        *(Row(f"Ten times rarer, p = {rate}", fix(rate, rate / 10), false=0.05, scale=10) for rate in (1, 0.3, 0.1)),
        Row("A hundred times rarer, p = 0.3", fix(0.3, 0.003), scale=10),
        Row("`--rarer 1`: real fix, p = 0.3", fix(0.3, 0, rarer=1), mean=11 / 0.3, scale=10),
        Row("`--rarer 1`: no fix, p = 0.3", fix(0.3, 0.3, rarer=1), false=0.05, scale=10),
        Row("`--rarer 1`: ten times rarer, p = 0.3", fix(0.3, 0.03, rarer=1), scale=10),
    ],
    "Four trials at once": [
        Row("64 tests, one polluter, p = 0.3", subset(64, 0.3, ONE, width=4), right=0.95, false=0.01),
        Row("64 tests, pair, p = 0.3", subset(64, 0.3, PAIR, width=4), right=0.95, false=0.01),
        Row("64 tests, 20 of 32 leakers, p = 0.3", subset(64, 0.3, alternate_leak, width=4), right=0.95, false=0.01),
        Row("64 tests, order irrelevant, p = 0.3", subset(64, 0.3, NONE, width=4), right=0.95, false=0.01),
        Row("32 releases, p = 0.3", releases(32, 0.3, width=4), right=0.97),
        Row("Real fix, p = 0.3", fix(0.3, 0, width=4), right=0.99, scale=10),
        Row("No fix, p = 0.3", fix(0.3, 0.3, width=4), false=0.05, scale=10),
    ],
    "Hints and hard cases on 200 tests": [
        Row("One polluter, p = 0.3, right hint", subset(200, 0.3, ONE, hint="right")),
        Row("One polluter, p = 0.3, three wrong hints", subset(200, 0.3, ONE, hint="wrong")),
        Row("One polluter, p = 0.1", subset(200, 0.1, ONE)),
        Row("Blurred leak, p up to 1", subset(200, 1, blurred_leak)),
    ],
}


def measure(row: Row, searches: int, seed: int) -> tuple[list[str], bool]:
    """The cells of a row, and whether it meets its targets."""
    results = [row.experiment(Random(f"{seed} {row.name} {i}")) for i in range(searches * row.scale)]
    count = len(results)
    trials = sorted(result.trials for result in results)
    right, false = sum(result.right for result in results), sum(result.misblamed for result in results)
    targets = {}
    if row.mean:
        targets[f"mean ≤ {row.mean:.3g}"] = fmean(trials) <= row.mean
    if row.right:
        targets[f"right ≥ {row.right:.0%}"] = interval(right, count, 0.95)[1] >= row.right
    if row.false:
        targets[f"false ≤ {row.false:.0%}"] = interval(false, count, 0.95)[0] <= row.false
    remarks = [f"{target}: {'met' if met else 'MISSED'}" for target, met in targets.items()]
    if row.within:
        quick = sum(result.right and result.trials <= row.within for result in results)
        remarks.append(f"right within {row.within} trials: {share(quick, count)}")
    cells = [
        row.name,
        str(count),
        f"{fmean(trials):.1f} ± {1.96 * stdev(trials) / math.sqrt(count):.1f}",
        str(trials[math.ceil(0.99 * count) - 1]),
        share(right, count),
        share(false, count),
        "; ".join(remarks),
    ]
    return cells, all(targets.values())


def share(hits: int, count: int) -> str:
    low, high = interval(hits, count, 0.95)
    return f"{hits / count:.1%} ({100 * low:.1f}-{100 * high:.1f})"


def slowest_plan(size: int, seed: int) -> float:
    """The longest time, in seconds, that a search for a pair spends between two trials."""
    moments = [time.perf_counter()]

    def chance(design: Sequence[int]) -> float:
        moments.append(time.perf_counter())
        return 0.3 * (size // 3 in design and size - 7 in design)

    SubsetSearch(size, Simulator(chance, Random(seed)), Random(seed + 1), ErrorBudget()).run()
    return max(later - earlier for earlier, later in pairwise(moments))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=200, help="searches a row (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the rows whose table or name has this text")
    options = parser.parse_args()
    all_met = True
    for title, rows in TABLES.items():
        if chosen := [row for row in rows if options.only in f"{title}: {row.name}"]:
            print(f"### {title}\n")
            print("| Scenario | Searches | Mean trials | 99th percentile | Right | False claim | Targets |")
            print("|---|--:|--:|--:|--:|--:|---|")
            for row in chosen:
                cells, met = measure(row, options.searches, options.seed)
                print("|", " | ".join(cells), "|", flush=True)
                all_met &= met
            print()
    seconds = slowest_plan(20_000, options.seed)
    met = seconds < 0.2
    print(f"Slowest plan of a trial among 20,000 tests: {seconds:.3f} s. Under 0.2 s: {'met' if met else 'MISSED'}.")
    return 0 if all_met and met else 1


if __name__ == "__main__":
    sys.exit(main())
