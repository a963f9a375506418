"""Carries pytest's results from one generation to the next, and makes those that no process could."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import pytest

from .remains import skipped_on_retry

if TYPE_CHECKING:
    from .logbook import Logbook

_PHASES = ("setup", "call", "teardown")
REVIVED = "a victim that passed on retry"


class Results:
    def __init__(self, config: Any, logbook: Logbook) -> None:
        self._config, self._logbook = config, logbook
        self._open: dict[tuple[str, Any], list[Any]] = {}
        self._repeating = False
        self.items: dict[str, Any] = {}
        """By key. An xdist controller has none."""
        self.retrying: str | None = None
        """The explanation of the death that this generation retries."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._repeating:
            return
        key = report.nodeid, getattr(report, "node", None)
        reports = self._open.setdefault(key, [])
        reports.append(report)
        if self.retrying is not None:
            self._mark_retry(reports, self.retrying)
        if report.when == "teardown":
            self._record(self._open.pop(key))
        elif report.failed:
            self._logbook.add("failing", self._logbook.key(report.nodeid), report.longreprtext)

    def _mark_retry(self, reports: list[Any], death: str) -> None:
        report = reports[-1]
        if report.skipped and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", _representation(skipped_on_retry(death))
            return
        report.sections.append(("Captured stderr of its death", f"{death}\n"))
        if report.when == "teardown" and all(each.passed for each in reports):
            report.user_properties.append(("whydied", REVIVED))
            self._logbook.add("revived", report.nodeid)

    def _record(self, reports: list[Any]) -> None:
        last = reports[-1]  # it has the sections and properties of all three phases
        if len(reports) == 3 and not (last.sections or last.user_properties):
            setup, call, _ = reports
            if setup.outcome == call.outcome == last.outcome == "passed" and not hasattr(call, "wasxfail"):
                self._logbook.add_pass(last.nodeid, setup.duration, call.duration, last.duration)
                return
        serialise = self._config.hook.pytest_report_to_serializable
        data = [serialise(config=self._config, report=report) for report in reports]
        self._logbook.add("result", self._logbook.key(last.nodeid), [{**each, "node": None} for each in data])

    def flush(self) -> None:
        """A plugin, such as pytest-forked after a crash, may report a test without its teardown."""
        for key in [key for key in self._open if key[1] is None]:
            self._record(self._open.pop(key))

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        if when == "runtest" and not self._repeating:  # the others are issued again by each generation
            each = warning_message
            self._logbook.add("warning", nodeid, each.message, each.category.__name__, each.filename, each.lineno)

    def repeat(self) -> list[Any]:
        """Tell every plugin the results of earlier generations. Returns the reports that failed."""
        hook, failed = self._config.hook, []
        self._repeating = True
        try:
            for test, phases in self._logbook.results:
                for when, phase in zip(_PHASES * len(phases), phases):
                    if isinstance(phase, dict):
                        report = hook.pytest_report_from_serializable(config=self._config, data=_restored(phase))
                    else:
                        report = self._report(test, when, duration=phase)
                    hook.pytest_runtest_logreport(report=report)
                    failed += [report] * report.failed
            for test, text, name, file, line in self._logbook.notes.get("warning", ()):
                category = type(name, (Warning,), {})
                message = warnings.WarningMessage(category(text), category, file, line)
                arguments = {"warning_message": message, "when": "runtest", "nodeid": test, "location": None}
                hook.pytest_warning_recorded.call_historic(kwargs=arguments)
        finally:
            self._repeating = False
        return failed

    def fail(self, test: str, text: str, node: Any = None) -> Any:
        """Give a test the failure that its process could not. Returns the report."""
        node = node or next((worker for name, worker in self._open if name == test), None)
        earlier = self._open.get((test, node), [])
        is_decided = any(report.when == "call" or not report.passed for report in earlier)
        failure = self._logbook.failures.get(self._logbook.key(test))
        if failure and not earlier:
            text = f"{text}\n\nBefore that, the test had failed:\n\n{failure}"
        reports = [self._report(test, "teardown" if is_decided else "call", text)]
        reports += [] if is_decided else [self._report(test, "teardown")]
        hook, first = self._config.hook, reports[0]
        if node is None:
            hook.pytest_runtest_logstart(nodeid=first.nodeid, location=first.location)
        for report in reports:
            if node is not None:
                report.node = node
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=first.nodeid, location=first.location)
        return first

    def _report(self, test: str, when: Any, failure: str | None = None, duration: float = 0.0) -> Any:
        item = self.items.get(test)
        path, _, name = test.partition("::")
        return pytest.TestReport(
            nodeid=item.nodeid if item else test,
            location=item.location if item else (path, None, name.replace("::", ".")),
            keywords={},
            outcome="failed" if failure else "passed",
            longrepr=failure and _representation(failure),
            when=when,
            duration=duration,
        )


def _representation(text: str) -> Any:
    """As `pytest.fail` would give it, so that summaries show the first line."""
    try:
        pytest.fail(text, pytrace=False)
    except pytest.fail.Exception:
        representation = pytest.ExceptionInfo.from_current().getrepr(style="value")
    if representation.reprcrash is not None:
        representation.reprcrash.message = " ".join(text.partition("\n")[0].split())
    return representation


def _restored(data: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples, and pytest tells a skip's reason by its being one."""
    restored = {name: value for name, value in data.items() if name != "node"}
    for name in ("longrepr", "location"):
        if isinstance(restored.get(name), list):
            restored[name] = tuple(restored[name])
    return restored
