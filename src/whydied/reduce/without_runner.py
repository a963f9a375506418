"""Says in plain Python what a test says in pytest's or unittest's terms."""

import ast
import unittest
from collections.abc import Mapping

from whydied.reduce.trees import Definition, dotted, expression, rewritten, statements

IMPORTS = """
import asyncio
import contextlib
import importlib.util
import os
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import TestCase
from unittest.mock import MagicMock
"""
"""What the replacements may need. The unused ones are dropped."""
TEMPORARY_FOLDER = "Path(tempfile.mkdtemp())"

_CALLS = {
    "pytest.approx": "{0}",
    "pytest.raises": "contextlib.suppress({0})",
    "self.assertRaises": "contextlib.suppress({0})",
    "self.assertRaisesRegex": "contextlib.suppress({0})",
    "pytest.warns": "contextlib.nullcontext()",
    "pytest.deprecated_call": "contextlib.nullcontext()",
    "self.assertWarns": "contextlib.nullcontext()",
    "self.subTest": "contextlib.nullcontext()",
    "subtests.test": "contextlib.nullcontext()",
    "pytest.importorskip": "importlib.import_module({0})",
    "pytest.skip": "sys.exit({0})",
    "pytest.fail": "sys.exit({0})",
    "pytest.xfail": "sys.exit({0})",
    "self.skipTest": "sys.exit({0})",
    "self.fail": "sys.exit({0})",
    "self.addCleanup": "None",
    "request.addfinalizer": "None",
    "tmp_path_factory.mktemp": TEMPORARY_FOLDER,
    "monkeypatch.setenv": "os.environ.update({{{0}: {1}}})",
    "monkeypatch.delenv": "os.environ.pop({0}, None)",
    "monkeypatch.setattr": "setattr({0}, {1}, {2})",
    "monkeypatch.delattr": "delattr({0}, {1})",
    "monkeypatch.setitem": "({0}).update({{{1}: {2}}})",
    "monkeypatch.delitem": "({0}).pop({1}, None)",
    "monkeypatch.chdir": "os.chdir({0})",
    "monkeypatch.syspath_prepend": "sys.path.insert(0, str({0}))",
}
_RUNNERS = ("pytest", "unittest")


def without_runner(tree: ast.Module) -> ast.Module:
    return rewritten(rewritten(tree, _without_tolerance), _plain)


def with_settings(tree: ast.Module, settings: Mapping[str, str]) -> ast.Module:
    """With each option that is read from pytest's config as its value. The keys are such as `getoption --fast`."""

    def known(node: ast.AST) -> ast.expr | None:
        holder, _, name = dotted(node).rpartition(".")
        if isinstance(node, ast.Call) and holder.endswith("config") and node.args:
            value = settings.get(f"{name} {getattr(node.args[0], 'value', None)}")
        elif not isinstance(node, ast.Attribute) or not isinstance(node.ctx, ast.Load):
            return None
        elif holder.endswith("config"):
            value = settings.get(name)
        else:
            value = settings.get(f"option {name}") if holder.endswith("config.option") else None
        return expression(value) if value else None

    return rewritten(tree, known)


def as_imported(tree: ast.Module) -> ast.Module:
    """With the arguments of the runner's decorators as statements, since importing the file works them out."""

    def hoisted(node: ast.AST) -> list[ast.stmt] | None:
        if not isinstance(node, Definition):
            return None
        calls = [each for each in node.decorator_list if isinstance(each, ast.Call) and _is_the_runners(each)]
        arguments = [each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))]
        arguments = [each.value if isinstance(each, ast.Starred) else each for each in arguments]
        return [*(ast.Expr(each) for each in arguments if any(isinstance(n, ast.Call) for n in ast.walk(each))), node]

    return rewritten(tree, hoisted)


def _without_tolerance(node: ast.AST) -> ast.AST | None:
    """Other assertions stay, since they may keep what follows from doing harm. This one would fail without `approx`."""
    is_approximate = isinstance(node, ast.Assert) and any(dotted(each) == "pytest.approx" for each in ast.walk(node))
    return ast.Expr(node.test) if is_approximate else None  # type: ignore[attr-defined]


def _plain(node: ast.AST) -> ast.AST | list[ast.stmt] | None:
    if isinstance(node, Definition):
        node.decorator_list = [each for each in node.decorator_list if not _is_the_runners(each)]
    if isinstance(node, ast.ClassDef):
        node.bases = [each for each in node.bases if dotted(each) not in ("unittest.TestCase", "TestCase")]
    if isinstance(node, ast.Assign) and dotted(node.targets[0]) == "pytestmark":
        return []
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return _statement(node.value)
    if isinstance(node, ast.withitem) and isinstance(node.context_expr, ast.Call):
        node.context_expr = _spelt_out(node.context_expr, is_context=True) or node.context_expr
    if isinstance(node, ast.Call):
        if dotted(node) == "pytest.param":
            return node.args[0] if len(node.args) == 1 else ast.Tuple(node.args, ast.Load())
        return _spelt_out(node, is_context=False)
    return None


def runners_definitions(tree: ast.Module) -> set[str]:
    """The names of fixtures, and of whatever else has a decorator of the runner's."""
    definitions = (node for node in ast.walk(tree) if isinstance(node, Definition))
    return {each.name for each in definitions if any(map(_is_the_runners, each.decorator_list))}


def _is_the_runners(decorator: ast.expr) -> bool:
    name = dotted(decorator)
    return "mock" not in name and name.partition(".")[0] in (*_RUNNERS, "fixture", "mark")


def _spelt_out(call: ast.Call, *, is_context: bool) -> ast.expr | None:
    template, arguments = _CALLS.get(dotted(call.func)), [ast.unparse(each) for each in call.args]
    if template is None or template.startswith("contextlib") != is_context:
        return None
    if dotted(call) == "monkeypatch.setattr" and len(call.args) == 2 and isinstance(call.args[0], ast.Constant):
        module, _, name = str(call.args[0].value).rpartition(".")
        arguments[:1] = f"importlib.import_module({module!r})", repr(name)
    return expression(template.format(*arguments, "None", "None", "None"))


def _statement(call: ast.Call) -> list[ast.stmt] | None:
    name = dotted(call.func)
    if name in ("pytest.raises", "self.assertRaises") and len(call.args) > 1:
        inner = ast.unparse(ast.Call(call.args[1], call.args[2:], call.keywords))
        return statements(f"with contextlib.suppress({ast.unparse(call.args[0])}):\n    {inner}")
    if name.startswith("self.assert") and hasattr(unittest.TestCase, method := name.removeprefix("self.")):
        return [ast.Expr(ast.Call(expression(f"TestCase().{method}"), call.args, call.keywords))]
    return [] if name.startswith("super.") or name in ("unittest.main", "pytest.main") else None
