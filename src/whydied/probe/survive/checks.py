"""Finds the shared fixtures whose teardown checks what the tests did. Such a check needs them all in one process."""

from __future__ import annotations

import ast
import inspect
import textwrap
from functools import lru_cache
from typing import Any

_CHECKING_CALLS = ("assert", "fail", "verify")
_INSTALLED = ("site-packages", "dist-packages")


def is_check(teardown: Any) -> bool:
    """For a function that is all teardown, such as tearDownClass."""
    return _checks(_code_of(teardown), is_all_teardown=True)


def ends_in_a_check(fixture: Any) -> bool:
    """For a function that sets up too, and then yields or registers a function of its own."""
    return _checks(_code_of(fixture), is_all_teardown=False)


def _code_of(function: Any) -> Any:
    try:
        return inspect.unwrap(function).__code__
    except Exception:  # it may be any callable, or None
        return None


@lru_cache(maxsize=None)
def _checks(code: Any, *, is_all_teardown: bool) -> bool:
    """Goes by the source. What a plugin asserts is about its own workings."""
    if code is None or any(folder in code.co_filename for folder in _INSTALLED):
        return False
    try:
        # Under an `if`, since a string of several lines can keep a method from being dedented.
        tree = ast.parse(f"if 1:\n{textwrap.indent(inspect.getsource(code), ' ')}")
    except Exception:  # there is no source, or a fixture has mocked `open`
        return False
    nodes = list(ast.walk(tree))
    if not is_all_teardown:
        yields = [node.lineno for node in nodes if isinstance(node, ast.Yield)]
        inner = [node for node in nodes if isinstance(node, (ast.FunctionDef, ast.Lambda))][1:]
        nodes = [node for node in nodes if yields and getattr(node, "lineno", 0) >= min(yields)]
        if "addfinalizer" in code.co_names:
            nodes += [node for function in inner for node in ast.walk(function)]
    return any(map(_can_fail, nodes))


def _can_fail(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return str(getattr(node.func, "attr", None) or getattr(node.func, "id", "")).startswith(_CHECKING_CALLS)
    return isinstance(node, ast.Assert) or (isinstance(node, ast.Raise) and node.exc is not None)
