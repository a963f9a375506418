"""One generation of a unittest runner. It works with any runner that runs a `TestSuite` in its own process."""

from __future__ import annotations

import io
import unittest
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Callable, Iterator

from ..unittest_hooks import case_id, cases_of, class_name
from .keeper import Keeper, refuse, say
from .recycling import Recycler
from .remains import explanation, fixture_explanation, skipped_on_retry

if TYPE_CHECKING:
    from ..journal import Journal
    from .logbook import Logbook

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
    __module__ = "whydied"


class EarlierProcess(Exception):
    """Carries a traceback that another process wrote."""

    __module__ = "whydied"


class _Absent(unittest.TestCase):
    """Stands for a test, or a fixture, that this process does not have."""

    def __init__(self, name: str, error: Exception | None = None) -> None:
        super().__init__()
        self._name, self._error = name, error

    def runTest(self) -> None:
        if self._error is not None:
            raise self._error

    def id(self) -> str:
        return self._name

    __str__ = id


def keep(journal: Journal, keeper: Keeper) -> Generation | None:
    if keeper.options["serial"]:
        refuse("--serial needs pytest's marks, and this runner is unittest.")
    logbook = keeper.enter()
    return None if logbook is None else Generation(journal, logbook, keeper)


class Generation:
    def __init__(self, journal: Journal, logbook: Logbook, keeper: Keeper) -> None:
        self._journal, self._logbook, self._keeper = journal, logbook, keeper
        self._broken = logbook.broken_collectors()
        self._suites = 0
        self._retired = False
        self._result: Any = None
        self._left = 0
        self._set_up: set[str] = set()

    def load(self, name: str, load: Callable[[], Any], *, as_suite: bool) -> Any:
        """Import one module of tests, unless that has ended an earlier process."""
        if name in self._broken:
            error = ProcessDied(explanation(self._broken[name]))
            if not as_suite:
                raise error  # the loader turns it into a test that fails
            return unittest.TestSuite([_Absent(name, error)])
        self._journal.note("inside", "collector", name)
        try:
            return load()
        finally:
            self._journal.note("inside", "collector", None)

    def run_suite(self, suite: Any, result: Any, run: Callable[[], Any]) -> Any:
        logbook, cases = self._logbook, list(cases_of(suite))
        number, self._suites = self._suites, self._suites + 1
        logbook.add("collected", number, [logbook.key(case_id(case)) for case in cases], [])
        logbook.refresh()
        by_key = {logbook.key(case_id(case)): case for case in cases}
        tests = logbook.collected.get(number, list(by_key))
        self._result, self._lengths = result, self._measure(result)
        self._repeat(set(tests), by_key)
        todo = self._settle(tests, by_key)
        is_retry = bool(logbook.victims.keys() & set(tests))
        if todo != cases:
            suite._tests = todo
        self._recycler, self._left = Recycler(self._journal, self._keeper.options), len(todo)
        try:
            returned = run()
        except KeyboardInterrupt:
            logbook.add("interrupted")
            raise
        finally:
            self._result = None
        if self._retired or (is_retry and logbook.unfinished(tests) and not result.shouldStop):
            self._record(result, "")
            logbook.add("handover")
            self._journal.close_session()
            self._keeper.leave()
        return returned

    def _settle(self, tests: list[str], by_key: dict[str, Any]) -> list[Any]:
        """Fail the tests that cannot run, and return the cases that this generation is to run."""
        logbook, fixtures = self._logbook, self._logbook.broken_fixtures()
        victims = [test for test in logbook.victims if test in tests]
        retried = [test for test in victims if logbook.may_retry(test) and test in by_key][:1]
        for test in victims:
            if test not in retried:
                self._fail(by_key.get(test) or _Absent(test), explanation(logbook.victims[test][0]))
        cases = []
        for test in logbook.unfinished(tests):
            case = by_key.get(test)
            loss = fixtures.get(type(case).__module__) or fixtures.get(class_name(case))
            if test not in by_key or loss:
                self._fail(by_key.get(test) or _Absent(test), fixture_explanation(loss) if loss else _MISSING)
            else:
                cases.append(by_key[test])
        logbook.refresh()
        return [by_key[test] for test in retried] or cases

    def set_up(self, name: str, set_up: Callable[[], Any]) -> Any:
        """The fixtures of a module or a class, which are asked for before every test."""
        if name in self._set_up:
            return set_up()
        self._set_up.add(name)
        self._journal.note("inside", "fixture", name)
        try:
            return set_up()
        finally:
            self._journal.note("inside", "fixture", None)

    def after_case(self, case: Any, outcome: str) -> None:
        result = self._result
        if result is None:
            return
        test = self._logbook.key(case_id(case))
        if test in self._logbook.victims and outcome == "skipped":
            error = ProcessDied(skipped_on_retry(explanation(self._logbook.victims[test][0])))
            result.addFailure(case, (ProcessDied, error, None))
        self._record(result, test)
        for name in self._logbook.shaky_fixtures.keys() & {type(case).__module__, class_name(case)}:
            self._logbook.add("works", name)
        if test in self._logbook.victims and outcome == "passed":
            say(f"{test} is a victim that passed on retry")
        self._left -= 1
        if self._left > 0 and self._recycler.wanted and not result.shouldStop and self._recycler.should_retire():
            self._retired = result.shouldStop = True  # the suite then tears its class and module down

    def _measure(self, result: Any) -> dict[str, int]:
        return {name: len(getattr(result, name, ())) for name in _LISTS}

    def _record(self, result: Any, test: str) -> None:
        """With whatever the result has gained: subtests, and the errors of class and module teardowns, too."""
        entries = []
        for name, length in self._lengths.items():
            for entry in getattr(result, name, [])[length:]:
                owner, text = entry if isinstance(entry, tuple) else (entry, "")
                if not case_id(owner).startswith("setUp"):  # the next generation will meet that one itself
                    entries.append((name, case_id(owner), text))
        self._lengths = self._measure(result)
        if test:
            self._logbook.add("result", test, entries)
        elif entries:
            self._logbook.add("teardown", entries)

    def _fail(self, case: Any, text: str) -> None:
        self._result.startTest(case)
        self._result.addFailure(case, (ProcessDied, ProcessDied(text), None))
        self._result.stopTest(case)
        self._lengths = self._measure(self._result)
        self._logbook.add("result", self._logbook.key(case_id(case)), [("died", case_id(case), text)])

    def _repeat(self, tests: set[str], by_key: dict[str, Any]) -> None:
        result = self._result
        with _quiet(result):
            for test, entries in self._logbook.results:
                if test in tests:
                    case = by_key.get(test) or _Absent(test)
                    result.startTest(case)
                    if not any(owner.startswith(test) for _, owner, _ in entries):
                        result.addSuccess(case)
                    self._add(entries, by_key)
                    result.stopTest(case)
            for (entries,) in self._logbook.notes.pop("teardown", ()):
                self._add(entries, by_key)
            for loss in self._logbook.losses if self._suites == 1 else ():
                if loss.test is loss.collector is None:  # as in tearDownClass
                    self._add([["died", "between tests", explanation(loss)]], by_key)
        self._lengths = self._measure(result)

    def _add(self, entries: list[list[str]], by_key: dict[str, Any]) -> None:
        for name, owner, text in entries:
            error = ProcessDied(text) if name == "died" else EarlierProcess(f"\n{text}")
            details = {"skipped": [text], "unexpectedSuccesses": []}.get(name, [(type(error), error, None)])
            getattr(self._result, _LISTS.get(name, "addFailure"))(by_key.get(owner) or _Absent(owner), *details)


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
