"""Preloads the memory checker, or refuses before the command starts, and keeps it from harming other programs."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import msgspec

from whydied import native
from whydied.model import InputError
from whydied.model.spec import MOST_SPARED, MemoryCheck, RunSpec
from whydied.native.building import platform_obstacle
from whydied.probe.protocol import CHECK_MEMORY, GUARD_RESERVED
from whydied.supervise.context import Context
from whydied.supervise.launch.links import can_preload, link_to, preloading, preloads

_OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory")
_ALLOCATORS = re.compile(r"lib(clang_rt\.)?(hw)?[almt]san\b|(je|tc|mi|sn|rp|tbb)malloc|libc_malloc_debug")
_SANITIZER = re.compile(r"[almt]san\b")
_PATIENCE = 20
_INSTRUCTIONS = "memory-check.json"

# The address of malloc may be a stub in a program that is not position-independent, so that alone proves nothing.
_DESCRIBE_PYTHON = """
import ctypes, json, os, sys
maps = [line.rstrip("\\n").split(None, 5) for line in open("/proc/self/maps")]
def owner(function):
    address = ctypes.cast(getattr(ctypes.CDLL(None), function), ctypes.c_void_p).value
    return next(row[-1] for row in maps if address < int(row[0].split("-")[1], 16))
owners = {owner("malloc")} - {os.readlink("/proc/self/exe")} | {owner("posix_memalign"), owner("malloc_usable_size")}
glibc = hasattr(ctypes.CDLL(None), "gnu_get_libc_version")
facts = {"glibc": glibc, "wide": sys.maxsize > 2**32}
print(json.dumps({"allocators": sorted(owners), **facts}), flush=True)
os._exit(0)
"""


class _Python(msgspec.Struct):
    """What an interpreter says of itself."""

    allocators: list[str]
    """The files that its allocation functions come from."""
    glibc: bool
    wide: bool


def prepare_checker(spec: RunSpec, check: MemoryCheck, scratch: Path) -> Path:
    """Writes the probe's instructions, and returns the file to preload. Raises InputError where that cannot work."""
    library = _library(spec, scratch)
    wanted = {"settings": _settings(check), "tests": check.tests, "packages": check.packages, "light": check.light}
    try:
        (scratch / _INSTRUCTIONS).write_bytes(msgspec.json.encode(wanted))
    except OSError as error:
        raise refusal(f"the temporary folder cannot be written: {error.strerror}. Set TMPDIR.") from None
    return library


def checker_variables(context: Context, environment: Mapping[str, str]) -> dict[str, str]:
    """What to change in an environment, which may have these already, or have lost them to a wrapper such as tox."""
    assert context.checker and context.spec.check_memory
    allocator = {} if context.spec.check_memory.light else {"PYTHONMALLOC": "malloc"}
    return {**preloading(context.checker, environment), **allocator, CHECK_MEMORY: str(context.scratch / _INSTRUCTIONS)}


