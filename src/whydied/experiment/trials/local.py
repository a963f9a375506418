"""Runs trials on this machine."""

import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import msgspec

from whydied import native
from whydied.experiment.trials.isolation import TrialFolders
from whydied.experiment.trials.run import end_descendants
from whydied.model import codec
from whydied.model.trial import Trial, TrialSpec
from whydied.supervise.launch.imitation.confinement import tidy_groups
from whydied.version import IMPORT_ROOT

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); from whydied.experiment.trials.run import main; main(sys.argv[2])"
)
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


class TrialProcesses:
    """Starts a process for each trial, and can end all that are running."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._stopped = False
        self._folders = TrialFolders()
        native.refresh_all()

    def run(self, spec: TrialSpec) -> Trial:
        with self._folders.new(spec) as folder:
            # -E, because the PYTHON* variables are meant for the command. A session of its own keeps Ctrl-C with us.
            command = [sys.executable, "-E", "-P", "-c", _BOOTSTRAP, IMPORT_ROOT, str(folder)]
            with self._lock:
                if self._stopped:
                    return Trial(seconds=0.0, problem="it was cancelled")
                pipe = subprocess.PIPE
                process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
                self._running.add(process)
            answer, errors = process.communicate(codec.encode(spec))
            with self._lock:
                self._running.discard(process)
        try:
            return codec.decode(answer, Trial)
        except msgspec.DecodeError:
            detail = errors.decode(errors="replace").strip().rpartition("\n")[2]
            return Trial(
                seconds=0.0, problem=f"its supervisor ended with status {process.returncode}. {detail}".strip()
            )

    def stop(self) -> None:
        with self._lock:
            self._stopped, running = True, list(self._running)
        for process in running:
            if process.poll() is None:
                process.terminate()  # so that it does not bother to explain what comes next
                end_descendants(process.pid)
        for process in running:
            try:
                process.wait(_GRACE)
            except subprocess.TimeoutExpired:
                end_descendants(process.pid)
                process.kill()
                process.wait()
        if running:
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
