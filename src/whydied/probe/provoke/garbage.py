"""Collects garbage sooner than Python would, or on another thread."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import gc
import os
from time import monotonic, sleep

_TESTS_PER_FREEZE = 200
_SHORTEST_REST = 0.002
_REST_PER_WORK = 4
_PATIENCE = 5
"""Seconds to wait for the collecting thread. A finalizer there may be waiting for us."""
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP")


class _Collector:
    """Freezes what the imports and the earlier tests made, so that collections stay cheap in a large suite."""

    _tests = 0

    def collect(self) -> None:
        raise NotImplementedError

    def test_begins(self, test: str) -> None:
        if not self._tests:
            atexit.register(gc.unfreeze)  # or the interpreter would not finalize those objects
        if self._tests % _TESTS_PER_FREEZE == 0:
            gc.unfreeze()
            self.collect()
            gc.freeze()
        self._tests += 1

    def test_ends(self) -> None:
        self.collect()


class FrequentCollector(_Collector):
    """Collects after every few allocations, and after every test."""

    def __init__(self) -> None:
        gc.set_threshold(5, 1, 1)

    def collect(self) -> None:
        gc.collect()


class CollectorThread(_Collector):
    """Leaves all collecting to a thread that makes no garbage. `threading` does not list it."""

    def __init__(self) -> None:
        # gevent replaces these.
        self._new_thread, self._new_lock = _thread.start_new_thread, _thread.allocate_lock
        self._running: _thread.LockType | None = None
        self._task, self._is_aside = "", False
        gc.callbacks.append(self._resume)
        self._start()
        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):  # a child would inherit a collection that never ends
            os.register_at_fork(before=self._step_aside)

    def collect(self) -> None:
        """The thread collects once more as it stops."""
        self._stop()
        self._start()

    def _start(self) -> None:
        if self._running is None:
            gc.set_threshold(0)  # unlike gc.disable(), this leaves gc.isenabled() for the program to decide
            self._is_aside = False
            self._running, self._done = self._new_lock(), self._new_lock()
            self._running.acquire()
            self._done.acquire()
            try:
                self._new_thread(self._keep_collecting, (self._running, self._done))
            except RuntimeError:  # the process has reached its limit on threads, or is exiting
                self._running = None

    def _stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.release()
            self._done.acquire(timeout=_PATIENCE)

    def _finish(self) -> None:
        gc.callbacks.remove(self._resume)
        self._start()
        self._stop()

    def _step_aside(self) -> None:
        """Python warns of a fork beside threads, and counts them after the fork's handlers. So ours returns later."""
        self._stop()
        deadline = monotonic() + _PATIENCE
        while os.path.exists(self._task) and monotonic() < deadline:
            sleep(_SHORTEST_REST)
        self._is_aside = True
        gc.set_threshold(700)

    def _resume(self, phase: str, _: object) -> None:
        if self._is_aside and phase == "stop":
            self._start()

    def _keep_collecting(self, running: _thread.LockType, done: _thread.LockType) -> None:
        self._task = f"/proc/self/task/{_thread.get_native_id()}"
        if hasattr(_signal, "pthread_sigmask"):  # a signal that the program's threads block must stay pending
            faults = {getattr(_signal, name) for name in _FAULTS}
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - faults)
        rest, is_last = _SHORTEST_REST, False
        while not is_last:
            is_last = running.acquire(timeout=rest)
            began = monotonic()
            if gc.isenabled():
                gc.collect()
            rest = max(_SHORTEST_REST, _REST_PER_WORK * (monotonic() - began))
        done.release()
