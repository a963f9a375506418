"""An experiment on disk: an append-only file with a line for each trial, so that it can resume."""

import hashlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whydied.model import FORMAT, codec
from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.trial import Trial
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


class _Tried(_Entry, frozen=True, tag="tried"):
    """A valid trial, by the digest of its spec."""

    design: str
    trial: Trial


class _Found(_Entry, frozen=True, tag="found"):
    """A finding, kept for reports on the run."""

    finding: Finding


class _Concluded(_Entry, frozen=True, tag="concluded"):
    """An investigation's conclusion, kept likewise."""

    conclusion: Conclusion


class _Closed(_Entry, frozen=True, tag="closed"):
    """The experiment ran to its end, and is not resumed."""


_decode = codec.decoder(_Opened | _Subject | _Built | _Tried | _Found | _Concluded | _Closed)


class TrialLog:
    """`key` says what is being asked, of what code. An unfinished log with that key is taken up again.

    It is not if one of `builds`, or a library that one of its trials loaded, has changed since.
    """

    def __init__(
        self, store: Store, key: str, warn: Callable[[str], None], *, fresh: bool = False, builds: Sequence[str] = ()
    ) -> None:
        self._warn, self._writable = warn, True
        self._unused: dict[str, deque[Trial]] = defaultdict(deque)
        folder = store.root / "experiments"
        self.path = max(folder.glob(f"*-{key}.jsonl"), default=folder)
        entries = [] if fresh else list(_read(self.path))
        is_unfinished = bool(entries) and not isinstance(entries[-1], _Closed)
        self._digests = {name: was for each in entries if isinstance(each, _Built) for name, was in each.files.items()}
        rebuilt = self._rebuilt(builds) if is_unfinished else None
        if rebuilt:
            warn(f"Starting anew, because {rebuilt} has changed since the earlier trials.")
        if is_unfinished and not rebuilt and isinstance(entries[0], _Opened):
            self.seed = entries[0].seed
            for entry in entries:
                if isinstance(entry, _Tried):
                    self._unused[entry.design].append(entry.trial)
            self._write(None)  # the last line may have been cut
        else:
            self.seed, self._digests = int.from_bytes(os.urandom(6)), {}
            self.path = folder / f"{time.time_ns()}-{key}.jsonl"
            with suppress(OSError):
                store.prepare(folder)
                _prune(folder)
            self._write(_Opened(FORMAT, self.seed))
        self.resumed = sum(map(len, self._unused.values()))
        self._rest_on(builds)

    @property
    def began(self) -> float:
        """When its first trial could have started."""
        return int(self.path.name.partition("-")[0]) / 1e9

    def recall(self, design: str) -> Trial | None:
        """A trial from before the interruption. Each is used once, as a fresh one would be."""
        return self._unused[design].popleft() if self._unused.get(design) else None

    def about(self, run: str | None, start: float) -> None:
        self._write(_Subject(run, start))

    def add(self, design: str, trial: Trial) -> None:
        self._rest_on(trial.libraries)
        self._write(_Tried(design, replace(trial, libraries=())))

    def conclude(self, findings: list[Finding], conclusion: Conclusion | None = None, *, finished: bool) -> None:
        for finding in findings:
            self._write(_Found(masked(finding)))
        if conclusion is not None:
            self._write(_Concluded(masked(conclusion)))
        if finished:
            self._write(_Closed())

    def _rest_on(self, files: Iterable[str]) -> None:
        # A name that is not UTF-8 cannot be stored, and is left to be judged by its time.
        digests = {name: digest(name) for name in files if name not in self._digests and name.isprintable()}
        if new := {name: value for name, value in digests.items() if value != _UNREADABLE}:
            self._digests |= new
            self._write(_Built(new))

    def _rebuilt(self, builds: Sequence[str]) -> str | None:
        """A file that is not as the trials had it. Where no digest was stored, its time decides."""
        for name in dict.fromkeys([*builds, *self._digests]):
            with suppress(OSError):  # one that is gone may have been a trial's own
                is_newer = os.stat(name).st_mtime > self.path.stat().st_mtime
                if digest(name) != self._digests[name] if name in self._digests else is_newer:
                    return name
        return None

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
