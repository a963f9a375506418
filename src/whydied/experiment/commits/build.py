"""Runs a build below a watchdog process, which ends all that the build started when it is over or whydied is gone."""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from whydied.experiment.trials.run import end_descendants
from whydied.version import IMPORT_ROOT

_BOOTSTRAP = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import watch; watch(sys.argv[2])"
_PR_SET_CHILD_SUBREAPER = 36


def run_build(line: str, folder: Path, variables: Mapping[str, str], log: Path, check: Callable[[], None]) -> int:
    """Its exit status. `check` is called while it runs, and stops it by raising."""
    command = [sys.executable, "-E", "-P", "-c", _BOOTSTRAP, IMPORT_ROOT, line]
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


def watch(line: str) -> None:
    """The watchdog. Its stdin closes when whydied stops waiting, or dies by any signal."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # daemons become our children
    build, is_over = subprocess.Popen(line, shell=True, stdin=subprocess.DEVNULL), threading.Event()

    def wait_for(event: Callable[[], object]) -> None:
        event()
        is_over.set()

    for event in (build.wait, lambda: os.read(0, 1)):
        threading.Thread(target=wait_for, args=[event], daemon=True).start()
    is_over.wait()
    end_descendants(os.getpid())
    sys.exit(build.wait())
