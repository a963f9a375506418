"""Turns the process that was about to run tests into the parent of those that do."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, NoReturn

from .. import caps
from ..variables import LOGBOOK, REFUSED
from .logbook import Logbook
from .remains import find_loss, is_unrecorded, scratch_file

if TYPE_CHECKING:
    from ..journal import Journal

_IDLE_GENERATIONS = 2
"""So many in a row may end without getting anywhere."""
_STOPS = ("SIGTERM", "SIGHUP", "SIGQUIT")


def say(text: str) -> None:
    sys.stderr.write(f"whydied: {ascii(text)[1:-1] if not text.isprintable() else text}\n")
    sys.stderr.flush()


def refuse(reason: str) -> NoReturn:
    say(reason)
    os._exit(REFUSED)


class Keeper:
    def __init__(self, journal: Journal, options: dict[str, Any]) -> None:
        """Made as the interpreter starts, while its directory and variables are still as it got them."""
        self.options, self._journal = options, journal
        self._inherited = os.environ.pop(LOGBOOK, None)
        self._environment, self._directory = dict(os.environ), os.getcwd()
        self._suites = 0
        self._exit_handlers: list[Callable[[], object]] | None = None
        self._stopping = False

    def enter(self) -> Logbook | None:
        """Returns in each generation, and never in the keeper. None means that the suite must run unkept."""
        self._suites += 1
        inherited, self._inherited = self._inherited, None
        try:
            path = inherited or scratch_file(f"{self._journal.pid}.{self._suites}.logbook")
            logbook = Logbook(path, self._journal, self.options["retry"])
        except OSError as error:
            say(f"cannot write to the temporary folder ({error.strerror}), so the suite runs in one process.")
            return None
        if inherited is None:
            if not self._can_fork() and not self._command():
                say("this runner has threads and cannot be started again, so the suite runs in one process.")
                return None
            self._keep(logbook)
        self._journal.note("kept")
        return logbook

    def _keep(self, logbook: Logbook) -> None:
        idle, fatal = 0, None
        while True:
            before, handovers = _progress(logbook), len(logbook.notes.get("handover", ()))
            try:
                ended = self._run_generation(logbook)
            except OSError as error:
                say(f"cannot start a test process: {error.strerror}.")
                _give_up(logbook, 1)
            if ended is None:
                return
            pid, status = ended
            logbook.refresh()
            loss = find_loss(pid)
            if fatal is not None:
                os._exit(fatal)
            is_placed = loss is not None and (loss.test or loss.collector)
            # The serial lane holds the summary of all the other tests.
            must_report = self.options["explain"] or (self.options["serial"] and handovers)
            if loss is not None and (self.options["keep_going"] or (must_report and is_placed)):
                logbook.add("loss", *loss._replace(test=loss.test and logbook.key(loss.test)))
                if not self.options["keep_going"]:  # one more generation, only to report it
                    logbook.add("last")
                    fatal = status
            elif loss is not None or len(logbook.notes.get("handover", ())) == handovers:
                if status > 128 and self.options["keep_going"] and not self._stopping and is_unrecorded(pid):
                    say("cannot write to the store, so the victim is unknown and the suite cannot go on.")
                    _give_up(logbook, status)
                os._exit(status)
            if self._stopping:
                os._exit(status or 1)
            if not logbook.is_writable():
                say("cannot write to the temporary folder, so the suite cannot go on.")
                os._exit(status or 1)
            idle = idle + 1 if _progress(logbook) == before else 0
            if idle >= _IDLE_GENERATIONS:
                say("test processes keep ending before any test, so the suite cannot go on.")
                _give_up(logbook, status or 1)

    def _run_generation(self, logbook: Logbook) -> tuple[int, int] | None:
        """Its pid and its status, as a shell would give it. None in the generation itself."""
        tests = logbook.lane().tests
        uncapped = bool(tests and tests[0] in logbook.serial and caps.current())
        sys.stdout.flush()
        sys.stderr.flush()
        # A library that is already loaded has read its cap, so only a new interpreter is free of it.
        if self._can_fork() and not (uncapped and self._command()):
            pid = os.fork()
            if pid == 0:
                if uncapped:
                    caps.lift(os.environ)
                if _is_under_a_script():
                    self._exit_handlers = _follow_exit_handlers()
                return None
            with _Forwarding(self, pid, logbook):
                status = os.waitpid(pid, 0)[1]
            return pid, 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        import subprocess

        environment = {**self._environment, LOGBOOK: logbook.path}
        if uncapped:
            caps.lift(environment)
        process = subprocess.Popen(self._command(), env=environment, cwd=self._directory, close_fds=False)
        with _Forwarding(self, process.pid, logbook):
            code = process.wait()
        return process.pid, 128 - code if code < 0 else code

    def _can_fork(self) -> bool:
        return hasattr(os, "fork") and self._journal.meter.threads() == 1

    def _command(self) -> list[str]:
        """Empty if starting over would not lead back to this suite."""
        if self._suites > 1 or sys.argv[0] in ("", "-"):
            return []
        if hasattr(sys, "orig_argv"):
            return [sys.executable, *sys.orig_argv[1:]]
        main = sys.modules["__main__"]
        if main.__spec__ is not None:
            return [sys.executable, "-m", main.__spec__.name, *sys.argv[1:]]
        return [sys.executable, *sys.argv] if hasattr(main, "__file__") else []

    def leave(self) -> NoReturn:
        """End a generation that has handed over. What a script set up before the fork is for the last to tear down."""
        if self._exit_handlers is None:
            sys.exit(0)
        for handler in [*reversed(self._exit_handlers), sys.stdout.flush, sys.stderr.flush]:
            with suppress(Exception):
                handler()
        os._exit(0)

    def stop(self) -> None:
        self._stopping = True


class _Forwarding:
    """Passes requests to stop on to a generation, and starts no other after them."""

    def __init__(self, keeper: Keeper, pid: int, logbook: Logbook) -> None:
        self._keeper, self._pid, self._logbook = keeper, pid, logbook
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        for name in ("SIGINT", *_STOPS):
            number = getattr(signal, name, None)
            if number is not None and signal.getsignal(number) not in (signal.SIG_IGN, None):
                try:
                    self._handlers[number] = signal.signal(number, self._forward)
                except ValueError:  # the runner was called outside the main thread
                    return

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _forward(self, number: int, _frame: object) -> None:
        self._keeper.stop()
        if number == signal.SIGINT:  # a terminal sends it to both of us, and a second would cut the summary short
            time.sleep(0.5)
            self._logbook.refresh()
            if self._logbook.notes.pop("interrupted", None) or os.name == "nt":
                return
        os.kill(self._pid, number)


def _is_under_a_script() -> bool:
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    program = spec.name.partition(".")[0] if spec else os.path.basename(sys.argv[0])
    return program not in ("pytest", "py.test", "unittest", "coverage")


def _follow_exit_handlers() -> list[Callable[[], object]]:
    """A list that gains each handler that is registered from now on."""
    handlers: list[Callable[[], object]] = []
    register = atexit.register

    def noting(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        handlers.append(functools.partial(function, *args, **kwargs))
        return register(function, *args, **kwargs)

    atexit.register = noting
    return handlers


def _progress(logbook: Logbook) -> tuple[int, ...]:
    placed = [loss for loss in logbook.losses if loss.test is not None]
    collectors = [loss.collector for loss in logbook.losses if loss.collector is not None]
    chances = sum(min(2, collectors.count(name)) for name in set(collectors))
    return len(logbook.results), len(logbook.collected), len(placed), chances


def _give_up(logbook: Logbook, status: int) -> NoReturn:
    missing = logbook.unfinished(test for tests in logbook.collected.values() for test in tests)
    for test in missing[:20]:
        say(f"never ran: {test}")
    if missing[20:]:
        say(f"and {len(missing) - 20} more never ran.")
    os._exit(status)
