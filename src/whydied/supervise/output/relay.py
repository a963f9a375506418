"""Passes the command's stderr through unchanged and remembers its end.

Last words can be read back from a file, but not from a pipe or a terminal. The relay is a process of its
own and lives until the last writer has gone, so that neither the suite nor a daemon that it leaves behind
gets a broken pipe when the supervisor ends.
"""

import mmap
import os
import select
import signal
import struct
import threading
import time
from contextlib import suppress
from typing import NoReturn, Protocol

from whydied.supervise.output.last_words import TAIL, Tail
from whydied.supervise.scratch import Scratch

STDOUT, STDERR = 1, 2
_REQUEST, _REPLY = struct.Struct("<Qd"), struct.Struct("<QQ?")
_BLOCK = 1 << 16
_TRICKLE, _NAP = 64, 0.005


class Relay(Protocol):
    """Stands between the command and our stderr, so that we can ask what it last wrote."""

    redirects: dict[int, int]
    """The command's descriptors that go to the relay, and what to put in their place."""

    def launched(self) -> None:
        """The command has its ends of the channel."""

    def is_channel(self, file: os.stat_result) -> bool: ...

    def tail(self, since: float) -> str: ...

    def flush(self) -> None:
        """Wait until all that has been written so far has been passed on."""

    def close(self) -> None: ...


class NoRelay:
    """The command writes straight to our stderr, and its last words are lost unless they are in a file."""

    def __init__(self) -> None:
        self.redirects: dict[int, int] = {}

    def launched(self) -> None:
        for descriptor in set(self.redirects.values()):
            os.close(descriptor)
        self.redirects = {}

    def is_channel(self, file: os.stat_result) -> bool:
        return False

    def tail(self, since: float) -> str:
        return ""

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self.launched()


class ProcessRelay(NoRelay):
    """Relays from a process of its own, so that the output flows however busy the supervisor is."""

    def __init__(self, scratch: Scratch) -> None:
        source, sink = _open_terminal() if os.isatty(STDERR) else os.pipe()
        self.redirects = dict.fromkeys(_streams(), sink)
        self._channel = os.fstat(sink)
        # The tail travels in shared memory, so that the relay can never block on answering.
        self._shared = mmap.mmap(-1, TAIL)
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        self._asked = 0
        self._at_end = False
        self._pid = os.fork()
        if self._pid == 0:
            _Pump(source, requests, replies, self._shared).run(scratch)
        for descriptor in (source, requests, replies):
            os.close(descriptor)

    def is_channel(self, file: os.stat_result) -> bool:
        return os.path.samestat(file, self._channel)

    def tail(self, since: float) -> str:
        return self._shared[: self._ask(since, patience=1.0)].decode(errors="replace")

    def flush(self) -> None:
        self._ask(float("inf"), patience=None)

    def close(self) -> None:
        super().close()
        os.close(self._requests)
        os.close(self._replies)
        if self._at_end:  # else a daemon still has the channel
            with suppress(ChildProcessError):
                os.waitpid(self._pid, 0)

    def _ask(self, since: float, patience: float | None) -> int:
        """Returns the size of the answer. The relay may be stuck behind a reader that does not read."""
        self._asked += 1
        with suppress(OSError, struct.error):
            os.write(self._requests, _REQUEST.pack(self._asked, since))
            while select.select([self._replies], [], [], patience)[0]:
                number, size, self._at_end = _REPLY.unpack(os.read(self._replies, _REPLY.size))
                if number == self._asked:
                    return int(size)
        return 0


