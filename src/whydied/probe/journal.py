"""Appends one line for each step that this process takes. Each line is one write, so a death loses none.

This runs four times for each test, so it formats bytes and integers: times are nanoseconds followed by "e-9".
"""

from __future__ import annotations

import os
import sys
import time
from _json import encode_basestring_ascii

from . import caps
from .descriptors import Opener
from .protocol import CUT_JOURNAL_FILE, JOURNAL_FILE, RUNNER, LineKind
from .secrets.own import OwnSecrets
from .usage import Meter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Protocol

    class LaterRounds(Protocol):
        """Takes each test's steps in the journal's place, so that a loop does not make the journal grow."""

        def begin_test(self, test: str) -> None: ...

        def enter(self, phase: bytes) -> None: ...

        def end_test(self) -> None: ...

    class Watcher(Protocol):
        """Told of each test, while the journal has it open."""

        def test_begins(self, test: str) -> None: ...

        def test_ends(self) -> None: ...


BRIEF = 300
"""Characters kept of a failure's message."""

_PHASE_LINE = f'["{LineKind.PHASE}",%de-9,"%b"]\n'.encode()
_TEST_LINE = f'["{LineKind.TEST}",%de-9,%b]\n'.encode()
_DONE_LINE = f'["{LineKind.DONE}",%de-9,"%b",%b]\n'.encode()
_USAGE_LINE = f'["{LineKind.USAGE}",%de-9,%b]\n'.encode()


def _command() -> list[str]:
    return [str(word) for word in getattr(sys, "orig_argv", None) or [sys.executable, *getattr(sys, "argv", ())]]


