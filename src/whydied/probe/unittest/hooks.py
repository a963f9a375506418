"""Journals unittest and doctest, under whichever runner drives them."""

from __future__ import annotations

import functools
import os

from ..journal import BRIEF
from ..patching import around
from ..plan import select
from ..protocol import PARALLEL_THREADS, PLAN_LOOP, PLAN_REPLAY, LineKind
from .cases import case_id, cases_of, class_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, Callable

    from ..journal import JournalWriter
    from ..survive.keeper import Keeper
    from .generation import UnittestGeneration

__unittest = True  # unittest and pytest leave the frames of such a module out of tracebacks

_OUTCOMES = (
    ("errors", "failed"),
    ("failures", "failed"),
    ("unexpectedSuccesses", "failed"),
    ("expectedFailures", "xfailed"),
    ("skipped", "skipped"),
)
_PHASES = (("_callTestMethod", b"call"), ("_callTearDown", b"teardown"))


def install(unittest: ModuleType, journal: JournalWriter, plan: dict[str, Any], keeper: Keeper | None) -> None:
    hooks = UnittestHooks(journal, plan, keeper, unittest.SkipTest)
    around(unittest.TestLoader, "discover", hooks.load)
    around(unittest.TestLoader, "loadTestsFromName", hooks.load)
    if keeper is not None:
        around(unittest.TestLoader, "loadTestsFromName", hooks.load_named)
        around(unittest.TestLoader, "_get_module_from_name", hooks.import_module)
        around(unittest.TestSuite, "_handleClassSetUp", hooks.set_up_class)
    around(unittest.TestSuite, "run", hooks.run_suite)
    around(unittest.TestSuite, "_handleModuleFixture", hooks.set_up_fixtures)
    around(unittest.TestSuite, "_addClassOrModuleLevelException", hooks.note_fixture_error)
    around(unittest.TestCase, "run", hooks.run_case)


