"""Speaks up before a lack of memory leaves nobody to report it.

With `memory.oom.group`, which Kubernetes sets on every container, the kernel kills all the group's processes at once.
A CI runner that runs out of memory is often lost whole, and then only the job's log is left.
"""

import os
import time
from collections.abc import Iterator
from itertools import pairwise

from whydied.model.journal import Journal
from whydied.model.limit import NEARLY_FULL, Limit
from whydied.model.run import Pressure
from whydied.model.wording import size, some
from whydied.supervise.context import Context
from whydied.supervise.limits.cgroups import cgroups_of, fatal_limits, memory_limits
from whydied.supervise.sampler import is_followed, usage_of

_STEP = 0.02
"""The share of the limit by which the use must have changed to be news."""
_SAME_TEST_STEP = 0.06
_OURS = 0.1
"""The share of a limit by which the use must have risen during the run. Others may have filled a shared machine."""
_NOTABLE = 0.02
_KILLS_US = ' At the limit the kernel kills whydied too (memory.oom.group); "whydied show" will then explain.'


class MemoryWatch:
    """Names the running tests and their growth as memory fills, and records its use near a limit that kills us too."""

    def __init__(self, context: Context) -> None:
        self._context, self._groups = context, cgroups_of("self")
        self._kills_us = bool(fatal_limits(self._groups))
        self._is_in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        self._least: dict[tuple[str, int], int] = {}
        self._recorded: tuple[float, int | None] | None = None
        self._warned: tuple[float, list[str] | None] = (0.0, None)

    def tick(self) -> None:
        fatal = fatal_limits(self._groups) if self._kills_us else []
        limits = [*fatal, *filter(self._has_risen, self._limits_of_the_runner() if self._is_in_ci else ())]
        limit = max(limits, key=_level, default=None)
        level = _level(limit) if limit else 0.0
        journals = list(filter(is_followed, self._context.journals.live())) if level else []
        journals.sort(key=lambda journal: -(usage_of(journal.pid)[1] or 0))
        if fatal:
            self._record(max(fatal, key=lambda each: each.fullness), journals[0].pid if journals else None)
        tests = [test.id for journal in journals if (test := journal.position().test)]
        if limit is None or not level:
            self._warned = (0.0, self._warned[1])
        elif level >= self._warned[0] + (_SAME_TEST_STEP if tests == self._warned[1] else _STEP):
            self._warned = level, tests
            growth = "".join(f" {sentence}" for journal in journals[:1] for sentence in _growth(journal, limit))
            self._context.warn(
                f"memory is at {size(limit.used or 0)} of {size(limit.value)}"
                f"{f' while running {some(tests)}' if tests else ''}.{growth}{_KILLS_US if limit in fatal else ''}"
            )

    def _limits_of_the_runner(self) -> list[Limit]:
        import psutil

        memory = psutil.virtual_memory()
        machine = Limit("memory", memory.total, memory.total - memory.available, "the machine's memory", shared=True)
        return [*memory_limits(self._groups).values(), machine]

    def _has_risen(self, limit: Limit) -> bool:
        key, used = (limit.source, limit.value), limit.used or 0
        least = self._least[key] = min(self._least.get(key, used), used)
        return used - least >= _OURS * limit.value

    def _record(self, limit: Limit, largest: int | None) -> None:
        level = _level(limit)
        largest = largest if level else None
        if self._recorded is None or abs(level - self._recorded[0]) >= _STEP or largest != self._recorded[1]:
            self._recorded = level, largest
            self._context.recorder.add(Pressure(time=time.time(), limit=limit, pid=largest))


def _level(limit: Limit) -> float:
    return limit.fullness if limit.fullness >= NEARLY_FULL else 0.0


def _growth(journal: Journal, limit: Limit) -> Iterator[str]:
    """Of the largest test process: in the running test, and in those before it."""
    now, readings, test = usage_of(journal.pid)[1], journal.readings, journal.position().test
    if now is None:
        return
    values = readings.column("memory")
    is_measured = bool(values) and min(values) >= 0
    taken = f", of which {test.id} has taken {size(max(0, now - values[-1]))}" if test and is_measured else ""
    yield f"The largest test process holds {size(now)}{taken}."
    rises = zip(readings.tests[1:], pairwise(values), strict=True) if is_measured else ()
    steps = [(after - before, each.id) for each, (before, after) in rises if each]
    if (left := sum(rise for rise, _ in steps)) >= _NOTABLE * limit.value:
        most, culprit = max(steps)
        yield f"Earlier tests had left {size(left)}, and {culprit} most: {size(most)}."
