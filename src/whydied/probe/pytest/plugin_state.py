"""Gives a new process's plugins their memory of earlier tests, as pytest-dependency needs.

Such a plugin watches reports being made, and has a say in whether a later test runs. No other is told, since many
that watch take screenshots or write files.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from ..survive.keeper import say
from .compat import is_wrapper
from .reports import restore

if TYPE_CHECKING:
    from ..survive.result_log import ResultLog

_MAKE, _LOG = "pytest_runtest_makereport", "pytest_runtest_logreport"
_KNOWN_TO_FORGET = ("_pytest", "xdist", __name__.partition(".")[0])


def remind_plugins(config: Any, log: ResultLog, items: dict[str, Any], *, logged: bool) -> None:
    """`logged` says that every plugin has had the earlier reports logged to it, which a worker's have not."""
    for plugin in _deciders(config) if log.results else ():
        reminder = _Reminder(config.pluginmanager, plugin, [_MAKE] if logged else [_MAKE, _LOG])
        if reminder.wanted:
            config.pluginmanager.register(reminder)
            for test, phases in log.results:
                for report in restore(config, test, items[test], phases) if test in items else ():
                    reminder.tell(items[test], report)
            config.pluginmanager.unregister(reminder)
        if reminder.error is not None and log.is_first_mention("forgetful plugin"):
            name = config.pluginmanager.get_name(plugin)
            say(f"{name} raised {reminder.error!r} when told of earlier tests, so it may not remember them all.")


def _deciders(config: Any) -> list[Any]:
    """The plugins that may skip a test. A wrapper only surrounds it."""
    hooks = [*config.hook.pytest_runtest_setup.get_hookimpls(), *config.hook.pytest_runtest_call.get_hookimpls()]
    plugins = {
        id(hook.plugin): hook.plugin
        for hook in hooks
        if not is_wrapper(hook) and hook.function.__module__.partition(".")[0] not in _KNOWN_TO_FORGET
    }
    return list(plugins.values())


class _Reminder:
    """Shows one plugin a report as if it were being made now."""

    def __init__(self, manager: Any, plugin: Any, hooks: list[str]) -> None:
        others = [each for each in manager.get_plugins() if each is not plugin]
        self._plugin = plugin
        self._callers = {name: manager.subset_hook_caller(name, others) for name in hooks}
        self.wanted = any(self._listens(manager.hook, name) for name in hooks)
        self._report: Any = None
        self.error: BaseException | None = None

    def _listens(self, hooks: Any, name: str) -> bool:
        return any(hook.plugin is self._plugin for hook in getattr(hooks, name).get_hookimpls())

    def tell(self, item: Any, report: Any) -> None:
        self._report = report
        arguments = {_MAKE: {"item": item, "call": _call_behind(report)}, _LOG: {"report": report}}
        for name, caller in self._callers.items():
            if self._listens(item.ihook, name):  # a conftest.py hears only of the tests below it
                try:
                    caller(**arguments[name])
                except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                    self.error = error

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_makereport(self) -> Any:
        return self._report


def _call_behind(report: Any) -> Any:
    def end_alike() -> None:
        if report.skipped:
            (pytest.xfail if hasattr(report, "wasxfail") else pytest.skip)("in an earlier process")
        if not report.passed:
            pytest.fail("in an earlier process")

    return pytest.CallInfo.from_call(end_alike, report.when)
