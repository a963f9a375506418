"""Tells a thread that spins from one that computes: only the first keeps coming back to the same state."""

import time
from collections import defaultdict
from contextlib import suppress

import psutil

from whydied.stacks.memory import Memory
from whydied.supervise.backends.ptrace import calls as ptrace
from whydied.supervise.backends.ptrace.tracer import Process, Tracer

_LOOKS = 24
_REPEATS = 4
"""A computation never comes back to a state, while a loop of many instructions may be caught in a new one often."""
_BETWEEN_LOOKS, _PATIENCE = 0.01, 2.0
_STACK_BYTES, _RED_ZONE = 1024, 128
"""A function may keep its variables just below the stack pointer."""


def spinning_threads(tracer: Tracer, process: Process) -> tuple[int, ...]:
    """A look at a thread counts only if it has run since the last, which on a busy machine it may not have."""
    states: dict[int, list[object]] = defaultdict(list)
    deadline = time.monotonic() + _PATIENCE
    with suppress(OSError, psutil.Error), Memory(min(process.threads)) as memory:
        before = _cpu_times(process)
        while time.monotonic() < deadline and all(len(each) < _LOOKS for each in states.values()):
            time.sleep(_BETWEEN_LOOKS)
            with tracer.pause(process) as stopped:
                now = _cpu_times(process)
                for thread, registers in stopped.items():
                    if now.get(thread) != before.get(thread):
                        stack = memory.read(registers.sp - _RED_ZONE, _STACK_BYTES)
                        states[thread].append((registers.moved(0, 0), ptrace.float_registers(thread), stack))
            before = now
    return tuple(id for id, seen in states.items() if len(seen) - len(set(seen)) >= _REPEATS)


def _cpu_times(process: Process) -> dict[int, float]:
    return {thread.id: thread.user_time for thread in psutil.Process(process.pid).threads()}
