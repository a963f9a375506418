"""The folder of numbered runs."""

import mmap
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from whydied.model import InputError
from whydied.probe.protocol import RECORDING

EVENTS = "events.jsonl"
JOURNALS = "journals"
MANIFEST = "whydied.json"
"""The first member of a bundle, so that even one that was cut short can be told from other zip files."""
_ZIP_HEADER = 30
KEEP_RUNS = 50
KEEP_BYTES = 1 << 30
_DRAFT, _DISCARDED = ".new.", ".old."
_DRAFT_SECONDS = 3600
_NO_DEATH = "no-death"


class NoSuchRunError(InputError):
    """For a run that the store listed a moment ago, it means that another has pruned it."""


class Store:
    """The folder of recorded runs, `.whydied` unless the user names another."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("WHYDIED_DIR") or ".whydied")).absolute()
        self._runs = self.root / "runs"

    def runs(self) -> list[Path]:
        """Oldest first."""
        try:
            names = [name for name in os.listdir(self._runs) if name.isdecimal()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise InputError(f"Cannot read {self._runs}: {error.strerror}.") from None
        return [self._runs / name for name in sorted(names, key=int)]

    def find(self, name: str | None) -> Path:
        """A run by its number or its path; the latest by default."""
        if name is not None:
            stored = [self._runs / name, self.root / name] if name.removeprefix("runs/").isdecimal() else []
            for folder in [*stored, Path(name)]:
                if folder.exists():
                    return folder
            raise NoSuchRunError(f'{name} is not a recorded run. See "whydied list".')
        if runs := self.runs():
            return runs[-1]
        raise InputError(f'No runs are stored in {self.root}. Record one with "whydied run -- COMMAND".')

    def is_run(self, name: str) -> bool:
        """Or a bundle, as against a log, a list, or a folder of logs."""
        if not os.path.isfile(name):
            return os.path.isfile(os.path.join(name, EVENTS)) or name.removeprefix("runs/").isdecimal()
        with suppress(OSError), open(name, "rb") as file:
            return file.read(_ZIP_HEADER + len(MANIFEST))[_ZIP_HEADER:] == MANIFEST.encode()
        return False

    def prepare(self, folder: Path | None = None) -> None:
        folder = folder or self._runs
        with suppress(FileExistsError):
            self.root.mkdir(mode=0o700, parents=True)
            (self.root / ".gitignore").write_text("*\n")
        with suppress(FileExistsError):  # the root may be a folder of the user's own, with other things in it
            folder.mkdir(mode=0o700)
            (folder / ".gitignore").write_text("*\n")

    def new_run(self, first_event: bytes = b"") -> Path:
        """With its first event, it is marked as being recorded from the moment that it appears."""
        with self._draft() as draft:
            begin_run(draft, first_event)
            if first_event:
                _mark(draft)
            return self._publish(draft)

    def adopt(self, run: Path) -> Path:
        """Moves in the files of a run from elsewhere."""
        with self._draft() as draft:
            shutil.copytree(run, draft, dirs_exist_ok=True, copy_function=shutil.move)  # a copy of a core is not sparse
            return self._publish(draft)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        """A run gets its number only once it can be opened, so no reader, kill or full disk leaves half of one."""
        self.prepare()
        draft = self._aside(_DRAFT)
        draft.mkdir(mode=0o700)
        try:
            yield draft
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise

    def _aside(self, prefix: str) -> Path:
        return self._runs / f"{prefix}{os.urandom(8).hex()}"  # a pid is not unique among containers

    def _publish(self, draft: Path) -> Path:
        number = max((int(run.name) for run in self.runs()), default=0)
        while True:
            number += 1
            try:
                return draft.rename(self._runs / str(number))
            except OSError:
                if not os.path.lexists(self._runs / str(number)):  # else another run took the number
                    raise

    def key(self) -> bytes:
        """Random bytes, private to this store, that key the digests of secrets."""
        path = self._runs / ".key"
        if not path.exists():
            draft = self._aside(_DRAFT)
            try:
                draft.write_bytes(os.urandom(32))
                try:
                    os.link(draft, path)  # of several first runs, one wins
                except OSError:
                    if not path.exists():  # a file system without links
                        draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        return path.read_bytes()

    def note_no_death(self, name: str) -> None:
        """For a run whose processes ended in ways that only a diagnosis can tell from deaths."""
        with suppress(OSError):
            (self._runs / name / _NO_DEATH).touch()

    def prune(self, keep_runs: int = KEEP_RUNS, keep_bytes: int = KEEP_BYTES) -> None:
        """Remove runs beyond either bound, except the latest and those still being recorded."""
        sizes = {run: _size(run) for run in self.runs()}

        def is_too_large() -> bool:
            return len(sizes) > keep_runs or sum(sizes.values()) > keep_bytes

        for run in _least_needed_first(list(sizes)) if is_too_large() else ():
            if is_too_large() and not is_recording(run):
                del sizes[run]
                with suppress(OSError):
                    run.rename(self._aside(_DISCARDED))  # in one step, however far the removal gets
        for name in os.listdir(self._runs):
            with suppress(OSError):
                path = self._runs / name
                is_abandoned = name.startswith(_DRAFT) and time.time() - path.stat().st_ctime > _DRAFT_SECONDS
                if is_abandoned or name.startswith(_DISCARDED):
                    shutil.rmtree(path, ignore_errors=True)


def _least_needed_first(runs: list[Path]) -> list[Path]:
    """The latest run without a death counts as one with a death, since a bad run is compared with it."""
    needless = [run for run in runs if _has_no_death(run)][:-1]
    return needless + [run for run in runs[:-1] if run not in needless]


def _has_no_death(run: Path) -> bool:
    """A run that never finished may have been killed together with its tests."""
    with suppress(OSError, ValueError):
        if (run / _NO_DEATH).exists():
            return True
        with open(run / EVENTS, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as events:
            return events.find(b'{"event":"ending"') < 0 <= events.rfind(b'{"event":"finished"')
    return False


def begin_run(folder: Path, first_event: bytes) -> None:
    (folder / JOURNALS).mkdir(mode=0o700)
    with open(folder / EVENTS, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as events:
        events.write(first_event)


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                info = os.lstat(os.path.join(parent, name))
                total += min(info.st_size, getattr(info, "st_blocks", info.st_size) * 512)  # cores are sparse
    return total


def _mark(run: Path) -> None:
    with suppress(OSError):
        (run / RECORDING).write_text(str(os.getpid()))


@contextmanager
def recording(run: Path) -> Iterator[None]:
    """Mark the run as in progress."""
    if not (run / RECORDING).exists():
        _mark(run)
    try:
        yield
    finally:
        with suppress(OSError):
            (run / RECORDING).unlink()


def is_recording(run: Path) -> bool:
    marker = run / RECORDING
    try:
        pid, marked = int(marker.read_text()), marker.stat().st_mtime
    except (OSError, ValueError):
        return False
    import psutil

    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < marked + 2
    except (psutil.Error, ValueError, OverflowError):
        return False
