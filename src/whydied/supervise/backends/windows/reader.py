"""Reads a process that stands still, from a process of its own: damaged memory or a bad PDB may crash dbghelp."""

import os
import subprocess
import sys
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from whydied.model.stack import Thread
from whydied.supervise.backends.windows import calls
from whydied.version import IMPORT_ROOT

_BOOTSTRAP = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main()"
_PATIENCE = 60.0
_PATIENCE_FOR_A_MINIDUMP = 300.0


class Request(msgspec.Struct, frozen=True):
    pid: int
    threads: tuple[int, ...]
    """The one that died comes first."""
    record: bytes | None = None
    """Its exception."""
    minidump: str | None = None


class Reading(msgspec.Struct, frozen=True):
    threads: tuple[Thread, ...] = ()
    problem: str | None = None
    minidump_problem: str | None = "its writer crashed or hung"


def read_process(request: Request) -> Reading:
    command = [sys.executable, "-E", "-P", "-c", _BOOTSTRAP, IMPORT_ROOT]
    patience = _PATIENCE_FOR_A_MINIDUMP if request.minidump else _PATIENCE
    try:
        stdout = subprocess.run(
            command, input=msgspec.json.encode(request), capture_output=True, timeout=patience
        ).stdout
    except subprocess.TimeoutExpired as error:
        stdout = error.stdout or b""
    except OSError as error:
        return Reading(problem=f"its reader could not be started ({error.strerror})")
    for line in reversed(stdout.splitlines()):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(line, type=Reading)
    return Reading(problem="dbghelp crashed or hung on its memory")


def main() -> None:
    """Prints a Reading after each step, so that the last line is the best answer however far it got."""
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    try:
        reading = Reading(_threads(request))
    except OSError as error:
        reading = Reading(problem=f"its memory could not be read ({error.strerror})")
    _answer(reading)
    if request.minidump:
        from whydied.supervise.backends.windows.minidump import write_minidump

        try:
            write_minidump(request.minidump, request.pid, request.threads[0], request.record)
            _answer(replace(reading, minidump_problem=None))
        except OSError as error:
            _answer(replace(reading, minidump_problem=error.strerror or "dbghelp refused"))
    os._exit(0)


def _threads(request: Request) -> tuple[Thread, ...]:
    from whydied.supervise.backends.windows.unwinder import Unwinder

    process = calls.open_process(request.pid)
    if calls.is_32_bit(process):
        raise OSError(0, "it is a 32-bit process")
    unwinder, threads = Unwinder(process, calls.modules_of(process)), []
    for thread in request.threads:
        try:
            threads.append(Thread(thread, None, tuple(unwinder.stack(calls.open_thread(thread)))))
        except OSError:
            if not threads:  # any other may have been on its way out
                raise
    return tuple(threads)


def _answer(reading: Reading) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(reading) + b"\n")
    sys.stdout.buffer.flush()
