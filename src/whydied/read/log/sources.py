"""Finds the logs in files, folders, compressed streams, and zip and tar archives."""

import os
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib import import_module
from io import BufferedIOBase
from itertools import chain
from typing import IO, NamedTuple

from whydied.model import InputError

CHUNK = 1 << 20
MOST_UNPACKED = 8 << 30
MOST_RATIO = 500
"""Real logs pack to a tenth or a fiftieth. Deflate's best, on one byte repeated, is about a thousandth."""
MOST_MEMBERS = 20_000
MOST_NESTING = 3

_ANY_RATIO_BELOW = 64 << 20
_UNPACKERS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "lzma", rb"BZh\d1AY&SY": "bz2"}
"""Imported on demand, since many a Python is built without the last two."""
_JOB = re.compile(r"-?\d+_(.+)\.txt")
_DAMAGE: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, RuntimeError, ImportError)
_DAMAGE += (zipfile.BadZipFile, tarfile.TarError, zlib.error)
with suppress(ImportError):
    _DAMAGE += (import_module("lzma").LZMAError,)

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class Source(NamedTuple):
    """One log: a file, standard input or a member of an archive."""

    name: str
    chunks: Iterator[bytes]
    """Must be read before the next source is asked for. Raises InputError."""


class _Allowance:
    """How much one file may unpack to, over all its layers."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.packed = self.unpacked = 0

    def check(self, more: int = 0) -> None:
        size = self.unpacked + more
        if size > MOST_UNPACKED:
            raise TooLarge(f"{self._name} unpacks to more than {MOST_UNPACKED >> 30} GiB. Unpack the logs you need.")
        if size > max(_ANY_RATIO_BELOW, self.packed * MOST_RATIO):
            raise TooLarge(f"{self._name} unpacks to over {MOST_RATIO} times its size. If it is a log, unpack it.")


class TooLarge(InputError):
    """The rest of the same file is not worth trying."""


def find_sources(name: str, on_error: Callable[[InputError], None]) -> Iterator[Source]:
    if name == "-":
        files: list[tuple[str, Opener]] = [("stdin", lambda: nullcontext(sys.stdin.buffer))]
    else:
        files = [(path, partial(_open, path)) for path in (_files_under(name) if os.path.isdir(name) else [name])]
    for path, opener in files:
        allowance = _Allowance(path)
        try:
            yield from _unpack(path, _chunks(path, opener, allowance, packed=True), allowance, 0, on_error)
        except InputError as error:
            on_error(error)


def _open(path: str) -> IO[bytes]:
    return open(path, "rb")


def _files_under(folder: str) -> list[str]:
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(parent, name) for name in files if not name.startswith(".")]
    return without_repeated_steps(sorted(filter(os.path.isfile, found)))


def without_repeated_steps(paths: Iterable[str]) -> list[str]:
    """GitHub Actions stores each job twice: whole in `0_job.txt`, and in parts as `job/1_step.txt`."""

    def key(folder: str, job: str) -> tuple[str, str]:
        return folder, re.sub(r"[\W_]", "", job)  # the two spell its punctuation differently

    split = {path: os.path.split(path) for path in paths}
    jobs = {key(folder, job[1]) for folder, name in split.values() if (job := _JOB.fullmatch(name))}
    return [
        path
        for path, (folder, name) in split.items()
        if not (key(*os.path.split(folder)) in jobs and (_JOB.fullmatch(name) or name == "system.txt"))
    ]


def _chunks(name: str, opener: Opener, allowance: _Allowance, *, packed: bool = False) -> Iterator[bytes]:
    try:
        with opener() as file:
            while chunk := file.read(CHUNK):
                allowance.packed += len(chunk) if packed else 0
                allowance.unpacked += 0 if packed else len(chunk)
                allowance.check()
                yield chunk
    except _DAMAGE as error:
        raise InputError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def _unpack(
    name: str, chunks: Iterator[bytes], allowance: _Allowance, depth: int, on_error: Callable[[InputError], None]
) -> Iterator[Source]:
    head = next(chunks, b"")
    chunks = chain([head], chunks)
    is_tar = head[257:263] in (b"ustar\0", b"ustar ")
    unpacker = next((each for magic, each in _UNPACKERS.items() if re.match(magic, head)), None)
    if not (is_tar or unpacker or head.startswith((b"PK\x03\x04", b"PK\x05\x06"))):
        yield Source(name, chunks)
    elif depth == MOST_NESTING:
        raise InputError(f"{name} has archives nested more than {MOST_NESTING} deep. Unpack it first.")
    elif is_tar:
        yield from _tar_members(name, chunks, allowance, depth + 1, on_error)
    elif unpacker:
        unpacked = _chunks(name, partial(_decompress, unpacker, chunks), allowance)
        yield from _unpack(name, unpacked, allowance, depth + 1, on_error)
    else:
        yield from _members(name, chunks, allowance, depth + 1, on_error)


def _decompress(module: str, chunks: Iterator[bytes]) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(_Unfinished(import_module(module).open(_Stream(chunks))))  # type: ignore[arg-type]


def _members(
    name: str, chunks: Iterator[bytes], allowance: _Allowance, depth: int, on_error: Callable[[InputError], None]
) -> Iterator[Source]:
    with tempfile.TemporaryFile() as copy:  # a zip's index is at its end, and a stream cannot seek
        try:
            copy.writelines(chunks)
            archive = zipfile.ZipFile(copy)
        except _DAMAGE as error:
            raise InputError(f"Cannot read {name} as a zip archive: {error}. Was its download cut short?") from None
        members = {each.filename: each for each in archive.infolist() if not each.filename.endswith("/")}
        _check_count(name, len(members))
        wanted = without_repeated_steps(sorted(members))
        allowance.check(sum(members[path].file_size for path in wanted))
        for path in wanted:
            yield from _member(f"{name}/{path}", partial(archive.open, members[path]), allowance, depth, on_error)


def _tar_members(
    name: str, chunks: Iterator[bytes], allowance: _Allowance, depth: int, on_error: Callable[[InputError], None]
) -> Iterator[Source]:
    try:
        with tarfile.open(fileobj=_Stream(chunks), mode="r|") as archive:  # type: ignore[call-overload]
            for number, member in enumerate(archive, start=1):
                _check_count(name, number)
                if member.isfile():
                    opener = partial(archive.extractfile, member)
                    yield from _member(f"{name}/{member.name}", opener, allowance, depth, on_error)
    except _DAMAGE as error:
        raise InputError(f"Cannot read {name} as a tar archive: {error}. Was its download cut short?") from None


def _check_count(name: str, members: int) -> None:
    if members > MOST_MEMBERS:
        raise InputError(f"{name} holds more than {MOST_MEMBERS:,} files. Unpack the logs you need.")


def _member(
    name: str, opener: Opener, allowance: _Allowance, depth: int, on_error: Callable[[InputError], None]
) -> Iterator[Source]:
    try:
        yield from _unpack(name, _chunks(name, opener, allowance), allowance, depth, on_error)
    except TooLarge:
        raise
    except InputError as error:
        on_error(error)


class _Stream:
    """Chunks as a file, for the unpackers that want one."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def read(self, size: int) -> bytes:
        if len(self._rest) < size:
            self._rest = memoryview(bytes(self._rest) + next(self._chunks, b""))
        data, self._rest = self._rest[:size], self._rest[size:]
        return bytes(data)


class _Unfinished(NamedTuple):
    """A job that is killed leaves its stream unfinished, and that is the log that we want most."""

    file: BufferedIOBase

    def read(self, size: int) -> bytes:
        data = bytearray()
        try:
            while len(data) < size and (piece := self.file.read1(size - len(data))):
                data += piece
        except EOFError:
            if not self.file.tell():
                raise
        return bytes(data)
