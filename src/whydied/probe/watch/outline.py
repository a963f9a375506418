"""Notes what a script would have to do in pytest's place: each fixture and test that it calls, with its parameters."""

from __future__ import annotations

import inspect
import os
import re
import warnings

from ..pytest.compat import hook
from ..secrets import is_secret
from ..secrets.shapes import MASK
from .literals import literal, texts_in
from .notes import is_projects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from .notes import Notes

_SETTING = re.compile(r"""config\.(getoption|getvalue|getini|option)[(.]\s*["']?([\w-]+)""")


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


def _top_package(path: str) -> str:
    """Its folder, or failing one the file itself."""
    while os.path.exists(os.path.join(folder := os.path.dirname(path), "__init__.py")) and folder != path:
        path = folder
    return os.path.join(path, "") if os.path.isdir(path) else path


class OutlinePlugin:
    """A parameter is a literal where it can be, and otherwise its place in the decorator that lists it."""

    def __init__(self, notes: Notes, *, any_text: bool) -> None:
        self._notes, self._any_text = notes, any_text
        self._conftests: list[str] = []
        self._indirect: set[str] = set()
        self._package = os.devnull
        """That of the current test. What it holds is the project's, also where it is installed."""

    def _literal(self, value: object, function: Any) -> str | None:
        code = _code_of(function)
        return literal(value, None if self._any_text else texts_in(code.co_filename if code else ""))

    def _note(self, role: str, name: str, function: Any, values: dict[str, str]) -> None:
        code = _code_of(function)
        is_own = code is not None and (is_projects(code.co_filename) or code.co_filename.startswith(self._package))
        stack = [(code.co_filename, code.co_firstlineno, _unwrapped(function).__qualname__)] if code and is_own else []
        self._notes.add("called", f"{role} {name}", stack=stack, values=values)

    @hook(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> None:
        if getattr(fixturedef.func, "__name__", "") != "get_direct_param_fixture_func":
            value = getattr(request, "param", self)
            text = None
            if value is not self:
                self._indirect.add(fixturedef.argname)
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

    def pytest_plugin_registered(self, plugin: object) -> None:
        file = str(getattr(plugin, "__file__", ""))
        if os.path.basename(file) == "conftest.py":
            self._conftests.append(file)
            self._note_file("conftest", file)

    @hook(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        file, config = str(item.fspath), item.config
        self._package = _top_package(file)
        if file.endswith(".py"):
            self._note_file("module", file)
            self._note_settings(config, [*self._conftests, file])
        self._note_file("root", str(config.rootdir))
        self._note_file("ini", str(getattr(config, "inipath", None) or ""))
        self._note_test("setup", item)

    @hook(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        for kind in {each[2] for each in warnings.filters if each[0] == "error" and isinstance(each[2], type)}:
            self._notes.add("called", f"error {kind.__module__}.{kind.__name__}")
        self._note_test("test", item)

    def _note_file(self, role: str, file: str) -> None:
        if file:
            self._notes.add("called", role, stack=[(file, 1, "<module>")])

    def _note_settings(self, config: Any, files: list[str]) -> None:
        """The options that these files read. Text must stand in one of them, or on the command line."""
        words = [str(word) for word in getattr(getattr(config, "invocation_params", None), "args", ())]
        sources = [*map(texts_in, files), {*words, *(word.partition("=")[2] for word in words)}.__contains__]
        for file in files:
            with open(file, encoding="utf-8", errors="replace") as source:
                settings = sorted(set(_SETTING.findall(source.read())))
            for how, name in settings:
                try:
                    value = config.getini(name) if how == "getini" else config.getoption(name)
                except ValueError:
                    continue
                text = literal(value, None if self._any_text else lambda each: any(has(each) for has in sources))
                if isinstance(value, str) and is_secret(name.strip("-").replace("-", "_"), value):
                    text = repr(MASK)
                if text:
                    self._notes.add("called", f"setting {how} {name}", values={"value": text})

    def _note_test(self, role: str, item: Any) -> None:
        function = getattr(item, "function", None)
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        # Those from `pytest_generate_tests` have no mark. Only by the call is it known which belong to fixtures.
        direct = parameters.keys() - self._indirect if role == "test" else ()
        values = {name: text for name in sorted(direct) if (text := self._literal(parameters[name], function))}
        for mark in item.iter_markers("parametrize"):
            names = mark.args[0] if mark.args else mark.kwargs["argnames"]
            is_bare = isinstance(names, str) and "," not in names
            names = names.replace(",", " ").split() if isinstance(names, str) else list(names)
            for column, name in enumerate(names):
                place = _place(parameters[name], mark.args[-1] if mark.args else (), None if is_bare else column)
                if not mark.kwargs.get("indirect") and (text := self._literal(parameters[name], function) or place):
                    values[name] = text
        name = ".".join(item.nodeid.partition("[")[0].split("::")[1:])
        self._note(role, name, function, values)
