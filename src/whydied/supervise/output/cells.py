"""Gives the frames of a notebook's cells their source, and finds the notebook."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from whydied.model import codec
from whydied.model.stack import Cell, Frame, Stack
from whydied.probe.protocol import CELLS_FILE
from whydied.stacks.source import statement_at

_MOST_LINES = 40


class _Compiled(NamedTuple):
    """A line of the `CELLS_FILE`."""

    name: str
    python: str
    typed: str
    session: str | None
    folder: str


class _StoredCell(msgspec.Struct):
    source: str | list[str] = ""


class _Notebook(msgspec.Struct):
    cells: list[_StoredCell]


class Cells:
    """Those that have been compiled so far in a run."""

    def __init__(self, scratch: Path, command: Iterable[str]) -> None:
        self._path, self._command = scratch / CELLS_FILE, command

    @cached_property
    def _compiled(self) -> dict[str, _Compiled]:
        compiled = {}
        with suppress(OSError), open(self._path, "rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError):  # its writer was killed
                    cell = codec.decode(line, _Compiled)
                    compiled[cell.name] = cell
        return compiled

    def annotate(self, stack: Iterable[Frame]) -> Stack:
        return tuple(self._annotate(frame) if frame.file in self._compiled else frame for frame in stack)

    def _annotate(self, frame: Frame) -> Frame:
        compiled = self._compiled[frame.path]
        notebook, number = next(self._places(compiled), (None, None))
        cell = Cell("\n".join(compiled.typed.strip().split("\n")[:_MOST_LINES]), notebook, number)
        return replace(frame, cell=cell, code=statement_at(compiled.python.split("\n"), frame.line or 0))

    def _places(self, compiled: _Compiled) -> Iterator[tuple[str, int | None]]:
        """The notebooks that hold this very text. Where one holds it twice, the number stays unknown."""
        named = [compiled.session or "", *(word.partition("::")[0] for word in self._command)]
        beside = glob(os.path.join(escape(compiled.folder), "*.ipynb"))
        for paths in ([path for path in named if path.endswith(".ipynb")], beside):
            found = {os.path.abspath(path): _numbers(path, compiled.typed) for path in paths}
            holders = {path: numbers for path, numbers in found.items() if numbers}
            if len(holders) == 1:
                ((path, numbers),) = holders.items()
                yield path, None if numbers[1:] else numbers[0]


def _numbers(notebook: str, text: str) -> list[int]:
    with suppress(OSError, msgspec.DecodeError):
        cells = codec.decode(Path(notebook).read_bytes(), _Notebook).cells
        return [number for number, cell in enumerate(cells, 1) if "".join(cell.source).strip() == text.strip()]
    return []
