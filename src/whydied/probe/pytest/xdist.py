"""Keeps a suite alive under pytest-xdist.

xdist's own schedulers hang or drop tests after a crash in the modes that keep tests together, and have no way to
replace a healthy worker. Ours stands in for them, and asks them only which tests belong together.

On an xdist that lacks the private parts which that takes, the first worker that dies or retires ends the
generation, and the next resumes.
"""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, Protocol

import pytest

from ..protocol import KEPT_WORKERS
from ..survive.identity import name_of
from ..survive.keeper import say
from ..survive.records import Failed, Loss, Worker
from ..survive.recycling import recycles
from ..survive.result_log import ResultLog
from ..survive.victims import explanation, find_loss, is_unrecorded
from . import compat
from .assignment import Assignment
from .reports import KEY
from .scheduler import Scheduler
from .snapshots import STOPPED, SourceGuard

if TYPE_CHECKING:
    from ..journal import JournalWriter
    from .compat import Wrapper
    from .results import Results

_RETIRING = "whydied is recycling a worker"
_EXIT_PATIENCE = 30


class Generation(Protocol):
    """What the controller's plugin needs of the generation that it belongs to."""

    log: ResultLog
    options: dict[str, Any]
    results: Results

    def orders(self) -> dict[str, Any]: ...


def _await_exit(node: Any) -> None:
    try:
        compat.wait_for_exit(node, _EXIT_PATIENCE)
    except Exception:
        say(f"worker {node.gateway.id} is slow to exit, so its successor starts beside it.")


def _forgiving(send: Callable[..., None]) -> Callable[..., None]:
    """xdist's own schedulers may send tests to a worker that has just died, and take that for an internal error."""

    def send_if_alive(*args: Any, **kwargs: Any) -> None:
        with suppress(OSError):
            send(*args, **kwargs)

    return send_if_alive


class _LastReports:
    """Holds back each test's last report until its worker is done with the test.

    The worker can still die as pytest drops the fixtures' values, and a test that has been closed would count twice.
    """

    def __init__(self, on_complete: Callable[[Any], None]) -> None:
        self._on_complete = on_complete
        self._held: dict[Any, list[functools.partial[None]]] = {}

    def receive(self, name: str, handler: Callable[..., None], node: Any, **event: Any) -> None:
        deliver = functools.partial(handler, node=node, **event)
        if name == "logfinish" and node in self._held:
            self._held[node].append(deliver)
            return
        self.release(node)
        if name == "testreport" and event["rep"].when == "teardown":
            self._held[node] = [deliver]
        else:
            deliver()
        if name == "runtest_protocol_complete":
            self._on_complete(node)

    def release(self, node: Any) -> None:
        for deliver in self._held.pop(node, ()):
            deliver()

    def withdraw(self, node: Any) -> Any:
        """The report that a dead worker had sent, if any."""
        return self._held.pop(node)[0].keywords["rep"] if node in self._held else None


