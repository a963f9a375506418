"""Compiles the project's files so that the result of each call passes through a function of ours.

A tracer would miss an object that is never given a name, and would itself keep a frame's locals alive.
"""

from __future__ import annotations

import ast
import builtins
import os
import re
import sys
from importlib.machinery import SourceFileLoader

from ..imports import ImportWatcher
from ..patching import around
from .notes import is_projects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, Callable

    Hook = Callable[[Any], Any]

_HOOKS = "__whydied_hooks__"
_COMPILES = re.compile(r"(jit|vectorize|cfunc|stencil)'")
"""Such a decorator reads its function's bytecode, and would refuse our call."""


class Instrumenter(ast.NodeTransformer):
    """`hook_for` is given a file and a line. It returns what the results of that line are to pass through, or None."""

    def __init__(self, hook_for: Callable[[str, int], Hook | None], wants: Callable[[str], bool] = is_projects) -> None:
        self._hook_for, self._wants, self._path = hook_for, wants, ""
        self._hooks: list[Hook] = []
        setattr(builtins, _HOOKS, self._hooks)
        sys.dont_write_bytecode = True  # or pytest would cache this code for the user's next run
        around(SourceFileLoader, "get_code", self._get_code)
        ImportWatcher({"_pytest.assertion.rewrite": self._follow_pytest})
        if sys.argv[0].endswith(".py"):
            sys.addaudithook(self._run_script)

    def _get_code(self, get_code: Callable[..., CodeType], loader: SourceFileLoader, name: str) -> CodeType:
        return self._compile(loader.path) if self._wants(loader.path) else get_code(loader, name)

    def _follow_pytest(self, rewrite: ModuleType) -> None:
        def read_cache(read: Callable[..., Any], source: Any, *args: Any, **kwargs: Any) -> Any:
            return None if self._wants(str(source)) else read(source, *args, **kwargs)

        def rewrite_both(
            rewrite_asserts: Callable[..., None], tree: ast.AST, source: Any, path: str, *args: Any
        ) -> None:
            rewrite_asserts(tree, source, path, *args)
            if self._wants(path):
                self._rewrite(tree, path)

        around(rewrite, "_read_pyc", read_cache)  # type: ignore[arg-type]
        around(rewrite, "rewrite_asserts", rewrite_both)  # type: ignore[arg-type]

    def _run_script(self, event: str, args: tuple[Any, ...]) -> None:
        """No loader compiles the main script, so it is run from here just before Python would run it."""
        if event == "cpython.run_file" and self._wants(path := os.path.abspath(args[0])):
            names = vars(sys.modules["__main__"])
            names["__file__"] = path
            exec(self._compile(path), names)
            sys.exit()

    def _compile(self, path: str) -> CodeType:
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        self._rewrite(tree, path)
        return compile(tree, path, "exec", dont_inherit=True)

    def _rewrite(self, tree: ast.AST, path: str) -> None:
        self._path = path
        self.visit(tree)  # fix_missing_locations would give the imports that pytest adds an end before their start

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        hook = self._hook_at(node)
        return ast.copy_location(ast.Call(hook, [node], []), node) if hook else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """`__del__` may run after the shutdown has taken our name out of the builtins."""
        if node.name == "__del__" or any(_COMPILES.search(ast.dump(each)) for each in node.decorator_list):
            return node
        self.generic_visit(node)
        if node.decorator_list and (hook := self._hook_at(node.decorator_list[0])):
            node.decorator_list.insert(0, hook)  # a callback is often made by a decorator
        return node

    def _hook_at(self, node: ast.expr) -> ast.expr | None:
        if (hook := self._hook_for(self._path, getattr(node, "lineno", 0))) is None:
            return None
        self._hooks.append(hook)
        lookup = ast.parse(f"{_HOOKS}[{len(self._hooks) - 1}]", mode="eval").body
        for part in ast.walk(lookup):
            ast.copy_location(part, node)
        return lookup
