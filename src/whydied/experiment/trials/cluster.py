"""Runs trials on the workers of a Dask cluster, which must have our checkout and environment."""

import logging
import os
import re
import time
import uuid
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import msgspec

from whydied.experiment.checkout import Checkout, mismatches, survey
from whydied.experiment.trials.local import TrialProcesses
from whydied.model import InputError, codec
from whydied.model.trial import Trial, TrialSpec
from whydied.probe.secrets import is_secret
from whydied.supervise.host.environment import is_steering

CONNECT_TIMEOUT = 10
_WORKER_PATIENCE = 30.0
_THE_MACHINES_OWN = re.compile(
    r"HOME|USER|LOGNAME|HOST(NAME)?|SHELL|PWD|TMPDIR|DISPLAY|\w+_VISIBLE_DEVICES|(SSH|SLURM|XDG|DASK|WHYDIED)_\w*"
)

_on_this_worker: dict[str, TrialProcesses] = {}


class ClusterExecutor:
    """Runs trials on Dask's workers, once each is seen to have the same code as we do."""

    def __init__(self, address: str, directory: str, python: str | None, ours: Checkout) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError('--cluster needs Dask. Install whydied with its "cluster" extra.') from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._address, self._subject, self._ours = address, (directory, python), ours
        self._experiment = uuid.uuid4().hex
        self._checked: set[str] = set()
        self._last_seen = time.monotonic()
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            with suppress(TimeoutError):
                self._client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
            self.width: int = sum(self._vet_workers().values())
            if not self.width:
                raise InputError(f"The cluster at {address} has no workers.")
        except InputError:
            self._client.close()
            raise

    def submit(self, spec: TrialSpec) -> Future[Trial]:
        settings = {name: value for name, value in os.environ.items() if _travels(name, value)}
        # Dask would take equal calls for one. A trial on a lost worker is rerun, and still gives one result.
        executor = self._client.get_executor(pure=False, workers=list(self._checked), allow_other_workers=True)
        future: Future[Trial] = executor.submit(_run, self._experiment, spec, settings)
        return future

    def check(self) -> None:
        if self._vet_workers():
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > _WORKER_PATIENCE:
            raise InputError(f"The cluster at {self._address} has lost all its workers. Run this again to resume.")

    def close(self) -> None:
        with suppress(Exception):
            self._client.run(_stop, self._experiment, on_error="ignore")
        with suppress(Exception):
            self._client.close(timeout=5)

    def _vet_workers(self) -> dict[str, int]:
        """The threads of each worker. One that has joined since we last looked is compared with this machine."""
        try:
            if self._client.status != "running":
                raise OSError("the connection is closed")
            threads: dict[str, int] = self._client.nthreads()
            new = sorted(threads.keys() - self._checked)
            answers = self._client.run(_survey, *self._subject, workers=new, on_error="return") if new else {}
        except (OSError, RuntimeError) as error:
            raise InputError(f"Lost the scheduler at {self._address}: {error}. Run this again to resume.") from None
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # it has just left
                continue
            if not isinstance(answer, bytes):
                raise InputError(f"The worker {worker} cannot run whydied: {answer!r}. Install it beside Dask there.")
            if problems := list(mismatches(self._ours, codec.decode(answer, Checkout))):
                more = f"; and {len(problems) - 5} more" if problems[5:] else ""
                raise InputError(f"The worker {worker} differs from this machine: {'; '.join(problems[:5])}{more}.")
            self._checked.add(worker)
        return threads


def _travels(name: str, value: str) -> bool:
    return not is_secret(name, value) and not _THE_MACHINES_OWN.fullmatch(name)


def _survey(directory: str, python: str | None) -> bytes:
    return codec.encode(survey(directory, python))


def _run(experiment: str, spec: TrialSpec, settings: dict[str, str]) -> Trial:
    # Dask's nanny caps thread pools and fixes the hash seed, either of which can hide the bug.
    theirs = dict.fromkeys(name for name, value in os.environ.items() if is_steering(name) and _travels(name, value))
    spec = msgspec.structs.replace(spec, variables={**theirs, **settings, **spec.variables})
    return _on_this_worker.setdefault(experiment, TrialProcesses()).run(spec)


def _stop(experiment: str) -> None:
    _on_this_worker.setdefault(experiment, TrialProcesses()).stop()
