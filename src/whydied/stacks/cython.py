"""From a line of the C that Cython wrote to the line and the function that its programmer wrote."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FUNCTION = re.compile(r"__pyx_(?:fuse_\w+?__pyx_)?(?:pf|f|gb|lambda|pymod_exec)_")
"""Those that hold the programmer's statements. The rest convert arguments, or are Cython's library."""
_COMMENT = re.compile(r'\s*/\* "([^"]+\.(?:pyx?|pxd|pxi))":(\d+)$')
_ARROW = re.compile(r" \* (.*?)\s+# <{14}$")
_DEFINITION = re.compile(r"\s*(?:async +)?(?:def|cdef|cpdef)\s[^=#]*?(\w+)\s*\(")
_LONGEST_COMMENT = 7


class Quote(NamedTuple):
    """A line of the programmer's, as a comment in the generated file has it."""

    file: str
    """From the root of its package."""
    line: int
    code: str


def is_translated(function: str | None) -> bool:
    return _FUNCTION.match(function or "") is not None


def quote_above(generated: list[str], number: int) -> Quote | None:
    for index in range(min(number, len(generated)) - 1, -1, -1):
        if comment := _COMMENT.match(generated[index]):
            arrow = next(filter(None, map(_ARROW.match, generated[index : index + _LONGEST_COMMENT])), None)
            return Quote(comment[1], int(comment[2]), arrow[1].strip()) if arrow else None
        if generated[index].startswith(("static ", "__pyx_")) and generated[index].rstrip().endswith("{"):
            break  # any comment above is another function's
    return None


def possible_paths(name: str, near: str) -> Iterator[str]:
    """Cython does not note the root of the package, but that is mostly in or beside a folder above its output."""
    for folder in (*Path(near).parents, Path.cwd()):
        yield from (str(folder / root / name) for root in ("", "src", "python", "lib"))


def own_name(function: str, source: list[str], number: int) -> str:
    """A symbol does not show where the function's name begins, so that is taken from the definition above the line."""
    if function.startswith("__pyx_pymod_exec"):
        return "<module>"
    names = (match[1] for line in reversed(source[:number]) if (match := _DEFINITION.match(line)))
    symbol = re.split(r"[(.]", function)[0]  # a compiler names the body of a parallel loop after its function
    return next((name for name in names if symbol.endswith(name) or symbol.startswith("__pyx_gb_")), function)