class JournalWriter:
    """This process's journal, and what it has said so far: which runner it is, and which test it is in."""

    def __init__(self, folder: str) -> None:
        # Tests mock these, so they are bound before any test runs.
        self._write, self._now, self._getpid, self._getppid = os.write, time.time_ns, os.getpid, os.getppid
        self._rename, self._unlink, self._environ = os.rename, os.unlink, os.environ
        self._seek = os.lseek
        self.files = Opener()
        self.secrets = OwnSecrets(self.files, _command())
        self.mask = self.secrets.in_ids.mask
        """For a test's id, which it spells the same throughout a run."""
        self._prefix = os.path.join(folder, "")
        self._descriptor: int | None = None
        self.meter = Meter(self.files)
        self.watchers: list[Watcher] = []
        self.plugins: list[Callable[[], object]] = []
        """Each makes one more to register, once pytest has been imported."""
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)
        self.introduce()

    def _reset(self) -> None:
        self._release()
        self.meter.close()
        self.meter = Meter(self.files)
        self.pid = self._getpid()
        self.path = self._prefix + JOURNAL_FILE.format(pid=self.pid)
        self._introduced = self._cut = False
        self._held = b""
        self.runner: str | None = None
        self.in_session = False
        self.test: str | None = None
        self._shared: list[str] = []
        self.rounds: LaterRounds | None = None
        self._last_line: tuple[int, int] | None = None
        """Its offset and its length, while it can be rewritten."""

    def introduce(self) -> None:
        """Say which Python this is. A forked child does so only once it has something else to say."""
        self._introduced = True
        version = sys.version.split()[0]
        above = self._environ.get(RUNNER, "")
        ancestors = [self._getppid(), *([int(above)] if above.isdecimal() else [])]
        self.note(LineKind.PYTHON, self.pid, ancestors, sys.executable or "", version, sys.path, _command())

    def act_as(self, runner: str, worker: str | None = None) -> None:
        if self.runner != runner:
            self.runner = runner
            self.note(LineKind.RUNNER, runner, worker, sys.path)
            self._environ[RUNNER] = str(self.pid)
            if cap := caps.current():
                self.note(LineKind.CAPPED, cap)
            self.measure()

    def leads(self) -> bool:
        """Whether no runner is above this process. A forked child still has its parent's hooks and plan."""
        return self._environ.get(RUNNER, str(self.pid)) == str(self.pid)

    def open_session(self) -> None:
        self.in_session = True
        self.note(LineKind.SESSION, True)

    def close_session(self, phase: bytes = b"shutdown") -> None:
        if self.runner is not None:
            self.end_test("failed")
            self.in_session = False
            self.note(LineKind.SESSION, False)
            self.enter(phase)

    def enter(self, phase: bytes) -> None:
        if self.rounds is None:
            self._append(_PHASE_LINE % (self._now(), phase))
        else:
            self.rounds.enter(phase)

    def share_fixtures(self, names: list[str]) -> None:
        """For the tests that follow. Neighbours mostly share the same ones, so only a change is written."""
        if names != self._shared and self.rounds is None:
            self._shared = names
            self.note(LineKind.SHARED, names)

    def begin_test(self, test: str) -> None:
        if self.test is not None:
            self.end_test("failed")
        self.test, self.secrets.testing = test, True
        if self.rounds is None:
            self._append(_TEST_LINE % (self._now(), encode_basestring_ascii(self.mask(test)).encode()))
        else:
            self.rounds.begin_test(self.mask(test))
        for watcher in self.watchers:
            watcher.test_begins(self.mask(test))

    def end_test(self, outcome: str, *, next_follows: bool = False) -> None:
        """When the next test follows at once, the two lines share a write, which is the dearest part of either."""
        if self.test is not None:
            for watcher in self.watchers:
                watcher.test_ends()
            self.test = None
            if self.rounds is not None:
                self.rounds.end_test()
                return
            self._held = _DONE_LINE % (self._now(), outcome.encode(), self.meter.read())
            if not next_follows:
                self._append(b"")

    def measure(self) -> None:
        """Take a reading outside any test."""
        if self.test is None and self.runner is not None:
            self._append(_USAGE_LINE % (self._now(), self.meter.read()))

    def note(self, kind: str, *values: object) -> None:
        if not self._introduced:
            self.introduce()
        rest = "".join([f",{self._encode(value)}" for value in values])
        self._append(f'["{kind}",{self._now()}e-9{rest}]\n'.encode())

    def rewrite_last_line(self, line: bytes) -> None:
        """Write a line without its end, over the last such line unless another has followed that one."""
        if (last := self._last_line) is not None and len(line) <= last[1]:
            try:
                descriptor = self.files.open(self.path, os.O_WRONLY)  # our own descriptor can only append
                try:
                    self._seek(descriptor, last[0], os.SEEK_SET)
                    self._write(descriptor, line.ljust(last[1]))
                    return
                finally:
                    self.files.close(descriptor)
            except OSError:
                pass
        line = line.ljust(2 * len(line))
        self._append(line)
        if self._descriptor is not None:
            self._last_line = self._seek(self._descriptor, 0, os.SEEK_CUR) - len(line), len(line)

    def _encode(self, value: object) -> str:
        if value is None:
            return "null"
        if isinstance(value, (bool, int)):
            return str(value).lower()
        if isinstance(value, (list, tuple)):
            return f"[{','.join([self._encode(item) for item in value])}]"
        return encode_basestring_ascii(self.secrets.in_text.mask(str(value)))

    def _append(self, data: bytes) -> None:
        if self._cut:
            return
        if self._held:
            data, self._held = self._held + data, b""
        if self._last_line is not None:
            data, self._last_line = b"\n" + data, None
        for _attempt in (1, 2):  # a test may have closed our descriptor
            try:
                if self._descriptor is None:
                    self._descriptor = self.files.open(self.path, self.files.append)
                if self._write(self._descriptor, data) < len(data):
                    break
            except OSError:
                self._release()
            else:
                if self.runner is None:  # a mere child keeps the descriptors that it would have without us
                    self._release()
                return
        self._give_up()

    def _give_up(self) -> None:
        """A journal that stops silently would look like a death in its last test, so mark it or remove it."""
        self._cut = True
        self._release()
        try:
            self._rename(self.path, self._prefix + CUT_JOURNAL_FILE.format(pid=self.pid))
        except OSError:
            try:
                self._unlink(self.path)
            except OSError:
                pass

    def _release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                self.files.close(descriptor)
            except OSError:
                pass
