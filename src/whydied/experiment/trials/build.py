"""Runs a build below a watchdog process, which ends all that the build started when it is over or whydied is gone."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from whydied.experiment.trials import cleanup, layer
from whydied.experiment.trials.run import end_descendants
from whydied.experiment.trials.worker import adopt_orphans
from whydied.version import IMPORT_ROOT

_BOOTSTRAP = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import watch; watch(*sys.argv[2:])"


def run_build(
    line: str, folder: Path, variables: Mapping[str, str], log: Path, protected: list[str], check: Callable[[], None]
) -> int:
    """Its exit status. What it writes in `protected` folders is dropped. `check` stops it by raising."""
    command = [sys.executable, "-E", "-P", "-c", _BOOTSTRAP, IMPORT_ROOT, line, *protected]
    with log.open("wb") as output:
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        watchdog = subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True, **streams)  # type: ignore[call-overload]
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return int(watchdog.wait(0.2))
            check()
    finally:
        watchdog.communicate()


def watch(line: str, *protected: str) -> None:
    """The watchdog. Its stdin closes when whydied stops waiting, or dies by any signal."""
    adopt_orphans()
    folder = Path(tempfile.mkdtemp(prefix="whydied-build-"))
    try:
        with layer.only_over(list(protected), folder):
            sys.exit(_run(line))
    finally:
        cleanup.remove(folder)


def _run(line: str) -> int:
    build, is_over = subprocess.Popen(line, shell=True, stdin=subprocess.DEVNULL), threading.Event()

    def wait_for(event: Callable[[], object]) -> None:
        event()
        is_over.set()

    for event in (build.wait, lambda: os.read(0, 1)):
        threading.Thread(target=wait_for, args=[event], daemon=True).start()
    is_over.wait()
    end_descendants(os.getpid())
    return build.wait()
