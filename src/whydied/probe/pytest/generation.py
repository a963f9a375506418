"""One generation of pytest: it takes over from the last, works through its lane, and hands over or closes."""

from __future__ import annotations

import io
import os
import time
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Iterator

import pytest

from ..survive.keeper import Keeper, refuse
from ..survive.records import Began, HandedOver, SummaryOnly
from ..survive.recycling import recycles
from ..survive.victims import death_of, explanation, summary_notes
from .assignment import Assignment, check_expression
from .compat import backdate, cache_writers, is_in_mid_line, items_of, set_terminal_file, terminal_file
from .options import ONE_PROCESS, override, seeds_of
from .results import Results
from .snapshots import SourceGuard, rewriting_option, spare_snapshots
from .status import SessionStatus

if TYPE_CHECKING:
    from ..journal import JournalWriter
    from ..survive.result_log import ResultLog
    from .compat import Wrapper
    from .xdist import ControllerPlugin

_MISSING = (
    "This test was collected, but no process ran it. Its id or its parameters may differ from one process to the next, "
    "or a plugin may have passed over it."
)
_NOT_RETRIED = "It was not retried: a new process did not collect it with the same parameters, or passed over it."

_CONTINUING = {"cov_append": True, "log_file_mode": "a", "cacheclear": False, "continue_on_collection_errors": True}


