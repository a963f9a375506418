"""One run's folder: an append-only list of events, and a journal for each Python process."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from whydied.model import InputError, codec
from whydied.model.run import AnyEvent, Evidence, Started
from whydied.store.store import EVENTS, Store
from whydied.store.store import JOURNALS as JOURNALS

E = TypeVar("E", bound=AnyEvent)


def encode_event(event: AnyEvent) -> bytes:
    return codec.encode(event) + b"\n"


class Recorder:
    """Keeps a run's events in memory and, for as long as the disk allows, in its folder."""

    def __init__(
        self,
        folder: Path,
        name: str | None,
        started: Started,
        warn: Callable[[str], None],
        mask: Callable[[AnyEvent], AnyEvent] = lambda event: event,
    ) -> None:
        """`folder` has the first event already."""
        self.folder = folder
        self.evidence = Evidence(name, started)
        self._warn, self._mask = warn, mask
        self._descriptor: int | None = None
        try:
            self._descriptor = os.open(folder / EVENTS, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            self._fail(error)

    def add(self, event: E) -> E:
        """Returns the event as it was stored, without its secrets."""
        event = cast(E, self._mask(event))
        self.evidence.events.append(event)
        self._write(event)
        return event

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _write(self, event: AnyEvent) -> None:
        line = encode_event(event)
        try:
            while line and self._descriptor is not None:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        self.close()
        self.evidence.name = None
        self._warn(f"cannot write to {self.folder} ({error.strerror}), so this run will not be stored whole.")


def latest_runs(store: Store, wanted: Callable[[Started], bool] = lambda _: True) -> Iterator[Evidence]:
    """The stored runs that can be read, the latest first. Journals are loaded only for those that are wanted."""
    for folder in reversed(store.runs()):
        with suppress(InputError):
            if wanted(load_run(folder, journals=False).started):
                yield load_run(folder)


def load_run(path: Path, *, journals: bool = True, brief: bool = False) -> Evidence:
    """A run's folder, or a bundle. `brief` leaves out the measurements, which is several times as quick."""
    if path.is_file():
        from whydied.store.bundle import load_bundle

        return load_bundle(path)
    from whydied.store.loading import load_folder

    return load_folder(path, journals=journals, brief=brief)


def run_and_death(name: str | None) -> tuple[str | None, int]:
    """`7:2` is the second death of run 7."""
    numbered = re.fullmatch(r"(.+):(\d{1,9})", name) if name and not os.path.exists(name) else None
    return (numbered[1], int(numbered[2])) if numbered else (name, 1)
