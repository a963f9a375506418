"""Reads a run's events and journals, from a folder or from the members of a bundle."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import IO, get_args

import msgspec
from msgspec.structs import replace

from whydied.model import FORMAT, InputError, codec
from whydied.model.journal import Journal
from whydied.model.run import AnyEvent, Ending, Evidence, Notice, Started
from whydied.model.stack import base_name
from whydied.model.wording import count, some
from whydied.probe.protocol import CUT_SUFFIX
from whydied.read.journal import JournalReader
from whydied.read.numbers import checked
from whydied.store.store import EVENTS, JOURNALS, NoSuchRunError, is_recording
from whydied.version import __version__

_decode = codec.decoder(AnyEvent)
_KINDS = {kind.__struct_config__.tag for kind in get_args(AnyEvent)}


class Version(msgspec.Struct):
    """The keys that every format has, which are read before any other."""

    format: int
    whydied: str = ""


class _Tagged(msgspec.Struct):
    """Any event, even one that a later release added."""

    event: str


def load_folder(path: Path, *, journals: bool = True, brief: bool = False) -> Evidence:
    live = is_recording(path)  # asked first, or a run that ends while we read would seem cut short
    try:
        with open(path / EVENTS, "rb") as file:
            evidence = read_events(file, path.name, path)
        for journal in sorted((path / JOURNALS).glob("*")) if journals else ():
            # A live run discards the journals of uneventful children.
            with suppress(FileNotFoundError), open(journal, "rb") as file:
                evidence.journals += read_journals(file, journal.name, brief=brief)
        path.stat()  # a run that was pruned meanwhile would seem to have no journals
    except (FileNotFoundError, NotADirectoryError):
        raise NoSuchRunError(f'{path} is not a recorded run. See "whydied list".') from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    evidence.journals.sort(key=lambda journal: journal.start)
    evidence.events = [_with_core_in(path, each) if isinstance(each, Ending) else each for each in evidence.events]
    evidence.live = live
    return evidence


def _with_core_in(folder: Path, ending: Ending) -> Ending:
    """A run may have been moved, as that of a trial is."""
    return replace(ending, core=str(folder.absolute() / base_name(ending.core))) if ending.core else ending


def read_events(file: IO[bytes], name: str, place: Path) -> Evidence:
    evidence = Evidence(name, _read_start(file.readline(), place), place=str(place))
    unread: Counter[str] = Counter()
    for number, line in enumerate(file, start=2):
        try:
            evidence.events.append(_decode(checked(line)))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            if kind := _newer_kind(line, evidence.started.whydied):
                unread[kind] += 1
            elif line.endswith(b"\n"):  # else the supervisor was stopped in mid-line
                text = f"Line {number} of {place / EVENTS} is damaged and was skipped."
                evidence.events.append(Notice(time=evidence.started.time, text=text))
    if unread:
        note_unread(evidence, f"{count(unread.total(), 'event')} ({some(list(unread))})")
    return evidence


def note_unread(evidence: Evidence, what: str) -> None:
    text = f"A newer whydied recorded {what} that this one cannot read. Upgrade whydied to see the whole run."
    evidence.events.append(Notice(time=evidence.started.time, text=text))


def _newer_kind(line: bytes, release: str) -> str | None:
    """A later release may add kinds of event, and values to the kinds that we know."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        kind = codec.decode(line, _Tagged).event
        if kind not in _KINDS or is_newer(release):
            return kind
    return None


def is_newer(release: str) -> bool:
    from packaging.version import InvalidVersion, parse

    try:
        return parse(release) > parse(__version__)
    except InvalidVersion:
        return False


def check_format(version: int, place: Path) -> None:
    if version > FORMAT:
        raise InputError(
            f"{place} is in format {version}, and this whydied reads up to format {FORMAT}. Upgrade whydied."
        )


def _read_start(line: bytes, folder: Path) -> Started:
    version = Version(FORMAT)
    try:
        version = codec.decode(line, Version)
        check_format(version.format, folder)
        return codec.decode(checked(line), Started)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if is_newer(version.whydied):
            raise InputError(f"{folder} was recorded by whydied {version.whydied}. Upgrade to read it.") from None
        raise InputError(f"{folder} is damaged: the first line of {EVENTS} is unreadable ({error}).") from None


def read_journals(file: IO[bytes], name: str, *, brief: bool = False) -> list[Journal]:
    reader = JournalReader(brief=brief)
    while block := file.read(1 << 18):
        reader.feed(block)
    if reader.journals:
        reader.journals[-1].cut = name.endswith(CUT_SUFFIX)
    return reader.journals
