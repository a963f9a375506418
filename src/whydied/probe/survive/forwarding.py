"""Makes a signal that was sent to the keeper act on its generation, once."""

from __future__ import annotations

import os
import signal
from _thread import allocate_lock
from contextlib import suppress
from os import _exit  # before coverage.py can make it save
from typing import Any, Callable, NoReturn

_STOPS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_OTHERS = ("SIGUSR1", "SIGUSR2", "SIGALRM")
_DISMISSED = b"\0"


class Forwarding:
    """While it is entered, passes signals on to a process. Calls `on_stop` for those that ask it to stop."""

    def __init__(self, pid: int, on_stop: Callable[[], None]) -> None:
        self._pid, self._on_stop = pid, on_stop
        self._handlers: dict[int, Any] = {}
        self._sentinel: _Sentinel | None = None
        self._waiting: list[int] = []
        self._turn = allocate_lock()

    def __enter__(self) -> Forwarding:
        with suppress(ValueError):  # the runner was called outside the main thread
            for number in (getattr(signal, name) for name in (*_STOPS, *_OTHERS) if hasattr(signal, name)):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._handle)
        if self._handlers and hasattr(os, "fork"):
            with suppress(OSError):
                self._sentinel = _Sentinel()
        return self

    def wait(self) -> int:
        """For the end of a process that was forked. Its status, as a shell would give it."""
        status = os.waitpid(self._pid, 0)[1]
        return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    def __exit__(self, *_: object) -> None:
        sentinel, self._sentinel = self._sentinel, None
        if sentinel is not None:
            sentinel.dismiss()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _frame: object) -> None:
        """One at a time, because a handler that interrupted another would take the sentinel's answer to that one.

        Blocking signals would not do: another thread can take one, and its handler still runs here.
        """
        self._waiting.append(number)
        while self._waiting and self._turn.acquire(blocking=False):
            try:
                while self._waiting:
                    self._forward(self._waiting.pop(0))
            finally:
                self._turn.release()

    def _forward(self, number: int) -> None:
        if signal.Signals(number).name in _STOPS:
            self._on_stop()
        with suppress(ProcessLookupError):
            if not self._has_arrived(number):
                os.kill(self._pid, number)

    def _has_arrived(self, number: int) -> bool:
        if os.name == "nt":
            return number == signal.SIGINT  # a console sends Ctrl-C to all its processes
        went_to_the_group = self._sentinel is not None and self._sentinel.received(number)
        return went_to_the_group and os.getpgid(self._pid) == os.getpgrp()


class _Sentinel:
    """An idle process in our group, which gets a signal only when the whole group does.

    Nothing in a signal tells whether it was sent to one process or, as by a terminal or a CI runner, to all.
    """

    def __init__(self) -> None:
        (questions, self._ask), (self._listen, answers) = os.pipe(), os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._pid = os.fork()
            if self._pid == 0:
                self._serve(questions, answers)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(questions)
            os.close(answers)

    def _serve(self, questions: int, answers: int) -> NoReturn:
        try:
            os.close(self._ask)
            while (question := os.read(questions, 1)) not in (b"", _DISMISSED):
                is_pending = question[0] in signal.sigpending()
                if is_pending:
                    signal.sigwait(question)
                os.write(answers, bytes([is_pending]))
        finally:
            _exit(0)

    def received(self, number: int) -> bool:
        """Since it was last asked."""
        try:
            os.write(self._ask, bytes([number]))
            return os.read(self._listen, 1) == b"\1"
        except OSError:
            return False

    def dismiss(self) -> None:
        with suppress(OSError):
            os.write(self._ask, _DISMISSED)  # a thread of the script may have forked, and kept the pipe open
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        os.close(self._ask)
        os.close(self._listen)
