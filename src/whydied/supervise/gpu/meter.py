"""Turns looks at the GPUs into a run's samples and limits."""

import time
from collections import Counter

from msgspec.structs import replace

from whydied.model.limit import Limit
from whydied.model.run import GpuMemory, Notice, Sample
from whydied.store.run import Recorder
from whydied.supervise.gpu.holders import Holders
from whydied.supervise.gpu.nvml import Look, Nvml
from whydied.supervise.output.journals import Journals

_LAST_LOOK = 0.25
_STEPS = 200
"""A device is recorded again once its use has changed by this part of it."""
_TOTALS_ONLY = (
    "NVML does not say how much GPU memory our processes hold, as in most containers. The figures are the growth of "
    "the device's total, which counts other programs too. With Docker, --pid=host shows the processes."
)


class GpuMeter:
    """Records who holds each device's memory, and how much each test process holds in all."""

    def __init__(self, recorder: Recorder, journals: Journals) -> None:
        self._recorder, self._journals = recorder, journals
        self._nvml, self._holders = Nvml(), Holders(journals)
        self._devices: list[GpuMemory] = []
        self._recorded: dict[int, GpuMemory] = {}
        self._held: dict[int, int] = {}
        self._looked: float | None = None
        self._told = False

    def tick(self) -> None:
        for look in self._nvml.take():
            self._record(look)

    def last_look(self) -> None:
        """A process that is held on its way out still has its memory."""
        if self._devices:
            self._nvml.look_now(_LAST_LOOK)
        self.tick()

    def close(self) -> None:
        self._nvml.close()
        self.tick()

    def limits(self, pid: int) -> tuple[Limit, ...]:
        """Of a process that uses several devices, the sum says nothing about any one."""
        used = [device for device in self._devices if self._shares(device)[pid]]
        return (used[0].limit,) if len(used) == 1 else ()

    def room(self, pid: int) -> tuple[int, int, str] | None:
        """On its fullest device: what the process holds, its part of what is free for the tests, and the device."""
        used = [device for device in self._devices if device.grown or self._shares(device)[pid]]
        if (device := max(used, key=lambda device: device.limit.fullness, default=None)) is None:
            return None
        shares, free = self._shares(device), device.total - device.used
        if device.grown:  # every worker goes by the total
            return device.grown, device.grown + free, device.limit.source
        return shares[pid], (shares.total() + free) // len(shares), device.limit.source

    def _record(self, look: Look) -> None:
        self._devices = [self._holders.describe(device, look.time) for device in look.devices]
        held: Counter[int] = Counter()
        for device in self._devices:
            held += self._shares(device)
            if _is_news(device, self._recorded.get(device.device)):
                self._recorded[device.device] = device
                self._recorder.add(device)
            if device.grown and not self._told:
                self._told = True
                self._recorder.add(Notice(time=time.time(), text=_TOTALS_ONLY))
        for pid, now in held.items():
            before = self._held.get(pid, 0)
            if now >> 20 != before >> 20:
                sample = Sample(time=look.time, pid=pid, gpu_memory=now)
                if self._looked is not None:  # so that the change belongs to this interval, and not to all since
                    self._recorder.add(replace(sample, time=self._looked, gpu_memory=before))
                self._recorder.add(sample)
        self._held, self._looked = held, look.time

    def _shares(self, device: GpuMemory) -> Counter[int]:
        """A total goes to the one process that runs tests. With several it goes to their controller, and to no test."""
        shares = device.by_owner()
        if device.grown:
            known = sorted(self._journals.known(), key=lambda journal: journal.start)
            workers = [journal for journal in known if journal.worker]
            runners = [journal for journal in known if journal.runner and not journal.worker]
            kept = [journal for journal in runners if journal.kept]
            for journal in (workers if len(workers) == 1 else kept[-1:] or runners or known)[:1]:
                shares[journal.pid] = device.grown
        return shares


def _is_news(device: GpuMemory, last: GpuMemory | None) -> bool:
    if last is None or [holder.pid for holder in device.holders] != [holder.pid for holder in last.holders]:
        return True
    changes = [now.used - then.used for now, then in zip(device.holders, last.holders, strict=True)]
    return any(abs(change) * _STEPS >= device.total for change in (device.used - last.used, *changes))
