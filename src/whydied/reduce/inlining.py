"""Passes that put a function's body, a class's methods or a variable's value where it is used."""

import ast
from collections.abc import Iterator

from whydied.reduce.trees import (
    blocks,
    dotted,
    loads,
    loop_variables,
    own_nodes,
    renamed,
    replaced,
    rewritten,
    spelt,
    stores,
    unused_name,
    with_block,
)

_LONGEST_LINE = 100


def inline_calls(tree: ast.Module) -> Iterator[ast.Module]:
    """A function that is called in one place, by a statement that does nothing else before the call."""
    used = loads(tree)
    for function in (each for each in tree.body if isinstance(each, ast.FunctionDef) and used[each.name] == 1):
        for block in blocks(tree):
            for index, statement in enumerate(block):
                if (body := _call_as_body(tree, function, statement, is_global=block is tree.body)) is not None:
                    inlined = with_block(tree, block, [*block[:index], *body, *block[index + 1 :]])
                    inlined.body = [each for each in inlined.body if ast.dump(each) != ast.dump(function)]
                    yield inlined


def _call_as_body(
    tree: ast.Module, function: ast.FunctionDef, statement: ast.stmt, *, is_global: bool
) -> list[ast.stmt] | None:
    call = getattr(statement, "value", None)
    if not isinstance(statement, ast.Expr | ast.Assign | ast.Return) or not isinstance(call, ast.Call):
        return None
    arguments = _arguments(function, call) if dotted(call.func) == function.name else None
    leaving = [each for each in own_nodes(function) if isinstance(each, ast.Return | ast.Yield | ast.YieldFrom)]
    if arguments is None or function.decorator_list or leaving not in ([], [function.body[-1]]):
        return None
    shared = {name for each in own_nodes(function) if isinstance(each, ast.Global) for name in each.names}
    if shared and not is_global:
        return None
    passed_on = {name for name, value in arguments.items() if isinstance(value, ast.Name) and value.id == name}
    results = stores(statement).keys()
    outside = _names_in_scope(tree, function, statement)
    clashing = (stores(function).keys() & outside) - passed_on - shared - results - {function.name}
    names = {name: unused_name(name, stores(tree)) for name in clashing}
    body = [each for each in renamed(function, names).body if not isinstance(each, ast.Global)]
    last = body.pop().value if body and isinstance(body[-1], ast.Return) else None  # type: ignore[attr-defined]
    bound = [_assignment(names.get(name, name), value) for name, value in arguments.items() if name not in passed_on]
    ending = type(statement)(**{**dict(ast.iter_fields(statement)), "value": last or ast.Constant(None)})
    is_idle = isinstance(statement, ast.Expr) and not isinstance(last, ast.Call)
    is_itself = (
        isinstance(statement, ast.Assign) and last is not None and dotted(statement.targets[0]) == ast.unparse(last)
    )
    return [*bound, *body, *([] if is_idle or is_itself else [ending])]


def _names_in_scope(tree: ast.Module, function: ast.FunctionDef, statement: ast.stmt) -> set[str]:
    """Those of the module, and of the function that the statement is in."""
    scopes = [
        tree,
        *(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and statement in own_nodes(each)),
    ]
    nodes = [node for scope in scopes if scope is not function for node in own_nodes(scope)]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {name for node in nodes if isinstance(node, ast.alias | ast.arg) for name in stores(node)}
    return names | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def _arguments(function: ast.FunctionDef, call: ast.Call) -> dict[str, ast.expr] | None:
    signature = function.args
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    is_starred = any(isinstance(each, ast.Starred) for each in call.args) or any(not k.arg for k in call.keywords)
    if signature.vararg or signature.kwarg or is_starred or len(call.args) > len(names):
        return None
    values = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
    values |= {
        each.arg: value for each, value in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if value
    }
    values |= dict(zip(names, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
    order = [*names, *(each.arg for each in signature.kwonlyargs)]
    return {name: values[name] for name in order} if values.keys() == set(order) else None


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def dissolve_classes(tree: ast.Module) -> Iterator[ast.Module]:
    """A plain class with one instance becomes functions, and its attributes become variables."""
    for owner in (each for each in tree.body if isinstance(each, ast.ClassDef) and not each.bases):
        makers = [each for each in own_nodes(tree) if isinstance(each, ast.Assign) and dotted(each.value) == owner.name]
        if len(makers) == 1 and isinstance(makers[0].value, ast.Call):
            yield _dissolved(tree, owner, makers[0], makers[0].value)


def _dissolved(tree: ast.Module, owner: ast.ClassDef, maker: ast.Assign, call: ast.Call) -> ast.Module:
    instance, start = dotted(maker.targets[0]), unused_name("set_up", stores(tree))

    def plain(node: ast.AST, holders: tuple[str, ...]) -> ast.AST | None:
        is_member = isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in holders
        return ast.Name(node.attr, node.ctx) if is_member else None  # type: ignore[attr-defined]

    members: list[ast.stmt] = []
    for member in owner.body:
        if isinstance(member, ast.FunctionDef):
            own = tuple(each.arg for each in member.args.args[:1] if each.arg in ("self", "cls"))
            set_here = (n for n in ast.walk(member) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
            shared = sorted({each.attr for each in set_here if dotted(each.value) in own})
            member = rewritten(member, lambda node, own=own: plain(node, own))  # type: ignore[misc]
            member.args.args, member.decorator_list = member.args.args[len(own) :], []
            parameters = {each.arg for each in member.args.args}
            member.body[:0] = [ast.Global(names)] if (names := [n for n in shared if n not in parameters]) else []
            member.name = start if member.name == "__init__" else member.name
        members.append(member)
    has_start = any(getattr(each, "name", None) == start for each in members)
    begin: list[ast.stmt] = [ast.Expr(ast.Call(ast.Name(start, ast.Load()), call.args, call.keywords))] * has_start
    rest = replaced(tree, maker, begin).body
    body = [new for each in rest for new in (members if getattr(each, "name", None) == owner.name else [each])]
    return rewritten(ast.Module(body, []), lambda node: plain(node, (instance, owner.name)))


def inline_variables(tree: ast.Module) -> Iterator[ast.Module]:
    """One that is set once, and is used once or is only another name for a constant or a variable."""
    used, bound, kept = loads(tree), stores(tree), loop_variables(tree)
    for statement in (each for block in blocks(tree) for each in block if isinstance(each, ast.Assign)):
        name = statement.targets[0].id if isinstance(statement.targets[0], ast.Name) else ""
        is_alias = isinstance(statement.value, ast.Constant | ast.Name)
        is_set_once = len(statement.targets) == bound[name] == 1 and name not in kept
        if is_set_once and (used[name] == 1 or (used[name] and is_alias)):
            result = _substituted(replaced(tree, statement, []), name, statement.value)
            longest = max(map(len, spelt(tree).splitlines()))
            if max(map(len, spelt(result).splitlines())) <= max(longest, _LONGEST_LINE):
                yield result


def _substituted(tree: ast.Module, name: str, value: ast.expr) -> ast.Module:
    return rewritten(tree, lambda node: value if isinstance(node, ast.Name) and node.id == name else None)