class ControllerPlugin:
    """The controller's plugin: it replaces workers that die or retire, and fails their victims."""

    def __init__(self, config: Any, generation: Generation) -> None:
        self._config, self._generation, self._log = config, generation, generation.log
        self._replaces_workers = compat.can_replace_workers()
        self._scheduler: Scheduler | None = None
        self._last_reports = _LastReports(on_complete=lambda node: generation.results.flush(node))
        self._idle_deaths = 0
        self._left_work = False
        if not self._replaces_workers:
            self._fall_back("this version of pytest-xdist")

    def _fall_back(self, obstacle: str) -> None:
        if self._log.is_first_mention("xdist fallback"):
            say(f"cannot replace single workers under {obstacle}, so each replacement starts pytest again.")
        if self._generation.options["keep_going"]:
            self._config.option.maxworkerrestart = "0"
            if self._replaces_workers:
                compat.limit_restarts(self._dsession, 0)
        self._replaces_workers = False

    @property
    def _dsession(self) -> Any:
        return self._config.pluginmanager.get_plugin("dsession")

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        if not all(spec.popen for spec in specs):
            raise pytest.UsageError("whydied cannot keep a suite alive on remote workers: it sees only this machine.")
        if recycles(self._generation.options) and not compat.can_stop_a_worker():
            raise pytest.UsageError("whydied needs pytest-xdist 3.6 or newer to recycle workers.")
        compat.intercept_test_events(self._dsession, self._last_reports.receive)
        os.environ[KEPT_WORKERS] = "1"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["whydied"] = self._generation.orders()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self, node: Any) -> None:
        if self._scheduler is None and hasattr(node, "sendcommand"):
            node.sendcommand = _forgiving(node.sendcommand)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_xdist_make_scheduler(self) -> Wrapper:
        theirs = yield
        scope = compat.scope_function(theirs)
        is_unknown = scope is None and not type(theirs).__module__.startswith("xdist.")
        if self._replaces_workers and is_unknown:
            self._fall_back(type(theirs).__name__)
        if not self._replaces_workers:
            return theirs
        if self._generation.options["keep_going"]:
            compat.limit_restarts(self._dsession, None)
        self._scheduler = Scheduler(self._config.option, scope, lambda: compat.active_workers(self._dsession))
        return self._scheduler

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """xdist calls this first, then has the scheduler take the worker's tests back, then clones a dead one."""
        output = getattr(node, "workeroutput", None)
        if output is None:
            self._died(node)
            return
        self._last_reports.release(node)
        if STOPPED in output:
            raise pytest.UsageError(output[STOPPED])
        if error is None and output.get("whydied") == _RETIRING:
            self._retired(node)

    def _retired(self, node: Any) -> None:
        if self._scheduler is None:
            self._left_work = True
        elif not self._dsession.shouldstop:
            _await_exit(node)  # what it holds must be free before its successor starts
            compat.start_successor(self._dsession, node)

    def _died(self, node: Any) -> None:
        log, keep_going = self._log, self._generation.options["keep_going"]
        log.refresh()
        pid = log.workers.get(node.gateway.id)
        loss = (pid and find_loss(pid)) or Loss(pid or 0)
        last_report = self._last_reports.withdraw(node)
        if last_report is not None and last_report.failed:
            log.add(Failed(getattr(last_report, KEY, last_report.nodeid), last_report.longreprtext))
        test = self._victim(node, loss, was_in_test=loss.test is not None or last_report is not None)
        log.add(loss._replace(test=test))
        log.refresh()
        if self._scheduler is None:
            self._left_work = keep_going
        elif test is None:
            is_idle = loss.collector is None and not self._scheduler.has_worked(node)
            self._idle_deaths = self._idle_deaths + 1 if is_idle else 0
            if self._idle_deaths > len(self._config.option.tx):
                compat.limit_restarts(self._dsession, 0)
        elif test not in log.to_retry() or self._config.option.dist == "each":
            self.count([self._generation.results.fail(test, explanation(loss), node)])
        elif test in log.prerequisites:  # a retry takes a generation of its own, and the rest must wait for it
            self._scheduler.drain()
            self._left_work = True

    def _victim(self, node: Any, loss: Loss, *, was_in_test: bool) -> str | None:
        """The key of the test that a dead worker takes with it."""
        started = self._log.running.get(loss.pid)
        if self._scheduler is None:
            return (started or loss.test) if was_in_test and self._generation.options["keep_going"] else None
        _await_exit(node)  # without a tracer, only its parent can learn how it ended
        # Without a journal, blame the test that it had last been given, as xdist does, or that one dies forever.
        name = self._scheduler.settle(node, has_victim=was_in_test or is_unrecorded(loss.pid))
        is_the_one_started = name and started and name_of(started) in (name, name.rpartition("@")[0])
        return started if is_the_one_started else name

    def count(self, failures: list[Any]) -> None:
        """Tell xdist of failures that no worker has seen."""
        for report in failures if self._replaces_workers else ():
            compat.count_failure(self._dsession, report)

    def left_work(self) -> bool:
        """Whether a worker left tests that only another generation can take up."""
        return self._left_work

    def stopped_to_recycle(self) -> bool:
        return self._left_work and self._dsession.shouldstop == _RETIRING

    @pytest.hookimpl(optionalhook=True, tryfirst=True, specname="pytest_testnodedown")
    def pytest_let_retire(self, node: Any) -> None:
        """A worker can leave its loop only by asking to stop, which xdist takes to mean the whole run."""
        output = getattr(node, "workeroutput", {})
        if self._scheduler is not None and output.get("shouldstop") == _RETIRING:
            output["shouldstop"] = False


class CoverageAppender:
    """Keeps a worker's pytest-cov from erasing the data on disk, which by now may be that of retired workers."""

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Wrapper:
        early_config.known_args_namespace.cov_append = True
        return (yield)


class WorkerPlugin:
    """A worker's plugin, which follows the controller's orders."""

    def __init__(self, config: Any, journal: JournalWriter) -> None:
        orders = config.workerinput["whydied"]
        log = self._log = ResultLog(orders["result_log"], journal, 0)
        log.add(Worker(config.workerinput["workerid"], journal.pid))
        self._assignment, self._wanted = Assignment(journal, log, orders), orders["tests"]
        config.pluginmanager.register(self._assignment)
        self._assignment.dictated_place = compat.running_index(config)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> Wrapper:
        result = yield
        self._assignment.identify(items, config)
        items[:] = self._assignment.choose(self._wanted, config)
        self._assignment.remind_plugins(config, logged=False)
        self._assignment.recycle(config, config.workerinput["workercount"], self._retire)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Wrapper:
        """Where no worker has been replaced, plugins see what they would under xdist alone."""
        config, log = session.config, self._log
        log.refresh()
        if session.shouldstop == _RETIRING or log.losses or len(log.workers) > config.workerinput["workercount"]:
            SourceGuard(config)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_sessionfinish")
    def pytest_leave_error_to_controller(self, session: Any) -> Wrapper:
        """xdist would take a worker that raises here for one that has died."""
        try:
            return (yield)
        except pytest.UsageError:
            if STOPPED not in session.config.workeroutput:
                raise
            return []

    def _retire(self, item: Any) -> None:
        item.config.workeroutput["whydied"] = item.session.shouldstop = _RETIRING
