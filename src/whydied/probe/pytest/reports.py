"""pytest's reports, as the result log holds them."""

from __future__ import annotations

from typing import Any

import pytest

from ..survive.identity import name_of
from ..survive.result_log import plain
from .compat import restore_subtest_arguments

KEY = "whydied_key"
"""The attribute that takes a test's key along with its report, where the key is not its id."""
_PHASES = ("setup", "call", "teardown")


def make_report(test: str, item: Any, when: Any, failure: str | None = None, duration: float = 0.0) -> Any:
    """`item` is None where the test was not collected, as in an xdist controller."""
    path, _, name = name_of(test).partition("::")
    return pytest.TestReport(
        nodeid=name_of(test),
        location=item.location if item else (path, None, name.replace("::", ".")),
        keywords=dict.fromkeys(item.keywords, 1) if item else {},
        outcome="failed" if failure else "passed",
        longrepr=failure and representation(failure),
        when=when,
        duration=duration,
    )


_USUAL_ATTRIBUTES = set(vars(make_report("", None, "call")))


def is_plain_pass(test: str, reports: list[Any]) -> bool:
    """Whether three durations say all that its item does not."""
    last = reports[-1]  # it has the sections and properties of all three phases
    has_extras = last.sections or last.user_properties or last.nodeid != name_of(test)
    if len(reports) != len(_PHASES) or has_extras:
        return False
    setup, call, _ = reports
    has_passed = setup.outcome == call.outcome == last.outcome == "passed"
    return has_passed and _USUAL_ATTRIBUTES.issuperset({**vars(setup), **vars(call), **vars(last)})


def serialise(config: Any, report: Any) -> dict[str, Any]:
    data = dict(config.hook.pytest_report_to_serializable(config=config, report=report))
    data.pop("node", None)
    data["user_properties"] = [(name, _same_as_text(value)) for name, value in report.user_properties]
    return data


def _same_as_text(value: object) -> object:
    """JUnit prints a property, and a tuple would come back as a list."""
    return value if str(plain(value)) == str(value) else str(value)


def restore(config: Any, test: str, item: Any, phases: list[Any]) -> list[Any]:
    """The reports of one result: each phase is a serialised report, or the duration of a plain pass."""
    if not isinstance(phases[0], dict):
        return [make_report(test, item, when, duration=duration) for when, duration in zip(_PHASES, phases)]
    return [_deserialise(config, data) for data in phases]


def _deserialise(config: Any, data: dict[str, Any]) -> Any:
    report = config.hook.pytest_report_from_serializable(config=config, data=_with_tuples(data))
    restore_subtest_arguments(report, data)
    return report


def _with_tuples(data: dict[str, Any]) -> dict[str, Any]:
    """JSON has none, and pytest tells a skip's reason by its being one."""
    restored: dict[str, Any] = plain(data)  # a copy, since pytest takes the data apart
    for name in ("longrepr", "location"):
        if isinstance(restored.get(name), list):
            restored[name] = tuple(restored[name])
    for name in ("sections", "user_properties"):
        restored[name] = [tuple(pair) for pair in restored.get(name, ())]
    return restored


def representation(text: str) -> Any:
    """The failure as `pytest.fail` would give it, so that summaries show the first line."""
    try:
        pytest.fail(text, pytrace=False)
    except pytest.fail.Exception:
        made = pytest.ExceptionInfo.from_current().getrepr(style="value")
    if made.reprcrash is not None:
        made.reprcrash.message = " ".join(text.partition("\n")[0].split())
    return made
