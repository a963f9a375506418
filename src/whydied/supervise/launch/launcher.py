"""Starts the command in the state that it would have had without us, plus the probe."""

import errno
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from whydied.probe import protocol as variables
from whydied.supervise.context import Context
from whydied.supervise.launch.fork import ForkedChild
from whydied.supervise.launch.imitation.confinement import Confinement
from whydied.supervise.launch.thread_caps import cap_variables

if TYPE_CHECKING:
    import subprocess

PROBE_SITE = os.path.join(os.path.dirname(variables.__file__), "site")


class LaunchError(Exception):
    """The command could not be started. `status` is what a shell would exit with."""

    def __init__(self, program: str, number: int | None) -> None:
        missing = number in (errno.ENOENT, errno.ENOTDIR)
        super().__init__(f"cannot run {program!r}: {os.strerror(number or errno.EINVAL)}")
        self.status = 127 if missing else 126


def probe_variables(environment: Mapping[str, str], context: Context) -> dict[str, str]:
    path = environment.get("PYTHONPATH")
    if not path:
        path = PROBE_SITE
    elif path.split(os.pathsep)[0] != PROBE_SITE:
        path = f"{PROBE_SITE}{os.pathsep}{path}"
    caps = cap_variables(context.spec, context.recorder.evidence.started.machine, _own_settings(environment))
    return {
        "PYTHONPATH": path,
        variables.JOURNALS: str(context.journals.folder),
        variables.SCRATCH: str(context.scratch),
        **context.plan,
        **_checker_variables(environment, context),
        **({} if variables.RESULT_LOG in environment else caps),  # a keeper knows which generations to cap
    }


def _checker_variables(environment: Mapping[str, str], context: Context) -> dict[str, str]:
    if context.checker is None:
        return {}
    from whydied.supervise.launch.preload import checker_variables

    return checker_variables(context, environment)


def _own_settings(environment: Mapping[str, str]) -> Mapping[str, str]:
    """Without the caps that we set earlier, and that a wrapper has passed on."""
    ours = environment.get(variables.CAPS, "").split()
    return {name: value for name, value in environment.items() if name not in ours[2:] or value != ours[1]}


def original_environment() -> dict[str, str]:
    """Ours, less the LC_CTYPE that Python adds when it starts in the C locale."""
    environment = dict(os.environ)
    if "LC_CTYPE" in environment:
        with suppress(OSError), open("/proc/self/environ", "rb") as file:
            if b"\0LC_CTYPE=" not in b"\0" + file.read():
                del environment["LC_CTYPE"]
    return environment


def passing_through_tox(environment: dict[str, str]) -> dict[str, str]:
    """For a backend that cannot put the probe's variables back once tox has dropped them."""
    names = ",".join(["PYTHONPATH", variables.ALL_VARIABLES, *environment.get(variables.CAPS, "").split()[2:]])
    tables = ("testenv", "env_run_base", "tool.tox.env_run_base")
    overrides = [environment.get("TOX_OVERRIDE"), *(f"{table}.pass_env+={names}" for table in tables)]
    return environment | {"TOX_OVERRIDE": ";".join(filter(None, overrides))}


class Launcher:
    """What a backend starts the command with."""

    def __init__(self, context: Context, confinement: Confinement, signal_mask: Iterable[int]) -> None:
        self._context, self._confinement, self._signal_mask = context, confinement, signal_mask
        self._child: ForkedChild | None = None

    def environment(self) -> dict[str, str]:
        environment = original_environment() | self._confinement.variables
        # These would be from a run around this one.
        for name in (variables.RUNNER, variables.UNTRACED, variables.PLAN, variables.CAPS, variables.CHECK_MEMORY):
            environment.pop(name, None)
        return environment | probe_variables(environment, self._context)

    def fork(self, environment: dict[str, str]) -> ForkedChild:
        self._child = ForkedChild(self._context, environment, self._signal_mask, self._confinement.enter)
        return self._child

    def spawn(self, environment: dict[str, str], flags: int = 0) -> "subprocess.Popen[bytes]":
        """Where there is no fork. `flags` are those of CreateProcess."""
        import shutil
        import subprocess

        self._child, command = None, self._context.spec.command
        stdout, stderr = (self._context.relay.redirects.get(number) for number in (1, 2))
        # CreateProcess would look beside our own interpreter first, and knows no PATHEXT.
        words = [shutil.which(command[0]) or os.path.normpath(command[0]), *command[1:]]
        try:
            return subprocess.Popen(words, env=environment, stdout=stdout, stderr=stderr, creationflags=flags)
        except OSError as error:
            raise LaunchError(command[0], error.errno) from None

    def check(self) -> None:
        """Once the command has ended: raise LaunchError if it never started."""
        if self._child is not None and (number := self._child.exec_errno()) is not None:
            raise LaunchError(self._context.spec.command[0], number)
