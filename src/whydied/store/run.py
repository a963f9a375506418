"""One run's folder: an append-only list of events, and a journal for each Python process."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from whydied.model import FORMAT, InputError
from whydied.model.run import AnyEvent, Evidence, Notice, Started
from whydied.read.journal import JournalReader
from whydied.store.store import EVENTS, is_recording

JOURNALS = "journals"
_decode = msgspec.json.Decoder(AnyEvent).decode


class Recorder:
    """Keeps a run's events in memory and, for as long as the disk allows, in its folder."""

    def __init__(self, folder: Path, name: str | None, started: Started, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self.evidence = Evidence(name, started)
        self._warn = warn
        self._descriptor: int | None = None
        try:
            (folder / JOURNALS).mkdir(mode=0o700)
            self._descriptor = os.open(folder / EVENTS, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            self._fail(error)
        self._write(started)

    def add(self, event: AnyEvent) -> None:
        self.evidence.events.append(event)
        self._write(event)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _write(self, event: AnyEvent) -> None:
        line = msgspec.json.encode(event) + b"\n"
        try:
            while line and self._descriptor is not None:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        self.close()
        self.evidence.name = None
        self._warn(f"cannot write to {self.folder} ({error.strerror}), so this run will not be stored whole.")


class _Version(msgspec.Struct):
    format: int


def load_run(folder: Path, *, journals: bool = True, brief: bool = False) -> Evidence:
    """`brief` leaves out the measurements, which is several times as quick."""
    try:
        with open(folder / EVENTS, "rb") as file:
            evidence = Evidence(folder.name, _read_start(file.readline(), folder))
            for number, line in enumerate(file, start=2):
                try:
                    evidence.events.append(_decode(line))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    if line.endswith(b"\n"):  # else the supervisor was stopped in mid-line
                        text = f"Line {number} of {folder / EVENTS} is damaged and was skipped."
                        evidence.events.append(Notice(time=evidence.started.time, text=text))
        if journals:
            for path in sorted((folder / JOURNALS).glob("*")):
                _read_journals(path, evidence, brief)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f'{folder} is not a recorded run. See "whydied list".') from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    evidence.journals.sort(key=lambda journal: journal.start)
    evidence.live = is_recording(folder)
    return evidence


def _read_start(line: bytes, folder: Path) -> Started:
    try:
        version = msgspec.json.decode(line, type=_Version).format
        if version > FORMAT:
            raise InputError(
                f"{folder} is in format {version}, and this whydied reads up to format {FORMAT}. Upgrade whydied."
            )
        return msgspec.json.decode(line, type=Started)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{folder} is damaged: the first line of {EVENTS} is unreadable ({error}).") from None


def _read_journals(path: Path, evidence: Evidence, brief: bool) -> None:
    reader = JournalReader(brief=brief)
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 18):
                reader.feed(block)
    except FileNotFoundError:  # a live run discards the journals of uneventful children
        return
    if reader.journals:
        reader.journals[-1].cut = path.suffix == ".cut"
    evidence.journals += reader.journals
