"""Simulate whole investigations, and count the conclusions that hold a false claim and those that are complete."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import median

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from simulator import simulate
from worlds import World

from whydied.search.statistics import interval

BUDGETS = (60, 300, 1800, 1800, 36_000)
MOST_FALSE, LEAST_COMPLETE = 0.005, 0.9


def share(hits: int, count: int) -> str:
    low, high = interval(hits, count, 0.95)
    return f"{hits / max(count, 1):.1%} ({100 * low:.1f}-{100 * high:.1f})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="list the worlds that went wrong")
    options = parser.parse_args()
    rows = defaultdict(list)
    for seed in range(options.first, options.first + options.worlds):
        world, budget = World(seed), Random(seed).choice(BUDGETS)
        verdict = simulate(world, budget)
        for row in ("Always dies" if world.rate == 1 else "Flaky", "All"):
            rows[row].append(verdict)
        if options.verbose and (verdict.false_claims or not (verdict.is_complete or verdict.is_stopped)):
            print(
                seed, type(world.bug).__name__, world.rate, sorted(world.decoys), verdict.false_claims or "incomplete"
            )
    print("| Worlds | Number | A false claim | With enough budget | Complete, of those | Median trials |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in ("Always dies", "Flaky", "All"):
        verdicts = rows[name]
        ended = [each for each in verdicts if not each.is_stopped]
        false, complete = sum(bool(each.false_claims) for each in verdicts), sum(each.is_complete for each in ended)
        cells = len(verdicts), share(false, len(verdicts)), len(ended), share(complete, len(ended))
        print(f"| {name} |", *(f"{cell} |" for cell in cells), f"{median(each.trials for each in ended):g} |")
    return false > MOST_FALSE * len(verdicts) or complete < LEAST_COMPLETE * len(ended)


if __name__ == "__main__":
    sys.exit(main())
