"""Writes out as one script what a runner did: the modules that it imported, the fixtures and tests that it called."""

import ast
import math
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from whydied.model.spec import Conditions
from whydied.probe.protocol import PROCESS_WIDE
from whydied.reduce.passes import is_for_the_runner, without_the_unused
from whydied.reduce.sources import module_name, parsed, path_of, relocated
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
    unnamed,
    unused_name,
)
from whydied.reduce.without_runner import (
    IMPORTS,
    TEMPORARY_FOLDER,
    as_imported,
    runners_definitions,
    with_settings,
    without_runner,
)

F = TypeVar("F", ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_HOOKS = ("pytest_configure", "pytest_sessionstart", "pytest_runtest_setup")
"""Those in which a conftest prepares for the tests."""
_ONE_THREAD = {*PROCESS_WIDE, "monkeypatch", "thread_unsafe", "parallel_threads", "parallel_threads_limit"}
"""A test that names any of these stays in one thread."""


class Call(NamedTuple):
    """One thing that the runner did."""

    role: str
    """It imported a `conftest` or `module`, read a `setting`, began the `setup` of a test, called a `fixture` or a
    `builtin` one of its own, made warnings of a kind an `error`, or called a `test` or a `teardown`."""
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


class Suite(NamedTuple):
    """How the tests were run."""

    runner: str
    directory: str
    """The paths in a draft are relative to it, so that the draft can run in a copy."""
    options: Sequence[str] = ()
    conditions: Conditions = Conditions()


def drafts(calls: Sequence[Call], suite: Suite) -> Iterator[Draft]:
    """The best first."""
    modules = _modules(calls, suite.directory)
    settings = {call.name: call.values["value"] for call in calls if call.role == "setting"}
    # A conftest's hooks may need a real pytest, and the death may not need them.
    bare = _modules([call for call in calls if call.role != "conftest"], suite.directory)
    bare.body = [each for each in bare.body if getattr(each, "name", "") not in _HOOKS]
    lenient = [call for call in calls if call.role != "error"]
    loops = bool(suite.conditions.loop)  # each round must then clean up
    ways = [(modules, lenient, loops), (modules, lenient, not loops), (bare, lenient, loops), (modules, calls, loops)]
    trees = [
        _Driver(with_settings(tree, settings), suite.conditions, with_teardown=with_teardown).script(steps)
        for tree, steps, with_teardown in ways
    ]
    plain = [Draft(spelt(tree)) for tree in trees]

    used = loads(trees[0]) + loads(trees[1])
    asked_for = {getattr(node, "arg", None) or getattr(node, "value", None) for node in ast.walk(modules)}
    plugins = [call.name for call in calls if call.role == "fixture" and not call.file and call.name in asked_for]
    named = {node.value.id for node in ast.walk(trees[0]) if isinstance(getattr(node, "value", 0), ast.Name)}  # type: ignore[attr-defined]
    builtins = [call.name for call in calls if call.role == "builtin" and call.name in named - {"tmp_path"}]
    if foreign := plugins + builtins:
        reason = f"it uses the fixture {foreign[0]}, which is not the project's"
    elif needed := [name for name in ("pytest", "request") if used[name]]:
        reason = f"it uses {needed[0]} in a way that has no plain spelling"
    else:
        reason = "it did not die without the runner, or did more than the tests do"
    test_files = [Draft(spelt(tree), reason) for tree in _as_test_files(modules, calls, suite)]
    # A plugin's fixture may be what protects the test, as pyfakefs's does.
    yield from (*test_files, *plain) if plugins else (*plain, *test_files)


def drafts_of_import(file: str, calls: Sequence[Call], suite: Suite) -> Iterator[Draft]:
    """For a death while the runner collected this file. `calls` has its conftests."""
    calls = [*calls, Call("module", "", file)]
    alone, modules = _modules(calls[-1:], suite.directory), _modules(calls, suite.directory)
    for tree in (alone, modules):
        yield Draft(spelt(_Driver(as_imported(tree), Conditions(), with_teardown=False).script(())))
    suite = suite._replace(options=[*suite.options, "--collect-only"])
    for tree in _as_test_files(modules, calls, suite):
        yield Draft(spelt(tree), "it dies only when its tests are collected")


def drafts_of_script(file: str, directory: str) -> Iterator[Draft]:
    """As it is, and as one that finds the files beside the original."""
    tree, path = parsed(file), expression(path_of(file, directory))
    yield Draft(spelt(tree))
    if loads(tree)["__file__"]:
        tree = rewritten(tree, lambda node: path if dotted(node) == "__file__" else None)
        at = max((i + 1 for i, each in enumerate(tree.body) if getattr(each, "module", "") == "__future__"), default=0)
        tree.body[at:at] = statements("import importlib.util, os")
        yield Draft(spelt(tree))


def _modules(calls: Sequence[Call], directory: str) -> ast.Module:
    """All their files as one: the outermost conftest first, and a test's file after those that it builds on."""
    tests = [call.file for call in calls if call.role == "module"]
    named = dict.fromkeys(call.file for call in calls if call.file and call.file not in tests)
    files = sorted(named, key=lambda file: len(file) if _is_conftest(file) else math.inf)
    trees = [relocated(file, directory, "".join(tests[-1:])) for file in (*files, *dict.fromkeys(tests))]
    return ast.Module([statement for tree in trees for statement in tree.body], [])


def _is_conftest(file: str) -> bool:
    return os.path.basename(file) == "conftest.py"


class _Driver:
    """Calls each fixture and test as a plain function."""

    def __init__(self, modules: ast.Module, conditions: Conditions, *, with_teardown: bool) -> None:
        self._original, self._conditions, self._with_teardown = modules, conditions, with_teardown
        self._tree = without_runner(modules)
        self._lines: list[str] = []
        self._begun: set[str] = set()
        self._instance: str | None = None
        self._last_test: Call | None = None
        self._in_setup = Call("setup", "")
        self._given = {"request"}
        """The fixtures that have a value by now."""
        self._fixtures: dict[tuple[str, str], ast.FunctionDef] = {}

    def script(self, calls: Sequence[Call]) -> ast.Module:
        for name in _HOOKS:
            self._call_hooks(name)
        self._last_test, start = next((call for call in reversed(calls) if call.role == "test"), None), len(self._lines)
        steps = {"fixture": self._fixture, "builtin": self._fixture, "teardown": self._teardown, "test": self._test}
        for call in calls:
            if call.role == "setup":
                self._in_setup = call
            elif call.role == "error":
                self._error(call)
            elif call.role in steps:
                steps[call.role](call)
        if seconds := self._conditions.loop:
            loop = [f"deadline = time.monotonic() + {seconds:g}", "while time.monotonic() < deadline:"]
            self._lines[start:] = [*loop, *_indented(self._lines[start:])]
        body = self._tree.body + statements("\n".join(self._lines))
        if re.search(r"multiprocessing|ProcessPool", ast.unparse(ast.fix_missing_locations(self._tree))):
            guard = statements("if __name__ == '__main__': pass")[0]
            guard.body = body[len(self._tree.body) :]  # type: ignore[attr-defined]
            body = [*self._tree.body, guard]
        # What the runner would not have called either may be there for its effect.
        spared = {name for name in unnamed(self._original) if not is_for_the_runner(name)}
        spared -= runners_definitions(self._original)
        spared |= {call.name for call in calls if call.role == "fixture" and call.file}
        return without_the_unused(ast.Module(_imports_first([*body, *statements(IMPORTS)]), []), spared)

    def _error(self, call: Call) -> None:
        module, _, name = call.name.rpartition(".")
        kind = name if module == "builtins" else f"importlib.import_module({module!r}).{name}"
        self._lines.append(f"warnings.simplefilter('error', {kind})")

    def _call_hooks(self, name: str) -> None:
        """Each conftest may have one of this name, and pytest calls the innermost first."""
        for hook in [each for each in self._tree.body if isinstance(each, ast.FunctionDef) and each.name == name][::-1]:
            hook.name = unused_name(name.removeprefix("pytest_"), stores(self._tree))
            self._lines.append(f"{hook.name}({', '.join('MagicMock()' for _ in hook.args.args)})")

    def _fixture(self, call: Call) -> None:
        self._given.add(call.name)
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
        made = f"{function.name}({self._arguments(function, self._in_setup)})"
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
        coroutine = _find(self._tree, call.function, ast.AsyncFunctionDef, call.file)
        function = coroutine or _find(self._tree, call.function, file=call.file)
        owner, name = call.name.rpartition(".")[0], call.function.rpartition(".")[2]
        self._once("", "setUpModule", "setup_module")
        if owner:
            holder = f"{self._object_of(call)}."
            self._once(owner, "setUpClass", "setup_class")
            set_up, tear_down = ("setUp", "setup_method"), ("tearDown", "teardown_method")
        else:
            holder, set_up, tear_down = "", ("setup_function",), ("teardown_function",)  # type: ignore[assignment]
        test = f"{holder}{name}"
        line = f"{test}({self._arguments(function, call) if function else ''})"
        lines = self._calls(owner, holder, set_up, test)
        lines += [f"asyncio.run({line})"] if coroutine else self._in_threads(line, call)
        if call is not self._last_test:  # in a suite, a failure ends only that test
            lines = ["with contextlib.suppress(AssertionError):", *_indented(lines)]
        self._lines += lines
        if self._with_teardown:
            self._lines += self._calls(owner, holder, tear_down, test)
            self._instance = None

    def _in_threads(self, line: str, call: Call) -> list[str]:
        """As `--parallel-threads` does it."""
        threads, function = self._conditions.parallel_threads, _find(self._original, call.function, file=call.file)
        names = {dotted(node).rpartition(".")[2] for node in ast.walk(function)} if function else _ONE_THREAD
        if not threads or names & _ONE_THREAD:
            return [line]
        start = [f"barrier = threading.Barrier({threads})", "def in_thread():", *_indented(["barrier.wait()", line])]
        submit = f"for _ in range({threads}): pool.submit(in_thread)"
        return [*start, f"with ThreadPoolExecutor({threads}) as pool:", *_indented([submit])]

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

    def _arguments(self, function: ast.FunctionDef | ast.AsyncFunctionDef, test: Call) -> str:
        """By name, if a decorator such as `mock.patch` gives the others."""
        signature = function.args
        names = [each.arg for each in signature.args[: len(signature.args) - len(signature.defaults)]]
        names = [name for name in names if name not in ("self", "cls")]
        values = {name: "None" if name == "request" else name for name in names if name in self._given}
        values |= {name: self._value(test, name) for name in names if name in test.values}
        if len(values) < len(names):
            return ", ".join(f"{name}={value}" for name, value in values.items())
        return ", ".join(values[name] for name in names)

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


def _indented(lines: Sequence[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def _yields(function: ast.FunctionDef) -> bool:
    return any(isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(function))


def _imports_first(body: list[ast.stmt]) -> list[ast.stmt]:
    """Each once. Those that we added go to the top, and the project's own keep their order and their place."""
    ours = {ast.dump(each) for each in statements(IMPORTS)}
    kept = {ast.dump(each) if isinstance(each, ast.Import | ast.ImportFrom) else id(each): each for each in body}
    return [kept[key] for key in sorted(kept, key=lambda key: key not in ours)]


def _as_test_files(modules: ast.Module, calls: Sequence[Call], suite: Suite) -> Iterator[ast.Module]:
    """With the conftests inside. Two of those may have a hook of one name, so then with them left as plugins."""
    if suite.runner != "pytest":
        yield _as_test_file(modules, calls, "unittest")
        return
    conftests = list(dict.fromkeys(call.file for call in calls if _is_conftest(call.file)))
    options = [*suite.options, "-pno:cacheprovider", *["--noconftest"] * bool(conftests)]
    # pytest takes no hooks from a test file.
    has_hooks = any(getattr(each, "name", "").startswith("pytest_") for each in modules.body)
    plugins = ", plugins=[sys.modules[__name__]]" * has_hooks
    yield _as_test_file(modules, calls, "pytest", f"[__file__, {', '.join(map(repr, options))}]{plugins}")
    if conftests:
        options += [f"-p{module_name(file)}" for file in conftests]
        tests = _modules([call for call in calls if call.role == "module"], suite.directory)
        yield _as_test_file(tests, calls, "pytest", f"[__file__, {', '.join(map(repr, options))}]")


def _as_test_file(modules: ast.Module, calls: Sequence[Call], runner: str, arguments: str = "") -> ast.Module:
    wanted = {call.function.rpartition(".")[2] for call in calls if call.role == "test"}

    def keep(node: ast.AST) -> list[ast.stmt] | None:
        is_test = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
        return [] if is_test and wanted and node.name not in wanted else None  # type: ignore[attr-defined]

    body = [*statements(f"import {runner}"), *rewritten(modules, keep).body]
    body += statements(f"if __name__ == '__main__':\n    sys.exit({runner}.main({arguments}))")
    used = loads(ast.Module(body, []))
    ours = [each for each in statements(IMPORTS) if any(used[name] for name in stores(each))]
    return ast.Module(_imports_first([*ours, *body]), [])
