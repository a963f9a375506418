"""Makes unittest run a suite again and again. Only the first round, and a new failure, are reported."""

from __future__ import annotations

import copy
import unittest

from ..provoke.rounds import Rounds
from .cases import case_id, cases_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..journal import JournalWriter

__unittest = True  # unittest leaves the frames of such a module out of tracebacks


def run_in_loop(
    suite: Any,
    result: Any,
    run: Callable[[], Any],
    end_round: Callable[[], None],
    journal: JournalWriter,
    seconds: float,
) -> Any:
    cases = list(map(copy.copy, cases_of(suite)))  # a suite drops each case that has run, and a case keeps its state
    rounds = Rounds(journal, seconds)
    returned = run()
    if cases and not result.shouldStop:
        failed = {_owner(test) for test, _ in (*getattr(result, "errors", ()), *getattr(result, "failures", ()))}
        try:
            end_round()
            while rounds.begin_another():
                unittest.TestSuite(map(copy.copy, cases)).run(_QuietResult(result, failed, rounds))
                end_round()
        finally:
            rounds.finish()
    return returned


def _owner(test: Any) -> str:
    return case_id(getattr(test, "test_case", test))  # a subtest has that attribute


class _QuietResult(unittest.TestResult):
    """Passes a new failure on to the real result, and ends the round when the loop is over."""

    def __init__(self, real: Any, failed: set[str], rounds: Rounds) -> None:
        super().__init__()
        self._real, self._failed, self._rounds = real, failed, rounds
        self.buffer = getattr(real, "buffer", False)

    def stopTest(self, test: Any) -> None:
        super().stopTest(test)
        self.shouldStop = self._rounds.is_over() or self._real.shouldStop

    def addError(self, test: Any, err: Any) -> None:
        self._add("addError", test, err)

    def addFailure(self, test: Any, err: Any) -> None:
        self._add("addFailure", test, err)

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        if err is not None:
            self._add("addSubTest", test, subtest, err)

    def _add(self, method: str, test: Any, *details: Any) -> None:
        if _owner(test) not in self._failed:
            self._rounds.fail(_owner(test))
            self.shouldStop = True
            for result in (super(), self._real):
                getattr(result, method)(test, *details)
