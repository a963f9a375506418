"""Restarts the blocking calls that tracing cuts short.

The kernel discards an ignored signal at once, unless the process is traced: then the signal wakes a thread, so
that the tracer can see it. Most calls restart by themselves after that. Those here fail with EINTR instead, as
they also do after a stop of our own. See "Interruption of system calls by stop signals" in signal(7).
"""

import ctypes
import errno
import math
import os
import struct
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from whydied.stacks.registers import HOST, Registers
from whydied.supervise import procfs
from whydied.supervise.backends.ptrace import calls as ptrace


class _Call(NamedTuple):
    """A system call that the kernel never restarts."""

    x86_64: int | None
    aarch64: int | None
    timeout: Literal["milliseconds", "timespec", "receiving", "sending", "unknown"] | None
    argument: int = 0
    """Which one holds the timeout, or the socket that has it."""
    timed_out: int = -errno.EAGAIN
    """What it then returns."""


_BY_NAME = {
    "epoll_wait": _Call(232, None, "milliseconds", 3, 0),
    "epoll_pwait": _Call(281, 22, "milliseconds", 3, 0),
    "epoll_pwait2": _Call(441, 441, "timespec", 3, 0),
    "rt_sigtimedwait": _Call(128, 137, "timespec", 2),
    "semop": _Call(65, 193, None),
    "semtimedop": _Call(220, 192, "timespec", 3),
    "io_getevents": _Call(208, 4, "timespec", 4, 0),
    "io_uring_enter": _Call(426, 426, "unknown"),
    "accept": _Call(43, 202, "receiving"),
    "accept4": _Call(288, 242, "receiving"),
    "read": _Call(0, 63, "receiving"),
    "readv": _Call(19, 65, "receiving"),
    "recvfrom": _Call(45, 207, "receiving"),
    "recvmsg": _Call(47, 212, "receiving"),
    "recvmmsg": _Call(299, 243, "receiving"),
    "connect": _Call(42, 203, "sending", timed_out=-errno.EINPROGRESS),
    "write": _Call(1, 64, "sending"),
    "writev": _Call(20, 66, "sending"),
    "sendto": _Call(44, 206, "sending"),
    "sendmsg": _Call(46, 211, "sending"),
    "sendmmsg": _Call(307, 269, "sending"),
}
_CALLS = {getattr(call, os.uname().machine): call for call in _BY_NAME.values()}
_BLIND_RESTARTS = 20
"""For a call whose timeout we cannot learn, and which must not be put off for ever."""
_PIDFD_GETFD = 438
_SOL_SOCKET, _SO_RCVTIMEO, _SO_SNDTIMEO = 1, 20, 21


class _Wait(Struct):
    """A call that we have restarted, and follow until it returns."""

    call: _Call
    first_argument: int
    deadline: float | None
    """A whole timeout after the first interruption: we never saw the call begin, and it must not end early."""
    restarts: int = 0
    entered: bool = False


class Waits:
    """Each method that takes a thread needs it stopped, except `foresee` and `forget`."""

    def __init__(self) -> None:
        self._waits: dict[int, _Wait] = {}
        self._foreseen: dict[int, list[int]] = {}

    def follows(self, thread: int) -> bool:
        """Whether the thread is to stop at its next entry to a system call, or exit from one."""
        return thread in self._waits

    def foresee(self, thread: int) -> None:
        """The thread may be about to be woken. On aarch64 the result then overwrites the call's first argument."""
        if HOST.result == HOST.arguments[0]:
            with suppress(ValueError):  # it is running
                self._foreseen[thread] = [int(word, 0) for word in procfs.read(thread, "syscall").split()]

    def woken(self, pid: int, thread: int, signal: int) -> None:
        """By a signal, or with 0 by a stop that only a tracer causes."""
        if wait := self._waits.get(thread):
            if signal and not wait.entered and not procfs.discards(thread, signal):
                ptrace.set_registers(thread, ptrace.registers(thread).past_call(-errno.EINTR))  # as it would bare
                del self._waits[thread]
            return
        registers = ptrace.registers(thread)
        call = _CALLS.get(registers.call) if registers.result == -errno.EINTR else None
        if call is None or (signal and not procfs.discards(thread, signal)):
            return
        if (arguments := self._arguments(thread, registers)) is not None:
            timeout = _timeout(pid, thread, call, arguments)
            self._waits[thread] = _Wait(call, arguments[0], timeout and time.monotonic() + timeout)
            ptrace.set_registers(thread, registers.before_call(arguments[0]))

    def at_call(self, thread: int) -> None:
        """A thread that we follow enters its call again, or leaves it."""
        if (wait := self._waits.get(thread)) is None:
            return
        wait.entered = not wait.entered
        if wait.entered:
            return
        del self._waits[thread]
        registers = ptrace.registers(thread)
        if registers.result != -errno.EINTR or (wait.deadline is None and wait.restarts >= _BLIND_RESTARTS):
            return
        if wait.deadline is not None and wait.deadline <= time.monotonic():
            ptrace.set_registers(thread, registers.returning(wait.call.timed_out))
        else:  # and undone, if the signal that comes next turns out to have a handler
            wait.restarts += 1
            self._waits[thread] = wait
            ptrace.set_registers(thread, registers.before_call(wait.first_argument))

    def forget(self, thread: int) -> None:
        self._waits.pop(thread, None)
        self._foreseen.pop(thread, None)

    def _arguments(self, thread: int, registers: Registers) -> tuple[int, ...] | None:
        if HOST.result != HOST.arguments[0]:
            return registers.arguments
        seen, kept = self._foreseen.pop(thread, []), registers.arguments[1:]
        is_same_call = seen[:1] + seen[2:] == [registers.call, *kept, registers.sp, registers.pc]
        return (seen[1], *kept) if is_same_call else None


def _timeout(pid: int, thread: int, call: _Call, arguments: tuple[int, ...]) -> float | None:
    """In seconds. None if we cannot tell."""
    value = arguments[call.argument]
    with suppress(OSError, AttributeError, struct.error):
        match call.timeout:
            case None:
                return math.inf
            case "milliseconds":
                milliseconds = ctypes.c_int(value).value
                return math.inf if milliseconds < 0 else milliseconds / 1e3
            case "timespec" if value == 0:
                return math.inf
            case "timespec":
                from whydied.stacks.memory import Memory

                with Memory(thread) as memory:
                    seconds, nanoseconds = struct.unpack("<qq", memory.read(value, 16))
                return float(seconds + nanoseconds / 1e9)
            case "receiving" | "sending":
                option = _SO_RCVTIMEO if call.timeout == "receiving" else _SO_SNDTIMEO
                return _socket_timeout(pid, ctypes.c_int(value).value, option)
    return None


def _socket_timeout(pid: int, descriptor: int, option: int) -> float | None:
    """Linux lends us another process's descriptor from 5.6 on, unless a container forbids it."""
    libc, timeval = ctypes.CDLL(None), (ctypes.c_int64 * 2)()
    process = os.pidfd_open(pid)
    try:
        copy = libc.syscall(_PIDFD_GETFD, process, descriptor, 0)
    finally:
        os.close(process)
    if copy < 0:
        return None
    libc.getsockopt(copy, _SOL_SOCKET, option, timeval, ctypes.byref(ctypes.c_uint(ctypes.sizeof(timeval))))
    os.close(copy)
    return float(timeval[0] + timeval[1] / 1e6) or None
