"""The part of keeping a suite alive that falls to a process that collects and runs tests: a generation or a worker."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING, Any, Callable

import pytest

from ..plan import without_group
from .recycling import Recycler

if TYPE_CHECKING:
    from ..journal import Journal
    from ..pytest_hooks import Wrapper
    from .logbook import Logbook


class Shift:
    def __init__(self, journal: Journal, logbook: Logbook, orders: dict[str, Any]) -> None:
        """`orders` holds the options, the tests to run if they are known, and what is broken, with explanations."""
        self._journal, self._logbook, self._orders = journal, logbook, orders
        self._collector: str | None = None

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_make_collect_report")
    def pytest_follow_collector(self, collector: Any) -> Wrapper:
        outer, self._collector = self._collector, collector.nodeid
        self._journal.note("inside", "collector", self._collector)
        try:
            return (yield)
        finally:
            self._collector = outer
            self._journal.note("inside", "collector", outer)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        text = self._orders["collectors"].get(self._journal.mask(collector.nodeid))
        return text and pytest.CollectReport(collector.nodeid, "failed", text, [])

    def choose(self, items: list[Any], config: Any) -> list[Any]:
        """The items that this process is to run."""
        key = self._logbook.key
        if self._orders["tests"] is None:
            serial = {key(item.nodeid) for item in _marked(items, self._orders["options"]["serial"], config)}
            self._logbook.add("collected", 0, [key(item.nodeid) for item in items], sorted(serial))
            chosen = [item for item in items if key(item.nodeid) not in serial] if serial else list(items)
        else:
            by_key = {key(item.nodeid): item for item in items}
            chosen = [by_key[test] for test in self._orders["tests"] if test in by_key]
        self._watch_fixtures(config)
        return chosen

    def _watch_fixtures(self, config: Any) -> None:
        """The hook costs time for every parameter of every test, so it waits until it has a use."""
        if self._orders["options"]["keep_going"] and self._orders["has_losses"]:
            config.pluginmanager.register(_Fixtures(self._journal, self._logbook, self._orders["fixtures"]))

    def recycle(self, config: Any, sharers: int, retire: Callable[[Any], None]) -> None:
        recycler = Recycler(self._journal, self._orders["options"], sharers)
        if recycler.wanted:
            config.pluginmanager.register(_Retirement(recycler, retire))


class _Fixtures:
    """A fixture that many tests share must not cost a process for each of them."""

    def __init__(self, journal: Journal, logbook: Logbook, broken: dict[str, str]) -> None:
        self._journal, self._logbook, self._broken = journal, logbook, broken

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        name = f"{request.node.nodeid}::{fixturedef.argname}".lstrip(":")
        if hasattr(request, "param"):
            name += f"[{request.param_index}]"
        function, text = fixturedef.func, self._broken.get(self._journal.mask(name))
        if text is not None:  # pytest then caches the failure as it would any other
            fixturedef.func = lambda *_, **__: pytest.fail(text, pytrace=False)
        self._journal.note("inside", "fixture", name)
        try:
            value = yield
            if self._journal.mask(name) in self._logbook.shaky_fixtures:
                self._logbook.add("works", name)
            return value
        finally:
            fixturedef.func = function
            self._journal.note("inside", "fixture", None)


class _Retirement:
    def __init__(self, recycler: Recycler, retire: Callable[[Any], None]) -> None:
        self._recycler, self._retire = recycler, retire

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        """Still inside the test, so that the wider fixtures' errors and output are reported."""
        if nextitem is not None and self._recycler.should_retire():
            self._retire(item)
            item.session._setupstate.teardown_exact(None)


def _marked(items: list[Any], expression: str | None, config: Any) -> list[Any]:
    """Those that `-m expression` would select, or that it names as an id."""
    if not expression:
        return []
    if "::" in expression:
        return [item for item in items if f"{without_group(item.nodeid)}[".startswith(f"{expression}[")]
    from _pytest.mark import deselect_by_mark

    class Stand:
        option = types.SimpleNamespace(markexpr=expression)
        hook = types.SimpleNamespace(pytest_deselected=lambda items: None)

        def __getattr__(self, name: str) -> Any:
            return getattr(config, name)

    selected = list(items)
    try:
        deselect_by_mark(selected, Stand())  # type: ignore[arg-type]
    except pytest.UsageError as error:
        raise pytest.UsageError(str(error).replace("'-m'", "--serial")) from None
    return selected


def check_expression(expression: str | None, config: Any) -> None:
    _marked([], expression, config)
