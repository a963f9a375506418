"""Which thread died, and of which signal as the kernel first delivered it.

faulthandler, PyTorch and others catch a fault and raise it again, or abort, so the last signal points into
a handler. JVMs catch faults and carry on, so an earlier signal may be long settled. A signal is still
unsettled if the thread is exactly where it struck, or the kernel's frame for it is on the stack.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from whydied.model.bug import Access
from whydied.model.run import Delivery, Sender
from whydied.model.signals import CRASHES, FAULTS, signal_name
from whydied.stacks.memory import Mapping, Memory, mapping_at
from whydied.stacks.registers import Registers, instruction_kind
from whydied.supervise.backends.ptrace.tracer import Process, Received

_HANDLER_STACK = 128 << 10
_GUARD = 1 << 20
"""How far below its stack a thread can land with one large frame."""
_SI_KERNEL = 128
_NO_ROOM = 1 << 20
_RECENT = 2.0
"""Seconds within which a signal counts as the reason for a re-raise, when there is no memory to look at."""


def find_origin(process: Process, fatal: int | None, memory: Memory | None) -> tuple[int, Received] | None:
    """`fatal` is the signal in the wait status."""
    candidates = []
    for thread, history in process.signals.items():
        relevant = [r for r in history if r.info.number == fatal or signal_name(r.info.number) in CRASHES]
        if not relevant:
            continue
        last = relevant[-1]
        now = process.held.get(thread) or (last.registers if last.info.number == fatal else None)
        first = _first_unsettled(relevant, now, memory) if now and memory else None
        if signal_name(fatal or 0) not in CRASHES or memory is None:
            # A Python handler runs after the C one has returned, and may then raise the signal again.
            echoes = [r for r in relevant if r.info.number == fatal and last.time - r.time < _RECENT]
            first = first if first and first.info.number != fatal else next(iter(echoes), first)
        if first is not None:
            candidates.append((thread, first))
    return min(candidates, key=lambda candidate: candidate[1].time, default=None)


def _first_unsettled(history: Iterable[Received], now: Registers, memory: Memory) -> Received | None:
    first = None
    for received in reversed(list(history)):
        then = received.registers
        if (then.pc, then.sp) == (now.pc, now.sp) or then.in_signal_frame() in _stack_top(now, memory):
            first, now = received, then
    return first


def access_of(received: Received, now: Registers, memory: Memory) -> Access | None:
    wrote = received.registers.wrote(_stack_top(now, memory), received.info.address)
    return None if wrote is None else "write" if wrote else "read"


def _stack_top(registers: Registers, memory: Memory) -> bytes:
    mapping = mapping_at(memory.mappings, registers.sp)
    return memory.read(registers.sp, min(_HANDLER_STACK, mapping.end - registers.sp)) if mapping else b""


def describe(received: Received, memory: Memory | None) -> Delivery:
    info, name = received.info, signal_name(received.info.number)
    if not info.from_kernel:
        command = " ".join(received.sender_command) or None
        return Delivery(signal=name, code=info.code, sender=Sender(info.sender, command, received.sender_in_run))
    # SI_KERNEL comes with address 0 whatever was touched, which would pass for a null pointer.
    address = info.address if name in FAULTS and info.code != _SI_KERNEL else None
    if memory is None:
        return Delivery(signal=name, code=info.code, address=address)
    touched = None if address is None else mapping_at(memory.mappings, address)
    code = mapping_at(memory.mappings, received.registers.pc)
    return Delivery(
        signal=name,
        code=info.code,
        address=address,
        stack_exhausted=name == "SIGSEGV" and _stack_exhausted(received.registers.sp, address, memory),
        bad_jump=code is None or "x" not in code.permissions,
        mapped_file=touched.path if touched and touched.is_file else None,
        full_file_system=_full_file_system(touched, address or 0) if name == "SIGBUS" and touched else None,
        instruction=instruction_kind(memory.read(received.registers.pc, 8)) if name == "SIGILL" else None,
    )


def _full_file_system(mapping: Mapping, address: int) -> str | None:
    """It is measured while the process is held, since its end frees the space of a file that was deleted."""
    with suppress(OSError):
        if mapping.offset + address - mapping.start >= os.stat(mapping.path).st_size:
            return None  # the file was truncated
    folder = Path(mapping.path).parent
    with suppress(OSError):
        space = os.statvfs(folder)
        free = (space.f_bfree if os.geteuid() == 0 else space.f_bavail) * space.f_frsize
        is_nameless = str(folder) == "/" and mapping.path.endswith(" (deleted)")  # as for memfd_create
        if mapping.is_file and space.f_blocks and free < _NO_ROOM and not (space.f_flag & os.ST_RDONLY or is_nameless):
            return str(next(each for each in (folder, *folder.parents) if each.is_mount()))
    return None


def _stack_exhausted(sp: int, address: int | None, memory: Memory) -> bool:
    stack = next((m for m in memory.mappings if m.end > sp and "w" in m.permissions), None)
    if stack is None or stack.start - sp > 64 * _GUARD:
        return False
    if address is None:  # the kernel found no room for a signal frame
        return sp - stack.start < 4096
    return min(sp, stack.start) - 4096 <= address < stack.start and sp - stack.start < _GUARD
