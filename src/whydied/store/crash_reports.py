"""Finds the crash reports that macOS wrote for a run's deaths. It writes them some seconds after each."""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.frames import layer
from whydied.model.run import CrashReport, Ending, Evidence, Stacks
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, base_name
from whydied.read.crash.ips import Ips, crash_report, read_ips
from whydied.store.masking import masked
from whydied.store.run import encode_event
from whydied.store.store import EVENTS

FOLDER = "WHYDIED_CRASH_REPORTS"
_SYSTEMS = ("~/Library/Logs/DiagnosticReports", "/Library/Logs/DiagnosticReports")
_SLACK = 2.0
"""Seconds by which the report's clock and ours may disagree on one moment."""
_LATEST_CAPTURE = 300.0
_LARGEST = 32 << 20
_PATIENCE = 5.0


class CrashReports:
    """Looks for one run's reports, and parses each file once however often it is asked."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._seen: set[tuple[Path, int]] = set()
        chosen = os.environ.get(FOLDER)
        names = [chosen] if chosen else _SYSTEMS if evidence.started.machine.system == "darwin" else ()
        self.folders = [Path(os.path.expanduser(name)) for name in names]

    def unreported(self) -> list[Ending]:
        """Those that have neither a report nor a stack. The system reports a SIGKILL only if it sent it."""
        if not self.folders:
            return []
        evidence = self._evidence
        done = {event.ending for event in evidence.events if isinstance(event, CrashReport | Stacks)}
        endings = (each for each in evidence.all(Ending) if each.id not in done and not each.stall)
        return [ending for ending in endings if ending.signal in CRASHES or ending.signal == "SIGKILL"]

    def collect(self) -> list[CrashReport]:
        """The reports that have appeared since the last look."""
        wanted, found = self.unreported(), []
        for path, ips in self._fresh() if wanted else ():
            if ending := next((ending for ending in wanted if self._is_about(ips, ending)), None):
                wanted.remove(ending)
                report = crash_report(ips, ending=ending.id, file=str(path), time=ending.time)
                found.append(with_real_paths(report, self._import_path(ending)))
        return found

    def _fresh(self) -> Iterator[tuple[Path, Ips]]:
        """The system moves a report to Retired once it has dealt with it."""
        for path in (path for folder in self.folders for path in (*_reports(folder), *_reports(folder / "Retired"))):
            ips = None
            with suppress(OSError):
                status = path.stat()
                is_recent = status.st_mtime >= self._evidence.started.time - _SLACK
                if is_recent and 0 < status.st_size <= _LARGEST and (path, status.st_size) not in self._seen:
                    ips = read_ips(path.read_bytes())
                    self._seen.add((path, status.st_size))
            if ips is not None:
                yield path, ips

    def _is_about(self, ips: Ips, ending: Ending) -> bool:
        """macOS has under 100,000 pids, so the times must fit as well."""
        captured = ips.captured
        if ips.pid != ending.pid or captured is None or (ips.launched or 0) > ending.time + _SLACK:
            return False
        return (ending.born or self._evidence.started.time) - _SLACK <= captured <= ending.time + _LATEST_CAPTURE

    def _import_path(self, ending: Ending) -> list[str]:
        family = (ending.pid, *ending.ancestors)
        paths = [path for journal in self._evidence.journals if journal.pid in family for path in journal.path]
        return [self._evidence.started.directory, *filter(os.path.isabs, paths)]


def add_late_reports(evidence: Evidence, folder: Path) -> None:
    """They are stored too where that is possible, since the system deletes its own after a while."""
    if evidence.live or evidence.foreign:
        return
    for report in masked(CrashReports(evidence).collect(), evidence):
        evidence.events.append(report)
        with suppress(OSError), open(folder / EVENTS, "r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read() == b"\n":  # else the supervisor was stopped in mid-line
                file.write(encode_event(report))


def _reports(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.glob("*.ips"))
    return []


def with_real_paths(report: CrashReport, folders: list[str]) -> CrashReport:
    """For privacy macOS writes `/Users/USER/*/_core.so`, but only the real path tells which package a frame is in.

    The image's UUID tells which file of that name it was.
    """
    frames = (frame for thread in report.threads for frame in thread.stack)
    images = {(frame.path, frame.build_id) for frame in frames if "*" in frame.path and layer(frame) == "code"}
    real: dict[tuple[str, str | None], str] = {}
    for file in _files_named({base_name(path) for path, _ in images}, folders) if images else ():
        namesakes = [(path, uuid) for path, uuid in images - real.keys() if base_name(path) == base_name(file)]
        real |= {(path, uuid): file for path, uuid in namesakes if _has_uuid(file, uuid)}
        if len(real) == len(images):
            break

    def restored(frame: Frame) -> Frame:
        return replace(frame, module=real.get((frame.path, frame.build_id), frame.module))

    return replace(report, threads=tuple(replace(t, stack=tuple(map(restored, t.stack))) for t in report.threads))


def _files_named(names: set[str], folders: list[str]) -> Iterator[str]:
    visited, deadline = set(), time.monotonic() + _PATIENCE
    for top in sorted(folders, key=lambda folder: not folder.endswith("-packages")):
        for folder, inner, files in os.walk(top):
            if time.monotonic() > deadline:
                return
            if folder in visited:
                inner.clear()
                continue
            visited.add(folder)
            inner[:] = [name for name in inner if name not in ("__pycache__", ".git")]
            yield from (os.path.join(folder, name) for name in names.intersection(files))


def _has_uuid(path: str, uuid: str | None) -> bool:
    """A universal binary has a header for each machine, so the UUID may be anywhere in it."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return uuid is not None and data.find(bytes.fromhex(uuid)) >= 0
    return False
