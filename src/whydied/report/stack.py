"""Folds a stack to the rows that a person needs."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from whydied.diagnose.attribution import native_line, own_line
from whydied.diagnose.frames import is_checker_module, is_glue, is_projects_file, layer, module_name
from whydied.model.stack import Cell, Frame, Stack, base_name
from whydied.model.wording import count

_WIDTH = 100
"""Of a folded frame's code, and of its values."""
_DISPATCH = re.compile(r"_?(c?function|method)_(vector)?call|_?PyObject_(Vectorcall|Call|MakeTpCall)|do_call_core")
_DYING = re.compile(r"_*(pthread_kill\w*|raise|gsignal|kill|tgkill|run_exit_handlers|libc_message\w*)$")


class Row(NamedTuple):
    """One line of a stack as it is shown: a frame, or a note on those that were left out."""

    function: str
    where: str = ""
    owner: str = ""
    kind: str = "note"
    """`python` or `native` for a frame."""
    code: str = ""
    values: str = ""
    is_lead: bool = False
    """It is the user's innermost frame in its language, which is never left out."""
    depth: int | None = None
    """A frame's place in the whole stack."""


def all_rows(stack: Stack, directory: str) -> list[Row]:
    return list(_rows(list(enumerate(stack)), stack, directory, shorten=False))


def own_rows(stack: Stack, directory: str) -> list[Row]:
    """In full, but without the runner, or the interpreter's frames between one call and the next."""
    numbered = list(enumerate(stack))
    return list(_rows([*_plumbing(numbered), *_users_frames(numbered, stack)], stack, directory, shorten=False))


def folded_rows(stack: Stack, directory: str, most: int = 12) -> list[Row]:
    """Everything of the user's and their packages', and the few frames inside that did the dying."""
    numbered = list(enumerate(stack))
    plumbing = _plumbing(numbered)
    named = [item for item in plumbing if item[1].function and not _DYING.match(item[1].function)]
    own, inner = list(_without_glue(_users_frames(numbered, stack))), _dying_frames(named)
    if own and is_checker_module(stack[0].path):  # the way to malloc or free is the same for every block
        own = [item for item in own if not is_glue(item[1])] or own
        inner = [item for item in inner if layer(item[1]) != "system"]
    shown = [*inner, *own] if named or own else plumbing[:1]
    rows = list(_rows(shown, stack, directory, shorten=True))
    return _with_few_details(rows if len(rows) <= most else _elide(rows, most))


def without_values(rows: list[Row]) -> list[Row]:
    """For rows that stand for several threads, each with values of its own."""
    return [row._replace(values="", depth=None) for row in rows]


def _with_few_details(rows: list[Row]) -> list[Row]:
    """Code and values stay on the innermost frames of each language, and on the project's Python at both ends."""
    python = [index for index, row in enumerate(rows) if row.kind == "python" and (row.code or row.values)]
    native = [index for index, row in enumerate(rows) if row.kind == "native" and (row.code or row.values)]
    own = [index for index in python if not rows[index].owner and rows[index].values] or python
    kept = {*python[:1], *own[:2], *own[-1:], *native[:2]}
    return [row if index in kept or row.is_lead else row._replace(code="", values="") for index, row in enumerate(rows)]


def _without_glue(numbered: list[tuple[int, Frame]]) -> Iterator[tuple[int, Frame]]:
    """Where nothing else in a call to a library has a name, its innermost frame of glue stays."""
    for _, group in groupby(numbered, key=lambda item: item[1].module):
        call = list(group)
        first_named = min((item for item in call if item[1].function), key=lambda item: is_glue(item[1]), default=None)
        yield from (item for item in call if item is first_named or not is_glue(item[1]))


def _plumbing(numbered: list[tuple[int, Frame]]) -> list[tuple[int, Frame]]:
    """The innermost frames, as far as they are the system's or the interpreter's."""
    return list(takewhile(lambda item: layer(item[1]) in ("system", "interpreter"), numbered))


def _users_frames(numbered: list[tuple[int, Frame]], stack: Stack) -> list[tuple[int, Frame]]:
    """Those of the user, their packages and the standard library, out to the last that is not the latter's."""
    own = [item for item in numbered if layer(item[1]) in ("code", "stdlib")]
    code = [index for index, frame in own if layer(frame) == "code"]
    if not any(layer(frame) == "runner" or (frame.kind, layer(frame)) == ("python", "code") for frame in stack):
        code += [index for index, frame in own if frame.path == "<string>"]  # the program of `python -c`
    return [item for item in own if not code or item[0] <= max(code)]


def _dying_frames(named: list[tuple[int, Frame]]) -> list[tuple[int, Frame]]:
    """Of libc, the function that was called from outside; of the interpreter, where it was."""
    system = [item for item in named if layer(item[1]) == "system" and not _is_entry(item[1])]
    interpreter = [item for item in named if layer(item[1]) == "interpreter"][:3]
    interpreter[1:] = [item for item in interpreter[1:] if not _DISPATCH.match(item[1].function or "")]
    return sorted({*system[-1:], *interpreter})


def _is_entry(frame: Frame) -> bool:
    return bool(
        re.match(r"_*(libc_start|start_thread|clone|RtlUserThreadStart|BaseThreadInitThunk)", frame.function or "")
    )


