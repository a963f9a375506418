"""Trials under `--no-downloads`, whose stacks are read without debuginfod."""

import os
from concurrent.futures import Future

from msgspec.structs import replace

from whydied.experiment.trials.local import Executor
from whydied.model.trial import Trial, TrialSpec

_SERVERS = "DEBUGINFOD_URLS"


class _Offline:
    """Hides the servers only as a trial starts, so that printed commands and stored trials do not show it."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self.width = executor, executor.width

    def submit(self, spec: TrialSpec) -> Future[Trial]:
        return self._executor.submit(replace(spec, variables={**spec.variables, _SERVERS: None}))

    def check(self) -> None:
        self._executor.check()

    def close(self) -> None:
        self._executor.close()


def without_debuginfod(executor: Executor, local: Executor) -> tuple[Executor, Executor]:
    offline = _Offline(local)
    return offline if executor is local else _Offline(executor), offline


def skipped_downloads() -> tuple[str, ...]:
    return ("Debug files were not fetched, because of --no-downloads.",) if os.environ.get(_SERVERS) else ()
