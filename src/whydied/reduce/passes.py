"""Small ways of making a script smaller. Each yields candidates, the boldest first."""

import ast
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from whydied.reduce.trees import (
    Definition,
    blocks,
    bound_by,
    dotted,
    expression,
    loads,
    loop_variables,
    replaced,
    rewritten,
    stores,
    undefined,
    unnamed,
    with_block,
)

T = TypeVar("T")

_LARGE_NUMBER = 16
_LONG_TEXT = 12


def without_the_unused(tree: ast.Module, spared: Collection[str] = (), *, boldly: bool = False) -> ast.Module:
    """Drops what nothing names. Unless `boldly`, a call that gave an unused variable its value is still made."""

    def prune(node: ast.AST) -> ast.AST | list[ast.stmt] | None:
        if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__":
            node.names = [each for each in node.names if used[bound_by(each)] or each.name == "*"]
            return None if node.names else []
        if isinstance(node, Definition):
            is_special = node.name.startswith("__") or node.name == "run" or (is_suite and is_for_the_runner(node.name))
            return (
                None
                if used[node.name] or node.name in attributes or is_special or (is_suite and node.decorator_list)
                else []
            )
        is_unused = isinstance(node, ast.Assign) and all(_is_unused(each, used, attributes) for each in node.targets)
        if is_unused or isinstance(node, ast.Expr):
            value: ast.expr = node.value  # type: ignore[attr-defined]
            has_effect = any(isinstance(each, ast.Call | ast.Yield | ast.Await) for each in ast.walk(value))
            if not has_effect and (is_unused or isinstance(value, ast.Constant | ast.Name)):
                return []
            return [] if is_unused and boldly else ast.Expr(value)
        return None

    while True:
        used = loads(tree) + Counter(spared)
        attributes, is_suite = (
            {each.attr for each in ast.walk(tree) if isinstance(each, ast.Attribute)},
            runs_tests(tree),
        )
        before, tree = ast.dump(tree), rewritten(tree, prune)
        if ast.dump(tree) == before:
            return tree


def runs_tests(tree: ast.Module) -> bool:
    """Whether the script starts a test runner."""
    return any(
        dotted(each) in ("pytest.main", "unittest.main") for each in ast.walk(tree) if isinstance(each, ast.Call)
    )


def is_for_the_runner(name: str) -> bool:
    return name.lower().startswith(("test", "setup", "teardown", "pytest_"))


def _is_unused(target: ast.expr, used: Mapping[str, int], attributes: set[str]) -> bool:
    if isinstance(target, ast.Tuple):
        return all(_is_unused(each, used, attributes) for each in target.elts)
    return isinstance(target, ast.Name) and not used[target.id] and target.id not in attributes


def drop_the_unused(tree: ast.Module) -> Iterator[ast.Module]:
    """What outlasts this pass has an effect, like a handler's method or a plugin's import. So the others spare it."""
    yield without_the_unused(tree, boldly=True)
    yield without_the_unused(tree)