def without_checker(library: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """What to change for a program with AddressSanitizer, which exits unless its own library comes first."""
    others = [entry for entry in preloads(environment) if entry != str(library)]
    return {} if others == preloads(environment) else {"LD_PRELOAD": ":".join(others)}


def restore_address_limit(pid: int) -> None:
    """A new program has no reserved addresses, so it gets the limit that was asked for. See native/guard/limits.c."""
    import resource  # Windows has none

    with suppress(OSError):
        limits = resource.prlimit(pid, resource.RLIMIT_AS)
        soft, hard = (limit - GUARD_RESERVED if limit // GUARD_RESERVED == 1 else limit for limit in limits)
        if (soft, hard) != limits:
            resource.prlimit(pid, resource.RLIMIT_AS, (soft, hard))


def _settings(check: MemoryCheck) -> list[int]:
    """The settings, laid out as GuardSettings in native/guard/guard.h."""
    flags = (
        check.underflow,
        "WHYDIED_GUARD_MPROTECT" in os.environ,
        check.no_slack,
        bool(check.packages),
        check.tolerate == "reads",
        check.tolerate == "all",
    )
    budget = int(re.sub(r"\D", "", os.environ.get("WHYDIED_GUARD_BLOCKS", ""))[:9] or 0)
    bits, spared = sum(flag << bit for bit, flag in enumerate(flags)), (*check.spare, *[0] * MOST_SPARED)
    return [bits, budget, check.exact or 0, *(check.sizes or (0, 0)), *spared[:MOST_SPARED]]


def _library(spec: RunSpec, scratch: Path) -> Path:
    if obstacle := platform_obstacle("guard"):
        raise refusal(f"{obstacle}. Run the tests on Linux with glibc, as in the python:3 container image.")
    try:
        library = native.library("guard")
    except native.NotBuiltError as error:
        raise refusal(
            f"its library was not built ({error}). Install a Linux wheel of whydied, or install a C compiler and "
            'then run "pip install --force-reinstall --no-cache-dir" on the source.'
        ) from None
    if not spec.trace:
        raise refusal("its findings are read by tracing. Leave out --no-trace.")
    if find_spec("pystack") is None:
        raise refusal("its findings are read by tracing, which needs pystack. Reinstall whydied with its dependencies.")
    if obstacle := _address_obstacle(spec) or _preload_obstacle(spec.command) or _python_obstacle(spec.command):
        raise refusal(obstacle)
    if usable := library if can_preload(library) else link_to(library, library.name, scratch):
        return usable
    raise refusal(f"LD_PRELOAD cannot hold the space or colon in {library}. Set TMPDIR to a folder with neither.")


def refusal(reason: str) -> InputError:
    return InputError(f"--check-memory cannot be used: {reason}")


def _address_obstacle(spec: RunSpec) -> str | None:
    import resource  # Windows has none

    need = "it reserves many gigabytes of addresses"
    for name, flag in (("AS", "-v"), ("DATA", "-d")):
        if name in spec.imitation.rlimits:
            return f"{need}, which the recorded ulimit {flag} forbids. Run the command without that limit."
        if resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] != resource.RLIM_INFINITY:
            return f'{need}, which ulimit {flag} forbids. Run "ulimit {flag} unlimited" first.'
    with suppress(OSError):
        if _OVERCOMMIT.read_text().strip() == "2":
            return f"{need}, which vm.overcommit_memory=2 forbids. Use a machine where that is 0 or 1."
    return None


def _preload_obstacle(command: tuple[str, ...]) -> str | None:
    """Goes by name, so it also covers a command such as `env LD_PRELOAD=... pytest`."""
    assigned = re.findall(r"\bLD_PRELOAD=(\S+)", " ".join(command))
    for entry in preloads({"LD_PRELOAD": ":".join([os.environ.get("LD_PRELOAD", ""), *assigned])}):
        if _ALLOCATORS.search(os.path.basename(entry)):
            return _rival(entry, "is preloaded", "Take it out of LD_PRELOAD")
    return None


def _python_obstacle(command: tuple[str, ...]) -> str | None:
    program = _interpreter(command)
    try:
        ran = subprocess.run(
            [program, "-I", "-S", "-c", _DESCRIBE_PYTHON],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
        )
        python = msgspec.json.decode(ran.stdout, type=_Python)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None  # the probe checks again, from inside
    if not python.glibc:
        return f"it needs glibc, and {program} uses another C library, such as musl. Use a Python built for glibc."
    if not python.wide:
        return f"{program} is a 32-bit program. Use a 64-bit Python."
    for path in python.allocators:
        if not re.match(r"lib(c[.-]|guard\.)", os.path.basename(path)):
            return _rival(path, f"serves malloc in {program}", "Use a Python that neither links nor preloads it")
    return None


def _rival(path: str, role: str, remedy: str) -> str:
    if _SANITIZER.search(os.path.basename(path)):
        return f"the sanitizer {path} {role}. {remedy}, or leave out --check-memory: its own reports are read too."
    return f"another allocator, {path}, {role}. {remedy}."


def _interpreter(command: tuple[str, ...]) -> str:
    """The Python that the command is, or names in its first line. Behind a wrapper, ours stands in for it."""
    words = list(command[:1])
    if words and (script := which(words[0])):
        with suppress(OSError), open(script, "rb") as file:
            if (line := file.readline(4096)).startswith(b"#!"):
                words += os.fsdecode(line[2:]).split()
    pythons = (word for word in words if re.fullmatch(r"python[\d.]*[dt]*", os.path.basename(word)))
    return next(pythons, sys.executable)