class _Pump:
    """The relay process's loop: copies output, and answers requests for its tail."""

    def __init__(self, source: int, requests: int, replies: int, shared: mmap.mmap) -> None:
        self._source, self._requests, self._replies, self._shared = source, requests, replies, shared
        self._open = [source, requests]
        self._tail = Tail()

    def run(self, scratch: Scratch) -> NoReturn:
        try:
            self._isolate(scratch.lock)
            while self._open:
                ready = select.select(self._open, [], [])[0]
                if self._source in ready and 0 < self._pass_on() < _TRICKLE:
                    # Waking us for every progress dot would cost the writer more than its test does.
                    select.select(self._open[1:], [], [], _NAP)
                if self._requests in ready:
                    self._answer()
            scratch.remove()  # the supervisor may have been killed before it could
        finally:
            os._exit(0)

    def _isolate(self, lock: int | None) -> None:
        for name in (
            "SIGINT",
            "SIGTERM",
            "SIGHUP",
            "SIGQUIT",
            "SIGTSTP",
            "SIGTTIN",
            "SIGTTOU",
            "SIGUSR1",
            "SIGUSR2",
        ):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
        if os.isatty(self._source):
            signal.signal(signal.SIGWINCH, lambda *_: _copy_size(self._source))
        needed = sorted({STDERR, self._source, self._requests, self._replies, STDERR if lock is None else lock})
        for low, high in zip([-1, *needed], [*needed, 1 << 10], strict=True):
            if low + 1 < high:
                os.closerange(low + 1, high)

    def _pass_on(self) -> int:
        try:
            data = os.read(self._source, _BLOCK)
        except OSError:  # a terminal's way of saying that the last writer has gone
            data = b""
        self._tail.add(time.time(), data)
        if not data or not _write_all(data):  # closing hands a broken pipe on to the writers
            self._open.remove(self._source)
            os.close(self._source)
        return len(data)

    def _answer(self) -> None:
        request = os.read(self._requests, _REQUEST.size)
        if not request:
            self._open.remove(self._requests)
            return
        number, since = _REQUEST.unpack(request)
        allowance = 32 * _BLOCK  # more than a channel holds, yet an endless writer cannot keep us here
        while allowance > 0 and self._source in self._open and select.select([self._source], [], [], 0)[0]:
            allowance -= max(self._pass_on(), 1024)
        data = self._tail.since(since)
        self._shared[: len(data)] = data
        with suppress(OSError):
            os.write(self._replies, _REPLY.pack(number, len(data), self._source not in self._open))


class ThreadRelay(NoRelay):
    """For Windows, which has no fork."""

    def __init__(self) -> None:
        source, sink = os.pipe()
        self.redirects = dict.fromkeys(_streams(), sink)
        self._tail = Tail()
        self._thread = threading.Thread(target=self._pump, args=(source,), daemon=True)
        self._thread.start()

    def _pump(self, source: int) -> None:
        while (data := os.read(source, _BLOCK)) and _write_all(data):
            self._tail.add(time.time(), data)
        os.close(source)

    def tail(self, since: float) -> str:
        self._thread.join(0.05)
        return self._tail.since(since).decode(errors="replace")

    def flush(self) -> None:
        self._thread.join(0.5)


def open_relay(scratch: Scratch) -> Relay:
    if hasattr(os, "fork"):
        return ProcessRelay(scratch)
    return NoRelay() if os.isatty(STDERR) else ThreadRelay()  # a pipe would cost a console its colours


def _streams() -> list[int]:
    """stdout comes along when it has the same target, or the order of the two would be lost."""
    with suppress(OSError):
        if os.fstat(STDERR).st_ino and os.path.sameopenfile(STDOUT, STDERR):
            return [STDOUT, STDERR]
    return [STDERR]


def _open_terminal() -> tuple[int, int]:
    import termios

    master, slave = os.openpty()
    modes = termios.tcgetattr(STDERR)
    modes[1] &= ~termios.OPOST  # the real terminal translates newlines, once
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    _copy_size(master)
    return master, slave


def _copy_size(terminal: int) -> None:
    import termios

    with suppress(termios.error):
        termios.tcsetwinsize(terminal, termios.tcgetwinsize(STDERR))


def _write_all(data: bytes) -> bool:
    """Returns False once nobody reads any more."""
    while data:
        try:
            data = data[os.write(STDERR, data) :]
        except BlockingIOError:
            select.select([], [STDERR], [])
        except BrokenPipeError:
            return False
        except OSError:  # a full disk: the output is lost, as it would have been
            break
    return True
