"""Decides, after each test, whether this process should make way for a fresh one."""

from __future__ import annotations

import json
from time import monotonic
from typing import TYPE_CHECKING, Any, Callable

from ..protocol import GPU_FILE, ROOM_FILE, LineKind
from .records import Remark
from .victims import await_file

if TYPE_CHECKING:
    from ..journal import JournalWriter
    from .result_log import ResultLog

RESOURCES = ("threads", "memory", "files")
_HEADROOM = 0.8
"""A test may hold more while it runs than it leaves behind."""
_WORTH_FREEING = (1, 16 << 20, 1)
_ROOM_LIFE = 0.2
_GPU_LIFE = 0.05


def recycles(options: dict[str, Any]) -> bool:
    return any(options[name] for name in ("recycle", "recycle_every", *(f"recycle_{each}" for each in RESOURCES)))


class Recycler:
    """Watches what one process holds."""

    def __init__(self, journal: JournalWriter, log: ResultLog, options: dict[str, Any], sharers: int = 1) -> None:
        """`sharers` is the number of test processes that run side by side."""
        self._journal, self._log, self._sharers = journal, log, sharers
        self._every, self._follows_limits = options["recycle_every"], options["recycle"]
        self._thresholds = [options[f"recycle_{resource}"] for resource in RESOURCES]
        self._measures = self._follows_limits or any(self._thresholds)
        self.wanted = recycles(options)
        self._tests = 0
        self._told: set[str] = set()
        self._last = self._warm = journal.meter.peek()
        self._steps = [0] * len(RESOURCES)
        self._ceilings: dict[str, tuple[float, str]] = {}
        self._ceilings_expire = 0.0
        self._gpu = GpuRecycler(journal.pid)

    def should_retire(self, checks: Callable[[], list[str]]) -> bool:
        """`checks` names the fixtures that are up, and whose teardown must see the tests that are still to come."""
        self._tests += 1
        danger = self._measured_reason() if self._measures else None
        danger = danger or (self._gpu.reason() if self._follows_limits else None)
        reason = self._passed_threshold() or danger
        if reason is None and self._every and self._tests >= self._every:
            reason = "tests", self._tests, "--recycle-every"
        if reason is None:
            return False
        waiting = checks()
        for name in waiting:
            cost = "it saw only some, since a limit was near" if danger else "recycling waited for it"
            self._tell_once(f"the teardown of {name} checks what the tests did, and {cost}")
        if waiting and not danger:
            return False
        self._journal.note(LineKind.RECYCLED, *reason)
        return True

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._log.add(Remark(text))

    def _passed_threshold(self) -> tuple[str, int, str] | None:
        for resource, used, threshold in zip(RESOURCES, self._last, self._thresholds):
            if threshold and used >= threshold:
                return resource, used, f"--recycle-{resource}"
        return None

    def _measured_reason(self) -> tuple[str, int, str] | None:
        """The resource, how much of it is in use, and the limit that this is too near."""
        last, usage = self._last, self._journal.meter.peek()
        if usage == last and self._tests > 1:
            return None
        self._last = usage
        if self._tests == 1:
            self._warm = usage
        for index, resource in enumerate(RESOURCES):
            used = usage[index]
            step = used - last[index]
            if self._tests == 1:  # mostly warm-up, so it counts only if one more like it could not fit
                gain, needed = step, float(used + step)
            else:
                self._steps[index] = max(self._steps[index], step)
                gain, needed = used - self._warm[index], (used + self._steps[index]) / _HEADROOM
            if self._follows_limits and gain >= _WORTH_FREEING[index]:
                ceiling, source = self._ceiling(resource)
                if needed > ceiling:
                    return resource, used, source
        return None

    def _ceiling(self, resource: str) -> tuple[float, str]:
        """This process's part of the tightest limit, from the room that the supervisor measures."""
        if monotonic() >= self._ceilings_expire:
            try:
                patience = 0 if self._ceilings_expire else 2  # only the first answer is worth a wait
                rooms = json.loads(await_file(ROOM_FILE.format(pid=self._journal.pid), patience) or "[]")
            except Exception:  # a fixture may have mocked any of these
                rooms = []
            parts = [(room / (self._sharers if shared else 1), source, name) for name, room, shared, source in rooms]
            self._ceilings.update({name: (part, source) for part, source, name in sorted(parts, reverse=True)})
            self._ceilings_expire = monotonic() + _ROOM_LIFE
        return self._ceilings.get(resource, (float("inf"), ""))


class GpuRecycler:
    """Follows the rises of one process's GPU memory, as the supervisor measures them."""

    def __init__(self, pid: int) -> None:
        self._file = GPU_FILE.format(pid=pid)
        self._held = 0
        self._rises: list[int] = []
        self._expires = 0.0

    def reason(self) -> tuple[str, int, str] | None:
        """A fresh process would take the first rise and the largest again: a context, and a framework's pool."""
        if monotonic() < self._expires:
            return None
        self._expires = monotonic() + _GPU_LIFE
        try:
            held, room, source = json.loads(await_file(self._file, 0) or "")
        except Exception:  # there is no GPU, or a fixture has mocked any of these
            return None
        if held <= self._held:
            return None
        self._rises.append(held - self._held)
        self._held = held
        later = sorted(self._rises[1:])[:-1]
        if sum(later) < _WORTH_FREEING[RESOURCES.index("memory")]:
            return None
        pool = max(self._rises)
        needed = pool + (held - pool + later[-1]) / _HEADROOM
        return ("gpu-memory", held, source) if needed > room else None
