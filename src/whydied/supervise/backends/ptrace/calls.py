"""The ptrace calls and structures that we use. See ptrace(2)."""

import ctypes
import errno
import os
import signal
import struct
from enum import IntEnum
from typing import NamedTuple

from whydied.stacks.registers import HOST, Registers

WAIT_ALL = 0x40000000
"""__WALL: makes waitpid report threads as well as processes."""


class StopEvent(IntEnum):
    """Why a thread stopped, other than for a signal: PTRACE_EVENT_*."""

    FORK = 1
    VFORK = 2
    CLONE = 3
    EXEC = 4
    EXIT = 6
    STOP = 128


AT_CALL = signal.SIGTRAP | 0x80
"""Stands for the signal in a stop at a system call."""

_CONT, _DETACH, _SYSCALL = 7, 17, 24
_GETEVENTMSG, _GETSIGINFO, _GETREGSET, _SETREGSET = 0x4201, 0x4202, 0x4204, 0x4205
_SEIZE, _INTERRUPT, _LISTEN = 0x4206, 0x4207, 0x4208
_NT_PRSTATUS, _NT_PRFPREG = 1, 2
_TRACESYSGOOD = 1
_AT_EXIT = [signal.SIGTRAP, 0, signal.SIGTRAP | StopEvent.EXIT << 8]
"""The number, errno and code in the siginfo of an exit stop."""
_TGKILL = {"x86_64": 234, "aarch64": 131}[os.uname().machine]
# Without EXITKILL, so that the suite outlives a killed supervisor.
_OPTIONS = _TRACESYSGOOD | sum(1 << event for event in StopEvent if event != StopEvent.STOP)

_libc = ctypes.CDLL(None, use_errno=True)
_ptrace = _libc.ptrace
_ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_ptrace.restype = ctypes.c_long

_words = (ctypes.c_uint64 * HOST.words)()
_vector = (ctypes.c_size_t * 2)(ctypes.addressof(_words), ctypes.sizeof(_words))
_unpack_words = struct.Struct(f"<{HOST.words}Q").unpack_from
_message = (ctypes.c_ulong * 1)()
_info = (ctypes.c_int * 32)()


class Siginfo(NamedTuple):
    """The kernel's siginfo_t: which signal, why, and from whom."""

    raw: bytes

    @property
    def number(self) -> int:
        return self._field("i", 0)

    @property
    def code(self) -> int:
        return self._field("i", 8)

    @property
    def from_kernel(self) -> bool:
        return self.code > 0

    @property
    def address(self) -> int:
        """For a fault."""
        return self._field("Q", 16)

    @property
    def sender(self) -> int:
        """For a signal that a process sent."""
        return self._field("i", 16)

    def _field(self, layout: str, offset: int) -> int:
        return int(struct.unpack_from(layout, self.raw, offset)[0])


def _call(request: int, thread: int, address: int = 0, data: object = 0) -> None:
    """Raises ProcessLookupError when the thread is not stopped, which after a SIGKILL can be at any time."""
    if _ptrace(request, thread, address, data) == -1:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error))


def is_thread_of(pid: int, thread: int) -> bool:
    """Signal 0 sends nothing. A look in /proc would make entries that the kernel must clear when the thread ends."""
    return _libc.syscall(_TGKILL, pid, thread, 0) == 0 or ctypes.get_errno() == errno.EPERM


def seize(pid: int) -> None:
    _call(_SEIZE, pid, 0, _OPTIONS)


def resume(thread: int, number: int = 0) -> None:
    _call(_CONT, thread, 0, number)


def resume_until_call(thread: int, number: int = 0) -> None:
    """The thread stops again when it next enters a system call, or leaves one."""
    _call(_SYSCALL, thread, 0, number)


def detach(thread: int, number: int = 0) -> None:
    _call(_DETACH, thread, 0, number)


def confirm_stop(thread: int) -> None:
    """Raises ProcessLookupError if the thread has been killed since it reported a stop.

    It has then moved on to its exit stop by itself. Resuming it from there would let it go unreported.
    """
    _call(_GETSIGINFO, thread, 0, _info)
    if _info[:3] == _AT_EXIT:
        raise ProcessLookupError


def interrupt(thread: int) -> None:
    _call(_INTERRUPT, thread)


def listen(thread: int) -> None:
    """Leave a thread in its job-control stop, such that SIGCONT wakes it."""
    _call(_LISTEN, thread)


def event_message(thread: int) -> int:
    _call(_GETEVENTMSG, thread, 0, _message)
    return int(_message[0])


def siginfo(thread: int) -> Siginfo:
    buffer = ctypes.create_string_buffer(128)
    _call(_GETSIGINFO, thread, 0, buffer)
    return Siginfo(buffer.raw)


def registers(thread: int) -> Registers:
    """All zero for a 32-bit process."""
    _vector[1] = size = ctypes.sizeof(_words)
    _call(_GETREGSET, thread, _NT_PRSTATUS, _vector)
    return Registers(_unpack_words(_words) if _vector[1] == size else (0,) * HOST.words)


def float_registers(thread: int) -> bytes:
    buffer = ctypes.create_string_buffer(1024)
    _call(_GETREGSET, thread, _NT_PRFPREG, (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer)))
    return buffer.raw


def set_registers(thread: int, values: Registers) -> None:
    _words[:], _vector[1] = list(values.words), ctypes.sizeof(_words)
    _call(_SETREGSET, thread, _NT_PRSTATUS, _vector)
