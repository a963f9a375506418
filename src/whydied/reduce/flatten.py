"""Writes out as one script what a runner did: the modules that it imported, the fixtures and tests that it called."""

import ast
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from whydied.model import InputError
from whydied.reduce.passes import without_the_unused
from whydied.reduce.trees import (
    Definition,
    dotted,
    expression,
    loads,
    own_nodes,
    rewritten,
    spelt,
    statements,
    stores,
    unused_name,
)
from whydied.reduce.without_runner import IMPORTS, TEMPORARY_FOLDER, without_runner

F = TypeVar("F", ast.FunctionDef, ast.ClassDef)

_HOOKS = ("pytest_configure", "pytest_sessionstart", "pytest_runtest_setup")
"""Those in which a conftest prepares for the tests."""


class Call(NamedTuple):
    """One thing that the runner did."""

    role: str
    """`conftest`, `fixture`, `builtin` for a fixture of pytest's own, `teardown` or `test`."""
    name: str
    """A fixture's name, or a test's function after its class."""
    file: str = ""
    """Empty for a fixture that is not the project's."""
    function: str = ""
    values: dict[str, str] = {}  # noqa: RUF012
    """Its parameters, as literals or as `#ROW.COLUMN` in their decorator. A fixture's is called `param`."""


class Draft(NamedTuple):
    """A first script, which may or may not die."""

    source: str
    reason: str | None = None
    """Why it still needs the runner."""


def drafts(calls: Sequence[Call], runner: str, directory: str) -> Iterator[Draft]:
    """The best first. Their paths are relative to `directory`, so that they can run in a copy of it."""
    modules = _modules(calls, directory)
    drivers = [_Driver(modules, with_teardown=False), _Driver(modules, with_teardown=True)]
    # A conftest's hooks may need a real pytest, and the death may not need them.
    bare = _modules([call for call in calls if call.role != "conftest"], directory)
    bare.body = [each for each in bare.body if getattr(each, "name", "") not in _HOOKS]
    trees = [driver.script(calls) for driver in (*drivers, _Driver(bare, with_teardown=False))]
    plain = [Draft(spelt(tree)) for tree in trees if not loads(tree)["pytest"]]

    used = loads(trees[0]) + loads(trees[1])
    asked_for = {getattr(node, "arg", None) or getattr(node, "value", None) for node in ast.walk(modules)}
    plugins = [call.name for call in calls if call.role == "fixture" and not call.file and call.name in asked_for]
    builtins = [call.name for call in calls if not call.file and used[call.name] and call.name != "tmp_path"]
    if foreign := plugins + builtins:
        reason = f"it uses the fixture {foreign[0]}, which is not the project's"
    elif needed := [name for name in ("monkeypatch", "pytest", "request") if used[name]]:
        reason = f"it uses {needed[0]} in a way that has no plain spelling"
    else:
        reason = "it did not die without the runner, or did more than the tests do"
    test_file = Draft(spelt(_as_test_file(modules, calls, runner)), reason)
    # A plugin's fixture may be what protects the test, as pyfakefs's does.
    yield from (test_file, *plain) if plugins else (*plain, test_file)


def _modules(calls: Sequence[Call], directory: str) -> ast.Module:
    """All their files as one, with the outermost conftest first."""
    named = dict.fromkeys(call.file for call in calls if call.file)
    files = sorted(named, key=lambda file: len(file) if os.path.basename(file) == "conftest.py" else math.inf)
    return ast.Module([statement for file in files for statement in _read(file, directory).body], [])


def import_root(file: str) -> str:
    """The folder that a runner puts on the path for it."""
    return str(next(folder for folder in Path(file).parents if not (folder / "__init__.py").exists()))


