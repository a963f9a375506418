"""Asks the probe to watch a trial, and reads what it saw."""

from contextlib import suppress
from pathlib import Path

import msgspec

from whydied.diagnose.frames import Owners
from whydied.experiment.trials import growth
from whydied.model import codec
from whydied.model.run import Evidence, Interpreter
from whydied.model.stack import Frame
from whydied.model.watch import Observation, Watch
from whydied.probe.protocol import WATCH
from whydied.stacks.source import Sources
from whydied.supervise.host.packages import list_packages

_FOLDER = "observations"
_LONGEST_TEXT = 200
_Row = tuple[str, str | None, str, int, list[tuple[str, int | None, str]], list[str], dict[str, str]]


def variables(watch: Watch, folder: Path) -> dict[str, str]:
    (folder / _FOLDER).mkdir()
    return {WATCH: codec.encode([str(folder / _FOLDER), watch]).decode()}


def read(folder: Path, evidence: Evidence) -> tuple[Observation, ...]:
    """In each process's order. A process that lived has no record of its packages' files, so they are looked up."""
    known = [package for python in evidence.all(Interpreter) for package in python.packages if package.roots]
    paths = (entry for journal in evidence.journals for entry in journal.path)
    owners = Owners(known or list_packages(paths, with_roots=True), evidence.started.directory)
    sources, observations = Sources(), []
    for line in (line for file in sorted(folder.glob(f"{_FOLDER}/*[0-9]")) for line in file.read_bytes().splitlines()):
        with suppress(msgspec.DecodeError):
            row: _Row = codec.decoder(_Row)(line)
            kind, test, text, number, places, callees, values = row
            stack = sources.with_code([Frame("python", name or None, file, at) for file, at, name in places])
            called = tuple(Frame("python", file=file) for file in callees)
            fields = (test, text[:_LONGEST_TEXT], number, owners.annotate(stack), owners.annotate(called))
            named = ({}, values) if kind in ("parameters", "called") else (values, {})
            observations.append(Observation(kind, *fields, *named))  # type: ignore[arg-type]
    return (*observations, *growth.read(folder / _FOLDER, owners, sources))
