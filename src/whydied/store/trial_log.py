"""The store of trials: an append-only file for each experiment, from which it resumes and later ones learn."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whydied.model import FORMAT, codec
from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.side import Side
from whydied.model.trial import Known, Trial
from whydied.store.masking import masked
from whydied.store.relocation import Relocation
from whydied.store.store import Store

KEEP_EXPERIMENTS = 100
_UNREADABLE = "unreadable"
_HEAD = 1 << 20
"""A library's build id lies near its start."""


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """What an experiment asked, of what code and on what machine. With it, its trials can count elsewhere."""

    question: str
    """A digest, which is the same for any run of the death."""
    code: str
    """A digest of the checkout's files."""
    whydied: str
    side: Side
    directory: str
    death: int = 1
    """Its place among those of the run."""
    is_private: bool = False
    """Its trials stay out of bundles."""


class _Entry(msgspec.Struct, frozen=True, tag_field="event"):
    """One line of the log."""


class _Opened(_Entry, frozen=True, tag="opened"):
    """The first line. With its seed, a resumed search asks for the same trials."""

    format: int
    seed: int
    origin: Origin | None = None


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
    id: str = ""
    """Random, so that it counts once however many bundles it comes in."""


class Series(msgspec.Struct, frozen=True, kw_only=True):
    """The trials that one experiment ran on one machine, as a bundle holds them."""

    origin: Origin
    seed: int
    files: dict[str, str]
    """A digest of each file of code that they rest on."""
    trials: tuple[Tried, ...]
    known: Known | None = None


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

    `pooled` came in bundles, from machines like this one. Those that were asked the same count as its own.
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
        origin: Origin | None = None,
        pooled: Sequence[Series] = (),
    ) -> None:
        self._warn, self._directory, self._writable = warn, directory, True
        self._digest = cache(lambda name: digest(os.path.join(directory, name)))
        self._noted: set[str] = set()
        self.resumed: list[Tried] = []
        """This experiment's own trials, from before an interruption."""
        self.others: list[Tried] = []
        self.added: list[Trial] = []
        folder = store.root / "experiments"
        paths = [] if fresh else sorted(folder.glob(f"*-{code}-*.jsonl"))
        ours = [path for path in paths if path.stem.endswith(question)]
        for path in (path for path in paths if path not in ours):
            entries = list(_read(path))
            self.others += [] if self._rebuilt(entries) else self._trials(entries)
        asked = [each for each in pooled if origin and each.origin.question == origin.question]
        if not (ours and self._resume(ours[-1])):
            self.seed = asked[0].seed if asked else int.from_bytes(os.urandom(6))
            self.path = folder / f"{time.time_ns()}-{code}-{question}.jsonl"
            with suppress(OSError):
                store.prepare(folder)
                _prune(folder)
            self._write(_Opened(FORMAT, self.seed, origin))
        seen: set[str] = set()
        self.resumed = _unseen([*(trial for each in asked for trial in each.trials), *self.resumed], seen)
        self.others = _unseen([*(trial for each in pooled for trial in each.trials), *self.others], seen)
        self._rest_on(builds)

    def about(self, run: str | None, start: float) -> None:
        self._write(_Subject(run, start))

    def add(self, design: str, purpose: str, trial: Trial) -> None:
        self._rest_on(trial.libraries)
        self.added.append(trial)
        self._write(Tried(design, replace(trial, libraries=()), purpose, os.urandom(8).hex()))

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
        self.resumed = self._trials(entries)
        self._write(None)  # the last line may have been cut
        return True

    def _trials(self, entries: list[_Entry]) -> list[Tried]:
        """The checkout may have moved since, together with its store."""
        origin = entries[0].origin if entries and isinstance(entries[0], _Opened) else None
        relocation = Relocation(origin.directory if origin else self._directory, self._directory)
        return [relocation(each) for each in entries if isinstance(each, Tried)]

    def _rest_on(self, files: Iterable[str]) -> None:
        # A name that is not UTF-8 cannot be stored.
        names = {name.removeprefix(os.path.join(self._directory, "")) for name in files if name.isprintable()}
        if new := {name: self._digest(name) for name in names - self._noted if self._digest(name) != _UNREADABLE}:
            self._write(_Built(new))
        self._noted |= names

    def _rebuilt(self, entries: list[_Entry]) -> str | None:
        return changed_file(_files(entries), self._digest)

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


def changed_file(files: Mapping[str, str], digest_of: Callable[[str], str]) -> str | None:
    """One that is not as some trials had it. One that is gone may have been a trial's own."""
    return next((name for name, was in files.items() if digest_of(name) not in (was, _UNREADABLE)), None)


def _files(entries: Iterable[_Entry]) -> dict[str, str]:
    return {name: was for each in entries if isinstance(each, _Built) for name, was in each.files.items()}


def _unseen(trials: Iterable[Tried], seen: set[str]) -> list[Tried]:
    """Adds to `seen`. A trial from before they had ids is in one log alone."""
    kept = []
    for each in trials:
        if not each.id or each.id not in seen:
            kept.append(each)
            seen.add(each.id)
    return kept


def distinct(series: Iterable[Series]) -> list[Series]:
    """With each trial only where it comes first."""
    seen: set[str] = set()
    return [
        each for each in (replace(each, trials=tuple(_unseen(each.trials, seen))) for each in series) if each.trials
    ]


def series_about(store: Store, start: float) -> Iterator[Series]:
    for path in _logs_about(store, start):
        opened, *entries = _read(path)
        if isinstance(opened, _Opened) and opened.origin and not opened.origin.is_private:
            trials = tuple(each for each in entries if isinstance(each, Tried))
            known = next((each.known for each in reversed(entries) if isinstance(each, _Learned)), None)
            yield Series(origin=opened.origin, seed=opened.seed, files=_files(entries), trials=trials, known=known)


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
    return (entry for entries in _logs_about(store, start).values() for entry in entries)


def _logs_about(store: Store, start: float) -> dict[Path, list[_Entry]]:
    """Each without its bulk."""
    paths = sorted((store.root / "experiments").glob("*.jsonl"))
    logs = {path: list(_read(path, skip=(b'{"event":"tried"', b'{"event":"built"'))) for path in paths}
    return {path: log for path, log in logs.items() if any(isinstance(e, _Subject) and e.start == start for e in log)}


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
