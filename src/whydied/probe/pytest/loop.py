"""Makes pytest run its tests again and again in one process. Only the first round, and a new failure, are reported."""

from __future__ import annotations

import os
import shutil

from ..provoke.rounds import Rounds
from .compat import filter_hooks, has_raised, temporary_folder, will_rerun, wrapper
from .options import ONE_PROCESS, override

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..journal import JournalWriter
    from .compat import Wrapper

_REPORTING = {"pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish"}


class LoopPlugin:
    """Lets pytest run the first round in its own way, and then runs the others."""

    def __init__(self, journal: JournalWriter, seconds: float) -> None:
        self._journal, self._seconds = journal, seconds
        self._failed: set[str] = set()
        self._resets: dict[Any, Callable[[], None]] = {}
        """For each test of the first round."""
        self._is_quiet = False

    @wrapper
    def pytest_cmdline_main(self, config: Any) -> Wrapper:
        override(config, ONE_PROCESS)
        return (yield)

    @wrapper
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        if item not in self._resets:
            self._resets[item] = will_rerun(item)
        return (yield)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._failed.add(report.nodeid)

    @wrapper
    def pytest_runtestloop(self, session: Any) -> Wrapper:
        self._rounds = Rounds(self._journal, self._seconds)
        result = yield
        if not has_raised(result) and self._resets:
            self._is_quiet = True
            filter_hooks(session.config, self._lets_through)
            try:
                self._repeat(session)
            finally:
                self._is_quiet = False
                self._rounds.finish()
        return result

    def _repeat(self, session: Any) -> None:
        items = [item for item in session.items if item in self._resets]
        kept = stale = _temporary_paths(session.config)
        while self._rounds.begin_another():
            for item, following in zip(items, [*items[1:], None]):
                is_last = self._rounds.is_over()  # with no next item, pytest tears every fixture down
                self._resets[item]()
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=None if is_last else following)
                if is_last or not self._is_quiet:
                    return
            # These would fill the disk. The latest stay for one more round, so that pytest numbers the next ones anew.
            for path in stale - kept:
                shutil.rmtree(path, ignore_errors=True)
            stale = _temporary_paths(session.config)

    def _lets_through(self, hook: str, arguments: dict[str, Any]) -> bool:
        if self._is_quiet and hook == "pytest_runtest_logreport":
            report = arguments["report"]
            if report.failed and report.nodeid not in self._failed:
                self._is_quiet = False
                self._rounds.fail(report.nodeid)
        return not (self._is_quiet and (hook in _REPORTING or hook == "pytest_warning_recorded"))


def _temporary_paths(config: Any) -> set[str]:
    folder = temporary_folder(config)
    return {os.path.join(folder, name) for name in os.listdir(folder)} if folder and os.path.isdir(folder) else set()
