"""Looks at the test processes from outside, for what the probe cannot afford or cannot see."""

import os
import sys
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from whydied.model.journal import Journal
from whydied.model.run import Limits, Sample
from whydied.store.run import Recorder
from whydied.supervise.limits.cgroups import read
from whydied.supervise.limits.gauges import (
    PROC,
    Gauges,
    count_descriptors,
    count_mappings,
    shared_memory,
    status_number,
)
from whydied.supervise.output.journals import Journals

if TYPE_CHECKING:
    from whydied.supervise.gpu.meter import GpuMeter

_DUTY = 100
"""Wait this many times as long as a look took. Reading the mappings briefly locks the process's memory."""
_THINNING = 300
"""Samples are at least a process's age over this apart, so their number grows with its logarithm."""


class _Schedule(Struct):
    """When one process is next due for a sample and for its limits, and what it last used."""

    sample: float = 0.0
    limits: float = 0.0
    last: tuple[int | None, ...] = ()


class Sampler:
    """Records what the test processes use, and the limits on them, as they run."""

    def __init__(self, recorder: Recorder, journals: Journals, gauges: Gauges) -> None:
        self._recorder, self._journals, self._gauges = recorder, journals, gauges
        self._schedules: dict[int, _Schedule] = {}

    @cached_property
    def gpu(self) -> "GpuMeter | None":
        """The meter starts a thread, so it is first asked for after the command has been forked."""
        if not has_nvml():
            return None
        from whydied.supervise.gpu.meter import GpuMeter

        return GpuMeter(self._recorder, self._journals)

    def close(self) -> None:
        if self.gpu:
            self.gpu.close()

    def tick(self) -> None:
        self._gauges.tick()
        if self.gpu:
            self.gpu.tick()
        for journal in filter(is_followed, self._journals.known()):
            schedule, now = self._schedules.setdefault(journal.pid, _Schedule()), time.time()
            if now >= schedule.sample:
                self._sample(journal.pid, journal.pid, schedule)
                schedule.sample = now + max((time.time() - now) * _DUTY, (now - journal.start) / _THINNING)
            if now >= schedule.limits:
                self._note_limits(journal.pid)
                schedule.limits = now + max(0.3, (now - journal.start) / 3)

    def last_look(self, pid: int, thread: int) -> None:
        """At a process that is ending."""
        journal = self._journals.refresh(pid)
        if journal is not None and is_followed(journal):
            if self.gpu:
                self.gpu.last_look()
            self._sample(pid, thread, self._schedules.pop(pid, _Schedule()))
            self._note_limits(pid)

    def _note_limits(self, pid: int) -> None:
        if limits := (*self._gauges.read(pid), *(self.gpu.limits(pid) if self.gpu else ())):
            self._recorder.add(Limits(time=time.time(), pid=pid, limits=limits))

    def _sample(self, pid: int, thread: int, schedule: _Schedule) -> None:
        threads, memory, files = usage_of(thread)
        mappings, shared = count_mappings(thread), shared_memory(thread)
        used = shared.used if shared else None
        rough = (threads, (memory or 0) >> 20, files, mappings, used)
        if memory is not None and rough != schedule.last:
            schedule.last = rough
            self._recorder.add(
                Sample(
                    time=time.time(),
                    pid=pid,
                    threads=threads,
                    memory=memory,
                    files=files,
                    mappings=mappings,
                    shared_memory=used,
                )
            )


def is_followed(journal: Journal) -> bool:
    """A runner, or a script with none above it."""
    return journal.runner is not None or len(journal.ancestors) == 1


def usage_of(pid: int) -> tuple[int | None, int | None, int | None]:
    if PROC.exists():
        status = read(PROC / str(pid) / "status")
        memory = status_number(status, "RssAnon") or status_number(status, "VmRSS")
        return status_number(status, "Threads"), memory, count_descriptors(pid)
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.num_threads(), process.memory_info().rss, getattr(process, "num_fds", lambda: None)()
    return None, None, None


def has_nvml() -> bool:
    """By the names under which nvidia-ml-py looks for the library."""
    if sys.platform == "win32":
        places = (("WINDIR", "System32"), ("ProgramFiles", "NVIDIA Corporation/NVSMI"))
        return any(os.path.exists(os.path.join(os.environ.get(root, ""), inner, "nvml.dll")) for root, inner in places)
    if sys.platform != "linux":
        return False
    try:
        import ctypes

        ctypes.CDLL("libnvidia-ml.so.1")
    except (ImportError, OSError):
        return False
    return True
