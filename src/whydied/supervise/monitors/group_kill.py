"""Speaks up before an OOM kill that will leave nobody to report it.

With `memory.oom.group`, which Kubernetes sets on every container, the kernel kills all the group's processes at once.
"""

import time

from whydied.model.limit import NEARLY_FULL
from whydied.model.run import Pressure
from whydied.model.wording import amount, some
from whydied.supervise.context import Context
from whydied.supervise.limits.cgroups import cgroups_of, fatal_limits
from whydied.supervise.sampler import is_followed, usage_of

_STEP = 0.02
"""The share of the limit by which the use must have changed to be news."""


class GroupKillWatch:
    """Records the use of memory while it is near such a limit, and names the running tests as it rises."""

    def __init__(self, context: Context) -> None:
        self._context, self._groups = context, cgroups_of("self")
        self._applies = bool(fatal_limits(self._groups))
        self._recorded: tuple[float, int | None] | None = None
        self._warned: tuple[float, list[str] | None] = (0.0, None)

    def tick(self) -> None:
        if not self._applies or not (limits := fatal_limits(self._groups)):
            return
        limit = max(limits, key=lambda each: each.fullness)
        level = limit.fullness if limit.fullness >= NEARLY_FULL else 0.0
        journals = list(filter(is_followed, self._context.journals.live())) if level else []
        journals.sort(key=lambda journal: -(usage_of(journal.pid)[1] or 0))
        largest = journals[0].pid if journals else None
        if self._recorded is None or abs(level - self._recorded[0]) >= _STEP or largest != self._recorded[1]:
            self._recorded = level, largest
            self._context.recorder.add(Pressure(time=time.time(), limit=limit, pid=largest))
        tests = [test.id for journal in journals if (test := journal.position().test)]
        if not level:
            self._warned = (0.0, self._warned[1])
        elif level >= self._warned[0] + _STEP and tests != self._warned[1]:
            self._warned = level, tests
            self._context.warn(
                f"memory is at {amount('memory', limit.used or 0, bare=True)} of "
                f"{amount('memory', limit.value, bare=True)}{f' while running {some(tests)}' if tests else ''}. "
                'At the limit the kernel kills whydied too (memory.oom.group); "whydied show" will then explain.'
            )
