"""Has the sanitizers and valgrind write their reports where a trial can read them, whatever the runner captures."""

import ctypes
import os
from pathlib import Path

from whydied.read.crash.asan import FRAME_FORMAT

_ADDR_NO_RANDOMIZE, _QUERY = 0x40000, 0xFFFFFFFF
_MOST_BYTES = 200_000


def prepare(folder: Path) -> None:
    """For the trial's own process, which then starts the command."""
    log = folder / "checker"
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        os.environ[name] = f'{os.environ.get(name, "")}:log_path="{log}":stack_trace_format="{FRAME_FORMAT}"'
    os.environ["VALGRIND_OPTS"] = "--xml=yes --xml-file=%q{WHYDIED_CHECKER_LOG}.%p --child-silent-after-fork=yes"
    os.environ["WHYDIED_CHECKER_LOG"] = str(log)
    # The runtimes of gcc 13 and clang 17, and older ones, cannot start under a new kernel's wide randomization.
    personality = ctypes.CDLL(None).personality
    personality(personality(ctypes.c_ulong(_QUERY)) | _ADDR_NO_RANDOMIZE)


def read(folder: Path) -> str:
    """The end of each process's log, since the last report is the one that stopped it."""
    return "\n".join(
        file.read_bytes()[-_MOST_BYTES:].decode(errors="replace") for file in sorted(folder.glob("checker.*"))
    )