class UnittestHooks:
    """Journals unittest's loader, suites and cases. Each hook steps aside under pytest, and inside a test."""

    def __init__(self, journal: JournalWriter, plan: dict[str, Any], keeper: Keeper | None, skip: type) -> None:
        self._journal, self._keeper = journal, keeper
        self._generation: UnittestGeneration | None = None
        self._wanted: list[str] | None = plan.get(PLAN_REPLAY, {}).get("tests")
        self._loop: float | None = plan.get(PLAN_LOOP)
        self._threads = int(os.environ.get(PARALLEL_THREADS, 1))
        self._case: Any = None
        self._followed: set[type] = set()
        self._skip = skip
        self._awaited: Any = None
        """The case whose module and class are being set up, until it runs."""
        self._skipped_by: dict[str, bool] = {}
        """For each class or module fixture that raised, by unittest's name for it, whether that was to skip."""

    def _ours(self) -> bool:
        return self._journal.runner != "pytest" and self._case is None

    def _begin(self) -> None:
        """A keeper's chance is before the first test module is imported."""
        keeper, self._keeper = self._keeper, None
        if keeper is not None and self._journal.leads():
            from .generation import keep

            self._generation = keep(self._journal, keeper)
        self._journal.act_as("unittest")
        self._journal.open_session()

    def _kept(self) -> UnittestGeneration | None:
        return self._generation if self._generation and self._ours() and self._journal.leads() else None

    def load_named(self, original: Callable[..., Any], loader: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._ours() and not self._journal.in_session:
            return self.load(self.load_named, original, loader, name, *args, **kwargs)
        load = functools.partial(original, loader, name, *args, **kwargs)
        return kept.load(name, load, as_suite=True) if (kept := self._kept()) else load()

    def import_module(self, original: Callable[..., Any], loader: Any, name: str) -> Any:
        load = functools.partial(original, loader, name)
        return kept.load(name, load, as_suite=False) if (kept := self._kept()) else load()

    def set_up_class(self, original: Callable[..., Any], suite: Any, case: Any, result: Any) -> Any:
        set_up = functools.partial(original, suite, case, result)
        return kept.set_up(class_name(case), set_up) if (kept := self._kept()) else set_up()

    def load(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._ours() or self._journal.in_session:
            return original(*args, **kwargs)
        self._begin()
        self._journal.enter(b"collection")
        try:
            return original(*args, **kwargs)
        finally:
            self._journal.close_session(b"between-tests")
            self._journal.measure()

    def run_suite(self, original: Callable[..., Any], suite: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._ours() or self._journal.in_session:
            return original(suite, *args, **kwargs)
        self._begin()
        self._journal.enter(b"between-tests")
        self._journal.measure()
        result = args[0] if args else kwargs["result"]
        if self._wanted is not None and self._journal.leads():
            suite._tests = select(((case_id(case), case) for case in cases_of(suite)), self._wanted, self._journal)
            result.failfast = False
        run = functools.partial(original, suite, *args, **kwargs)
        try:
            if self._loop and self._journal.leads():
                from .loop import run_in_loop

                seconds, self._loop = self._loop, None
                return run_in_loop(suite, result, run, self._end_round, self._journal, seconds)
            return kept.run_suite(suite, result, run) if (kept := self._kept()) else run()
        finally:
            self._end_round()
            self._journal.close_session()

    def _end_round(self) -> None:
        self._end_if_skipped()
        self._journal.end_test("failed")

    def set_up_fixtures(self, original: Callable[..., Any], suite: Any, case: Any, result: Any) -> Any:
        """setUpModule and setUpClass count as the setup of the first test that needs them."""
        if kept := self._kept():
            kept.before_case(case)
        if self._ours():
            self._end_if_skipped()
            self._awaited = case
            self._journal.begin_test(case_id(case))
        if kept:
            return kept.set_up(type(case).__module__, functools.partial(original, suite, case, result))
        return original(suite, case, result)

    def note_fixture_error(
        self, original: Callable[..., Any], suite: Any, result: Any, error: Any, name: str, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._ours():
            self._skipped_by[name] = isinstance(error, self._skip)
        return original(suite, result, error, name, *args, **kwargs)

    def _end_if_skipped(self) -> None:
        """A test that its class or module kept from running counts as failed, unless they asked to skip it."""
        case, self._awaited = self._awaited, None
        if case is not None:
            fixtures = (f"setUpModule ({type(case).__module__})", f"setUpClass ({class_name(case)})")
            if any(map(self._skipped_by.get, fixtures)):
                self._journal.end_test("skipped")

    def run_case(self, original: Callable[..., Any], case: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._ours():
            return original(case, *args, **kwargs)
        journal, self._awaited = self._journal, None
        journal.act_as("unittest")
        self._follow_phases(type(case))
        if kept := self._kept():
            kept.before_case(case)
        if journal.test != case_id(case):
            journal.begin_test(case_id(case))
        result = args[0] if args else kwargs.get("result")
        before = _counts(result)
        outcome, self._case = "failed", case
        try:
            returned = original(case, *args, **kwargs)
            result = returned if result is None else result
            after = _counts(result)
            outcome = next((o for (_, o), a, b in zip(_OUTCOMES, after, before) if a > b), "passed")
            if outcome == "skipped" and all(map(_is_of_subtest, result.skipped[before[-1] :])):
                outcome = "passed"
            if outcome == "failed" and (failure := _last_failure(result, before, after)):
                journal.note(LineKind.FAILURE, journal.secrets.mask_message(failure)[:BRIEF])
            return returned
        finally:
            self._case = None
            if kept := self._kept():
                kept.after_case(case, outcome)
            journal.end_test(outcome)

    def _follow_phases(self, kind: type) -> None:
        """Patched at first use, so that pytest's tracebacks keep their depth."""
        for base in kind.__mro__:
            if base not in self._followed and base.__module__.startswith("unittest."):
                self._followed.add(base)
                for name, phase in _PHASES:
                    if name in vars(base):
                        around(base, name, functools.partial(self._in_phase, phase))

    def _in_phase(self, phase: bytes, original: Callable[..., Any], case: Any, /, *args: Any) -> Any:
        if case is self._case and self._journal.test is not None:
            self._journal.enter(phase)
            if phase == b"call" and self._threads > 1 and self._journal.leads():
                from ..provoke.parallel import can_share, run_together

                if can_share(args[0]):
                    return run_together(self._threads, lambda _: original(case, *args))
        return original(case, *args)


def _counts(result: Any) -> list[int]:
    lists = [getattr(result, name, None) for name, _ in _OUTCOMES]
    return [len(items) if isinstance(items, list) else 0 for items in lists]


def _is_of_subtest(entry: Any) -> bool:
    return isinstance(entry, tuple) and type(entry[0]).__name__ == "_SubTest"


def _last_failure(result: Any, before: list[int], after: list[int]) -> str | None:
    """The exception, from the traceback that the result has gained."""
    for (name, _), length, now in zip(_OUTCOMES[:2], before, after):
        entry = getattr(result, name)[-1] if now > length else None
        if isinstance(entry, tuple) and entry and isinstance(entry[-1], str):
            lines = entry[-1].rpartition('\n  File "')[2].splitlines()[1:]
            return "\n".join(line for line in lines if not line.startswith("    ")).strip()
    return None


def install_doctest(doctest: ModuleType, journal: JournalWriter) -> None:
    def run(original: Callable[..., Any], runner: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
        if journal.test is not None or journal.runner == "pytest" or not test.examples:
            return original(runner, test, *args, **kwargs)
        journal.act_as("doctest")
        journal.begin_test(test.name)
        journal.enter(b"call")
        outcome = "failed"
        try:
            results = original(runner, test, *args, **kwargs)
            outcome = "failed" if results.failed else "passed"
            return results
        finally:
            journal.end_test(outcome)

    around(doctest.DocTestRunner, "run", run)