def _elide(rows: list[Row], most: int) -> list[Row]:
    """Both ends of each stretch of one language matter most: the fault, the call into it, and the test."""
    stretches = [list(group) for _, group in groupby(rows, key=lambda row: row.kind == "python")]
    if len(stretches) > 3:
        stretches = [stretches[0], [row for stretch in stretches[1:] for row in stretch]]
    share = max(4, most // len(stretches))
    kept: list[Row] = []
    for stretch in stretches:
        if len(stretch) > share + 1:
            middle = groupby(stretch[share - 2 : -2], key=lambda row: row.is_lead)
            stretch[share - 2 : -2] = [row for is_lead, rows in middle for row in (rows if is_lead else [_note(rows)])]
        kept += stretch
    return kept


def _note(rows: Iterator[Row]) -> Row:
    hidden = list(rows)
    kinds = {row.kind for row in hidden} - {"note"}
    noun = {"native": "native frame", "python": "Python frame"}[kinds.pop()] if len(kinds) == 1 else "frame"
    return Row(f"... {count(len(hidden), noun)}")


def _rows(shown: list[tuple[int, Frame]], stack: Stack, directory: str, *, shorten: bool) -> Iterator[Row]:
    cycles = [(index, frame) for index, frame in enumerate(stack) if frame.repeats]
    leads = [stack.index(frame) for frame in (native_line(stack, directory), own_line(stack)) if frame]
    for position, (index, frame) in enumerate(shown):
        above = shown[position - 1][1] if position else None
        is_same_module = above is not None and above.module == frame.module and bool(frame.file)
        yield _row(frame, directory, shorten, not is_same_module)._replace(is_lead=index in leads, depth=index)
        following = shown[position + 1][0] if position + 1 < len(shown) else len(stack)
        for start, first in cycles:
            if start <= index < start + first.cycle <= following:
                members = sum(start <= other < start + first.cycle for other, _ in shown)
                subject = "this frame" if members == 1 else f"these {members} frames"
                yield Row(f"... {subject} {first.repeats:,} times or more")


def _row(frame: Frame, directory: str, shorten: bool, name_module: bool) -> Row:
    owner = f"{frame.distribution} {frame.version}" if frame.version else frame.package or ""
    line = f":{frame.line}" if frame.line else ""
    code = frame.code or ""
    details = (_cut(code, _WIDTH), _values(frame, _WIDTH)) if shorten else (code, _values(frame, None))
    if frame.kind == "python":
        where = _cell_name(frame.cell, directory) if frame.cell else _short_path(frame.path, directory)
        return Row(frame.function or "?", where + line, owner, frame.kind, *details)
    if frame.function is None:
        module = module_name(frame) if shorten else base_name(frame.path)
        build = f"build id {frame.build_id[:12] if shorten else frame.build_id}" if frame.build_id else ""
        return Row(f"{module}+{frame.offset}" if frame.offset else module or "?", build, owner, frame.kind)
    function = _without_template_arguments(frame.function) if shorten else frame.function
    where = " in ".join(filter(None, [source_of(frame, directory), module_name(frame) if name_module else ""]))
    return Row(function, where, owner, frame.kind, *details)


def source_of(frame: Frame, directory: str) -> str:
    """The file and line of a native frame. A path is of use only where the file was there to be read."""
    if not frame.file:
        return ""
    is_here = frame.code or frame.is_stale or is_projects_file(frame.file, directory)
    path = _short_path(frame.file, directory) if is_here else base_name(frame.file)
    return f"{path}:{frame.line}" if frame.line else path


def _values(frame: Frame, width: int | None) -> str:
    """Those that the line names come first, and then the order is the function's, which begins with its arguments."""
    words = set(re.findall(r"\w+", frame.code or ""))
    names = sorted(frame.values, key=lambda name: re.split(r"\W", name)[-1] not in words)
    parts = [f"{name}: {_cut(frame.values[name], width // 2) if width else frame.values[name]}" for name in names]
    shown = len(parts)
    while width and shown > 1 and len(", ".join(parts[:shown])) > width:
        shown -= 1
    return ", ".join([*parts[:shown], *([f"and {len(parts) - shown} more"] if parts[shown:] else [])])


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _without_template_arguments(name: str) -> str:
    name = name.replace("(anonymous namespace)::", "")
    if len(name) > 50 and not name.startswith("<"):
        while (shorter := re.sub(r"<[^<>]*>", "\0", name)) != name:
            name = shorter
        name = re.sub(r"\([^()]{20,}\)", "(...)", name).replace("\0", "<>")
    return _cut(name, 90)


def _cell_name(cell: Cell, directory: str) -> str:
    """As ruff spells it."""
    name = f"cell {cell.number}" if cell.number else "cell"
    return f"{_short_path(cell.notebook, directory)}:{name}" if cell.notebook else name


def _short_path(path: str, directory: str) -> str:
    installed = re.sub(r".*[/\\]((site|dist)-packages|lib/python[\d.t]+)[/\\]", "", path)
    separator = "\\" if directory[1:3] == ":\\" else "/"
    return installed.removeprefix(directory + separator) if directory else installed
