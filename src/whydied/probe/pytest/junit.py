"""Carries over what tests write straight into pytest's JUnit plugin, which no report holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..survive.records import JunitAttributes, JunitProperty
from .compat import junit_plugin

if TYPE_CHECKING:
    from ..survive.result_log import ResultLog


class JunitExtras:
    """What `record_testsuite_property` and `record_xml_attribute` were given."""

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
