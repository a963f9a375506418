"""Opens whatever a user names as one side of a comparison."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.changes import side_of_run
from whydied.model import InputError
from whydied.model.log import Log
from whydied.model.side import Side
from whydied.read.packages import Entry, check_size, read_list, side_from
from whydied.read.text import read_text
from whydied.store.logs import read_logs
from whydied.store.run import load_run
from whydied.store.store import Store

_MOST_FILES = 100


def load_side(name: str, store: Store) -> Side:
    """`name` is a stored run's number or folder, or a file."""
    path = Path(name)
    if name.removeprefix("runs/").isdecimal():
        path = store.find(name)
    elif not name or not os.path.exists(name):
        raise InputError(f'{name or repr(name)} is neither a file nor a recorded run. See "whydied list".')
    return _load_run(name, path) if path.is_dir() or store.is_run(name) else _load_file(name, path)


def _load_run(name: str, folder: Path) -> Side:
    return replace(side_of_run(load_run(folder)), name=name)


def _load_file(name: str, path: Path) -> Side:
    try:
        return side_from(name, _entries(path, seen=set()))
    except InputError as refusal:
        with suppress(InputError):
            if path.is_file():
                log = one_log(name)
                shows_tests = log.finished or log.deaths or log.orders
                if log.side.packages and shows_tests:
                    return replace(log.side, name=name)
        raise refusal from None


def one_log(name: str) -> Log:
    """Of the jobs in an archive, the first in which something died."""
    logs = list(read_logs([name]))
    return next((log for log in logs if log.deaths), logs[0])


def _entries(path: Path, seen: set[str]) -> Iterator[Entry]:
    """The entries of a list, and of the files that it includes."""
    seen.add(os.path.realpath(path))
    with suppress(OSError):  # reading it gives the better message
        check_size(str(path), path.stat().st_size)
    listing = read_list(read_text(path), str(path))
    yield from listing.entries
    for include in listing.includes:
        included = path.parent / include
        if not os.path.isfile(included):
            raise InputError(f"{path} includes {include}, which is not a file here.")
        if len(seen) > _MOST_FILES:
            raise InputError(f"{path} is one of more than {_MOST_FILES} files that include each other.")
        if os.path.realpath(included) not in seen:
            yield from _entries(included, seen)
