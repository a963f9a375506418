"""Keeps the exit status that a plugin or a conftest.py gave a generation, from state that the next does not have."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from ..survive.records import EarnedStatus, ImposedStatus
from ..survive.victims import lost_checks
from .teardowns import held_errors

if TYPE_CHECKING:
    from ..survive.result_log import ResultLog

_BY_TESTS = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class SessionStatus:
    """Tells a status that the tests earned, which the last generation works out again, from one that was imposed."""

    def __init__(self, log: ResultLog) -> None:
        self._log = log
        self._earned: int | None = None
        self.output: list[str] = []
        """What hooks wrote to the terminal as the session finished, if nobody saw it."""

    def of_tests(self, status: int, *, hands_over: bool) -> None:
        self._earned = int(status)
        if hands_over:
            self._log.add(EarnedStatus(self._earned))

    def pass_on(self, status: Any) -> None:
        if status and status != self._earned:
            self._log.add(ImposedStatus(int(status) if isinstance(status, int) else 1, "".join(self.output)))

    def pass_on_error(self, error: BaseException) -> None:
        self.pass_on(error.code if isinstance(error, SystemExit) else 1)

    def combined(self, status: Any) -> Any:
        """The whole suite's status, from the last generation's."""
        is_undecided = status == pytest.ExitCode.OK or (status == self._earned and status in _BY_TESTS)
        if is_undecided and (imposed := self._log.all(ImposedStatus)):
            return imposed[0].status
        return pytest.ExitCode.TESTS_FAILED if status == pytest.ExitCode.OK and self._unreported() else status

    def _unreported(self) -> list[str]:
        """What fails the run, though no test has failed for it."""
        return [*lost_checks(self._log), *(text for texts in held_errors(self._log).values() for text in texts)]

    def lines(self) -> list[str]:
        lines = [f"whydied: {text}" for text in self._unreported()]
        for status, output in dict.fromkeys(self._log.all(ImposedStatus)):
            lines.append(f"whydied: a plugin or a conftest.py ended an earlier test process with status {status}")
            lines += output.strip().splitlines()
        return lines
