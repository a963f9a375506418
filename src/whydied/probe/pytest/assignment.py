"""The part of keeping a suite alive that falls to a process that collects and runs tests: a generation or a worker."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Callable

import pytest

from ..survive.identity import is_displaced, name_of
from ..survive.parameters import Describer, Parameters
from ..survive.records import Collected, FixtureWorked
from ..survive.recycling import Recycler
from ..survive.victims import Inside, fixture_explanation
from .compat import id_without_group, rename_case, selected_by_marks
from .dependencies import may_be_prerequisite, with_dependents
from .plugin_state import remind_plugins
from .reports import KEY
from .teardowns import Checks, EarlyErrors

if TYPE_CHECKING:
    from ..journal import JournalWriter
    from ..survive.result_log import ResultLog
    from .compat import Wrapper

_ENDS_IN_A_NUMBER = re.compile(r"\d(-|$)")
"""One of the parts of an id, as when pytest has no better name for a value, or has two of one name."""


class Assignment:
    """The tests that fall to this process: a plugin that picks them, and says which is running."""

    def __init__(self, journal: JournalWriter, log: ResultLog, orders: dict[str, Any]) -> None:
        """`orders` holds the options and the explanations of broken collectors."""
        self._journal, self._log, self._orders = journal, log, orders
        self._in_collector = Inside(journal, "collector")
        self.items: dict[str, Any] = {}
        """All that were collected, by key."""
        self._unfit: set[str] = set()
        """The keys of those that must not run."""
        self._chosen: list[str] = []
        self._places: dict[int, list[int]] = {}
        """Where each item stands among the chosen. A plugin may list one item twice."""
        self.place = -1
        """That of the test that began last."""
        self.dictated_place: Callable[[], int] | None = None
        """For a process that does not run its tests in order."""
        self._running: tuple[str, str] | None = None

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_make_collect_report")
    def pytest_follow_collector(self, collector: Any) -> Wrapper:
        with self._in_collector(collector.nodeid):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        text = self._orders["collectors"].get(self._journal.mask(collector.nodeid))
        return text and pytest.CollectReport(collector.nodeid, "failed", text, [])

    def identify(self, items: list[Any], config: Any) -> None:
        """Give each item its key."""
        log = self._log
        names, values = [id_without_group(item) for item in items], _parameters(items)
        self.items = dict(zip(log.identify(names, values=values), items))
        if 0 not in log.collected:
            retried = self.items if self._orders["options"]["retry"] else {}
            prerequisites = [key for key, item in retried.items() if may_be_prerequisite(item)]
            log.add(Collected(0, list(self.items), self._serial(config), prerequisites, values))
            self.items = dict(zip(log.identify(names, values=values), items))  # another worker may have been quicker
        self._follow_first_collection(names, values)

    def choose(self, wanted: list[str] | None, config: Any) -> list[Any]:
        """The items that this process is to run. `wanted` is None until the first collection."""
        left_out = self._unfit.union(self._serial(config) if wanted is None else ())
        self._chosen = [
            key for key in (self.items if wanted is None else wanted) if key in self.items and key not in left_out
        ]
        for place, key in enumerate(self._chosen):
            self._places.setdefault(id(self.items[key]), []).append(place)
        if self._orders["options"]["keep_going"]:
            config.pluginmanager.register(_SharedFixtures(self._journal, self._log))
        return [self.items[key] for key in self._chosen]

    def _serial(self, config: Any) -> list[str]:
        items = list(self.items.values())
        marked = set(map(id, with_dependents(_marked(items, self._orders["options"]["serial"], config), items)))
        return [key for key, item in self.items.items() if id(item) in marked]

    def _follow_first_collection(self, names: list[str], values: list[Parameters | None]) -> None:
        """Make each id stand for the values that it first had."""
        first_names = set(map(name_of, self._log.parameters))
        for (key, item), name, value in zip(self.items.items(), names, values):
            first, is_renamed = self._log.parameters.get(key), name != name_of(key)
            is_same = (
                first is None or value is None or first.whole == value.whole or not (value.is_numbered or is_renamed)
            )
            if is_displaced(key) or (key in self._log.victims and not is_same):  # a pass would prove nothing
                self._unfit.add(key)
            elif is_renamed and value is not None and (is_same or name in first_names):
                rename_case(item, name_of(key))

    def not_run(self) -> list[Any]:
        """The items that a process which runs its tests in order has left to others."""
        own = set(self._chosen[: self.place + 1])
        return [item for key, item in self.items.items() if key not in own]

    def remind_plugins(self, config: Any, *, logged: bool) -> None:
        self._log.refresh()
        remind_plugins(config, self._log, self.items, logged=logged)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        places, test = self._places.get(id(item)), item.nodeid
        if places:
            expected = self.dictated_place() if self.dictated_place else self.place + 1
            self.place = expected if expected in places else places[0]
            test = self._chosen[self.place]
        self._log.add_start(self._journal.pid, test)
        self._running = (item.nodeid, test) if test != item.nodeid else None
        try:
            return (yield)
        finally:
            self._running = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._running is not None and report.nodeid == self._running[0]:
            setattr(report, KEY, self._running[1])

    def recycle(self, config: Any, sharers: int, retire: Callable[[Any], None]) -> None:
        recycler = Recycler(self._journal, self._log, self._orders["options"], sharers)
        retries = bool(self._orders["options"]["retry"])
        checks = Checks(self._log, lambda: self._chosen[self.place] if self._chosen else None, records=retries)
        if recycler.wanted or retries:
            config.pluginmanager.register(checks)
        if recycler.wanted:
            errors = EarlyErrors(self._log)
            config.pluginmanager.register(errors)
            config.pluginmanager.register(_Retirement(recycler, retire, checks, errors))


class _SharedFixtures:
    """A fixture that many tests share must not cost a process for each of them."""

    def __init__(self, journal: JournalWriter, log: ResultLog) -> None:
        self._journal, self._log, self._broken = journal, log, log.broken_fixtures()
        self._in_fixture = Inside(journal, "fixture")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        name = f"{request.node.nodeid}::{fixturedef.argname}".lstrip(":")
        name = self._journal.mask(f"{name}[{request.param_index}]" if hasattr(request, "param") else name)
        function = fixturedef.func
        if name in self._broken:  # pytest then caches the failure as it would any other
            text = fixture_explanation(self._broken[name])
            fixturedef.func = lambda *_, **__: pytest.fail(text, pytrace=False)
        try:
            with self._in_fixture(name):
                value = yield
        finally:
            fixturedef.func = function
        if name in self._log.shaky_fixtures:
            self._log.add(FixtureWorked(name))
        return value


class _Retirement:
    """Ends the process's assignment early when the recycler says so."""

    def __init__(self, recycler: Recycler, retire: Callable[[Any], None], checks: Checks, errors: EarlyErrors) -> None:
        self._recycler, self._retire, self._checks, self._errors = recycler, retire, checks, errors

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        """Still inside the test, so that the wider fixtures' output is reported."""
        if nextitem is not None and self._recycler.should_retire(self._checks.names):
            self._retire(item)
            self._errors.tear_down_everything(item)


def _parameters(items: list[Any]) -> list[Parameters | None]:
    describe, cases = Describer().describe, (getattr(item, "callspec", None) for item in items)
    return [
        case and describe(case.params.values(), is_numbered=bool(_ENDS_IN_A_NUMBER.search(case.id))) for case in cases
    ]


def _marked(items: list[Any], expression: str | None, config: Any) -> list[Any]:
    """The items that `-m expression` would select, or that it names as an id."""
    if not expression:
        return []
    if "::" in expression:
        return [item for item in items if f"{id_without_group(item)}[".startswith(f"{expression}[")]
    try:
        return selected_by_marks(expression, items, config)
    except pytest.UsageError as error:
        raise pytest.UsageError(str(error).replace("'-m'", "--serial")) from None


def check_expression(expression: str | None, config: Any) -> None:
    _marked([], expression, config)