class PytestGeneration:
    """The plugin of the process that holds pytest's summary: the only one, or the xdist controller."""

    def __init__(self, journal: JournalWriter, log: ResultLog, keeper: Keeper) -> None:
        self._journal, self.log, self._keeper, self.options = journal, log, keeper, keeper.options
        self._lane = log.lane()
        self._is_first = not (log.losses or log.collected)
        self._controller: ControllerPlugin | None = None
        self._status = SessionStatus(log)
        self._guard: SourceGuard | None = None
        self._cut_short = self._hands_over = False

    def orders(self) -> dict[str, Any]:
        """For whichever process runs the tests."""
        log = self.log
        return {
            "result_log": log.path,
            "options": self.options,
            "tests": self._lane.tests,
            "collectors": {name: explanation(loss) for name, loss in log.broken_collectors().items()},
        }

    def _overrides(self) -> dict[str, Any]:
        if self._is_first:
            return {}
        seeds = {name: seed for began in self.log.all(Began) for name, seed in began.seeds}
        alone = ONE_PROCESS if self._lane.name != "main" else {}
        return {**seeds, **alone, **_CONTINUING}

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Wrapper:
        known = vars(early_config.known_args_namespace)  # pytest-cov acts on these
        known.update({name: value for name, value in self._overrides().items() if name in known})
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Wrapper:
        is_spread = self.options["keep_going"] or self.options["serial"] or recycles(self.options)
        if is_spread and (reason := rewriting_option(config)):
            self._journal.close_session()
            refuse(reason)
        override(config, self._overrides())
        if not self._is_first and os.path.isdir(getattr(config.option, "basetemp", None) or ""):  # pytest empties it
            config.option.basetemp = os.path.join(config.option.basetemp, f"whydied-{self._journal.pid}")
        if hasattr(config.option, "numprocesses") and (config.option.numprocesses or config.option.tx):
            from .xdist import ControllerPlugin

            self._controller = ControllerPlugin(config, self)
            config.pluginmanager.register(self._controller)
        try:
            status = yield
        except (Exception, SystemExit) as error:
            if self._hands_over:
                self._status.pass_on_error(error)
            raise
        finally:
            if self._guard is not None:
                self._guard.stop()
        if self._hands_over:
            self._status.pass_on(status)
            self._keeper.leave()
        return self._status.combined(status)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self, session: Any) -> Wrapper:
        config = session.config
        self._terminal = _Terminal(config)
        check_expression(self.options["serial"], config)
        if self._is_first:
            self.log.add(Began(time.time(), seeds_of(config)))
        else:
            self._terminal.mute()
        self.results = Results(config, self.log)
        config.pluginmanager.register(self.results)  # late, so that it sees each report before JUnit's plugin does
        self._assignment = None
        if not config.pluginmanager.has_plugin("dsession"):
            self._controller = None
            self._assignment = Assignment(self._journal, self.log, self.orders())
            config.pluginmanager.register(self._assignment)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        """Innermost, so that pytest-cov sees an ordinary end and saves its data."""
        if session.config.option.collectonly:
            self._terminal.unmute()
            return (yield)
        everything = items_of(session)
        if self._assignment is not None:
            self._assignment.identify(everything, session.config)
            self.results.items = self._assignment.items
            session.items = self._assignment.choose(self._lane.tests, session.config)
            self._assignment.recycle(session.config, 1, self._retire)
        if not self._is_first:
            self._take_over(session, everything)
        try:
            result = yield
        except (session.Failed, KeyboardInterrupt):  # the reasons that pytest and xdist have to stop are such
            if self._controller is None or not self._controller.stopped_to_recycle():
                self._fail_victims(retries_too=True)
                raise
            result = True
        finally:
            session.items = everything
        self._conclude(session.config)
        return result

    def _retire(self, item: Any) -> None:
        assert self._assignment is not None
        del item.session.items[self._assignment.place + 1 :]  # pytest's loop is walking this list
        self._cut_short = True

    def _take_over(self, session: Any, items: list[Any]) -> None:
        log, results = self.log, self.results
        session.testscollected = len(log.collected.get(0, items))
        for began in log.all(Began)[:1]:
            backdate(session.config, began.time)
        failures = results.repeat()
        self._terminal.unmute()
        failures += self._fail_victims(retries_too=False)
        if log.all(SummaryOnly):
            session.shouldfail = session.shouldfail or "the test process died; whydied's --keep-going runs the rest"
        if session.shouldfail or session.shouldstop:
            self._fail_victims(retries_too=True)
            raise session.Failed(session.shouldfail) if session.shouldfail else session.Interrupted(session.shouldstop)
        if self._assignment is not None:
            self._assignment.remind_plugins(session.config, logged=True)
        if self._lane.name == "retry" and self._lane.tests:
            results.retried = self._lane.tests[0], death_of(log, self._lane.tests[0])
        if self._controller is not None:
            self._controller.count(failures)

    def _fail_victims(self, *, retries_too: bool) -> list[Any]:
        log = self.log
        log.refresh()
        spared = [] if retries_too else log.to_retry()
        return [self.results.fail(test, death_of(log, test)) for test in list(log.victims) if test not in spared]

    def _conclude(self, config: Any) -> None:
        log = self.log
        self.results.flush()
        self.results.retried = None
        if not log.is_writable():
            if self._cut_short or self.options["serial"]:
                pytest.exit("whydied cannot write to the temporary folder, so the suite cannot go on.", 1)
            return
        workers_left_work = self._controller is not None and self._controller.left_work()
        if not (self._cut_short or workers_left_work):
            for test in self._missing():
                self.results.fail(test, f"{death_of(log, test)}\n\n{_NOT_RETRIED}" if test in log.victims else _MISSING)
            log.refresh()
        if log.lane().tests or log.victims or workers_left_work:
            self._hands_over = True
            log.add(HandedOver())
            for plugin in cache_writers(config):  # the next generation must collect the same under --lf, --nf or --sw
                config.pluginmanager.unregister(plugin)
            self._terminal.end_line()
            self._terminal.mute()

    def _missing(self) -> list[str]:
        log, lane = self.log, self._lane
        if lane.name == "retry":
            return [test for test in lane.tests or () if test in log.victims]
        left = log.unfinished(log.collected.get(0, ()))
        return [test for test in left if (test in log.serial) == (lane.name == "serial")]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_internalerror(self) -> Wrapper:
        if hasattr(self, "_terminal"):
            self._terminal.unmute()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_guard_sources(self, session: Any) -> Wrapper:
        if self._hands_over or self.log.losses or not self._is_first:
            self._guard = SourceGuard(session.config)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> Wrapper:
        """Innermost, so that it sees what the project's hooks write, and not the summary."""
        self._status.of_tests(exitstatus, hands_over=self._hands_over)
        if not self._hands_over:
            self._terminal.unmute()
        if self._assignment is not None and (self._hands_over or not self._is_first):
            spare_snapshots(session.config, self._assignment.not_run())
        with self._terminal.record_muted(self._status.output):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_terminal_summary")
    def pytest_record_summary(self) -> Wrapper:
        """A plugin that sets the status may say why only here."""
        with self._terminal.record_muted(self._status.output):
            return (yield)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._hands_over:
            return
        for text in summary_notes(self.log):
            terminalreporter.line(f"whydied: {text}", yellow=True)
        for line in self._status.lines():
            terminalreporter.line(line, red=True)


class _Terminal:
    """Mutes pytest while it prints what another generation has printed or will, so that all read as one session."""

    def __init__(self, config: Any) -> None:
        self._reporter = config.pluginmanager.get_plugin("terminalreporter")
        self._real_file: Any = None
        """Set while it is muted."""

    def mute(self) -> None:
        if self._real_file is None and (file := terminal_file(self._reporter)) is not None:
            self._real_file = file
            set_terminal_file(self._reporter, io.StringIO())

    def unmute(self) -> None:
        if self._real_file is not None:
            self.end_line()
            self._reporter.currentfspath = None
            set_terminal_file(self._reporter, self._real_file)
            self._real_file = None

    @contextmanager
    def record_muted(self, output: list[str]) -> Iterator[None]:
        """Add to `output` whatever it hides meanwhile."""
        before = len(self._hidden())
        try:
            yield
        finally:
            output.append(self._hidden()[before:])

    def _hidden(self) -> str:
        return "" if self._real_file is None else str(terminal_file(self._reporter).getvalue())

    def end_line(self) -> None:
        if self._reporter is not None and is_in_mid_line(self._reporter):
            self._reporter.line("")
            self._reporter.flush()
