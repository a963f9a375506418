"""Gives frames their source, which is read at the death because the file may be edited or gone later."""

import io
import os
import re
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from whydied.diagnose.frames import is_glue, is_installed, layer
from whydied.model.stack import Frame, Stack
from whydied.stacks import cython

_LARGEST_FILE = 16 << 20
_LONGEST_STATEMENT = 240
_LONGEST_LINE = 2000
"""A line is kept whole or not at all, since a part of a secret could not be masked."""
_FARTHEST_START = 400
_DEFINITION = re.compile(r"\s*(async\s+)?def\s+\w+\s*[(\[]")


class Sources:
    """The files of one moment, each read once."""

    def __init__(self) -> None:
        self._files: dict[str, list[str]] = {}
        self._statements: dict[tuple[str, int], str | None] = {}
        self._native: dict[Frame, Frame] = {}

    def with_code(self, stack: Sequence[Frame]) -> Stack:
        """A frame whose file cannot be read stays as it is."""
        return tuple(map(self._with_code, stack))

    def _with_code(self, frame: Frame) -> Frame:
        if not frame.file or not frame.line or frame.code:
            return frame
        if frame.kind == "native":
            if frame not in self._native:
                is_wanted = layer(frame) == "code" and not is_glue(frame)
                self._native[frame] = self._with_native_code(frame, frame.file, frame.line) if is_wanted else frame
            return self._native[frame]
        place = frame.file, frame.line
        if place not in self._statements:
            self._statements[place] = statement_at(self._lines(frame.file), frame.line)
        return replace(frame, code=code) if (code := self._statements[place]) else frame

    def _with_native_code(self, frame: Frame, file: str, number: int) -> Frame:
        # A package's relative path is from wherever it was built, and a file of that name here is another's.
        file = file if is_installed(frame) else os.path.abspath(file)
        is_cython = cython.is_translated(frame.function)
        if is_cython and not _is_newer(file, frame.path) and (quote := cython.quote_above(self._lines(file), number)):
            frame = replace(frame, file=quote.file, line=quote.line, code=quote.code)
            file, number = next(filter(os.path.isfile, cython.possible_paths(quote.file, file)), ""), quote.line
        elif is_cython and file.endswith(".pyx") and not os.path.exists(file):
            file = self._named_by_directive(frame, file, number)
        if not (lines := self._lines(file)):
            return frame
        name = cython.own_name(frame.function, lines, number) if frame.function and is_cython else frame.function
        if _is_newer(file, frame.path):
            return replace(frame, function=name, file=file, code=None, is_stale=True)
        code = frame.code or "".join(lines[number - 1 : number]).strip()
        return replace(frame, function=name, file=file, code=code if 0 < len(code) <= _LONGEST_LINE else None)

    def _named_by_directive(self, frame: Frame, file: str, number: int) -> str:
        """A #line directive's path is from the root of the package, and the compiler has put its own folder first."""
        parts, function = file.strip("/").split("/"), frame.function or ""
        names = ("/".join(parts[start:]) for start in range(len(parts)))
        paths = filter(os.path.isfile, (path for name in names for path in cython.possible_paths(name, frame.path)))
        return next((path for path in paths if cython.own_name(function, self._lines(path), number) != function), "")

    def _lines(self, path: str) -> list[str]:
        if path not in self._files:
            self._files[path] = read_lines(path)
        return self._files[path]


def _is_newer(source: str, library: str) -> bool:
    try:
        return os.path.getmtime(source) > os.path.getmtime(library)
    except (OSError, ValueError):
        return False


def read_lines(path: str) -> list[str]:
    """A relative path is from a directory that we do not know, and a pipe would never end."""
    with suppress(OSError, ValueError, SyntaxError, LookupError):
        if os.path.isabs(path) and os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE:
            is_python = path.endswith(".py")  # which names its encoding, where C has none
            with tokenize.open(path) if is_python else open(path, encoding="utf-8", errors="replace") as file:
                return file.readlines()
    return []


def statement_at(lines: list[str], number: int) -> str | None:
    """The statement that includes a line, on one line. Of a long one, the part that begins there."""
    if not 0 < number <= len(lines) or len(lines[number - 1]) > _LONGEST_LINE:
        return None
    parts = _parts(lines, number)
    if len(parts) < 2 or number not in parts:
        return lines[number - 1].strip() or None
    if len(whole := _join(list(parts.values()))) <= _LONGEST_STATEMENT:
        return whole
    kept = [part for at, part in parts.items() if at >= number]
    while len(kept) > 1 and len(_join(kept)) > _LONGEST_STATEMENT:
        kept.pop()
    before, after = number > min(parts), len(kept) < sum(at >= number for at in parts)
    return f"{'... ' if before else ''}{_join(kept)}{' ...' if after else ''}"


def _parts(lines: list[str], number: int) -> dict[int, str]:
    """The lines of that statement by number, without comments. Empty if a string spans them or they do not parse."""
    above = range(number - 1, max(number - _FARTHEST_START, 0) - 1, -1)
    # Tokenising from the top of every file on a stack would take longer than reading the stack.
    start = next((index for index in above if index == 0 or _DEFINITION.match(lines[index])), number - 1)
    return _parts_within(tuple(lines[start : number + _FARTHEST_START]), start, number)


@lru_cache(256)  # the runner's frames are the same in every death
def _parts_within(lines: tuple[str, ...], start: int, number: int) -> dict[int, str]:
    stripped = [line.strip() for line in lines]
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        for tokens in _statements(stripped):
            if start + tokens[-1].end[0] >= number:
                if any(token.start[0] != token.end[0] for token in tokens):
                    break
                ends = dict(token.end for token in tokens)
                return {start + row: stripped[row - 1][:end] for row, end in ends.items()}
    return {}


def _statements(lines: list[str]) -> Iterator[list[tokenize.TokenInfo]]:
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO("\n".join(lines) + "\n").readline):
        if token.type == tokenize.NEWLINE and tokens:
            yield tokens
            tokens = []
        elif token.type != tokenize.COMMENT and token.string.strip():
            tokens.append(token)


def _join(parts: list[str]) -> str:
    text = parts[0]
    for part in parts[1:]:
        if part.startswith((")", "]", "}")):
            text = text.removesuffix(",") + part
        else:
            text += part if text.endswith(("(", "[", "{")) or part.startswith(".") else f" {part}"
    return text
