"""One generation of a unittest runner. It works with any runner that runs a `TestSuite` in its own process."""

from __future__ import annotations

import io
import sys
import traceback
import unittest
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator

from ..patching import around
from ..survive.checks import is_check
from ..survive.identity import name_of
from ..survive.keeper import Keeper, refuse, say
from ..survive.records import CheckedBy, Collected, Failed, FixtureEntries, FixtureWorked, HandedOver, Result
from ..survive.recycling import Recycler
from ..survive.victims import (
    Inside,
    death_of,
    explanation,
    fixture_explanation,
    lost_checks,
    settle_retry,
    summary_notes,
    with_failures,
)
from .cases import case_id, cases_of, class_name

if TYPE_CHECKING:
    from ..journal import JournalWriter
    from ..survive.result_log import ResultLog

__unittest = True  # unittest leaves the frames of such a module out of tracebacks

_LISTS = {
    "errors": "addError",
    "failures": "addFailure",
    "expectedFailures": "addExpectedFailure",
    "unexpectedSuccesses": "addUnexpectedSuccess",
    "skipped": "addSkip",
}
_MISSING = "This test was loaded by one process and not by the next, so it never ran."


class ProcessDied(Exception):
    """The failure of a test whose process died."""

    __module__ = "whydied"


class EarlierProcess(Exception):
    """Carries a traceback that another process wrote."""

    __module__ = "whydied"


class _StandIn(unittest.TestCase):
    """Stands for a test, or a fixture, that this process does not have."""

    def __init__(self, name: str, title: str = "", summary: str | None = None, error: Exception | None = None) -> None:
        super().__init__()
        self._name, self._title, self._summary, self._error = name, title or name, summary, error

    def runTest(self) -> None:
        if self._error is not None:
            raise self._error

    def id(self) -> str:
        return self._name

    def __str__(self) -> str:
        return self._title

    def shortDescription(self) -> str | None:
        return self._summary


def _names_of(owner: Any) -> list[Any]:
    """What a `_StandIn` needs to stand for a test, a subtest or a fixture."""
    try:
        return [case_id(owner), str(owner), owner.shortDescription()]
    except Exception:  # a suite may hold any callable
        return [case_id(owner)]


class _WatchedPart:
    """Surrounds a subtest or a phase. Before Python 3.11, a result hears of their failures only when the test ends."""

    def __init__(self, inner: Any, outcome: Any, owner: Any, on_failure: Callable[[str], None]) -> None:
        self._inner, self._outcome, self._owner, self._on_failure = inner, outcome, owner, on_failure

    def __enter__(self) -> Any:
        return self._inner.__enter__()

    def __exit__(self, kind: Any, error: Any, trace: Any) -> Any:
        if error is not None and _is_failure(error, self._outcome):
            with suppress(Exception):  # the test may have mocked what formats it
                self._on_failure(f"{self._owner}\n{''.join(traceback.format_exception(kind, error, trace))}")
        return self._inner.__exit__(kind, error, trace)


def _is_failure(error: BaseException, outcome: Any) -> bool:
    harmless = (unittest.SkipTest, KeyboardInterrupt, unittest.case._ShouldStop)  # type: ignore[attr-defined]
    return not (isinstance(error, harmless) or outcome.expecting_failure)


def keep(journal: JournalWriter, keeper: Keeper) -> UnittestGeneration | None:
    if keeper.options["serial"]:
        refuse("--serial needs pytest's marks, and this runner is unittest.")
    log = keeper.enter()
    return None if log is None else UnittestGeneration(journal, log, keeper)


