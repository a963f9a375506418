"""Carries pytest's results from one generation to the next, and makes those that no process could."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import pytest

from ..survive.identity import name_of
from ..survive.records import Failed, JunitAttributes, JunitProperty, Result, Warned
from ..survive.victims import PASSED_ON_RETRY, settle_retry, with_failures
from .compat import is_subtest, junit_plugin
from .reports import KEY, is_plain_pass, make_report, representation, restore, serialise

if TYPE_CHECKING:
    from ..survive.result_log import ResultLog


class Results:
    """A plugin that writes each test's reports to the result log, and tells other plugins those that are there."""

    def __init__(self, config: Any, log: ResultLog) -> None:
        self._config, self._log = config, log
        self._junit = _JunitExtras(config, log)
        self._open: dict[tuple[str, Any], list[Any]] = {}
        """The reports of the tests that have not ended, by key and worker."""
        self._repeating = False
        self.items: dict[str, Any] = {}
        """By key. An xdist controller has none."""
        self.retried: tuple[str, str] | None = None
        """The victim that this generation retries, and the explanation of its death."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._repeating:
            return
        test, node = vars(report).pop(KEY, report.nodeid), getattr(report, "node", None)
        reports = self._open.setdefault((test, node), [])
        reports.append(report)
        self._junit.save(test, report, self.items.get(test))
        if self.retried and not is_subtest(report):
            self._mark_retry(reports, *self.retried)
        if report.failed:
            self._log.add(Failed(test, report.longreprtext))
        if report.when == "teardown":
            self._record(test, self._open.pop((test, node)))

    def _mark_retry(self, reports: list[Any], test: str, death: str) -> None:
        report, outcome = reports[-1], "failed"
        if report.skipped and not hasattr(report, "wasxfail"):
            outcome = "skipped"
        elif report.when == "teardown" and all(each.passed or (each.skipped and is_subtest(each)) for each in reports):
            outcome = "passed"
            report.user_properties.append(("whydied", PASSED_ON_RETRY))
        if failure := settle_retry(self._log, test, death, outcome):
            report.outcome, report.longrepr = "failed", representation(failure)
        else:
            report.sections.append(("Captured stderr of its death", f"{death}\n"))

    def _record(self, test: str, reports: list[Any]) -> None:
        if is_plain_pass(test, reports):
            self._log.add_pass(test, *[report.duration for report in reports])
        else:
            self._log.add(Result(test, [serialise(self._config, report) for report in reports]))

    def flush(self, node: Any = None, *, besides: str | None = None) -> None:
        """A plugin, such as pytest-forked after a crash, may report a test without its teardown."""
        for (test, worker), reports in list(self._open.items()):
            if worker is node and reports[0].nodeid != besides:
                self._record(test, self._open.pop((test, worker)))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._open:
            self.flush(besides=nodeid)  # a plugin that reruns a test starts it again

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._junit.save_properties()

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        if when == "runtest" and not self._repeating:  # the others are issued again by each generation
            each = warning_message
            self._log.add(Warned(nodeid, each.message, each.category.__name__, each.filename, each.lineno))

    def repeat(self) -> list[Any]:
        """Tell every plugin the results of earlier generations. Returns the reports that failed."""
        hook, failed = self._config.hook, []
        self._repeating = True
        try:
            for test, phases in self._log.results:
                item = self.items.get(test)
                reports = restore(self._config, test, item, phases)
                self._junit.restore(test, reports[0])
                for report in reports:
                    (item.ihook if item else hook).pytest_runtest_logreport(report=report)
                    if report.failed:
                        failed.append(report)
            for test, text, name, file, line in self._log.all(Warned):
                category = type(name, (Warning,), {})
                message = warnings.WarningMessage(category(text), category, file, line)
                arguments = {"warning_message": message, "when": "runtest", "nodeid": test, "location": None}
                hook.pytest_warning_recorded.call_historic(kwargs=arguments)
        finally:
            self._repeating = False
        return failed

    def fail(self, test: str, text: str, node: Any = None) -> Any:
        """Give a test the failure that its process could not. Returns the report."""
        node = node or next((worker for key, worker in self._open if key == test), None)
        earlier = self._open.get((test, node), [])
        is_decided = any(each.when == "call" or not each.passed for each in earlier if not is_subtest(each))
        shown = [report.longreprtext for report in earlier if report.failed]
        if self._config.getoption("dist", None) != "each":  # there, the failure may be another worker's
            text = with_failures(self._log, test, text, shown)
        item = self.items.get(test)
        reports = [make_report(test, item, "teardown" if is_decided else "call", text)]
        reports += [] if is_decided else [make_report(test, item, "teardown")]
        hook, first = self._config.hook, reports[0]
        nodeid = earlier[0].nodeid if earlier else name_of(test)
        if node is None:
            hook.pytest_runtest_logstart(nodeid=nodeid, location=first.location)
        for report in reports:
            setattr(report, KEY, test)
            if report.nodeid != nodeid:  # xdist added a group to it
                report.nodeid = nodeid
            if node is not None:
                report.node = node
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=first.location)
        return first


class _JunitExtras:
    """Carries over what `record_testsuite_property` and `record_xml_attribute` were given, which no report holds."""

    def __init__(self, config: Any, log: ResultLog) -> None:
        self._xml, self._log = junit_plugin(config), log
        self._attributes = dict(log.all(JunitAttributes))
        self._inherited = [tuple(each) for each in log.all(JunitProperty)]
        self._saved = len(self._inherited)
        if self._xml is not None:
            self._xml.global_properties[:0] = self._inherited

    def save(self, test: str, report: Any, item: Any) -> None:
        """Before the JUnit plugin gets the report, since that of the teardown closes the test's element."""
        if self._xml is None:
            return
        self.save_properties(by_test=report.when == "call")
        if report.when == "teardown" and "record_xml_attribute" in getattr(item, "fixturenames", ()):
            self._log.add(JunitAttributes(test, self._xml.node_reporter(report).attrs))

    def save_properties(self, *, by_test: bool = False) -> None:
        """Hooks and fixtures run again in each process, and what they say again must stand once."""
        properties = getattr(self._xml, "global_properties", [])
        if len(properties) > self._saved:
            new = [each for each in properties[self._saved :] if by_test or each not in self._inherited]
            properties[self._saved :] = new
            self._saved = len(properties)
            for name, value in new:
                self._log.add(JunitProperty(name, value))

    def restore(self, test: str, report: Any) -> None:
        if self._xml is not None and test in self._attributes:
            self._xml.node_reporter(report).attrs.update(self._attributes[test])
