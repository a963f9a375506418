"""One generation of pytest: it takes over from the last, works through its lane, and hands over or closes."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

import pytest

from ..pytest_hooks import seeds_of
from ..pytest_replay import ONE_PROCESS, override
from .pytest_results import REVIVED, Results
from .pytest_shift import Shift, check_expression
from .pytest_terminal import Curtain, backdate
from .remains import explanation, fixture_explanation

if TYPE_CHECKING:
    from ..journal import Journal
    from ..pytest_hooks import Wrapper
    from .keeper import Keeper
    from .logbook import Logbook
    from .xdist import Controller

_MISSING = (
    "This test was collected, but no process ran it. Its id may differ from one process to the next, "
    "or a plugin may have passed over it."
)

_CONTINUING = {"cov_append": True, "log_file_mode": "a", "cacheclear": False, "continue_on_collection_errors": True}


class Generation:
    def __init__(self, journal: Journal, logbook: Logbook, keeper: Keeper) -> None:
        self._journal, self.logbook, self._keeper, self.options = journal, logbook, keeper, keeper.options
        self._lane = logbook.lane()
        self._is_first = not (logbook.losses or logbook.collected)
        self._controller: Controller | None = None
        self._cut_short = self._hands_over = False

    def orders(self) -> dict[str, Any]:
        """For whichever process runs the tests."""
        logbook = self.logbook
        return {
            "logbook": logbook.path,
            "options": self.options,
            "tests": self._lane.tests,
            "has_losses": bool(logbook.losses),
            "collectors": {name: explanation(loss) for name, loss in logbook.broken_collectors().items()},
            "fixtures": {name: fixture_explanation(loss) for name, loss in logbook.broken_fixtures().items()},
        }

    def _overrides(self) -> dict[str, Any]:
        if self._is_first:
            return {}
        seeds = {name: seed for _, pairs in self.logbook.notes.get("began", ()) for name, seed in pairs}
        alone = ONE_PROCESS if self._lane.name != "main" else {}
        return {**seeds, **alone, **_CONTINUING}

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Wrapper:
        known = vars(early_config.known_args_namespace)  # pytest-cov acts on these
        known.update({name: value for name, value in self._overrides().items() if name in known})
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Wrapper:
        override(config, self._overrides())
        if not self._is_first and os.path.isdir(getattr(config.option, "basetemp", None) or ""):  # pytest empties it
            config.option.basetemp = os.path.join(config.option.basetemp, f"whydied-{self._journal.pid}")
        self.results = Results(config, self.logbook)
        if hasattr(config.option, "numprocesses") and (config.option.numprocesses or config.option.tx):
            from .xdist import Controller

            self._controller = Controller(config, self)
            config.pluginmanager.register(self._controller)
        status = yield
        if self._hands_over:
            self._keeper.leave()
        return status

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self, session: Any) -> Wrapper:
        config = session.config
        self._curtain = Curtain(config)
        check_expression(self.options["serial"], config)
        if self._is_first:
            self.logbook.add("began", time.time(), seeds_of(config))
        else:
            self._curtain.close()
        config.pluginmanager.register(self.results)  # late, so that it sees each report before JUnit's plugin does
        self._shift = None
        if not config.pluginmanager.has_plugin("dsession"):
            self._controller = None
            self._shift = Shift(self._journal, self.logbook, self.orders())
            config.pluginmanager.register(self._shift)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        """Innermost, so that pytest-cov sees an ordinary end and saves its data."""
        if session.config.option.collectonly:
            self._curtain.open()
            return (yield)
        everything = session.items
        if self._shift is not None:
            session.items = self._shift.choose(everything, session.config)
            self._shift.recycle(session.config, 1, self._retire)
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
        self._conclude()
        return result

    def _retire(self, item: Any) -> None:
        items = item.session.items
        del items[items.index(item) + 1 :]  # pytest's loop is walking this list
        self._cut_short = True

    def _take_over(self, session: Any, items: list[Any]) -> None:
        logbook, results = self.logbook, self.results
        results.items = {logbook.key(item.nodeid): item for item in items}
        session.testscollected = len(logbook.collected.get(0, items))
        for began, _ in logbook.notes.get("began", ())[:1]:
            backdate(session.config, began)
        failures = results.repeat()
        self._curtain.open()
        if self._lane.name == "retry" and self._lane.tests:
            results.retrying = explanation(logbook.victims[self._lane.tests[0]][0])
        retrying, results.retrying = results.retrying, None
        failures += self._fail_victims(retries_too=False)
        if "last" in logbook.notes:
            session.shouldfail = session.shouldfail or "the test process died; whydied's --keep-going runs the rest"
        if session.shouldfail:
            self._fail_victims(retries_too=True)
            raise session.Failed(session.shouldfail)
        results.retrying = retrying
        if self._controller is not None:
            self._controller.count(failures)

    def _fail_victims(self, *, retries_too: bool) -> list[Any]:
        logbook = self.logbook
        logbook.refresh()
        doomed = [test for test in logbook.victims if retries_too or not logbook.may_retry(test)]
        return [self.results.fail(test, explanation(logbook.victims[test][0])) for test in doomed]

    def _conclude(self) -> None:
        logbook = self.logbook
        self.results.flush()
        self.results.retrying = None
        if not logbook.is_writable():
            if self._cut_short or self.options["serial"]:
                pytest.exit("whydied cannot write to the temporary folder, so the suite cannot go on.", 1)
            return
        if not (self._cut_short or (self._controller is not None and self._controller.left_work())):
            for test in self._missing():
                self.results.fail(test, _MISSING)
            logbook.refresh()
        if logbook.lane().tests or logbook.victims or (self._controller is not None and self._controller.left_work()):
            self._hands_over = True
            logbook.add("handover")
            self._curtain.end_line()
            self._curtain.close()

    def _missing(self) -> list[str]:
        logbook, lane = self.logbook, self._lane
        if lane.name == "retry":
            return [test for test in lane.tests or () if test in logbook.victims]
        left = logbook.unfinished(logbook.collected.get(0, ()))
        return [test for test in left if (test in logbook.serial) == (lane.name == "serial")]

    def pytest_keyboard_interrupt(self) -> None:
        self.logbook.add("interrupted")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_internalerror(self) -> Wrapper:
        if hasattr(self, "_curtain"):
            self._curtain.open()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if not self._hands_over:
            self._curtain.open()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for test in self.logbook.revived:
            terminalreporter.line(f"whydied: {test} is {REVIVED}", yellow=True)