def drop_statements(tree: ast.Module) -> Iterator[ast.Module]:
    """From the end, since nothing after the death matters, and in runs that halve."""
    unknown, spared = undefined(tree), unnamed(tree)
    for block in blocks(tree):
        size = 1 << max(0, (len(block) // 2).bit_length() - 1)
        while size:
            for end in range(len(block), 0, -size):
                rest = with_block(tree, block, [*block[: max(0, end - size)], *block[end:]])
                if undefined(rest) <= unknown:
                    yield without_the_unused(rest, spared)
            size //= 4 if size > 2 else 2


def unwrap(tree: ast.Module) -> Iterator[ast.Module]:
    """A compound statement becomes one of its blocks, an assertion its test, and a list one of its calls."""
    for statement in (each for block in blocks(tree) for each in block):
        for body in _unwrapped(statement):
            yield without_the_unused(replaced(tree, statement, body), unnamed(tree))


def _is_scaffolding(statement: ast.If | ast.While) -> bool:
    """A guard for the main module, or a loop against the clock. A few lucky deaths must not cost a script its loop."""
    return "__name__" in loads(statement.test) or "time.monotonic" in map(dotted, ast.walk(statement.test))


def _unwrapped(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    if isinstance(statement, ast.If | ast.While) and not _is_scaffolding(statement):
        yield from filter(None, (statement.body, statement.orelse))
    elif isinstance(statement, ast.Assert):
        yield [ast.Expr(statement.test)]
    elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.List | ast.Tuple | ast.Dict):
        for call in (each for each in ast.iter_child_nodes(statement.value) if isinstance(each, ast.Call)):
            yield [ast.Expr(call)]
    elif isinstance(statement, ast.Try):
        yield [*statement.body, *statement.orelse, *statement.finalbody]
    elif isinstance(statement, ast.With):
        named = [item for item in statement.items if item.optional_vars]
        yield [*(ast.Assign([item.optional_vars], item.context_expr, lineno=0) for item in named), *statement.body]  # type: ignore[list-item]
    elif isinstance(statement, ast.For):
        yield statement.body
        is_range = dotted(statement.iter) == "range"
        for value in getattr(statement.iter, "elts", [ast.Constant(0)] * is_range)[:4]:
            yield [ast.Assign([statement.target], value, lineno=0), *statement.body]


def use_values(tree: ast.Module, values: Mapping[tuple[str, int], str]) -> Iterator[ast.Module]:
    """`values` has what each assignment was seen to give, by the variable and the line. The last come first."""
    spared, kept = unnamed(tree), loop_variables(tree)
    for statement in (each for each in reversed(tree.body) if isinstance(each, ast.Assign)):
        if not _is_literal(statement.value) and kept.isdisjoint(stores(statement)):
            with suppress(KeyError, SyntaxError):
                value = expression(values[dotted(statement.targets[0]), statement.lineno])
                yield without_the_unused(replaced(tree, statement.value, value), spared, boldly=True)
                yield without_the_unused(replaced(tree, statement.value, value), spared)


def _is_literal(node: ast.expr) -> bool:
    return not any(isinstance(each, ast.Name) for each in ast.walk(node))


def simplify(tree: ast.Module) -> Iterator[ast.Module]:
    """An expression loses an argument or an item, or becomes one of its parts."""
    for node in _expressions(tree):
        for simpler in _simpler(node):
            yield without_the_unused(replaced(tree, node, simpler), unnamed(tree))


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """The last statements first, and in each the outermost."""
    fixed = node.test if isinstance(node, ast.If | ast.While) and _is_scaffolding(node) else None
    for child in reversed([each for each in ast.iter_child_nodes(node) if each is not fixed]):
        is_read = isinstance(child, ast.expr) and not isinstance(getattr(child, "ctx", None), ast.Store | ast.Del)
        if is_read:
            yield child  # type: ignore[misc]
        if not isinstance(child, ast.JoinedStr):
            yield from _expressions(child)


def _simpler(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.Call):
        yield from (each for each in node.args[:1] if isinstance(each, ast.Call | ast.GeneratorExp))
        yield from (each for each in [getattr(node.func, "value", None)] if isinstance(each, ast.Call))
        for index in range(len(node.keywords)):
            yield ast.Call(node.func, node.args, [*node.keywords[:index], *node.keywords[index + 1 :]])
        if len(node.args) > 1:
            yield ast.Call(node.func, node.args[:-1], node.keywords)
    elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Dict):
        yield from (
            v
            for k, v in zip(node.value.keys, node.value.values, strict=True)
            if k and ast.dump(k) == ast.dump(node.slice)
        )
    elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.value, ast.Call):
        yield node.value
    elif isinstance(node, ast.BinOp):
        yield from (each for each in (node.left, node.right) if not isinstance(each, ast.Constant))
    elif isinstance(node, ast.Compare):
        yield from (each for each in (node.left, *node.comparators) if not isinstance(each, ast.Constant))
    elif isinstance(node, ast.BoolOp):
        yield from node.values
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        yield from (
            type(node)(kept, ast.Load()) if not isinstance(node, ast.Set) else ast.Set(kept)
            for kept in _fewer(node.elts)
        )
    elif isinstance(node, ast.Dict):
        for pairs in _fewer(list(zip(node.keys, node.values, strict=True))):
            yield ast.Dict([key for key, _ in pairs], [value for _, value in pairs])


def _fewer(items: list[T]) -> Iterator[list[T]]:
    if len(items) > 2:
        yield from (items[: len(items) // 2], items[len(items) // 2 :])
    if 1 < len(items) <= 4:
        yield from ([*items[:index], *items[index + 1 :]] for index in range(len(items)))


def lower_constants(tree: ast.Module) -> Iterator[ast.Module]:
    for node in _expressions(tree):
        value = node.value if isinstance(node, ast.Constant) else None
        if type(value) is int and value > _LARGE_NUMBER:
            yield from (replaced(tree, node, ast.Constant(lower)) for lower in dict.fromkeys([2, max(2, value // 4)]))
        elif isinstance(value, str | bytes) and len(value) > _LONG_TEXT:
            yield replaced(tree, node, ast.Constant(value[: len(value) // 2]))
