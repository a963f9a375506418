"""Reads NVML on a thread of its own: starting it can take seconds, and a sick card can block a call for good."""

import threading
import time
from collections import deque
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

_INTERVAL = 0.1
_DUTY = 20
"""Wait at least this many times as long as a look took."""


class Device(NamedTuple):
    """One GPU at one moment."""

    number: int
    total: int
    used: int
    processes: dict[int, int]
    """Bytes by pid, as far as the driver tells. In a container the pids may be the host's."""


class Look(NamedTuple):
    """Every GPU that could be read."""

    time: float
    devices: list[Device]


class Nvml:
    """Keeps looking until it is closed. Without the package or a working driver, it finds nothing and says nothing."""

    def __init__(self) -> None:
        self._looks: deque[Look] = deque()
        self._wanted, self._done = threading.Event(), threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name="nvml", daemon=True).start()

    def take(self) -> list[Look]:
        return [self._looks.popleft() for _ in range(len(self._looks))]

    def look_now(self, patience: float) -> None:
        self._done.clear()
        self._wanted.set()
        self._done.wait(patience)

    def close(self) -> None:
        self._closed = True
        self._wanted.set()

    def _run(self) -> None:
        try:
            nvml = import_module("pynvml")
        except ImportError:
            return
        with suppress(nvml.NVMLError):
            nvml.nvmlInit()
            handles = {}
            for number in range(nvml.nvmlDeviceGetCount()):
                with suppress(nvml.NVMLError):  # a job scheduler may deny us the cards of other jobs
                    handles[number] = nvml.nvmlDeviceGetHandleByIndex(number)
            while handles and not self._closed:
                self._wanted.clear()
                began = time.time()
                devices = [device for number, handle in handles.items() if (device := _read(nvml, number, handle))]
                self._looks.append(Look(began, devices))
                self._done.set()
                self._wanted.wait(min(5.0, max(_INTERVAL, _DUTY * (time.time() - began))))
            nvml.nvmlShutdown()


def _read(nvml: Any, number: int, handle: object) -> Device | None:
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError:
        return None
    processes: dict[int, int] = {}
    # A process that both computes and renders is in both lists, each time with all that it holds.
    for running in (nvml.nvmlDeviceGetGraphicsRunningProcesses, nvml.nvmlDeviceGetComputeRunningProcesses):
        with suppress(nvml.NVMLError):
            # Under WDDM, Windows manages the memory, and the amounts are None.
            processes |= {process.pid: process.usedGpuMemory for process in running(handle) if process.usedGpuMemory}
    return Device(number, memory.total, memory.used, processes) if memory.total else None
