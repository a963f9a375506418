"""Keeps every core busy, so that the command's threads are interrupted in unusual places."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): pass"
if os.name == "nt":  # a process keeps its parent's id there, however long that has been gone
    _SPIN = (
        "import _winapi as w, sys\nparent = w.OpenProcess(w.SYNCHRONIZE, False, int(sys.argv[1]))\n"
        "while w.WaitForSingleObject(parent, 0): pass"
    )
_MOST_SPINNERS = 64


@contextmanager
def contention(cores: int) -> Iterator[None]:
    command = [sys.executable, "-I", "-S", "-c", _SPIN, str(os.getpid())]
    quiet = subprocess.DEVNULL
    spinners = [subprocess.Popen(command, stdin=quiet, stderr=quiet) for _ in range(min(cores, _MOST_SPINNERS))]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
