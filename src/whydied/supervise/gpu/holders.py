"""Whose memory is it: that of a test process, of another program, or of a process that NVML does not let us name?"""

import os
from contextlib import suppress

import psutil
from msgspec.structs import replace

from whydied.model.run import GpuHolder, GpuMemory
from whydied.supervise.gpu.nvml import Device
from whydied.supervise.limits.gauges import PROC
from whydied.supervise.output.journals import Journals

_NOISE = 16 << 20


class Holders:
    """Names the processes on each device.

    Until NVML has named one of ours, we also follow the memory that no known process holds. What that gains once
    the tests have loaded CUDA is taken to be theirs.
    """

    def __init__(self, journals: Journals) -> None:
        self._journals = journals
        self._known: dict[int, dict[int, GpuHolder | None]] = {}
        self._floors: dict[int, int] = {}
        self._names_ours = False
        self._uses_cuda = not PROC.exists()

    def describe(self, device: Device, time: float) -> GpuMemory:
        before = self._known.get(device.number, {})
        known = {pid: before[pid] if pid in before else self._identify(pid) for pid in device.processes}
        self._known[device.number] = known
        holders = tuple(replace(holder, used=device.processes[pid]) for pid, holder in known.items() if holder)
        self._names_ours |= any(holder.owner for holder in holders)
        unnamed = device.used - sum(holder.used for holder in holders)
        grown = 0 if self._names_ours else self._growth(device.number, unnamed)
        return GpuMemory(
            time=time, device=device.number, total=device.total, used=device.used, holders=holders, grown=grown
        )

    def _growth(self, number: int, unnamed: int) -> int:
        floor = self._floors[number] = min(self._floors.get(number, unnamed), unnamed)
        if unnamed - floor < _NOISE:
            return 0
        self._uses_cuda = self._uses_cuda or any(_has_cuda(journal.pid) for journal in self._journals.known())
        if not self._uses_cuda:
            self._floors[number] = unnamed
        return unnamed - self._floors[number]

    def _identify(self, pid: int) -> GpuHolder | None:
        """A child's memory counts towards the runner above it."""
        runners = {journal.pid for journal in self._journals.every if journal.runner}
        if pid in runners:
            return GpuHolder(pid, 0, owner=pid)
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            line = [pid, *(parent.pid for parent in process.parents())]
            if os.getpid() not in line[1:]:
                return GpuHolder(pid, 0, name=process.name())
            journal = self._journals.refresh(pid)
            is_runner = journal is not None and journal.runner is not None
            return GpuHolder(pid, 0, owner=pid if is_runner else next((p for p in line if p in runners), pid))
        return None


def _has_cuda(pid: int) -> bool:
    with suppress(OSError):
        return b"/libcuda.so" in (PROC / str(pid) / "maps").read_bytes()
    return False
