"""Starts the command by fork and exec, with the descriptors and signals that it would have had without us."""

import errno
import os
import signal
from collections.abc import Callable, Iterable
from typing import NoReturn

from whydied.supervise.context import Context


class ForkedChild:
    """Waits for `proceed` before it becomes the command, so that it can be traced from its first instruction."""

    def __init__(
        self, context: Context, environment: dict[str, str], signal_mask: Iterable[int], prepare: Callable[[], None]
    ) -> None:
        self._command = context.spec.command
        gate, self._gate = os.pipe()
        self._errors, errors = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._gate)
                if os.read(gate, 1):
                    prepare()
                    self._execute(context, environment, signal_mask)
            except OSError as error:
                os.write(errors, str(error.errno).encode())
            finally:
                os._exit(127)
        os.close(gate)
        os.close(errors)

    def _execute(self, context: Context, environment: dict[str, str], signal_mask: Iterable[int]) -> NoReturn:
        for descriptor, channel in context.relay.redirects.items():
            os.dup2(channel, descriptor)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
            signal.signal(number, signal.SIG_DFL)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        if not self._command[0]:
            raise FileNotFoundError(errno.ENOENT, "")
        try:
            os.execvpe(self._command[0], self._command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *self._command], environment)  # no #! line

    def proceed(self) -> None:
        os.write(self._gate, b"1")
        os.close(self._gate)

    def abandon(self) -> None:
        os.close(self._gate)
        os.close(self._errors)
        os.waitpid(self.pid, 0)

    def poll(self) -> int | None:
        """The child's return code, if it has ended. For a child that nothing else waits for."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None

    def exec_errno(self) -> int | None:
        """Once it has ended: why it never became the command."""
        with open(self._errors, "rb") as errors:
            number = errors.read()
        return int(number) if number else None
