"""The Python API. docs/api.md describes it."""

import os
from pathlib import Path

from whydied.model import InputError
from whydied.model.death import Death, Leak, Report
from whydied.model.finding import Finding
from whydied.model.stack import Frame
from whydied.store.logs import read_logs, report_on
from whydied.store.reports import open_report
from whydied.store.store import Store

__all__ = ["Death", "Finding", "Frame", "InputError", "Leak", "Report", "list_runs", "load_run", "read_log"]

AnyPath = str | os.PathLike[str]


def list_runs(*, store: AnyPath | None = None) -> list[str]:
    """The names of the stored runs, oldest first. `store` defaults to WHYDIED_DIR, or else `.whydied`."""
    return [folder.name for folder in _store(store).runs()]


def load_run(run: AnyPath | int | None = None, *, store: AnyPath | None = None) -> Report:
    """What `whydied show` reports on a run's number, its folder or a bundle; by default, on the latest run.

    Raises InputError if it is missing, damaged, or in a newer format.
    """
    name = None if run is None else str(run) if isinstance(run, int) else os.fspath(run)
    return open_report(name, _store(store))[0]


def read_log(path: AnyPath) -> Report:
    """What `whydied log` reports on a file, an archive or a folder. Raises InputError if one cannot be read."""
    return report_on(read_logs([os.fspath(path)]))[0]


def _store(path: AnyPath | None) -> Store:
    return Store(None if path is None else Path(path))
