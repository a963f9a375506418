"""Sets the probe up as the interpreter starts."""

from __future__ import annotations

import atexit
import os
import sys

from .imports import ImportWatcher
from .journal import JournalWriter
from .patching import around
from .plan import read_plan
from .processes import note_forks, note_kills
from .protocol import (
    CHECK_MEMORY,
    FREQUENT_GC,
    GC_ELSEWHERE,
    HOLD_EXIT,
    JOURNALS,
    PLAN_SURVIVAL,
    SCRATCH,
    START_METHOD,
    SWITCH_OFTEN,
    UNTRACED,
    WATCH,
    WRITES,
    LineKind,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, Callable


def start() -> None:
    journal = JournalWriter(os.environ[JOURNALS])
    if HOLD_EXIT in os.environ:
        from .hold_exit import hold_exit

        atexit.register(hold_exit, journal)  # the first to be registered runs last
    atexit.register(journal.close_session)

    plan = read_plan()
    self_capture, scratch = None, os.environ[SCRATCH]
    if os.environ.get(UNTRACED):
        from .untraced import SelfCapture

        self_capture = SelfCapture(journal, scratch)
    keeper = None
    if PLAN_SURVIVAL in plan:
        from .survive.keeper import Keeper

        keeper = Keeper(journal, plan[PLAN_SURVIVAL])
    if hasattr(os, "register_at_fork"):
        note_forks(journal)
        note_kills(journal)

    if SWITCH_OFTEN in os.environ:
        sys.setswitchinterval(1e-6)
    if GC_ELSEWHERE in os.environ or FREQUENT_GC in os.environ:
        from .provoke.garbage import CollectorThread, FrequentCollector

        journal.watchers.append(CollectorThread() if GC_ELSEWHERE in os.environ else FrequentCollector())

    def choose_start_method(context: ModuleType) -> None:
        if method := os.environ.get(START_METHOD):
            context._default_context._default_context = context._concrete_contexts[method]

    def watch_pytest(config: ModuleType) -> None:
        from .pytest.hooks import install

        install(config, journal, self_capture, plan, keeper)
        if keeper is not None:
            from .survive.script import follow_pytest_main

            follow_pytest_main(config, keeper.call_runner)

    def watch_unittest(unittest: ModuleType) -> None:
        from .unittest.hooks import install

        install(unittest, journal, plan, keeper)

    def watch_doctest(doctest: ModuleType) -> None:
        from .unittest.hooks import install_doctest

        install_doctest(doctest, journal)

    def watch_ipython(compilerop: ModuleType) -> None:
        from .cells import note_cells

        note_cells(compilerop, scratch)

    def note_signal(send: Callable[..., None], child: Any, /, *args: Any, **kwargs: Any) -> None:
        journal.note(LineKind.SIGNALLED, child.pid)
        send(child, *args, **kwargs)

    ImportWatcher(
        {
            "_pytest.config": watch_pytest,
            "unittest": watch_unittest,
            "doctest": watch_doctest,
            "IPython.core.compilerop": watch_ipython,
            "coverage.inorout": _hide_from_coverage,
            "multiprocessing.context": choose_start_method,
            "subprocess": lambda module: around(module.Popen, "send_signal", note_signal),
            "multiprocessing.popen_fork": lambda module: around(module.Popen, "_send_signal", note_signal),
        }
    )
    if WRITES in os.environ:
        from .writes import note_writes

        note_writes()
    if WATCH in os.environ:
        from .watch.start import start_watching

        start_watching(journal)
    if CHECK_MEMORY in os.environ:
        from .memory import MemoryChecker

        MemoryChecker(journal)


def _hide_from_coverage(inorout: ModuleType) -> None:
    """Where no source is named, coverage.py would count the probe's files among the project's."""
    ours = os.path.join(os.path.realpath(os.path.dirname(__file__)), "")

    def why_not_traced(check: Callable[..., Any], rules: Any, filename: str, /, *args: Any, **kwargs: Any) -> Any:
        return "is part of whydied" if filename.startswith(ours) else check(rules, filename, *args, **kwargs)

    around(inorout.InOrOut, "check_include_omit_etc", why_not_traced)