class UnittestGeneration:
    """Follows each suite that the runner runs, and leaves out of it what earlier generations have done."""

    def __init__(self, journal: JournalWriter, log: ResultLog, keeper: Keeper) -> None:
        self._journal, self._log, self._keeper = journal, log, keeper
        self._broken = log.broken_collectors()
        self._in_collector, self._in_fixture = Inside(journal, "collector"), Inside(journal, "fixture")
        self._suites = 0
        self._retired = False
        self._result: Any = None
        self._todo: dict[int, list[str]] = {}
        """The keys of the tests that have not begun, by the identity of their case: equal cases may differ."""
        self._current: tuple[str, Any] | None = None
        """The key and the case that have begun, and have no result yet."""
        self._cases: dict[str, Any] = {}
        """The current suite's, by key."""
        self._set_up: set[str] = set()
        around(unittest.case._Outcome, "testPartExecutor", self._watch_part)  # type: ignore[attr-defined]

    def load(self, name: str, load: Callable[[], Any], *, as_suite: bool) -> Any:
        """Import one module of tests, unless that has ended an earlier process."""
        if loss := self._broken.get(self._journal.mask(name)):
            error = ProcessDied(explanation(loss))
            if not as_suite:
                raise error  # the loader turns it into a test that fails
            return unittest.TestSuite([_StandIn(name, error=error)])
        with self._in_collector(name):
            return load()

    def run_suite(self, suite: Any, result: Any, run: Callable[[], Any]) -> Any:
        log, cases = self._log, list(cases_of(suite))
        number, self._suites = self._suites, self._suites + 1
        keys = log.identify([case_id(case) for case in cases], number)
        if number not in log.collected:
            log.add(Collected(number, keys, [], [], []))
            log.refresh()
        by_key = self._cases = dict(zip(keys, cases))
        tests = log.collected.get(number, keys)
        self._result, self._lengths = result, self._measure(result)
        self._repeat(set(tests), by_key)
        todo = set(self._settle(tests, by_key))
        is_retry = bool(log.victims.keys() & todo)
        if len(todo) < len(keys):
            _prune(suite, (key in todo for key in keys))
        self._todo = {}
        for key in filter(todo.__contains__, keys):
            self._todo.setdefault(id(by_key[key]), []).append(key)
        self._recycler = Recycler(self._journal, log, self._keeper.options)
        try:
            returned = run()
            log.refresh()
            left = log.unfinished(tests) if self._retired or (is_retry and not result.shouldStop) else []
            self._record_fixtures(left)
            log.refresh()
            hands_over = self._retired or bool(left and log.unfinished(tests))
            if not hands_over:
                self._conclude(set(tests))
        finally:
            self._result, self._cases = None, {}
        if hands_over:
            log.add(HandedOver())
            self._journal.close_session()
            self._keeper.leave()
        return returned

    def _conclude(self, tests: set[str]) -> None:
        """Add the verdicts of teardowns that came too early, or saw too little."""
        log = self._log
        reported = {owner[0] for entries in self._fixture_entries(early=False) for _, owner, _ in entries}
        for entries in self._fixture_entries(early=True):
            self._add([entry for entry in entries if entry[1][0] not in reported])
            reported.update(owner[0] for _, owner, _ in entries)
        for text in lost_checks(log) if tests.intersection(log.passed_on_retry) else ():
            self._add([["died", ["a teardown"], text]])
        for text in summary_notes(log):
            say(text)

    def _fixture_entries(self, *, early: bool) -> list[list[Any]]:
        return [
            each.entries
            for each in self._log.all(FixtureEntries)
            if (each.suite, each.is_early) == (self._suites, early)
        ]

    def _settle(self, tests: list[str], by_key: dict[str, Any]) -> list[str]:
        """Fail the tests that cannot run, and return those that this generation is to run."""
        log, fixtures = self._log, self._log.broken_fixtures()
        victims = [test for test in log.victims if test in tests]
        retried = [test for test in log.to_retry() if test in victims and test in by_key][:1]
        for test in victims:
            if test not in retried:
                self._fail(test, by_key, with_failures(log, test, death_of(log, test)))
        todo = []
        for test in log.unfinished(tests):
            losses = [fixtures[name] for name in self._fixtures_of(by_key.get(test)) if name in fixtures]
            if test not in by_key or losses:
                self._fail(test, by_key, fixture_explanation(losses[0]) if losses else _MISSING)
            else:
                todo.append(test)
        log.refresh()
        return retried or todo

    def _fixtures_of(self, case: Any) -> list[str]:
        return [self._journal.mask(name) for name in (type(case).__module__, class_name(case))]

    def set_up(self, name: str, set_up: Callable[[], Any]) -> Any:
        """The fixtures of a module or a class, which are asked for before every test."""
        if name in self._set_up:
            return set_up()
        self._set_up.add(name)
        with self._in_fixture(name):
            return set_up()

    def before_case(self, case: Any) -> None:
        """Before its module and class are set up, and again before it runs."""
        if self._result is None or (self._current is not None and self._current[1] is case):
            return
        self._record_fixtures()
        keys = self._todo.pop(id(case), None) or [case_id(case)]
        if keys[1:]:
            self._todo[id(case)] = keys[1:]
        self._current = keys[0], case
        self._log.add_start(self._journal.pid, keys[0])
        for name in _checks_of(case) if self._keeper.options["retry"] else ():
            self._log.add(CheckedBy(str(self._suites), name, keys[0]))

    def _watch_part(self, original: Callable[..., Any], outcome: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        part = original(outcome, owner, *args, **kwargs)
        if self._current is None or getattr(self._current[1], "_outcome", None) is not outcome:
            return part
        test = self._current[0]
        return _WatchedPart(part, outcome, owner, lambda text: self._log.add(Failed(test, text)))

    def after_case(self, case: Any, outcome: str) -> None:
        result, log = self._result, self._log
        if result is None or self._current is None:
            return
        (test, _), self._current = self._current, None
        if test in log.victims and (failure := settle_retry(log, test, death_of(log, test), outcome)):
            result.addFailure(case, (ProcessDied, ProcessDied(failure), None))
        log.add(Result(test, self._gains()))
        for name in log.shaky_fixtures.keys() & self._fixtures_of(case):
            log.add(FixtureWorked(name))
        has_more = self._todo and not result.shouldStop
        if has_more and self._recycler.wanted and self._recycler.should_retire(lambda: self._open_checks(case)):
            self._retired = result.shouldStop = True  # the suite then tears its class and module down

    def _open_checks(self, case: Any) -> list[str]:
        following = self._cases[next(iter(self._todo.values()))[0]]
        return [name for name in _checks_of(case) if name in _checks_of(following)]

    def _record_fixtures(self, left: Iterable[str] = ()) -> None:
        """What became of classes and modules since the last test, and any test that their set-up kept from running.

        Those that the tests in `left` need will be torn down again, so an error of theirs is held back.
        """
        if entries := self._gains():
            cases = [self._cases[test] for test in left if test in self._cases]
            early = {f"tearDownClass ({class_name(case)})" for case in cases}
            early |= {f"tearDownModule ({type(case).__module__})" for case in cases}
            self._log.add(FixtureEntries(self._suites, [each for each in entries if each[1][0] not in early], False))
            self._log.add(FixtureEntries(self._suites, [each for each in entries if each[1][0] in early], True))
        if self._current is not None:
            (test, _), self._current = self._current, None
            self._log.add(Result(test, None))

    def _measure(self, result: Any) -> dict[str, int]:
        return {name: len(getattr(result, name, ())) for name in _LISTS}

    def _gains(self) -> list[tuple[str, list[Any], str]]:
        """Each new entry of the result: its list, the names of its test, subtest or fixture, and its text."""
        entries = []
        for name, length in self._lengths.items():
            for entry in getattr(self._result, name, [])[length:]:
                owner, text = entry if isinstance(entry, tuple) else (entry, "")
                entries.append((name, _names_of(owner), text))
        self._lengths = self._measure(self._result)
        return entries

    def _fail(self, test: str, by_key: dict[str, Any], text: str) -> None:
        case = by_key.get(test) or _StandIn(name_of(test))
        self._result.startTest(case)
        self._result.addFailure(case, (ProcessDied, ProcessDied(text), None))
        self._result.stopTest(case)
        self._lengths = self._measure(self._result)
        self._log.add(Result(test, [("died", _names_of(case), text)]))

    def _repeat(self, tests: set[str], by_key: dict[str, Any]) -> None:
        result = self._result
        with _quiet(result):
            for test, entries in self._log.results:
                if test in tests and entries is not None:
                    case = by_key.get(test) or _StandIn(name_of(test))
                    result.startTest(case)
                    if not entries:
                        result.addSuccess(case)
                    self._add(entries, case)
                    result.stopTest(case)
            for entries in self._fixture_entries(early=False):
                self._add(entries)
            for loss in self._log.losses if self._suites == 1 else ():
                if loss.test is loss.collector is None:  # as in tearDownClass
                    self._add([["died", ["between tests"], explanation(loss)]])
        self._lengths = self._measure(result)

    def _add(self, entries: list[list[Any]], case: Any = None) -> None:
        for name, owner, text in entries:
            error = ProcessDied(text) if name == "died" else EarlierProcess(f"\n{text}")
            details = {"skipped": [text], "unexpectedSuccesses": []}.get(name, [(type(error), error, None)])
            add = getattr(self._result, _LISTS.get(name, "addFailure"))
            add(case if case is not None and owner[0] == case_id(case) else _StandIn(*owner), *details)


def _checks_of(case: Any) -> list[str]:
    """The names of its class and its module, if their teardowns check what the tests did."""
    module = type(case).__module__
    teardowns = {
        class_name(case): getattr(type(case), "tearDownClass", None),
        module: getattr(sys.modules.get(module), "tearDownModule", None),
    }
    return [name for name, teardown in teardowns.items() if is_check(teardown)]


def _prune(suite: Any, wanted: Iterator[bool]) -> list[Any]:
    """Leave only the wanted cases, each in its own suite, whose `run` may set something up. Returns what is left."""
    left = []
    for each in suite:
        if hasattr(each, "__iter__"):
            inner = _prune(each, wanted)
            left += [each] if inner and hasattr(each, "_tests") else inner
        elif each is not None and next(wanted):
            left.append(each)
    if hasattr(suite, "_tests"):
        suite._tests = left
    return left


@contextmanager
def _quiet(result: Any) -> Iterator[None]:
    decorator = getattr(result, "stream", None)
    if not hasattr(decorator, "stream"):
        yield
        return
    stream, decorator.stream = decorator.stream, io.StringIO()  # type: ignore[union-attr]
    try:
        yield
    finally:
        decorator.stream = stream  # type: ignore[union-attr]
