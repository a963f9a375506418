"""A run, its trials and its findings as one zip file. Opening one extracts nothing and runs nothing."""

import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from whydied.model import FORMAT, InputError, codec
from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.run import Ending, Evidence
from whydied.read.numbers import checked
from whydied.store.loading import (
    Version,
    check_format,
    is_newer,
    load_folder,
    note_unread,
    read_events,
    read_journals,
)
from whydied.store.masking import Masker
from whydied.store.relocation import Relocation
from whydied.store.store import EVENTS, JOURNALS, MANIFEST
from whydied.store.trial_log import Series
from whydied.version import __version__

MOST_BYTES = 512 << 20
"""Unpacked, without cores. A run of 50,000 tests takes about 15 MiB."""
MOST_MEMBERS = 20_000
CHECKOUT = "/<checkout>"
"""In a bundle's trials, the folder in which they ran."""
_TRIALS = "trials.jsonl"
_JOURNAL = re.compile(rf"{JOURNALS}/\d+\.(jsonl|cut)")
_CORE = re.compile(r"core\.\d+(\.dmp)?")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OverflowError)

T = TypeVar("T")


class _BundleManifest(msgspec.Struct):
    """What a bundle holds beside its run."""

    format: int
    whydied: str
    findings: tuple[Any, ...] = ()
    """Each is read by itself, since a newer release may have questions and verdicts that we lack."""
    conclusions: tuple[Any, ...] = ()


def write_bundle(
    run: Path,
    findings: Sequence[Finding],
    output: Path,
    *,
    with_cores: bool,
    conclusions: Sequence[Conclusion] = (),
    series: Sequence[Series] = (),
) -> None:
    """`run` is a run's folder, or a bundle. The latter keeps its cores if it is `output` too."""
    is_bundle = run.is_file()
    masker = Masker.of((load_bundle(run) if is_bundle else load_folder(run, journals=False)).started)
    manifest = codec.encode(_BundleManifest(FORMAT, __version__, tuple(findings), tuple(conclusions)))
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with_cores |= is_bundle and output.exists() and output.samefile(run)
        with ExitStack() as stack:
            bundle = stack.enter_context(zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False))
            source = zipfile.Path(stack.enter_context(zipfile.ZipFile(run))) if is_bundle else run
            bundle.writestr(MANIFEST, masker.lines(manifest + b"\n"))
            journals = [each.name for each in (source / JOURNALS).iterdir()] if (source / JOURNALS).exists() else []
            for name in [EVENTS, *filter(_JOURNAL.fullmatch, sorted(f"{JOURNALS}/{each}" for each in journals))]:
                with suppress(FileNotFoundError):  # a live run discards the journals of uneventful children
                    bundle.writestr(name, masker.lines((source / name).read_bytes()))
            if series:
                lines = (codec.encode(masker.value(_portable(each))) + b"\n" for each in series)
                bundle.writestr(_TRIALS, b"".join(lines))
            for core in [each.name for each in source.iterdir() if with_cores and _CORE.fullmatch(each.name)]:
                with (source / core).open("rb") as file, bundle.open(core, "w", force_zip64=True) as copy:
                    shutil.copyfileobj(file, copy)
        draft.replace(output)
    except OSError as error:
        raise InputError(f"Cannot pack {run} into {output}: {error.strerror}.") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()


def load_series(path: Path) -> tuple[list[Series], int]:
    """The trials in a bundle, and how many series of them only a newer release can read."""
    series, unread = [], 0
    with _opened(path) as bundle:
        version = codec.decode(checked(bundle.read(MANIFEST)), Version)
        check_format(version.format, path)
        for line in bundle.read(_TRIALS).splitlines() if _TRIALS in bundle.namelist() else ():
            try:
                series.append(_portable(codec.decode(checked(line), Series)))
            except msgspec.ValidationError:
                if not is_newer(version.whydied):
                    raise
                unread += 1
    return series, unread


def _portable(series: Series) -> Series:
    """Without what holds only in one store or folder.

    `shrink` makes scripts of what it saw the tests call. That may be text which they read, and so secret.
    """
    trials = (
        replace(each, trial=replace(each.trial, kept=None))
        for each in series.trials
        if each.id and not any(seen.kind in ("called", "set") for seen in each.trial.observations)
    )
    # An installer's record has the time and the place of the installation.
    files = {name: was for name, was in series.files.items() if not name.endswith("RECORD")}
    return Relocation(series.origin.directory, CHECKOUT)(replace(series, files=files, trials=tuple(trials)))


def load_bundle(path: Path) -> Evidence:
    with _opened(path) as bundle:
        manifest = checked(bundle.read(MANIFEST))
        check_format(codec.decode(manifest, Version).format, path)
        with bundle.open(EVENTS) as file:
            evidence = read_events(file, str(path), path)
        for name in filter(_JOURNAL.fullmatch, bundle.namelist()):
            with bundle.open(name) as file:
                evidence.journals += read_journals(file, name)
        evidence.foreign = True
        _add_findings(codec.decode(manifest, _BundleManifest), evidence)
    evidence.journals.sort(key=lambda journal: journal.start)
    # The path of a core is one on the other machine.
    evidence.events = [replace(e, core=None) if isinstance(e, Ending) else e for e in evidence.events]
    return evidence


def _add_findings(manifest: _BundleManifest, evidence: Evidence) -> None:
    def readable(items: tuple[Any, ...], kind: type[T], name: str) -> Iterator[T]:
        for item in items:
            try:
                yield msgspec.convert(item, kind)
            except msgspec.ValidationError:
                if not is_newer(manifest.whydied):
                    raise
                note_unread(evidence, name)

    evidence.findings = tuple(readable(manifest.findings, Finding, "a finding"))
    evidence.conclusions = tuple(readable(manifest.conclusions, Conclusion, "a conclusion"))


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as bundle:
            _check_members(bundle.infolist(), path)
            yield bundle
    except (*_DAMAGE, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not a recorded run or a bundle, or is damaged: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _check_members(members: list[zipfile.ZipInfo], path: Path) -> None:
    names = [member.filename for member in members]
    if MANIFEST not in names:
        hint = "Unzip it if it holds one, as a CI artifact does" if len(names) == 1 else 'For logs, use "whydied log"'
        raise InputError(f"{path} is a zip file, but not a bundle. {hint}.")
    for member in members:
        parts = re.split(r"[/\\]", member.filename)
        is_absolute = not parts[0] or ":" in parts[0]
        if is_absolute or ".." in parts or stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{path} is refused: its member {member.filename!r} leads outside it.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{path} is damaged: {member.filename!r} is compressed in an unknown way.")
    if EVENTS not in names or len(set(names)) < len(names):
        raise InputError(f"{path} is damaged: it must have {EVENTS}, and no member twice.")
    size = sum(member.file_size for member in members if not _CORE.fullmatch(member.filename))
    if size > MOST_BYTES or len(members) > MOST_MEMBERS:
        raise InputError(f"{path} is refused: a bundle holds at most {MOST_BYTES >> 20} MiB in {MOST_MEMBERS:,} files.")
