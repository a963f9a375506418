"""Has the kernel hold each system call that could change something outside a process, until we allow or refuse it."""

import ctypes
import errno
import ipaddress
import os
import platform
import re
import select
import signal
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Attempt(NamedTuple):
    """What a process is about to do."""

    action: str
    """`create`, `write`, `remove`, `connect` or `signal`."""
    target: str
    """A real path, `HOST:PORT`, `@NAME` for an abstract socket, or a process id as `kill` takes it."""
    is_private: bool = False
    """It is created as `mkstemp` and `mkdtemp` do, and so probably under a random name."""


class _Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    arguments: str
    """A letter for each. `d` is the descriptor that the next path is relative to, and `f` one of a file to change.

    Paths: `w` is written, `l` too but without following a link, `c` is created, `r` removed, and `o` opened with the
    flags after it. `m` is a mode, `a` an address, `h` a message header, `p` a process, `i` a pidfd, `s` a signal.
    """


_CALLS = {
    "open": _Call(2, None, "o"),
    "openat": _Call(257, 56, "do"),
    "creat": _Call(85, None, "w"),
    "truncate": _Call(76, 45, "w"),
    "rename": _Call(82, None, "rl"),
    "renameat": _Call(264, 38, "drdl"),
    "renameat2": _Call(316, 276, "drdl"),
    "mkdir": _Call(83, None, "cm"),
    "mkdirat": _Call(258, 34, "dcm"),
    "mknod": _Call(133, None, "c"),
    "mknodat": _Call(259, 33, "dc"),
    "link": _Call(86, None, "-c"),
    "linkat": _Call(265, 37, "--dc"),
    "symlink": _Call(88, None, "-c"),
    "symlinkat": _Call(266, 36, "-dc"),
    "rmdir": _Call(84, None, "r"),
    "unlink": _Call(87, None, "r"),
    "unlinkat": _Call(263, 35, "dr"),
    "chmod": _Call(90, None, "w"),
    "fchmod": _Call(91, 52, "f"),
    "fchmodat": _Call(268, 53, "dw"),
    "fchmodat2": _Call(452, 452, "dw"),
    "chown": _Call(92, None, "w"),
    "fchown": _Call(93, 55, "f"),
    "lchown": _Call(94, None, "l"),
    "fchownat": _Call(260, 54, "dw"),
    "utime": _Call(132, None, "w"),
    "utimes": _Call(235, None, "w"),
    "futimesat": _Call(261, None, "dw"),
    "utimensat": _Call(280, 88, "dw"),
    "setxattr": _Call(188, 5, "w"),
    "lsetxattr": _Call(189, 6, "l"),
    "fsetxattr": _Call(190, 7, "f"),
    "removexattr": _Call(197, 14, "w"),
    "lremovexattr": _Call(198, 15, "l"),
    "fremovexattr": _Call(199, 16, "f"),
    "connect": _Call(42, 203, "-a"),
    "sendto": _Call(44, 206, "----a"),
    "sendmsg": _Call(46, 211, "-h"),
    "kill": _Call(62, 129, "ps"),
    "tkill": _Call(200, 130, "ps"),
    "tgkill": _Call(234, 131, "p-s"),
    "rt_sigqueueinfo": _Call(129, 138, "ps"),
    "rt_tgsigqueueinfo": _Call(297, 240, "p-s"),
    "pidfd_send_signal": _Call(424, 424, "is"),
}
_UNSEEN = {"io_uring_setup": 425, "openat2": 437, "setxattrat": 463, "removexattrat": 466}
"""These would do the same behind our back. Programs expect older kernels to lack them."""
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The AUDIT_ARCH value, and the number of `seccomp` itself."""

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _ABSENT = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 38, 1, 8
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_REQUEST, _RESPONSE = struct.Struct("QI4xi12x6Q"), struct.Struct("QqiI")
_AT_FDCWD, _PATH_MAX = -100, 4096
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_HANDOVER = 0x40 | 0x80 | 0x4000
"""MSG_DONTWAIT, MSG_EOR and MSG_NOSIGNAL mark the one `sendmsg` that is made while nobody can answer yet."""


def system_call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


class Monitor:
    """Answers, on a thread, for the process that calls `enter` and for its descendants. It needs Linux 5.5.

    It guards against accidents. A hostile program could change a path after we have read it.
    """

    def __init__(self, allows: Callable[[Attempt], bool]) -> None:
        if platform.machine() not in _MACHINES:
            raise OSError(errno.ENOSYS, f"the system calls of {platform.machine()} are unknown")
        self._allows = allows
        numbered = ((getattr(call, platform.machine()), call.arguments) for call in _CALLS.values())
        self._calls: dict[int, str] = {number: letters for number, letters in numbered if number is not None}
        self._ours, self._theirs = socket.socketpair()
        # The supervisor waits for its signals, and would miss those that this thread took.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        threading.Thread(target=self._serve, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def enter(self) -> None:
        """Called in a forked child."""
        rules = b"".join(struct.pack("HBBI", *rule) for rule in self._rules())
        buffer = ctypes.create_string_buffer(rules)
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        program = struct.pack("HP", len(rules) // 8, ctypes.addressof(buffer))
        listener = system_call(_MACHINES[platform.machine()][1], _SET_MODE_FILTER, _NEW_LISTENER, program)
        self._theirs.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))], _HANDOVER)
        os.close(listener)

    def _rules(self) -> Iterator[tuple[int, int, int, int]]:
        """Classic BPF: an operation, how many rules to skip if it is true and if it is false, and a value."""
        ask, allow, absent = ((_RETURN, 0, 0, verdict) for verdict in (_ASK, _ALLOW, _ABSENT))
        yield from [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _MACHINES[platform.machine()][0]), absent]
        yield _LOAD, 0, 0, _NUMBER
        for number in _UNSEEN.values():
            yield from [(_IF_EQUAL, 0, 1, number), absent]
        tests = {"o": (_IF_ANY_BIT, 0, 1, _WRITING), "a": (_IF_ANY_BIT, 0, 1, 0xFF), "h": (_IF_EQUAL, 1, 0, _HANDOVER)}
        for number, letters in self._calls.items():
            test = tests.get(letters[-1])  # of the argument after it: the flags, or the length of the address
            body = [(_LOAD, 0, 0, _ARGUMENTS + 8 * len(letters)), test, ask, allow] if test else [ask]
            yield from [(_IF_EQUAL, 0, len(body), number), *body]
        yield allow

    def _serve(self) -> None:
        import fcntl  # Windows has none

        with open(socket.recv_fds(self._ours, 1, 1)[1][0], "rb", buffering=0) as listener:
            waiting = select.poll()
            waiting.register(listener, select.POLLIN)
            while waiting.poll()[0][1] & select.POLLIN:
                with suppress(FileNotFoundError):  # the caller has been killed or interrupted
                    key, thread, number, *arguments = _REQUEST.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(80)))
                    error = self._answer(_Caller(thread), self._calls[number], arguments)
                    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(key, 0, -error, 0 if error else _CONTINUE))

    def _answer(self, caller: "_Caller", letters: str, arguments: list[int]) -> int:
        """An errno, or 0 to let the call go on."""
        try:
            verdicts = [self._allows(attempt) for attempt in caller.attempts(letters, arguments)]
        except (OSError, OverflowError, ValueError, struct.error):
            return errno.EFAULT
        return 0 if all(verdicts) else errno.EACCES


class _Caller:
    """A thread that is held in a system call."""

    def __init__(self, thread: int) -> None:
        self._proc = f"/proc/{thread}"

    def attempts(self, letters: str, arguments: list[int]) -> Iterator[Attempt]:
        numbers = [ctypes.c_int(each).value for each in arguments]
        for at, letter in enumerate(letters):
            base = numbers[at - 1] if letters[at - 1 : at] == "d" else _AT_FDCWD
            if letter == "f":
                yield Attempt("write", self._path(numbers[at], b""))
            elif letter in "wlcro":
                name = self._read(arguments[at], _PATH_MAX).partition(b"\0")[0] if arguments[at] else b""
                flags = numbers[at + 1] if letter == "o" else 0
                if letter == "c" or flags & _EXCLUSIVE == _EXCLUSIVE or flags & os.O_TMPFILE == os.O_TMPFILE:
                    is_private = letter == "o" or (letters.endswith("m") and numbers[at + 1] == 0o700)
                    yield Attempt("create", self._path(base, name, follow=False), is_private)
                elif name or base != _AT_FDCWD:
                    yield Attempt("remove" if letter == "r" else "write", self._path(base, name, follow=letter in "wo"))
            elif letter == "a":
                yield from self._connection(arguments[at], numbers[at + 1])
            elif letter == "h":
                yield from self._connection(*struct.unpack("PI", self._read(arguments[at], 12)))
            elif letter == "p" and numbers[letters.index("s")]:
                yield Attempt("signal", str(numbers[at]))
            elif letter == "i" and numbers[letters.index("s")]:
                pids = re.findall(r"^Pid:\s+(\d+)", Path(f"{self._proc}/fdinfo/{numbers[at]}").read_text(), re.M)
                yield from (Attempt("signal", pid) for pid in pids)

    def _read(self, address: int, size: int) -> bytes:
        with open(f"{self._proc}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def _path(self, base: int, name: bytes, *, follow: bool = True) -> str:
        start = f"{self._proc}/cwd" if base == _AT_FDCWD else f"{self._proc}/fd/{base}"
        path = re.sub(r"^/(proc/(thread-)?self|dev(?=/fd/))\b", self._proc, os.path.join(start, os.fsdecode(name)))
        parent, last = os.path.split(path.rstrip("/") or "/")
        if follow or last in ("", ".", ".."):
            return os.path.realpath(path)
        return os.path.join(os.path.realpath(parent), last)

    def _connection(self, pointer: int, size: int) -> Iterator[Attempt]:
        address = self._read(pointer, min(size, 128)) if pointer and size > 2 else b""
        family, port = int.from_bytes(address[:2], "little"), int.from_bytes(address[2:4], "big")
        if family == socket.AF_UNIX and address[2] == 0:
            yield Attempt("connect", f"@{os.fsdecode(address[3:])}")
        elif family == socket.AF_UNIX:
            yield Attempt("connect", self._path(_AT_FDCWD, address[2:].partition(b"\0")[0]))
        elif family in (socket.AF_INET, socket.AF_INET6):
            host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
            host = getattr(host, "ipv4_mapped", None) or host
            yield Attempt("connect", f"{'localhost' if host.is_loopback or host.is_unspecified else host}:{port}")
