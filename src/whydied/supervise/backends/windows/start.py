"""Starts the command under the debugger, or says why this machine cannot."""

import sysconfig

from whydied.probe import protocol as variables
from whydied.supervise.backends.protocol import Backend, BackendUnavailableError
from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import Launcher, passing_through_tox

_ORDINARY_HEAP = {"_NO_DEBUG_HEAP": "1"}
"""Else a debugged process gets a slower heap with another layout, in which its bug may not show."""


def start(context: Context, launcher: Launcher) -> Backend:
    if sysconfig.get_platform() != "win-amd64":
        raise BackendUnavailableError("tracing on Windows needs a 64-bit Python for x86-64")
    from whydied.supervise.backends.windows.backend import WindowsBackend  # it loads only on that machine
    from whydied.supervise.backends.windows.calls import DEBUG_PROCESS

    # Python frames and captured stderr come from the probe, as they do with no tracer.
    environment = passing_through_tox(_ORDINARY_HEAP | launcher.environment() | {variables.UNTRACED: "1"})
    return WindowsBackend(context, launcher.spawn(environment, DEBUG_PROCESS).pid)
