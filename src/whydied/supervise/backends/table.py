"""The backends, best first, and the choice among them."""

import sys
from importlib import import_module
from typing import NamedTuple, cast

from whydied.supervise.backends.protocol import Backend, BackendModule, BackendUnavailableError
from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import Launcher


class BackendRow(NamedTuple):
    """When a backend applies. Its module is imported only then, so it may use calls that one system alone has."""

    name: str
    module: str
    """The one that has its `start`."""
    traces: bool
    """`--no-trace` rules it out."""
    platform: str | None = None
    """As `sys.platform` has it. None is any."""
    system: str = ""
    """As users know that platform."""


BACKENDS = (
    BackendRow("ptrace", "whydied.supervise.backends.ptrace.start", traces=True, platform="linux", system="Linux"),
    BackendRow(
        "debug API", "whydied.supervise.backends.windows.start", traces=True, platform="win32", system="Windows"
    ),
    BackendRow("untraced", "whydied.supervise.backends.untraced.backend", traces=False),
)


def candidates(*, trace: bool) -> list[BackendRow]:
    return [row for row in BACKENDS if row.platform in (None, sys.platform) and (trace or not row.traces)]


def start_backend(context: Context, launcher: Launcher) -> Backend:
    """Starts the command under the first backend that works here. The last one works everywhere."""
    *preferred, last = candidates(trace=context.spec.trace)
    obstacle = f"tracing needs {' or '.join(row.system for row in BACKENDS if row.traces)}"
    for row in preferred:
        try:
            return _load(row).start(context, launcher)
        except BackendUnavailableError as error:
            obstacle = str(error)
    if context.spec.trace:
        context.warn(f"running with --no-trace, so without native frames: {obstacle}.")
    return _load(last).start(context, launcher)


def _load(row: BackendRow) -> BackendModule:
    return cast(BackendModule, import_module(row.module))
