"""What a way of capturing deaths must offer.

A backend starts the command, and follows it. For each process that it watches, it gives `context.endings.add` any end
that may be a death, records that ending's `Stacks`, and retires the process's journal. The processes that it does not
watch are taken care of for it.
"""

from typing import Protocol

from whydied.supervise.context import Context
from whydied.supervise.launch.launcher import Launcher


class BackendUnavailableError(Exception):
    """A backend cannot work here, and has left nothing running. The message tells the user why."""


class Backend(Protocol):
    """A running command, as one way of capturing deaths follows it."""

    pid: int
    """The command's own process."""
    saw_root_end: bool
    """It has recorded the end of that process by itself."""

    @property
    def returncode(self) -> int | None:
        """None while the command runs, and negative for a signal."""

    def serve(self, until: float) -> bool:
        """Deal with what has happened, by that monotonic time. Returns whether to call again without a pause."""

    def has_work(self) -> bool:
        """Whether evidence is still on its way."""

    def watches(self, pid: int) -> bool:
        """Whether it will report this process's end by itself."""

    def look_at(self, pid: int) -> None:
        """Record where a live process is as its job is cancelled, if that can be done."""

    def before_killing(self, pids: list[int]) -> None:
        """These watched processes hang. Look at them now, if their end will give no chance."""

    def has_received(self, number: int, since: float) -> bool:
        """Whether the command is known to have got this signal, which then need not be passed on."""


class BackendModule(Protocol):
    """The module that a row of the table names."""

    def start(self, context: Context, launcher: Launcher) -> Backend:
        """Raises BackendUnavailableError to give way to the next row, or LaunchError if the command is at fault."""
