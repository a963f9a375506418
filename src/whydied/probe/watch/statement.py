"""What a statement is about to call, and with what, as far as that can be told without running any of it."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
import tokenize
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

UNKNOWN = object()
_LONGEST_DECORATORS = 20
_BODIES = ("body", "orelse", "finalbody", "handlers", "cases")


@lru_cache(maxsize=None)
def _parsed(path: str) -> tuple[str, ast.AST]:
    with tokenize.open(path) as file:
        source = file.read()
    return source, ast.parse(source)


@lru_cache(maxsize=None)
def _nodes(path: str, line: int) -> list[ast.AST]:
    """The nodes of the innermost statement there, without its body if it has one."""
    around = [n for n in ast.walk(_parsed(path)[1]) if isinstance(n, ast.stmt) and n.lineno <= line <= n.end_lineno]  # type: ignore[operator]
    fields = [value for name, value in ast.iter_fields(around[-1]) if name not in _BODIES]
    parts = [part for value in fields for part in (value if isinstance(value, list) else [value])]
    return [around[-1], *(node for part in parts if isinstance(part, ast.AST) for node in ast.walk(part))]


class Statement:
    """The statement that a frame is at."""

    def __init__(self, frame: FrameType, path: str | None = None) -> None:
        self._path = path or frame.f_code.co_filename
        self._nodes = _nodes(self._path, frame.f_lineno)
        self._names = {**frame.f_globals, **frame.f_locals}

    def callees(self) -> list[str]:
        """The files of the packages whose functions and objects it uses. Those that it calls come first."""
        calls = [node.func for node in self._nodes if isinstance(node, ast.Call)]
        others = [node.value for node in self._nodes if isinstance(node, (ast.Attribute, ast.Subscript))]
        others += [node.iter for node in self._nodes if isinstance(node, (ast.For, ast.comprehension))]
        others += [node.context_expr for node in self._nodes if isinstance(node, ast.withitem)]
        owners = (self._known_part(node) for node in calls + others)
        return list(dict.fromkeys(filter(None, map(_home, owners))))

    def calls(self) -> Iterator[dict[str, object]]:
        """For each call, its arguments and the object that it is made on, by their spelling."""
        for call in (node for node in self._nodes if isinstance(node, ast.Call)):
            named = [(self._spelling(node), node) for node in call.args]
            named += [(keyword.arg or self._spelling(keyword.value), keyword.value) for keyword in call.keywords]
            if isinstance(call.func, ast.Attribute):
                named.append((self._spelling(call.func.value), call.func.value))
            values = {name: self._value(node) for name, node in named}
            yield {name: value for name, value in values.items() if value is not UNKNOWN}

    def compiled(self) -> Iterator[tuple[str, int, str]]:
        """The `def` of each function that it calls through a compiler's dispatcher, which keeps it as `py_func`."""
        for call in (node for node in self._nodes if isinstance(node, ast.Call)):
            if inspect.isfunction(function := inspect.getattr_static(self._value(call.func), "py_func", None)):
                code = function.__code__  # whose first line is that of its decorator
                after = range(code.co_firstlineno, code.co_firstlineno + _LONGEST_DECORATORS)
                lines = (n for n in after if linecache.getline(code.co_filename, n).lstrip().startswith("def "))
                yield code.co_filename, next(lines, code.co_firstlineno), code.co_name

    def objects(self) -> dict[str, object]:
        nodes = (node for node in self._nodes if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)))
        return {self._spelling(node): value for node in nodes if (value := self._value(node)) is not UNKNOWN}

    def _spelling(self, node: ast.AST) -> str:
        return " ".join((ast.get_source_segment(_parsed(self._path)[0], node) or "?").split())[:60]

    def _known_part(self, node: ast.AST) -> object:
        """In `page.text().split`, that is `page`. A method counts as the object that it is called on."""
        value = self._value(node)
        inner = getattr(node, "value", None) or getattr(node, "func", None)
        if isinstance(inner, ast.AST) and (value is UNKNOWN or _home(value) is None):
            return self._known_part(inner)
        return value

    def _value(self, node: ast.AST) -> object:
        try:
            if isinstance(node, ast.Name):
                return self._names[node.id]
            if isinstance(node, ast.Attribute) and (owner := self._value(node.value)) is not UNKNOWN:
                return inspect.getattr_static(owner, node.attr)
            if isinstance(node, ast.Subscript) and type(owner := self._value(node.value)) in (dict, list, tuple):
                return owner[self._value(getattr(node.slice, "value", None) if _is_index(node) else node.slice)]  # type: ignore[index, arg-type, unused-ignore]
            return ast.literal_eval(node)
        except Exception:
            return UNKNOWN


def _is_index(node: ast.Subscript) -> bool:
    """Python 3.8 wraps a subscript in one."""
    return type(node.slice).__name__ == "Index"


def _home(value: object) -> str | None:
    if value is UNKNOWN:
        return None
    if inspect.ismodule(value):
        name = value.__name__
    else:
        name = getattr(value if inspect.isroutine(value) or inspect.isclass(value) else type(value), "__module__", "")
    return getattr(sys.modules.get(name), "__file__", None)
