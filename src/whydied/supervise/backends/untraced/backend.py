"""A command that runs with no tracer."""

import os
from collections.abc import Callable

from whydied.probe import protocol as variables
from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import Launcher, passing_through_tox


def start(context: Context, launcher: Launcher) -> "UntracedBackend":
    environment = passing_through_tox(launcher.environment() | {variables.UNTRACED: "1"})
    if not hasattr(os, "fork"):
        process = launcher.spawn(environment)
        return UntracedBackend(process.pid, process.poll)
    child = launcher.fork(environment)
    child.proceed()
    return UntracedBackend(child.pid, child.poll)


class UntracedBackend:
    """Knows the command's status and watches no process, which leaves every death to `UntracedCapture`."""

    def __init__(self, pid: int, poll: Callable[[], int | None]) -> None:
        self.pid, self._poll = pid, poll
        self.returncode: int | None = None
        self.saw_root_end = False

    def serve(self, until: float) -> bool:
        if self.returncode is None:
            self.returncode = self._poll()
        return False

    def has_work(self) -> bool:
        return False

    def watches(self, pid: int) -> bool:
        return False

    def look_at(self, pid: int) -> None:
        pass

    def before_killing(self, pids: list[int]) -> None:
        pass

    def has_received(self, number: int, since: float) -> bool:
        return False
