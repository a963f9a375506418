"""A bundle, or a run whose folder is gone, as if it had been recorded in the current folder."""

import os
import re
import shutil
from copy import deepcopy
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from msgspec.structs import replace

from whydied.model.run import Evidence, Uses
from whydied.model.stack import base_name
from whydied.store.relocation import Relocation

_ROOT_MARKS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")


class _Move(NamedTuple):
    """Where the checkout was and is."""

    old: str
    new: str
    directory: str
    """Where the command runs now."""
    id_prefix: str | None = None
    """Test ids are relative to pytest's root. If that may lie outside the checkout: what they had for the way in."""


def brought_here(evidence: Evidence) -> Evidence:
    if os.path.isdir(evidence.started.directory) and not evidence.foreign:
        return evidence
    move = _move(evidence)
    moved = Relocation(move.old, move.new, move.id_prefix or "").evidence(evidence)
    is_windows = evidence.started.machine.system == "windows" and os.name != "nt"

    def relative(words: tuple[str, ...]) -> tuple[str, ...]:
        words = Relocation(move.directory, ".")(words)
        return tuple(_with_slashes(word, move.directory) for word in words) if is_windows else words

    for journal in moved.journals:
        journal.invocation = replace(journal.invocation, paths=relative(journal.invocation.paths))
    spec = replace(moved.started.spec, command=_runnable(relative(moved.started.spec.command)))
    moved = replace(moved, started=replace(moved.started, spec=spec, directory=move.directory), has_moved=True)
    return moved if move.id_prefix is None else _rooted_here(moved, move.id_prefix)


def _move(evidence: Evidence) -> _Move:
    """The command may have run in a folder below pytest's root, which is then the checkout's or a stray one above."""
    flavour = PureWindowsPath if evidence.started.machine.system == "windows" else PurePath
    here, directory = Path.cwd(), flavour(evidence.started.directory)
    root = next((flavour(each.invocation.root) for each in evidence.journals if each.invocation.root), None)
    move = _Move(evidence.started.directory, str(here), str(here))
    if root and root in directory.parents:
        below = directory.relative_to(root).parts
        if root.parents and here.parts[-len(below) :] == below:
            return _Move(str(root), str(here.parents[len(below) - 1]), str(here))
        if root.parents and ".." not in below and here.joinpath(*below).is_dir():
            return _Move(str(root), str(here), str(here.joinpath(*below)))
        return move._replace(id_prefix="/".join([*below, ""]))
    has_stray_root = root == directory and not _may_be_root(here) and any(map(_may_be_root, here.parents))
    return move._replace(id_prefix="") if has_stray_root else move


def _may_be_root(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _ROOT_MARKS)


def _rooted_here(evidence: Evidence, id_prefix: str) -> Evidence:
    """Makes the checkout pytest's root, so that the ids do not depend on what it is called or lies in."""
    started, journals = evidence.started, deepcopy(evidence.journals)
    for journal in (each for each in journals if each.invocation.root):
        journal.invocation = replace(journal.invocation, root=started.directory)
        for test in journal.tests:
            test.id = test.id.removeprefix(id_prefix)
    values = started.environment.values
    options = f"{values.get('PYTEST_ADDOPTS', '')} --rootdir=.".lstrip()
    environment = replace(started.environment, values=values | {"PYTEST_ADDOPTS": options})
    events = [replace(e, file=e.file.removeprefix(id_prefix)) if isinstance(e, Uses) else e for e in evidence.events]
    return replace(evidence, started=replace(started, environment=environment), events=events, journals=journals)


def _with_slashes(word: str, directory: str) -> str:
    """A backslash may also be part of a pattern, or of a test's id."""
    path, colons, name = word.partition("::")
    turned = path.replace("\\", "/")
    return turned + colons + name if os.path.exists(os.path.join(directory, turned)) else word


def _runnable(command: tuple[str, ...]) -> tuple[str, ...]:
    """For an environment that is elsewhere now."""
    if not command:
        return ()
    program, *arguments = command
    if not os.path.exists(program) and re.search(r"^/|^\w:|\\|/(bin|Scripts)/", program):
        program = base_name(program)
    if not shutil.which(program):  # python3.11 or pytest.exe
        program = re.sub(r"(?i)^(python)[\d.t]*(\.exe)?$|\.exe$", r"\1", program)
    return program, *arguments
