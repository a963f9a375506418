"""Which thread holds the lock that another waits for, where the lock records its owner."""

import struct
from collections.abc import Iterator, Sequence
from itertools import islice

from whydied.diagnose.frames import is_interpreter_module
from whydied.diagnose.readings.calls import runtime_frames
from whydied.diagnose.readings.waits import state_of
from whydied.model.stack import Thread, Wait
from whydied.stacks.core import CoreMemory, Snapshot
from whydied.stacks.elf import definitions
from whydied.stacks.memory import Readable, module_bases
from whydied.stacks.registers import HOST, WORD, Registers

_MOST_LOCKS = 64
_MUTEX_OWNER = 8
"""In glibc's pthread_mutex_t, which begins with the word that the kernel is asked to wait on."""
_RLOCK = struct.Struct("<16xQQ")
"""Up to Python 3.13, an RLock has the address of its semaphore, and then its owner's pthread_t."""
_SEARCHED = 128 * WORD
_FREE_THREADED = "_Py_DecRefShared"
"""Only such a build has it."""


def read_waits(threads: Sequence[Thread], gil_holder: int | None, core: int, snapshot: Snapshot) -> Iterator[Wait]:
    memory, registers = CoreMemory(core, snapshot), {thread.id: thread.registers for thread in snapshot.threads}
    states = [(thread, state_of(thread.stack)) for thread in threads]
    if gil_holder is not None and gil_holder in registers:
        yield from (Wait(t.id, "GIL", gil_holder) for t, state in states if state == "gil" and t.id != gil_holder)
    for thread in islice((thread for thread, state in states if state == "lock"), _MOST_LOCKS):
        if any("pthread_mutex_" in (frame.function or "") for frame in runtime_frames(thread.stack)):
            wait = Wait(thread.id, "mutex", _thread_id(memory, registers[thread.id].arguments[0] + _MUTEX_OWNER))
        else:
            wait = Wait(thread.id, "RLock", _rlock_owner(memory, registers[thread.id]))
        if wait.holder in registers:
            yield wait


def lacks_gil(holders: list[int] | None, snapshot: Snapshot) -> bool:
    """Of the first thread. A holder that we do not know may be that very thread, as seen from a PID namespace."""
    if holders is None or not set(holders) <= {thread.id for thread in snapshot.threads[1:]}:
        return False
    pythons = filter(is_interpreter_module, module_bases(snapshot.mappings))
    return not any(_FREE_THREADED in definitions(path) for path in pythons)


def _rlock_owner(memory: Readable, registers: Registers) -> int:
    """Some frame of the waiting thread has saved the RLock's address. Zero for any other kind of lock."""
    for (address,) in struct.iter_unpack("<Q", memory.read(registers.sp, _SEARCHED).ljust(_SEARCHED, b"\0")):
        semaphore, owner = _RLOCK.unpack(memory.read(address, _RLOCK.size).ljust(_RLOCK.size, b"\0"))
        if semaphore == registers.arguments[0] and (thread := _thread_id(memory, owner + HOST.pthread_id)):
            return thread
    return 0


def _thread_id(memory: Readable, address: int) -> int:
    return int.from_bytes(memory.read(address, 4), "little")
