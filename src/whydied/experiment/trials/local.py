"""Runs trials on this machine."""

import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
import psutil

from whydied import native
from whydied.experiment.trials.isolation import TrialFolders
from whydied.experiment.trials.run import end_descendants
from whydied.experiment.trials.worker import FORKS
from whydied.model import codec
from whydied.model.trial import Trial, TrialSpec
from whydied.supervise.launch.imitation.confinement import tidy_groups
from whydied.version import IMPORT_ROOT

_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from whydied.experiment.trials.worker import main; main()"
_GRACE = 3.0


class Executor(Protocol):
    """Somewhere to run trials."""

    width: int
    """How many trials can run at once."""

    def submit(self, spec: TrialSpec) -> Future[Trial]: ...

    def check(self) -> None:
        """Called while waiting. Raises InputError if the trials can never end."""

    def close(self) -> None:
        """End the trials that are running."""


class _Worker:
    """Our end of a `worker.py`."""

    def __init__(self) -> None:
        # -E, because the PYTHON* variables are meant for the command. A session of its own keeps Ctrl-C with us.
        command, pipe = [sys.executable, "-E", "-P", "-c", _BOOTSTRAP, IMPORT_ROOT], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        self.is_spent = not FORKS

    def send(self, spec: TrialSpec, folder: Path) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has died, as its answer will show
            self._process.stdin.write(codec.encode((str(folder), spec)) + b"\n")
            self._process.stdin.flush()

    def receive(self) -> Trial:
        assert self._process.stdout and self._process.stderr
        line = self._process.stdout.readline()
        answer, _, status = line.rpartition(b" ")
        if not line.endswith(b"\n"):
            self.is_spent = True
            error = self._process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            return Trial(
                seconds=0.0, problem=f"its supervisor ended with status {self._process.wait()}. {error}".strip()
            )
        try:
            return codec.decode(answer, Trial)
        except msgspec.DecodeError:
            return Trial(seconds=0.0, problem=f"its supervisor ended with status {int(status)}.")

    def cancel(self) -> None:
        with suppress(psutil.Error):
            worker = psutil.Process(self._process.pid)
            for trial in worker.children() if FORKS else [worker]:
                trial.terminate()  # so that it does not bother to explain what comes next
                end_descendants(trial.pid)

    def close(self) -> None:
        """Its trial, if it has one, gets a moment to clean up."""
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            end_descendants(self._process.pid)
            self._process.kill()
            self._process.wait()

    def discard(self) -> None:
        self.close()
        self._process.__exit__(None, None, None)


class TrialProcesses:
    """Has a worker run each trial, and can end all that are running."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._lock = threading.Lock()
        self._stopped = False
        self._folders = TrialFolders()
        native.refresh_all()

    def run(self, spec: TrialSpec) -> Trial:
        with self._folders.new(spec) as folder:
            with self._lock:
                if self._stopped:
                    return Trial(seconds=0.0, problem="it was cancelled")
                self._busy.add(worker := self._idle.pop() if self._idle else _Worker())
            worker.send(spec, folder)
            trial = worker.receive()
            with self._lock:
                self._busy.remove(worker)
                if not (worker.is_spent or self._stopped):
                    self._idle.append(worker)
                    return trial
            worker.discard()
        return trial

    def stop(self) -> None:
        with self._lock:
            self._stopped, idle, busy = True, self._idle, list(self._busy)
            self._idle = []
        for worker in busy:
            worker.cancel()
        for worker in busy:
            worker.close()
        for worker in idle:
            worker.discard()
        if busy:
            tidy_groups()


class LocalExecutor:
    """Runs several trials at once on this machine."""

    def __init__(self, jobs: int) -> None:
        self.width = jobs
        self._processes = TrialProcesses()
        self._threads = ThreadPoolExecutor(jobs)

    def submit(self, spec: TrialSpec) -> Future[Trial]:
        return self._threads.submit(self._processes.run, spec)

    def check(self) -> None:
        pass

    def close(self) -> None:
        self._processes.stop()
        self._threads.shutdown(cancel_futures=True)
