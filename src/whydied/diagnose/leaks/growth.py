"""Tells growth that stays from noise, and a leak from a warm-up. Arithmetic on readings, nothing more."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from whydied.model.journal import Test

_PYTEST_KEEPS = 16 << 10
"""Bytes that a runner may keep for each test: its reports, and what it captured."""
_SLIGHT = 1 / 3
"""Of what a typical leaking test left."""
_PLATEAU = 10
_NEGLIGIBLE = 1 / 5
"""Of all the growth."""


class GrowthStep(NamedTuple):
    """Growth between two readings that was never given back."""

    start: float
    end: float
    test: Test | None
    amount: int


class Threshold(NamedTuple):
    """How many steps, and how much in all, make a leak of one resource."""

    steps: int
    total: int
    smallest: int = 1


THRESHOLDS = {
    "threads": Threshold(steps=3, total=3),
    "files": Threshold(steps=3, total=8),
    "processes": Threshold(steps=3, total=3),
    "memory": Threshold(steps=5, total=48 << 20, smallest=64 << 10),
    "mappings": Threshold(steps=4, total=2000, smallest=20),
    "shared-memory": Threshold(steps=4, total=32 << 20, smallest=1 << 20),
    "gpu-memory": Threshold(steps=4, total=256 << 20, smallest=2 << 20),
    "references": Threshold(steps=3, total=1500, smallest=20),
}


def lasting_steps(times: Sequence[float], tests: Sequence[Test | None], values: Sequence[int]) -> list[GrowthStep]:
    """The rises of the lowest value still to come.

    A thread that has been joined but has not yet left, garbage, and a module's fixtures all come down again,
    so they vanish from that floor. The last reading follows the teardown of everything, so it may only rise.
    """
    if len(values) < 2 or min(values) == max(values):
        return []
    floor = list(accumulate(reversed(values[:-1]), min))[::-1]
    floor.append(max(floor[-1], values[-1]))
    return [
        GrowthStep(times[index - 1], times[index], tests[index], floor[index] - floor[index - 1])
        for index in range(1, len(floor))
        if floor[index] > floor[index - 1]
    ]


def family(test: Test) -> str:
    return test.id.partition("[")[0]


def module(test: Test) -> str:
    return module_of(test.id)


def module_of(test: str) -> str:
    return test.partition("::")[0] if "::" in test else test.rsplit(".", 2)[0]


def without_plateaus(steps: list[GrowthStep], tests: Sequence[Test | None]) -> list[GrowthStep]:
    """Growth in the first cases of a parametrised test, and in none of many more, is a cache or pool filling."""
    growing = {id(step.test) for step in steps}
    cases: dict[str, list[bool]] = defaultdict(list)
    for test in filter(None, tests):
        cases[family(test)].append(id(test) in growing)
    after = {name: grew[sum(grew) :] for name, grew in cases.items()}
    enough = {name: min(2 * sum(grew), max(_PLATEAU, sum(grew) // 3)) for name, grew in cases.items()}
    filled = {name for name, rest in after.items() if not any(rest) and len(rest) >= enough[name]}
    return [step for step in steps if step.test is None or family(step.test) not in filled]


def without_bystanders(steps: list[GrowthStep]) -> list[GrowthStep]:
    """Beside a leak, ordinary tests move the same count a little. They are left out, unless they add up."""
    owned = [(step.test.id if step.test else None, step) for step in steps]
    left: Counter[str | None] = Counter()
    for test, step in owned:
        left[test] += step.amount
    amounts = sorted(left.values(), reverse=True)
    total = sum(amounts)
    typical = next((each for each, so_far in zip(amounts, accumulate(amounts), strict=True) if so_far >= total / 2), 0)
    slight = {test for test, amount in left.items() if amount < _SLIGHT * typical}
    if sum(left[test] for test in slight) > _NEGLIGIBLE * total:
        return steps
    return [step for test, step in owned if test not in slight]


def is_leak(resource: str, steps: list[GrowthStep], readings: int) -> bool:
    """Whether growth recurs. The largest steps are set aside, because any of them may be a warm-up."""
    threshold = THRESHOLDS[resource]
    amounts = sorted(step.amount for step in steps)
    if len(amounts) < threshold.steps:
        return False
    if resource == "memory":
        return sum(amounts[:-2]) - _PYTEST_KEEPS * readings >= threshold.total
    return sum(amounts if threshold.smallest == 1 else amounts[:-1]) >= threshold.total


def thin(values: Sequence[int], most: int) -> tuple[int, ...]:
    if len(values) <= most:
        return tuple(values)
    return tuple(values[round(index * (len(values) - 1) / (most - 1))] for index in range(most))
