"""Starts the command under the tracer, or says why this machine cannot."""

import importlib.util
import os
import sys
from contextlib import suppress

from whydied.supervise.backends.protocol import Backend, BackendUnavailableError
from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import Launcher


def start(context: Context, launcher: Launcher) -> Backend:
    if obstacle := _obstacle():
        raise BackendUnavailableError(obstacle)
    from whydied.supervise.backends.ptrace.backend import PtraceBackend  # it loads only where there is no obstacle

    child = launcher.fork(launcher.environment())
    try:
        backend = PtraceBackend(context, child.pid)
        child.proceed()
    except OSError as error:
        child.abandon()
        raise BackendUnavailableError(_explain_refusal(error)) from None
    return backend


def _obstacle() -> str | None:
    """Why it is no use even to try."""
    if os.uname().machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return "tracing needs x86-64 or aarch64"
    if not os.path.exists("/proc/self/status"):
        return "/proc is not mounted"
    if importlib.util.find_spec("pystack") is None:
        return "pystack is not installed"
    return None


def _explain_refusal(error: OSError) -> str:
    with suppress(OSError, ValueError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        if (scope := int(file.read())) >= 2:
            return f"kernel.yama.ptrace_scope is {scope}, which forbids ptrace"
    with suppress(OSError), open("/proc/self/status") as file:
        if "TracerPid:\t0\n" not in file.read():
            return "another tracer already follows this process"
    return f"ptrace was refused ({error.strerror}); in Docker, --cap-add=SYS_PTRACE allows it"
