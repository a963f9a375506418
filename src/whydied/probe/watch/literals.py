"""Values as source."""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_LONGEST_LITERAL = 200


def texts_in(path: str) -> Callable[[object], bool]:
    """A test of whether a string stands in this source file, as text or as bytes."""
    try:
        with open(path, "rb") as file:
            nodes = ast.walk(ast.parse(file.read()))
    except (OSError, SyntaxError, ValueError, RecursionError):
        nodes = iter(())
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes))}
    return {"", b"", *texts, *(each.encode("utf-8", "replace") for each in texts if isinstance(each, str))}.__contains__


def literal(value: object, may_quote: Callable[[object], bool] | None, most: int = _LONGEST_LITERAL) -> str | None:
    """Only for the plain types, since another's `repr` may run native code. Without `may_quote`, any text will do."""

    def is_plain(each: Any, depth: int) -> bool:
        if type(each) in (list, tuple, dict) and depth and len(each) < most:
            return all(is_plain(item, depth - 1) for item in (each.items() if type(each) is dict else each))
        if type(each) in (str, bytes):
            return len(each) < most and (may_quote is None or may_quote(each))
        return type(each) in (int, float, bool, type(None))

    try:
        text = repr(value) if is_plain(value, 4) else ""
        return text if len(text) <= most and ast.literal_eval(text) == value else None
    except (SyntaxError, ValueError):
        return None
