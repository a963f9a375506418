"""Keeps plugins from changing the project's files by what one process saw, when other processes ran other tests."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cached_property
from typing import Any, Iterable

import pytest

STOPPED = "whydied_stopped"
"""The key under which an xdist worker hands the error of its `SourceGuard` to the controller."""
_REWRITING_OPTIONS: dict[tuple[str, str], tuple[str, ...]] = {
    # By the plugin's module and the option: the values that rewrite files, or none if every value does.
    ("inline_snapshot", "--inline-snapshot"): ("create", "fix", "review", "trim", "update"),
    ("pytest_accept", "--accept"): (),
    ("pytest_annotate", "--annotate-output"): (),
    ("pytest_benchmark", "--benchmark-json"): (),
    ("pytest_insta", "--insta"): ("record", "review", "update"),
    ("pytest_pinned", "--pinned-rewrite"): (),
    ("snapshottest", "--snapshot-update"): (),
    ("syrupy", "--snapshot-update"): (),
    ("syrupy", "--snapshot-update-new-only"): (),
}
_REASON = "from the tests that one process ran, and whydied spreads the suite over several"
_CHANGED_ARGUMENTS = {"os.remove": (0,), "os.rename": (0, 1), "os.truncate": (0,), "shutil.rmtree": (0,)}


def rewriting_option(config: Any) -> str | None:
    """Why one of the given options must be refused, if any must."""
    for (module, option), unsafe in _REWRITING_OPTIONS.items():
        value = config.getoption(option, None) if module in sys.modules else None
        if value and (not unsafe or set(value.split(",")) & set(unsafe)):
            return (
                f"{option}{f'={value}' if unsafe else ''} is refused: it rewrites files {_REASON}. "
                "Run it without --keep-going, --retry, --recycle and --serial."
            )
    return None


class SourceGuard:
    """Stops any other plugin at the moment that it would overwrite or delete a Python file, or one that git tracks."""

    def __init__(self, config: Any) -> None:
        self._output = getattr(config, "workeroutput", {})
        self._root = os.path.realpath(config.rootpath)
        # A file that an option names is a report, which plugins make from the results of every process.
        values = [value for value in vars(config.option).values() if isinstance(value, (str, os.PathLike))]
        self._reports = {os.path.realpath(value) for value in values if value}
        # pytest tidies its temporary folders now, and they may be inside the project.
        folders = [os.path.join(each, "") for each in (os.path.realpath(tempfile.gettempdir()), *self._reports)]
        self._temporary = tuple(each for each in folders if not os.path.join(self._root, "").startswith(each))
        self._is_active = True
        sys.addaudithook(self._check)

    def stop(self) -> None:
        """An audit hook cannot be removed, and a script may go on after pytest."""
        self._is_active = False

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.remove" and arguments[1] != -1:  # relative to a descriptor, as inside shutil.rmtree
            return
        overwrites = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not arguments[2] & os.O_APPEND
        for index in (0,) if overwrites else _CHANGED_ARGUMENTS.get(event, ()):
            if self._is_active and not isinstance(arguments[index], int):
                path = os.path.realpath(os.fsdecode(arguments[index]))
                if self._is_source(path):
                    name = os.path.relpath(path, self._root)
                    self._output[STOPPED] = f"whydied stopped a plugin from rewriting {name} {_REASON}."
                    raise pytest.UsageError(self._output[STOPPED])

    def _is_source(self, path: str) -> bool:
        if not path.startswith(os.path.join(self._root, "")) or path in self._reports or not os.path.exists(path):
            return False
        if os.path.isdir(path):
            return any(each.startswith(os.path.join(path, "")) for each in self._tracked)
        is_temporary = path.startswith(self._temporary)
        return path in self._tracked or (path.endswith(".py") and not is_temporary)

    @cached_property
    def _tracked(self) -> set[str]:
        with suppress(OSError):
            names = subprocess.run(["git", "ls-files", "-z"], cwd=self._root, capture_output=True).stdout.split(b"\0")
            return {os.path.normpath(os.path.join(self._root, os.fsdecode(name))) for name in names if name}
        return set()


def spare_snapshots(config: Any, items: Iterable[Any]) -> None:
    """syrupy fails the run over a snapshot that this process did not use, unless its test was skipped."""
    syrupy = getattr(config, "_syrupy", None)
    for item in items if hasattr(syrupy, "ran_item") else ():
        syrupy.ran_item(item.nodeid, "skipped")  # type: ignore[union-attr]
