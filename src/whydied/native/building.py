"""Compiles the libraries. The build hook runs this file before anything is installed, so it imports none of ours."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).parent
NAMES = ("cpus", "guard", "pause")
REASON_SUFFIX = ".missing"
"""In place of a library that could not be built, a wheel holds the reason."""

_FLAGS = ("-O2", "-shared", "-fPIC", "-fasynchronous-unwind-tables", "-fno-optimize-sibling-calls", "-pthread")


class NotBuiltError(Exception):
    """A library is not there. The message is the reason, as a clause."""


def file_name(name: str) -> str:
    return f"lib{name}.so"


def sources(name: str) -> list[Path]:
    return sorted((FOLDER / name).glob("*.[ch]"))


def platform_obstacle(name: str) -> str | None:
    """Why this machine could not use the library, whatever compiler it had."""
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    if name != "guard":
        return None
    if sys.maxsize < 2**32:
        return "it needs x86-64 or aarch64, and this Python is a 32-bit program"
    if (machine := os.uname().machine) not in ("x86_64", "aarch64"):
        return f"it needs x86-64 or aarch64, and this is {machine}"
    try:
        os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        return "it needs glibc, and this system has another C library, such as Alpine's musl"
    return None


def host_compiler(name: str) -> list[str]:
    if obstacle := platform_obstacle(name):
        raise NotBuiltError(obstacle)
    try:
        return shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError:
        raise NotBuiltError("the variable CC is not a command") from None


def build(name: str, output: Path, compiler: Sequence[str]) -> None:
    files = [str(path) for path in sources(name) if path.suffix == ".c"]
    # A preloaded sanitizer would fail the compiler for its leaks.
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    command = [*compiler, *_FLAGS, *files, "-o", str(output), "-ldl"]
    try:
        ran = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise NotBuiltError(f"the C compiler {compiler[0]!r} could not be run: {error.strerror}") from None
    if ran.returncode:
        lines = ran.stderr.decode(errors="replace").splitlines() or [f"status {ran.returncode}"]
        raise NotBuiltError(f"{compiler[0]} failed: {next((line for line in lines if 'error' in line), lines[-1])}")


def refresh(name: str, output: Path) -> None:
    """Builds the library if it is missing or older than its sources. Several processes may do so at once."""
    changed = max(path.stat().st_mtime_ns for path in sources(name))

    def is_fresh() -> bool:
        return output.exists() and output.stat().st_mtime_ns >= changed

    if is_fresh():
        return
    compiler = host_compiler(name)
    import fcntl  # Windows has none

    try:
        with (output.parent / f".{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if is_fresh():  # to replace it again would leave running processes with a deleted file
                return
            with tempfile.TemporaryDirectory(dir=output.parent) as folder:
                draft = Path(folder, output.name)
                build(name, draft, compiler)
                os.utime(draft, ns=(changed, changed))  # so that an edit during the build counts as newer
                draft.replace(output)
    except OSError as error:
        raise NotBuiltError(f"{output.parent} cannot be written: {error.strerror}") from None
