"""Decides whether this process is near its part of a GPU, from what the supervisor measures."""

from __future__ import annotations

import json
from time import monotonic

from ..protocol import GPU_FILE
from .victims import await_file

_WORTH_FREEING = 16 << 20
_LIFE = 0.05


class GpuRecycler:
    """Follows the rises of one process's GPU memory."""

    def __init__(self, pid: int, headroom: float) -> None:
        self._file, self._headroom = GPU_FILE.format(pid=pid), headroom
        self._held = 0
        self._rises: list[int] = []
        self._expires = 0.0

    def reason(self) -> tuple[str, int, str] | None:
        """A fresh process would take the first rise and the largest again: a context, and a framework's pool."""
        if monotonic() < self._expires:
            return None
        self._expires = monotonic() + _LIFE
        try:
            held, room, source = json.loads(await_file(self._file, 0) or "")
        except Exception:  # there is no GPU, or a fixture has mocked any of these
            return None
        if held <= self._held:
            return None
        self._rises.append(held - self._held)
        self._held = held
        later = sorted(self._rises[1:])[:-1]
        if sum(later) < _WORTH_FREEING:
            return None
        pool = max(self._rises)
        needed = pool + (held - pool + later[-1]) / self._headroom
        return ("gpu-memory", held, source) if needed > room else None
