"""The store of trials: an append-only file for each experiment, from which it resumes and later ones learn."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whydied.model import FORMAT, codec
from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.trial import Known, Trial
from whydied.store.masking import masked
from whydied.store.store import Store

KEEP_EXPERIMENTS = 100
_UNREADABLE = "unreadable"
_HEAD = 1 << 20
"""A library's build id lies near its start."""


class _Entry(msgspec.Struct, frozen=True, tag_field="event"):
    """One line of the log."""


class _Opened(_Entry, frozen=True, tag="opened"):
    """The first line. With its seed, a resumed search asks for the same trials."""

    format: int
    seed: int


class _Subject(_Entry, frozen=True, tag="subject"):
    """The run under study. Its start tells it from a later run that got the same number."""

    run: str | None
    start: float


class _Built(_Entry, frozen=True, tag="built"):
    """A digest of each file of code that the trials rest on."""

    files: dict[str, str]


class Tried(_Entry, frozen=True, tag="tried"):
    """A valid trial, by a digest of what was run."""

    design: str
    trial: Trial
    purpose: str = ""
    """The search or comparison that asked for it. Any other may read it, but only that one may count it."""


class _Found(_Entry, frozen=True, tag="found"):
    """A finding, kept for reports on the run."""

    finding: Finding


class _Concluded(_Entry, frozen=True, tag="concluded"):
    """An investigation's conclusion, kept likewise."""

    conclusion: Conclusion


class _Learned(_Entry, frozen=True, tag="learned"):
    """Where later experiments on the same death can start."""

    known: Known


class _Closed(_Entry, frozen=True, tag="closed"):
    """The experiment ran to its end, and is not resumed."""


_decode = codec.decoder(_Opened | _Subject | _Built | Tried | _Found | _Concluded | _Learned | _Closed)


class TrialLog:
    """The trials of one experiment, and those that other experiments have run on the same code.

    `code` is a digest of what is tested, and `question` one of what is asked. An unfinished log with both is taken up
    again. A log is left aside if one of `builds`, or a library that one of its trials loaded, has changed since.
    """

    def __init__(
        self,
        store: Store,
        code: str,
        question: str,
        warn: Callable[[str], None],
        *,
        directory: str,
        fresh: bool = False,
        builds: Iterable[str] = (),
    ) -> None:
        self._warn, self._directory, self._writable = warn, directory, True
        self._digest = cache(lambda name: digest(os.path.join(directory, name)))
        self._noted: set[str] = set()
        self.resumed: list[Tried] = []
        """This experiment's own trials, from before an interruption."""
        self.others: list[Tried] = []
        folder = store.root / "experiments"
        paths = [] if fresh else sorted(folder.glob(f"*-{code}-*.jsonl"))
        ours = [path for path in paths if path.stem.endswith(question)]
        for path in (path for path in paths if path not in ours):
            entries = list(_read(path))
            self.others += [] if self._rebuilt(entries) else [each for each in entries if isinstance(each, Tried)]
        if not (ours and self._resume(ours[-1])):
            self.seed = int.from_bytes(os.urandom(6))
            self.path = folder / f"{time.time_ns()}-{code}-{question}.jsonl"
            with suppress(OSError):
                store.prepare(folder)
                _prune(folder)
            self._write(_Opened(FORMAT, self.seed))
        self._rest_on(builds)

    def about(self, run: str | None, start: float) -> None:
        self._write(_Subject(run, start))

    def add(self, design: str, purpose: str, trial: Trial) -> None:
        self._rest_on(trial.libraries)
        self._write(Tried(design, replace(trial, libraries=()), purpose))

    def conclude(
        self, findings: Iterable[Finding], conclusion: Conclusion | None, known: Known | None, *, finished: bool
    ) -> None:
        for finding in findings:
            self._write(_Found(masked(finding)))
        if conclusion is not None:
            self._write(_Concluded(masked(conclusion)))
        if known is not None:
            self._write(_Learned(masked(known)))
        if finished:
            self._write(_Closed())

    def _resume(self, path: Path) -> bool:
        entries = list(_read(path))
        if not entries or not isinstance(entries[0], _Opened) or isinstance(entries[-1], _Closed):
            return False
        if rebuilt := self._rebuilt(entries):
            self._warn(f"Starting anew, because {rebuilt} has changed since the earlier trials.")
            return False
        self.path, self.seed = path, entries[0].seed
        self.resumed = [each for each in entries if isinstance(each, Tried)]
        self._write(None)  # the last line may have been cut
        return True

    def _rest_on(self, files: Iterable[str]) -> None:
        # A name that is not UTF-8 cannot be stored.
        names = {name.removeprefix(os.path.join(self._directory, "")) for name in files if name.isprintable()}
        if new := {name: self._digest(name) for name in names - self._noted if self._digest(name) != _UNREADABLE}:
            self._write(_Built(new))
        self._noted |= names

    def _rebuilt(self, entries: list[_Entry]) -> str | None:
        """A file that is not as these trials had it. One that is gone may have been a trial's own."""
        files = (pair for each in entries if isinstance(each, _Built) for pair in each.files.items())
        return next((name for name, was in files if self._digest(name) not in (was, _UNREADABLE)), None)

    def _write(self, entry: _Entry | None) -> None:
        try:
            if self._writable:
                with open(self.path, "ab") as file:
                    file.write((codec.encode(entry) if entry else b"") + b"\n")
        except OSError as error:
            self._writable = False
            self._warn(f"cannot write {self.path} ({error.strerror}), so this experiment cannot be resumed.")


def digest(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return f"{os.path.getsize(path)}:{hashlib.blake2b(file.read(_HEAD), digest_size=8).hexdigest()}"
    return _UNREADABLE


def findings_about(store: Store, start: float) -> list[Finding]:
    """The latest finding on each question about the run that began then."""
    latest: dict[str, Finding] = {}
    for finding in (entry.finding for entry in _about(store, start) if isinstance(entry, _Found)):
        if finding.verdict != "inconclusive" or finding.question not in latest:
            latest[finding.question] = finding
    return list(latest.values())


def conclusions_about(store: Store, start: float) -> list[Conclusion]:
    """Oldest first."""
    return [entry.conclusion for entry in _about(store, start) if isinstance(entry, _Concluded)]


def known_about(store: Store, start: float, fingerprint: str) -> Known | None:
    learned = [entry.known for entry in _about(store, start) if isinstance(entry, _Learned)]
    return next((each for each in reversed(learned) if each.fingerprint == fingerprint), None)


def _about(store: Store, start: float) -> Iterator[_Entry]:
    for path in sorted((store.root / "experiments").glob("*.jsonl")):
        entries = list(_read(path, skip=(b'{"event":"tried"', b'{"event":"built"')))
        if any(isinstance(entry, _Subject) and entry.start == start for entry in entries):
            yield from entries


def _read(path: Path, skip: tuple[bytes, ...] = (b"\n",)) -> Iterator[_Entry]:
    with suppress(OSError), open(path, "rb") as lines:
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                entry = None if line.startswith(skip) else _decode(line)
                if isinstance(entry, _Opened) and entry.format > FORMAT:
                    return
                if entry is not None:
                    yield entry


def _prune(folder: Path) -> None:
    for old in sorted(folder.glob("*.jsonl"))[:-KEEP_EXPERIMENTS]:
        for path in folder.glob(f"{old.stem}.*"):
            path.unlink()
