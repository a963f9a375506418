"""Writes observations, each at once, since the process is expected to die."""

from __future__ import annotations

import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType

    from ..journal import JournalWriter

_DEEPEST = 12
_MOST = 2000
_NOT_THE_PROJECTS = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<")


def is_projects(path: str) -> bool:
    """An installed test counts too."""
    if f"-packages{os.sep}" in path:
        return os.path.basename(path).startswith("test_")
    return not path.startswith(_NOT_THE_PROJECTS) and path.endswith(".py")


def is_probes(path: str) -> bool:
    return path.startswith(_NOT_THE_PROJECTS[1])


def places(frame: FrameType | None) -> list[tuple[str, int, str]]:
    """From there outwards, without the probe's own."""
    found: list[tuple[str, int, str]] = []
    while frame is not None and len(found) < _DEEPEST:
        if not is_probes(frame.f_code.co_filename):
            found.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return found


def callers() -> list[tuple[str, int, str]]:
    return places(sys._getframe())


class Notes:
    """One file for each process, in a folder that the trial removes."""

    def __init__(self, folder: str, journal: JournalWriter) -> None:
        self._folder, self._journal, self._count = folder, journal, 0
        # Tests mock these, so they are bound before any test runs.
        self._open, self._getpid, self._encode = open, os.getpid, json.JSONEncoder().encode

    @property
    def test(self) -> str | None:
        return self._journal.test

    @property
    def masked_test(self) -> str | None:
        return self.test and self._journal.mask(self.test)

    def save(self, growth: dict[str, object], *, with_mappings: bool = False) -> None:
        """Adds a line to a file of its own. Return addresses mean nothing without the process's mappings."""
        stem = os.path.join(self._folder, str(self._getpid()))
        if with_mappings:
            with self._open("/proc/self/maps", "rb") as source, self._open(f"{stem}.maps", "wb") as copy:
                copy.write(source.read())
        with self._open(f"{stem}.growth", "a", encoding="ascii") as file:
            file.write(self._encode(growth) + "\n")

    def add(
        self,
        kind: str,
        text: str = "",
        number: int = 0,
        stack: Iterable[tuple[str, int, str]] = (),
        callees: Iterable[str] = (),
        values: dict[str, str] | None = None,
        test: str | None = None,
    ) -> None:
        self._count += 1
        if self._count > _MOST:
            return
        journal = self._journal
        test = test or self.test
        row = [
            kind,
            test and journal.mask(test),
            journal.secrets.mask_message(text),
            number,
            [*stack],
            [*callees],
            values or {},
        ]
        try:
            with self._open(os.path.join(self._folder, str(self._getpid())), "a", encoding="ascii") as file:
                file.write(self._encode(row) + "\n")
        except OSError:
            pass
