"""Keeps the verdicts of shared fixtures' teardowns what they are in one process, which tears each down once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import pytest

from ..survive.checks import ends_in_a_check, is_check
from ..survive.records import CheckedBy, EarlyError, ScopeEnded
from .compat import tear_down_to, xunit_teardowns

if TYPE_CHECKING:
    from ..survive.result_log import ResultLog
    from .compat import Wrapper

_RUNNERS = ("_pytest.", "pluggy.", __name__.rpartition(".")[0])
_MOST_SHOWN = 3


class Checks:
    """A plugin that knows which fixtures are up whose teardown checks what the tests did."""

    def __init__(self, log: ResultLog, running: Callable[[], str | None], *, records: bool) -> None:
        """`running` gives the key of the current test. With `records`, the log is told the tests of each check."""
        self._log, self._running, self._records = log, running, records
        self._live: dict[Any, tuple[str, str]] = {}

    def names(self) -> list[str]:
        return [name for _, name in self._live.values()]

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        function, value = fixturedef.func, (yield)
        if fixturedef.scope != "function":
            checks = [each.__name__ for each in xunit_teardowns(fixturedef, request.node) if is_check(each)]
            if checks or ends_in_a_check(function):
                self._live[fixturedef] = request.node.nodeid, request.node.name if checks else fixturedef.argname
                self._record([self._live[fixturedef]])
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._live.pop(fixturedef, None)

    def pytest_runtest_logstart(self) -> None:
        self._record(list(self._live.values()))

    def _record(self, checks: list[tuple[str, str]]) -> None:
        for scope, name in checks if self._records else ():
            self._log.add(CheckedBy(scope, name, self._running()))


class EarlyErrors:
    """A plugin that holds back the error of a teardown that recycling brought forward, until its scope really ends.

    Else each process would report it again, and an xfail mark could swallow it.
    """

    def __init__(self, log: ResultLog) -> None:
        self._log, self._held = log, held_errors(log)

    def tear_down_everything(self, item: Any) -> None:
        parents = item.listchain()[:-1]
        while parents:
            scope = parents.pop()
            try:
                tear_down_to(item.session, parents)
            except (KeyboardInterrupt, SystemExit, pytest.exit.Exception):
                raise
            except BaseException:
                trace = _own_part(pytest.ExceptionInfo.from_current())
                self._log.add(EarlyError(scope.nodeid, f"A teardown failed in a process that was recycled:\n{trace}"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> Wrapper:
        try:
            result = yield
        except BaseException:
            for text in self._take_due(item, nextitem):
                item.add_report_section("teardown", "error", text)
            raise
        if due := self._take_due(item, nextitem):
            pytest.fail("\n\n".join(due), pytrace=False)
        return result

    def _take_due(self, item: Any, nextitem: Any) -> list[str]:
        if not self._held:
            return []
        staying = nextitem.listchain() if nextitem is not None else []
        ended = [node.nodeid for node in item.listchain() if node not in staying and node.nodeid in self._held]
        if ended:
            self._log.refresh()  # another worker may have reported them
            self._held = held_errors(self._log)
        for scope in ended:
            self._log.add(ScopeEnded(scope))
        return [text for scope in ended for text in self._held.pop(scope, ())]


def _own_part(error: Any) -> str:
    own = error.traceback.filter(lambda entry: not entry.frame.f_globals.get("__name__", "").startswith(_RUNNERS))
    error.traceback = type(error.traceback)(own) or error.traceback
    return str(error.getrepr(style="short"))


def held_errors(log: ResultLog) -> dict[str, list[str]]:
    """The errors that no test has reported, by the id of their class, module or session."""
    released = {ended.scope for ended in log.all(ScopeEnded)}
    held: dict[str, dict[str, None]] = {}
    for scope, text in log.all(EarlyError):
        if scope not in released:
            held.setdefault(scope, {})[text] = None
    return {scope: list(texts)[:_MOST_SHOWN] for scope, texts in held.items()}
