"""Journals a pytest session.

The plugin is added to each plugin manager as it is made. PYTEST_PLUGINS would be simpler, but a pytest that
inherits the variable and cannot import us, as under `python -I`, refuses to start.
"""

from __future__ import annotations

import os
import sys

from .. import caps
from ..journal import BRIEF
from ..protocol import (
    FORK_FOLDER,
    KEPT_WORKERS,
    NO_SUMMARY,
    PARALLEL_THREADS,
    PLAN_LOOP,
    PLAN_REPLAY,
    UNTIL_DEATH,
    LineKind,
)
from .compat import (
    captured_stderr,
    fixture_info,
    has_raised,
    hook,
    is_subtest,
    is_worker_process,
    leave_out_summary,
    log_handler,
    shared_fixtures,
    wrapper,
)
from .lost_output import LostOutput
from .options import seeds_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from ..journal import JournalWriter
    from ..survive.keeper import Keeper
    from ..untraced import SelfCapture
    from .compat import Wrapper


def install(
    config: ModuleType,
    journal: JournalWriter,
    self_capture: SelfCapture | None,
    plan: dict[str, Any],
    keeper: Keeper | None,
) -> None:
    construct = config.PytestPluginManager.__init__

    def construct_with_probe(manager: Any, *args: Any, **kwargs: Any) -> None:
        construct(manager, *args, **kwargs)
        # A session inside a session, as pytester makes, is part of the outer test.
        if journal.in_session or journal.test is not None:
            return
        if keeper is not None and journal.leads():
            _keep_alive(manager, journal, keeper)
        if os.environ.pop(KEPT_WORKERS, None):
            from .xdist import CoverageAppender

            manager.register(CoverageAppender())
        manager.register(JournalPlugin(journal, self_capture), "whydied-probe")
        for make_plugin in journal.plugins:
            manager.register(make_plugin())
        if PARALLEL_THREADS in os.environ and (journal.leads() or is_worker_process()):
            from .parallel import ParallelPlugin

            manager.register(ParallelPlugin(int(os.environ[PARALLEL_THREADS])))
        if PLAN_LOOP in plan and journal.leads():
            from .loop import LoopPlugin

            manager.register(LoopPlugin(journal, plan[PLAN_LOOP]))
        if PLAN_REPLAY in plan and journal.leads():
            from .replay import ReplayPlugin

            if folder := os.environ.pop(FORK_FOLDER, None):
                from .fork_server import ForkServer

                manager.register(ForkServer(journal, folder))
            manager.register(ReplayPlugin(journal, plan[PLAN_REPLAY]), "whydied-replay")

    config.PytestPluginManager.__init__ = construct_with_probe


def _keep_alive(manager: Any, journal: JournalWriter, keeper: Keeper) -> None:
    from ..survive.keeper import refuse
    from .compat import has_new_wrappers

    if not has_new_wrappers():
        refuse("keeping a suite alive needs pluggy 1.2 or newer.")
    from .generation import PytestGeneration

    if (log := keeper.enter()) is not None:
        manager.register(PytestGeneration(journal, log, keeper), "whydied-generation")


