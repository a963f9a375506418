"""Turns the process that was about to run tests into the parent of those that do."""

from __future__ import annotations

import os
import sys
from os import _exit  # before coverage.py can make it save
from typing import TYPE_CHECKING, Any, Callable, NoReturn

from .. import caps
from ..protocol import REFUSED, RESULT_LOG, LineKind, as_c_int
from . import script
from .coverage_data import CoverageData
from .forwarding import Forwarding
from .identity import name_of
from .records import EarnedStatus, HandedOver, ImposedStatus, Loss, Returned, SummaryOnly
from .result_log import ResultLog
from .victims import find_loss, is_unrecorded, scratch_file

if TYPE_CHECKING:
    from ..journal import JournalWriter

_IDLE_GENERATIONS = 2
"""So many in a row may end without getting anywhere."""


def say(text: str) -> None:
    sys.stderr.write(f"whydied: {ascii(text)[1:-1] if not text.isprintable() else text}\n")
    sys.stderr.flush()


def refuse(reason: str) -> NoReturn:
    say(reason)
    _exit(REFUSED)


class _SuiteEnded(BaseException):
    """Takes the keeper back to the script that called the runner, with the suite's status."""


class Keeper:
    """Starts one generation after another, until the suite is done."""

    def __init__(self, journal: JournalWriter, options: dict[str, Any]) -> None:
        """Made as the interpreter starts, while its directory and variables are still as it got them."""
        self.options, self._journal = options, journal
        self._inherited = os.environ.pop(RESULT_LOG, None)
        self._environment, self._directory = dict(os.environ), os.getcwd()
        self._suites = 0
        self._exit_handlers: script.ExitHandlers | None = None
        self._stopping = False
        self._can_return = False
        """Whether a status is all that the script wants of the runner that it is calling."""
        self._has_children = self._has_server = False
        self._returns_to: ResultLog | None = None
        """Set in a generation whose script goes on in the keeper."""

    def call_runner(self, main: Callable[[], Any], as_status: Callable[[int], Any]) -> Any:
        """A script usually goes on in the last generation. One that has children must go on in their parent."""
        if self._can_return or self._returns_to is not None:  # a runner inside a runner
            return main()
        self._can_return = True
        try:
            status = main()
        except _SuiteEnded as ended:
            return as_status(*ended.args)
        except BaseException as error:
            if self._returns_to is None or not self._journal.leads():
                raise
            status = _status_of(error)
        finally:
            self._can_return = False
        if self._returns_to is not None and self._journal.leads():
            self._returns_to.add(Returned(int(status)))
            self.leave()
        return status

    def enter(self) -> ResultLog | None:
        """Returns in each generation, and never in the keeper. None means that the suite must run unkept."""
        self._suites += 1
        inherited, self._inherited = self._inherited, None
        try:
            path = inherited or scratch_file(f"{self._journal.pid}.{self._suites}.results")
            log = ResultLog(path, self._journal, self.options["retry"])
            if inherited is None:
                log.drop_name(self._journal.pid)
        except OSError as error:
            say(f"cannot write to the temporary folder ({error.strerror}), so the suite runs in one process.")
            return None
        self._coverage = CoverageData(say)
        if inherited is None:
            self._has_children = script.is_running() and script.has_children()
            self._has_server = self._has_children or (script.is_running() and script.is_listening())
            if obstacle := self._obstacle():
                say(f"{obstacle}, so the suite runs in one process.")
                return None
            self._coverage.begin()
            self._keep(log)
            self._returns_to = log if self._has_children else None
        self._coverage.resume()
        self._journal.note(LineKind.KEPT)
        return log

    def _obstacle(self) -> str | None:
        """Why no new process could stand in for this one."""
        if not self._can_fork() and self._has_server:
            return "this script has threads and has started a server or a process, which a second start would repeat"
        if not self._can_fork() and not self._command():
            return "this runner has threads and cannot be started again"
        if self._has_children and not self._can_return:
            return "this script has started processes, and needs results that no other process could give back to it"
        return None

    def _keep(self, log: ResultLog) -> None:
        idle, fatal = 0, None
        while True:
            before, handovers = _progress(log), len(log.all(HandedOver))
            try:
                ended = self._run_generation(log)
            except OSError as error:
                say(f"cannot start a test process: {error.strerror}.")
                _give_up(log, 1)
            if ended is None:
                return
            pid, status = ended
            log.refresh()
            loss = find_loss(pid)
            if fatal is not None:
                _exit(fatal)
            if log.all(Returned):
                self._coverage.resume()
                raise _SuiteEnded(log.all(Returned)[0].status)
            has_handed_over = len(log.all(HandedOver)) > handovers
            if loss is not None and self._outlives(loss, after_handover=handovers > 0):
                log.add(loss)
                if not self.options["keep_going"]:  # one more generation, only to report it
                    log.add(SummaryOnly())
                    fatal = status
            elif loss is not None or not has_handed_over:
                self._end_with(log, pid, status)
            elif 0 < status < 128 and EarnedStatus(status) not in log.all(EarnedStatus)[-1:]:
                log.add(ImposedStatus(status, ""))  # the wish of a hook or an exit handler
            self._check_can_go_on(log, status)
            idle = idle + 1 if _progress(log) == before else 0
            if idle >= _IDLE_GENERATIONS:
                say("test processes keep ending before any test, so the suite cannot go on.")
                _give_up(log, status or 1)

    def _outlives(self, loss: Loss, *, after_handover: bool) -> bool:
        """Whether another generation follows this death, if only to report it."""
        is_placed = loss.test or loss.collector
        # The serial lane holds the summary of all the other tests.
        must_report = self.options["explain"] or (self.options["serial"] and after_handover)
        return bool(self.options["keep_going"] or (must_report and is_placed))

    def _end_with(self, log: ResultLog, pid: int, status: int) -> NoReturn:
        """End as the last generation did."""
        should_have_gone_on = not 0 <= status <= 128 and self.options["keep_going"] and not self._stopping
        if should_have_gone_on and is_unrecorded(pid):
            say("cannot write to the store, so the victim is unknown and the suite cannot go on.")
            _give_up(log, status)
        _exit(status)

    def _check_can_go_on(self, log: ResultLog, status: int) -> None:
        if self._stopping:
            _exit(status or 1)
        if not log.is_writable():
            say("cannot write to the temporary folder, so the suite cannot go on.")
            _exit(status or 1)

    def _run_generation(self, log: ResultLog) -> tuple[int, int] | None:
        """The generation's pid and status, as a shell would give it. None in the generation itself."""
        tests = log.lane().tests
        uncapped = bool(tests and tests[0] in log.serial and caps.current())
        sys.stdout.flush()
        sys.stderr.flush()
        # A library that is already loaded has read its cap, so only a new interpreter is free of it.
        needs_new_interpreter = uncapped and self._command()
        if self._can_fork() and not needs_new_interpreter:
            pid = os.fork()
            if pid == 0:
                if uncapped:
                    caps.lift(os.environ)
                if script.is_running():
                    self._exit_handlers = script.ExitHandlers()
                return None
            with Forwarding(pid, self._stop) as forwarding:
                return pid, forwarding.wait()
        import subprocess

        environment = {**self._environment, RESULT_LOG: log.path}
        if uncapped:
            caps.lift(environment)
        command = script.without_launcher(self._command(), environment)
        process = subprocess.Popen(command, env=environment, cwd=self._directory, close_fds=False)
        with Forwarding(process.pid, self._stop):
            code = process.wait()
        if os.name == "nt":  # subprocess waits there without os.waitpid, which is where the probe listens
            self._journal.note(LineKind.REAPED, process.pid, code)
        return process.pid, 128 - code if code < 0 else as_c_int(code)

    def _can_fork(self) -> bool:
        return hasattr(os, "fork") and self._journal.meter.threads() == 1

    def _command(self) -> list[str]:
        """Empty if starting over would not lead back to this suite."""
        return [] if self._suites > 1 or self._has_server else script.command()

    def leave(self) -> NoReturn:
        """End a generation that has handed over. What a script set up before the fork is for the last to tear down."""
        self._coverage.save()
        if self._exit_handlers is None:
            sys.exit(0)
        self._exit_handlers.run()
        _exit(0)

    def _stop(self) -> None:
        self._stopping = True


def _status_of(error: BaseException) -> int:
    """Report it as the interpreter would."""
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        return int(error.code or 0)
    sys.excepthook(type(error), error, error.__traceback__)
    return 1


def _progress(log: ResultLog) -> tuple[int, ...]:
    placed = [loss for loss in log.losses if loss.test is not None]
    collectors = [loss.collector for loss in log.losses if loss.collector is not None]
    chances = sum(min(2, collectors.count(name)) for name in set(collectors))
    return len(log.results), len(log.collected), len(placed), chances


def _give_up(log: ResultLog, status: int) -> NoReturn:
    missing = log.unfinished()
    for test in missing[:20]:
        say(f"never ran: {name_of(test)}")
    if missing[20:]:
        say(f"and {len(missing) - 20} more never ran.")
    _exit(status)
