"""Notes what a script would have to do in pytest's place: each fixture and test that it calls, with its parameters."""

from __future__ import annotations

import inspect
import os

from ..pytest.compat import hook
from .literals import literal, texts_in
from .notes import is_projects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .notes import Notes


def _place(value: object, rows: Iterable[Any], column: int | None) -> str | None:
    for number, row in enumerate(rows if isinstance(rows, (list, tuple)) else ()):
        cells = row.values if type(row).__name__ == "ParameterSet" else (row,) if column is None else row
        if cells[column or 0] is value:
            return f"#{number}" if column is None else f"#{number}.{column}"
    return None


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(getattr(function, "__func__", function))


def _code_of(function: Any) -> Any:
    return getattr(_unwrapped(function), "__code__", None)


class OutlinePlugin:
    """A parameter is a literal where it can be, and otherwise its place in the decorator that lists it."""

    def __init__(self, notes: Notes, *, any_text: bool) -> None:
        self._notes, self._any_text = notes, any_text

    def _literal(self, value: object, function: Any) -> str | None:
        code = _code_of(function)
        return literal(value, None if self._any_text else texts_in(code.co_filename if code else ""))

    def _note(self, role: str, name: str, function: Any, values: dict[str, str]) -> None:
        code = _code_of(function)
        is_own = code is not None and is_projects(code.co_filename)
        stack = [(code.co_filename, code.co_firstlineno, _unwrapped(function).__qualname__)] if code and is_own else []
        self._notes.add("called", f"{role} {name}", stack=stack, values=values)

    @hook(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> None:
        if getattr(fixturedef.func, "__name__", "") != "get_direct_param_fixture_func":
            value = getattr(request, "param", self)
            text = None
            if value is not self:
                text = self._literal(value, fixturedef.func) or _place(value, fixturedef.params, None) or "None"
            is_pytests = getattr(fixturedef.func, "__module__", "").startswith("_pytest.")
            self._note(
                "builtin" if is_pytests else "fixture",
                fixturedef.argname,
                fixturedef.func,
                {"param": text} if text else {},
            )

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.cached_result is not None:
            self._note("teardown", fixturedef.argname, fixturedef.func, {})

    @hook(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        for plugin in item.config.pluginmanager.get_plugins():
            file = str(getattr(plugin, "__file__", ""))
            if os.path.basename(file) == "conftest.py" and str(item.fspath).startswith(file[: -len("conftest.py")]):
                self._notes.add("called", "conftest", stack=[(file, 1, "<module>")])
        function = getattr(item, "function", None)
        values, parameters = {}, getattr(getattr(item, "callspec", None), "params", {})
        for mark in item.iter_markers("parametrize"):
            names = mark.args[0] if mark.args else mark.kwargs["argnames"]
            is_bare = isinstance(names, str) and "," not in names
            names = names.replace(",", " ").split() if isinstance(names, str) else list(names)
            for column, name in enumerate(names):
                place = _place(parameters[name], mark.args[-1] if mark.args else (), None if is_bare else column)
                if not mark.kwargs.get("indirect") and (text := self._literal(parameters[name], function) or place):
                    values[name] = text
        name = ".".join(item.nodeid.partition("[")[0].split("::")[1:])
        self._note("test", name, function, values)