class JournalPlugin:
    """Writes each step of the session, and of each test, to the journal."""

    def __init__(self, journal: JournalWriter, self_capture: SelfCapture | None) -> None:
        self._journal = journal
        self._self_capture = self_capture
        self._lost_output = LostOutput(journal)
        self._outcome = "passed"
        self._item: Any = None
        self._shared: list[str] = []
        self._is_worker = False

    @hook(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> None:
        self._journal.secrets.learn({}, map(str, args))  # a worker's own command line has none of them
        is_worker = self._is_worker = is_worker_process()
        self._journal.act_as("pytest", os.environ.get("PYTEST_XDIST_WORKER") if is_worker else None)
        self._journal.open_session()
        self._journal.enter(b"startup")
        self._lost_output.follow_warnings()
        early_config.add_cleanup(self._finish)
        if self._self_capture and getattr(early_config.known_args_namespace, "capture", None) == "fd":
            self._self_capture.name_capture_file()

    @hook(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        if UNTIL_DEATH in os.environ and self._journal.leads():
            config.option.maxworkerrestart = "0"

    @hook(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        manager = config.pluginmanager
        plugins = [(manager.get_name(plugin), dist.project_name) for plugin, dist in manager.list_plugin_distinfo()]
        paths = config.option.file_or_dir or ()
        self._journal.note(LineKind.INVOCATION, config.rootpath, paths, seeds_of(config), plugins)
        if (handler := log_handler(config)) is not None:
            self._lost_output.follow_logs(handler)
        if capture := getattr(sys.modules.get("pytestqt.logging"), "_QtMessageCapture", None):
            self._lost_output.follow_qt(capture)
        if "whydied" in getattr(config, "workerinput", ()):
            from .xdist import WorkerPlugin

            manager.register(WorkerPlugin(config, self._journal))
        if self._self_capture:
            self._self_capture.take_faulthandler(echo=manager.has_plugin("faulthandler"))

    @hook(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        if caps.current() and specs:
            caps.divide(len(specs))

    @wrapper
    def pytest_collection(self) -> Wrapper:
        self._journal.enter(b"collection")
        result = yield
        if not has_raised(result):
            self._journal.enter(b"between-tests")
            self._journal.measure()
        return result

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:  # the exception comes last
            self._journal.note(
                LineKind.UNCOLLECTED, report.nodeid, self._journal.secrets.mask_message(str(report.longrepr))[-BRIEF:]
            )
        self._journal.measure()

    @wrapper
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Wrapper:
        journal = self._journal
        if fixture_info(item) is not fixture_info(self._item):
            self._shared = shared_fixtures(fixture_info(item))
        self._outcome, self._item = "passed", item
        journal.share_fixtures(self._shared)
        journal.begin_test(item.nodeid)
        result = yield
        if not has_raised(result):  # else the end of the session closes the test
            journal.end_test(self._outcome, next_follows=nextitem is not None and not self._is_worker)
            if journal.meter.grew and journal.rounds is None:
                parameters = getattr(getattr(item, "callspec", None), "params", ())
                journal.note(LineKind.FIXTURES, [n for n in getattr(item, "fixturenames", ()) if n not in parameters])
        return result

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if excinfo.type is KeyboardInterrupt:  # pytest's own reasons for stopping are subclasses
            self._journal.note(LineKind.INTERRUPTED)
            if self._self_capture and self._journal.test is not None:
                self._self_capture.save_interrupted_words(captured_stderr(self._item))

    def pytest_enter_pdb(self) -> None:
        self._journal.note(LineKind.DEBUGGER, True)

    def pytest_leave_pdb(self) -> None:
        self._journal.note(LineKind.DEBUGGER, False)

    @hook(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        # In a child that pytest-forked made there is no test: it stays in the parent's journal.
        if self._journal.test is not None:
            self._journal.enter(b"call")
        if self._self_capture and {"capfd", "capfdbinary"} & set(getattr(item, "fixturenames", ())):
            self._self_capture.name_capture_file()

    @hook(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if self._journal.test is not None:
            self._journal.enter(b"teardown")

    def pytest_runtest_logreport(self, report: Any) -> None:
        outcome = report.outcome
        if outcome == "passed" or self._journal.test is None:
            return
        if outcome == "rerun":  # pytest-rerunfailures starts the test again
            self._outcome = "passed"
            self._journal.enter(b"setup")
        elif outcome == "failed":
            self._outcome = "failed"
            crash = getattr(report.longrepr, "reprcrash", None)
            message = str(crash.message if crash else report.longrepr)
            self._journal.note(LineKind.FAILURE, self._journal.secrets.mask_message(message)[:BRIEF])
        elif self._outcome == "passed" and not is_subtest(report):
            self._outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"

    @wrapper
    def pytest_sessionfinish(self, session: Any) -> Wrapper:
        # From here on, an exit is the project's own choice: some call os._exit to skip a slow shutdown.
        self._journal.close_session()
        if NO_SUMMARY in os.environ and self._journal.leads():
            leave_out_summary(session.config)
        return (yield)

    def _finish(self) -> None:
        if self._journal.in_session:
            self._journal.close_session()
        if self._self_capture:  # pytest has just turned faulthandler off
            self._self_capture.take_faulthandler(echo=False)
