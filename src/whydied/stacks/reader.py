"""Queues snapshots for subprocesses that read them, without ever making the supervisor wait."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

import msgspec

from whydied.model import codec
from whydied.model.bug import Bug
from whydied.model.run import BrokenChunk
from whydied.model.stack import Stack, Thread, Wait
from whydied.stacks.core import Snapshot
from whydied.version import IMPORT_ROOT

CPU_SECONDS = 60
"""For a reader that a damaged heap has sent into a loop. One that a busy machine starves gets longer."""
TIMEOUT = 240.0
_AT_ONCE = 2
_IDLE = 10.0
"""Seconds for which a reader waits for another death. Its memory may count against the suite's limit."""
_MOST_JOBS = 100
"""libdw and pystack do not give all their memory back."""


class ReadStacks(msgspec.Struct, frozen=True):
    """The stacks of a snapshot's threads, and what went wrong if some frames are missing."""

    threads: tuple[Thread, ...] = ()
    problem: str | None = None
    bug: Bug | None = None
    gap: str | None = None
    waits: tuple[Wait, ...] = ()
    lacks_gil: bool = False
    smashed: Stack | None = None
    thrown: Stack = ()
    broken_chunk: BrokenChunk | None = None


def memory_file() -> IO[bytes]:
    """A file with no name that needs no disk, since a full one may be why the process died."""
    try:
        return open(os.memfd_create("whydied"), "w+b")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile()


class _Job(NamedTuple):
    snapshot: Snapshot
    core: IO[bytes]
    deliver: Callable[[ReadStacks], None]

    def fail(self, problem: str) -> ReadStacks:
        """The checker's finding is known even without its native frames."""
        return ReadStacks(problem=problem, bug=self.snapshot.sighting.bug if self.snapshot.sighting else None)

    def finish(self, reading: ReadStacks) -> None:
        self.core.close()
        self.deliver(reading)


class _Reader:
    """A subprocess that reads one snapshot after another. Starting it costs several times as much as a snapshot."""

    def __init__(self) -> None:
        # The user's PYTHON* settings and preloads are meant for their Python, not for ours.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "MALLOC_", "LD_PRELOAD"))}
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as unless_started:
            unless_started.enter_context(self._channel)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "whydied.stacks"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=env | {"PYTHONPATH": IMPORT_ROOT},
                start_new_session=True,
            )
            unless_started.pop_all()
        self._channel.setblocking(False)
        self.job: _Job | None = None
        self._jobs_left = _MOST_JOBS
        self._deadline = time.monotonic() + _IDLE

    def start(self, job: _Job) -> None:
        with memory_file() as request, ExitStack() as unless_started:
            request.write(codec.encode(job.snapshot))
            request.seek(0)
            self._output = unless_started.enter_context(memory_file())
            with suppress(ConnectionError):  # it has died, as the next poll finds
                socket.send_fds(self._channel, [b"."], [file.fileno() for file in (request, job.core, self._output)])
            unless_started.pop_all()
        self.job, self._deadline = job, time.monotonic() + TIMEOUT
        self._jobs_left -= 1

    def poll(self) -> bool:
        """Delivers its job's stacks once they are read. Returns whether it is still of use."""
        is_alive, problem = False, "the stack reader crashed"
        try:
            is_alive = bool(self._channel.recv(1))
        except BlockingIOError:
            if time.monotonic() < self._deadline:
                return True
            problem = "the stack reader ran out of time"
        except ConnectionError:
            pass
        job, self.job, self._deadline = self.job, None, time.monotonic() + _IDLE
        if job is None:
            return False
        with self._output as output:
            output.seek(0)
            lines = [line for line in output if line.endswith(b"\n")]
        reading = codec.decode(lines[-1], ReadStacks) if lines else job.fail(problem)
        job.finish(reading)
        return is_alive and reading.problem is None and self._jobs_left > 0

    def close(self) -> None:
        self._channel.close()
        self._process.kill()
        self._process.wait()


class StackReader:
    """The queue of snapshots. Its length counts those that are not yet read."""

    def __init__(self) -> None:
        self._waiting: deque[_Job] = deque()
        self._readers: list[_Reader] = []

    def __len__(self) -> int:
        return len(self._waiting) + sum(reader.job is not None for reader in self._readers)

    def submit(self, snapshot: Snapshot, core: IO[bytes], deliver: Callable[[ReadStacks], None]) -> None:
        """Takes the core over, and closes it."""
        self._waiting.append(_Job(snapshot, core, deliver))

    def poll(self, *, last_chance: bool = False) -> None:
        """With `last_chance`, the command has ended."""
        self._retire([reader for reader in self._readers if not reader.poll()])
        while self._waiting and (busy := len(self) - len(self._waiting)) < _AT_ONCE:
            try:
                self._idle_reader().start(self._waiting[0])
            except OSError as error:
                if not last_chance or busy:  # the suite may be using up a limit that we share
                    return
                self._waiting[0].finish(self._waiting[0].fail(f"the stack reader could not start: {error}"))
            self._waiting.popleft()
        if last_chance:
            self._retire([reader for reader in self._readers if reader.job is None])

    def _idle_reader(self) -> _Reader:
        if all(reader.job for reader in self._readers):
            self._readers.append(_Reader())
        return next(reader for reader in self._readers if reader.job is None)

    def _retire(self, readers: list[_Reader]) -> None:
        for reader in readers:
            self._readers.remove(reader)
            reader.close()
