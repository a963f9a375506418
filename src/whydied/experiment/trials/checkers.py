"""Has the sanitizers and valgrind write their reports where a trial can read them, whatever the runner captures."""

import ctypes
import os
import re
from pathlib import Path

from whydied.diagnose.frames import is_interpreter_module, is_system_module
from whydied.read.crash.asan import FRAME_FORMAT
from whydied.read.crash.checkers import VALGRIND_ERROR

_ADDR_NO_RANDOMIZE, _QUERY = 0x40000, 0xFFFFFFFF
_VALGRIND_OPTIONS = "--xml=yes --xml-file=%q{WHYDIED_CHECKER_LOG}.%p --error-limit=no --show-leak-kinds=none"
_LONGEST = 200_000


def prepare(folder: Path) -> None:
    """For the trial's own process, which then starts the command."""
    log = folder / "checker"
    for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
        os.environ[name] = f'{os.environ.get(name, "")}:log_path="{log}":stack_trace_format="{FRAME_FORMAT}"'
    os.environ["VALGRIND_OPTS"] = _VALGRIND_OPTIONS
    os.environ["WHYDIED_CHECKER_LOG"] = str(log)
    # The runtimes of gcc 13 and clang 17, and older ones, cannot start under a new kernel's wide randomization.
    personality = ctypes.CDLL(None).personality
    personality(personality(ctypes.c_ulong(_QUERY)) | _ADDR_NO_RANDOMIZE)


def read(folder: Path) -> str:
    """The end of each process's log, since the last report is the nearest to its death."""
    logs = (file.read_text(errors="replace") for file in sorted(folder.glob("checker.*")))
    return "\n".join(VALGRIND_ERROR.sub(_unless_pythons, log)[-_LONGEST:] for log in logs)


def _unless_pythons(error: re.Match[str]) -> str:
    """Python itself uses values that it never wrote, in hundreds of places."""
    inner = (path for path in re.findall("<obj>(.*)</obj>", error[0]) if "vgpreload" not in path)
    innermost = next((path for path in inner if not is_system_module(path)), "")
    return "" if "<kind>Uninit" in error[0] and is_interpreter_module(innermost) else error[0]