def _read(file: str, directory: str) -> ast.Module:
    """With what depends on the file's place spelt out, since the script will be elsewhere."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot read {file} as Python: {error}. Run whydied with the tests' Python or newer."
        ) from None
    package = os.path.relpath(os.path.dirname(file), import_root(file)).split(os.sep)

    def placed(node: ast.AST) -> ast.AST | list[ast.stmt] | None:
        if isinstance(node, ast.ImportFrom) and node.level:
            above = package[: len(package) - node.level + 1]
            node.module, node.level = ".".join([*above, *filter(None, [node.module])]), 0
        if isinstance(node, ast.If) and "__name__" in loads(node.test):
            return []
        if isinstance(node, ast.FunctionDef | ast.arg):  # only `from __future__` made some of these harmless
            setattr(node, "returns" if isinstance(node, ast.FunctionDef) else "annotation", None)
        if isinstance(node, ast.AnnAssign) and node.value and node.col_offset == 0:
            return ast.Assign([node.target], node.value, lineno=0)
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return []
        if isinstance(node, Definition):
            node.file = file  # type: ignore[union-attr]
        is_own_path = isinstance(node, ast.Name) and node.id == "__file__"
        return expression(f"os.path.abspath({os.path.relpath(file, directory)!r})") if is_own_path else None

    return rewritten(tree, placed)


class _Driver:
    """Calls each fixture and test as a plain function."""

    def __init__(self, modules: ast.Module, *, with_teardown: bool) -> None:
        self._original, self._with_teardown = modules, with_teardown
        self._tree = without_runner(modules)
        self._lines: list[str] = []
        self._begun: set[str] = set()
        self._instance: str | None = None
        self._last_test: Call | None = None
        self._fixtures: dict[tuple[str, str], ast.FunctionDef] = {}

    def script(self, calls: Sequence[Call]) -> ast.Module:
        for name in _HOOKS:
            self._call_hooks(name)
        self._last_test = next((call for call in reversed(calls) if call.role == "test"), None)
        steps = {"fixture": self._fixture, "builtin": self._fixture, "teardown": self._teardown, "test": self._test}
        for call in calls:
            if call.role in steps:
                steps[call.role](call)
        body = self._tree.body + statements("\n".join(self._lines))
        if re.search(r"multiprocessing|ProcessPool", ast.unparse(ast.fix_missing_locations(self._tree))):
            guard = statements("if __name__ == '__main__': pass")[0]
            guard.body = body[len(self._tree.body) :]  # type: ignore[attr-defined]
            body = [*self._tree.body, guard]
        return without_the_unused(ast.Module(_imports_first([*body, *statements(IMPORTS)]), []))

    def _call_hooks(self, name: str) -> None:
        """Each conftest may have one of this name, and pytest calls the innermost first."""
        for hook in [each for each in self._tree.body if isinstance(each, ast.FunctionDef) and each.name == name][::-1]:
            hook.name = unused_name(name.removeprefix("pytest_"), stores(self._tree))
            self._lines.append(f"{hook.name}({', '.join('MagicMock()' for _ in hook.args.args)})")

    def _fixture(self, call: Call) -> None:
        function = self._fixtures.get(key := (call.file, call.function))
        function = function or (_find(self._tree, call.function, file=call.file) if call.file else None)
        if function is None:
            value = TEMPORARY_FOLDER if call.name in ("tmp_path", "tmpdir") else "None"
            self._lines.append(f"{call.name} = {value}")
            return
        if key not in self._fixtures:
            self._fixtures[key] = self._as_function(function, call)
        if "param" in call.values:
            self._lines.append(f"{call.name}_param = {self._value(call, 'param')}")
        made = f"{function.name}({', '.join(self._arguments(function, call))})"
        made = f"{self._object_of(call)}.{made}" if "." in call.function else made
        if _yields(function):
            self._lines.append(f"{call.name}_steps = {made}")
            made = f"next({call.name}_steps)"
        self._lines.append(f"{call.name} = {made}")

    def _as_function(self, function: ast.FunctionDef, call: Call) -> ast.FunctionDef:
        """It gives its name up to its value."""
        function.name = unused_name(f"make_{call.name}", stores(self._tree))
        is_param = "request.param".__eq__
        function.body = rewritten(
            function,
            lambda n: (
                expression(f"{call.name}_param") if isinstance(n, ast.Attribute) and is_param(dotted(n)) else None
            ),
        ).body
        at = next((i for i, each in enumerate(function.body) if isinstance(getattr(each, "value", 0), ast.Yield)), None)
        if at is not None and not self._with_teardown:
            function.body[at:] = [ast.Return(function.body[at].value.value)]  # type: ignore[attr-defined]
        return function

    def _teardown(self, call: Call) -> None:
        if self._with_teardown and (function := self._fixtures.get((call.file, call.function))):
            self._lines += [f"next({call.name}_steps, None)"] * _yields(function)
            self._lines.append(f"{call.name} = None")

    def _test(self, call: Call) -> None:
        function = _find(self._tree, call.function, file=call.file)
        arguments = self._arguments(function, call) if function else []
        owner, name = call.name.rpartition(".")[0], call.function.rpartition(".")[2]
        self._once("", "setUpModule", "setup_module")
        if owner:
            holder = f"{self._object_of(call)}."
            self._once(owner, "setUpClass", "setup_class")
            set_up, tear_down = ("setUp", "setup_method"), ("tearDown", "teardown_method")
        else:
            holder, set_up, tear_down = "", ("setup_function",), ("teardown_function",)  # type: ignore[assignment]
        test = f"{holder}{name}"
        lines = [*self._calls(owner, holder, set_up, test), f"{test}({', '.join(arguments)})"]
        if call is not self._last_test:  # in a suite, a failure ends only that test
            lines = ["with contextlib.suppress(AssertionError):", *(f"    {line}" for line in lines)]
        self._lines += lines
        if self._with_teardown:
            self._lines += self._calls(owner, holder, tear_down, test)
            self._instance = None

    def _object_of(self, call: Call) -> str:
        owner = (call.name if call.role == "test" else call.function).rpartition(".")[0]
        if self._instance != owner:
            self._instance = owner
            self._lines.append(f"case = {owner}()")
        return "case"

    def _once(self, owner: str, *names: str) -> None:
        if owner not in self._begun:
            self._begun.add(owner)
            self._lines += self._calls(owner, owner and f"{owner}.", names, owner or "sys.modules[__name__]")

    def _calls(self, owner: str, holder: str, names: Sequence[str], subject: str) -> list[str]:
        """Of those set-up functions that exist. pytest passes the `subject` to one that has a parameter for it."""
        lines = []
        for function in filter(None, (self._member(owner, name) for name in names)):
            is_bound = owner and (holder != f"{owner}." or "classmethod" in map(dotted, function.decorator_list))
            lines.append(f"{holder}{function.name}({subject if function.args.args[bool(is_bound) :] else ''})")
        return lines

    def _member(self, owner: str, name: str) -> ast.FunctionDef | None:
        """Also by way of a base class in these files."""
        definition = _find(self._tree, owner, ast.ClassDef)
        bases = [dotted(base) for base in definition.bases if dotted(base) not in (owner, "")] if definition else []
        inherited = filter(None, (self._member(base, name) for base in bases))
        return _find(self._tree, f"{owner}.{name}" if owner else name) or next(inherited, None)

    def _arguments(self, function: ast.FunctionDef, call: Call) -> list[str]:
        signature = function.args
        names = [each.arg for each in signature.args[: len(signature.args) - len(signature.defaults)]]
        names = [name for name in names if name not in ("self", "cls")]
        return [
            self._value(call, name) if name in call.values else "None" if name == "request" else name for name in names
        ]

    def _value(self, call: Call, name: str) -> str:
        place = re.fullmatch(r"#(\d+)(?:\.(\d+))?", call.values[name])
        if place is None:
            return call.values[name]
        owners = [
            _find(self._original, call.function),
            _find(self._original, call.name.rpartition(".")[0], ast.ClassDef),
        ]
        for decorator in (each for owner in owners if owner for each in owner.decorator_list):
            if (rows := _rows(decorator, name)) is not None:
                value = without_runner(ast.Module([ast.Expr(rows)], [])).body[0].value  # type: ignore[attr-defined]
                for index in map(int, filter(None, place.groups())):
                    is_listed = isinstance(value, ast.List | ast.Tuple) and not any(
                        isinstance(e, ast.Starred) for e in value.elts
                    )
                    value = value.elts[index] if is_listed else expression(f"list({ast.unparse(value)})[{index}]")
                return ast.unparse(value)
        return "None"


def _rows(decorator: ast.expr, name: str) -> ast.expr | None:
    if not isinstance(decorator, ast.Call):
        return None
    if name == "param":
        return next((each.value for each in decorator.keywords if each.arg == "params"), None)
    with suppress(IndexError):
        return decorator.args[1] if name in re.findall(r"\w+", ast.unparse(decorator.args[0])) else None
    return None


def _find(tree: ast.Module, path: str, kind: type[F] = ast.FunctionDef, file: str = "") -> F | None:  # type: ignore[assignment]
    """The last of that name. A module's fixture may have the name of the conftest's that it builds on."""
    node: ast.AST | None = tree
    for name in path.split("."):
        members = (each for each in reversed(getattr(node, "body", [])) if file in ("", getattr(each, "file", "")))
        node = next((each for each in members if isinstance(each, Definition) and each.name == name), None)
    return node if isinstance(node, kind) else None


def _yields(function: ast.FunctionDef) -> bool:
    return any(isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(function))


def _imports_first(body: list[ast.stmt]) -> list[ast.stmt]:
    """Each once. Those that we added go to the top, and the project's own keep their order and their place."""
    ours = {ast.dump(each) for each in statements(IMPORTS)}
    kept = {ast.dump(each) if isinstance(each, ast.Import | ast.ImportFrom) else id(each): each for each in body}
    return [kept[key] for key in sorted(kept, key=lambda key: key not in ours)]


def _as_test_file(modules: ast.Module, calls: Sequence[Call], runner: str) -> ast.Module:
    wanted = {call.function.rpartition(".")[2] for call in calls if call.role == "test"}

    def keep(node: ast.AST) -> list[ast.stmt] | None:
        is_test = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
        return [] if is_test and node.name not in wanted else None  # type: ignore[attr-defined]

    start = "pytest.main([__file__])" if runner == "pytest" else "unittest.main()"
    if runner == "pytest" and any(getattr(each, "name", "").startswith("pytest_") for each in modules.body):
        # pytest takes no hooks from a test file, and must not find them a second time in a conftest.
        start = "pytest.main([__file__, '--noconftest'], plugins=[sys.modules[__name__]])"
    ending = statements(f"if __name__ == '__main__':\n    {start}")
    return ast.Module(
        _imports_first(
            [*statements(f"import os\nimport sys\nimport {runner}"), *rewritten(modules, keep).body, *ending]
        ),
        [],
    )
