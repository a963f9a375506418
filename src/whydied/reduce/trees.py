"""What the passes ask of a syntax tree."""

import ast
import builtins
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")
N = TypeVar("N", bound=ast.AST)
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_GIVEN = {*dir(builtins), "__file__", "__class__"}


def _copy(value: T) -> T:
    """Several times as fast as copy.deepcopy."""
    copy: T = pickle.loads(pickle.dumps(value))
    return copy


def blocks(tree: ast.AST) -> list[list[ast.stmt]]:
    """Every list of statements, the outermost first."""
    lists = (getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse", "finalbody"))
    return [each for each in lists if isinstance(each, list) and each]


def statements(source: str) -> list[ast.stmt]:
    return ast.parse(source).body


def expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def dotted(node: ast.AST) -> str:
    """`a.b.c` for such an expression or a call of it, and otherwise as much of its end as is plain."""
    if isinstance(node, ast.Call):
        return dotted(node.func)
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def loads(tree: ast.AST) -> Counter[str]:
    return Counter(n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store))


def stores(tree: ast.AST) -> Counter[str]:
    """Every name that is bound, in whatever scope."""
    found = Counter[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id] += 1
        elif isinstance(node, ast.alias):
            found[bound_by(node)] += 1
        elif isinstance(node, ast.arg):
            found[node.arg] += 1
        elif isinstance(node, Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
            found[node.name] += 1
    return found


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def unnamed(tree: ast.AST) -> set[str]:
    """What is bound and never named, and so can matter only by its effect or to a caller elsewhere."""
    return stores(tree).keys() - loads(tree).keys() - {n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute)}


def loop_variables(tree: ast.AST) -> set[str]:
    """Those that decide when a `while` ends."""
    return {name for node in ast.walk(tree) if isinstance(node, ast.While) for name in loads(node.test)}


def undefined(tree: ast.AST) -> set[str]:
    bound = stores(tree)
    return set() if "*" in bound else loads(tree).keys() - bound.keys() - _GIVEN


def rewritten(tree: N, change: Callable[[ast.AST], ast.AST | list[ast.stmt] | None]) -> N:
    """A copy in which `change` has seen each node, children first. It returns a replacement, or None to keep one."""

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
            result = change(self.generic_visit(node))
            return node if result is None else result

    result: N = Rewriter().generic_visit(_copy(tree))  # type: ignore[assignment]
    return result


def replaced(tree: ast.Module, old: ast.AST, new: ast.AST | list[ast.stmt]) -> ast.Module:
    """A copy with one node exchanged."""

    class Exchange(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
            return _copy(new) if node is twin else self.generic_visit(node)

    result, twin = _copy((tree, old))
    Exchange().generic_visit(result)
    return result


def with_block(tree: ast.Module, block: list[ast.stmt], new: list[ast.stmt]) -> ast.Module:
    """A copy with other statements in one block."""
    result, twin = _copy((tree, block))
    twin[:] = _copy(new)
    return result


def renamed(tree: N, names: Mapping[str, str]) -> N:
    def rename(node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)

    return rewritten(tree, rename)


def unused_name(name: str, taken: Mapping[str, int] | set[str]) -> str:
    return next(each for each in (name, *(f"{name}{n}" for n in range(2, len(taken) + 3))) if each not in taken)


def own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    """Those of its body, without the bodies of what it defines."""
    for child in ast.iter_child_nodes(function):
        yield child
        if not isinstance(child, Definition | ast.Lambda):
            yield from own_nodes(child)


def spelt(tree: ast.Module) -> str:
    """The source, with `pass` only where a block would be empty."""

    def mend(node: ast.AST) -> None:
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, name, None), list):
                block[:] = [each for each in block if not isinstance(each, ast.Pass)]
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]

    mended = rewritten(tree, mend)
    body = [each for each in mended.body if not isinstance(each, ast.Pass)]
    parts = [ast.unparse(ast.fix_missing_locations(each)) for each in body]
    is_import = [isinstance(each, ast.Import | ast.ImportFrom) for each in body]
    lines = []
    for index, part in enumerate(parts):
        is_apart = index and (
            is_import[index - 1] > is_import[index]
            or any(isinstance(each, Definition) for each in body[index - 1 : index + 1])
        )
        lines += ["", part] if is_apart else [part]
    return "\n".join(lines) + "\n"
