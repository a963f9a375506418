"""Moves the paths in a run or a trial from one checkout to another, which may be on another system."""

import re
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from whydied.model.journal import Journal
from whydied.model.run import Evidence, Sample

T = TypeVar("T")

_IDS = {"test", "tests", "victim"}
_OF_A_JOURNAL = ("executable", "path", "command", "invocation", "kills")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


class Relocation:
    """Called with a value, it returns a copy in which the paths below `old` are below `new`.

    A line of source stays as it is, and so does a test's id, but for losing `id_prefix`.
    """

    def __init__(self, old: str, new: str, id_prefix: str = "") -> None:
        self._id_prefix = id_prefix
        self._new, self._is_windows = new.rstrip("/"), _WINDOWS_PATH.match(old) is not None
        parts = (old.replace("\\", "/") if self._is_windows else old).rstrip("/").split("/")
        self._is_idle = old == new or len(parts) < 2  # every path is below the root
        folder = (r"[\\/]" if self._is_windows else "/").join(map(re.escape, parts))
        # On Windows the rest of the path has backslashes to turn. It may have spaces too.
        rest = r"((?:[\\/][^\"':;,\n]*)?)" if self._is_windows else "()"
        self._pattern = re.compile(rf"(?<![\w./-]){folder}(?![\w.-]){rest}", re.IGNORECASE if self._is_windows else 0)

    def __call__(self, value: T) -> T:
        moved: T = value if self._is_idle else self._walk(value)
        return moved

    def evidence(self, evidence: Evidence) -> Evidence:
        events = [each if isinstance(each, Sample) else self(each) for each in evidence.events]
        journals = list(map(self._journal, evidence.journals))
        return replace(evidence, started=self(evidence.started), events=events, journals=journals)

    def _journal(self, journal: Journal) -> Journal:
        return replace(journal, **{name: self(getattr(journal, name)) for name in _OF_A_JOURNAL})

    def _id(self, value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(self._id, value))
        return value.removeprefix(self._id_prefix) if isinstance(value, str) else self._walk(value)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(lambda match: self._new + match[1].replace("\\", "/"), value)
        if isinstance(value, msgspec.Struct):
            fields = ((name, item) for name, item in asdict(value).items() if item and name != "code")
            return replace(value, **{name: (self._id if name in _IDS else self._walk)(item) for name, item in fields})
        if isinstance(value, dict):
            return {name: self._walk(item) for name, item in value.items()}
        return type(value)(map(self._walk, value)) if type(value) in (list, tuple) else value
