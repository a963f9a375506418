"""Lists with a syntax of their own: pip's and conda's JSON, uv.lock, poetry.lock and pylock.toml."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from whydied.read.packages.entry import Entry, Listing, NoList
from whydied.read.packages.options import as_url

_JSON = re.compile(r"\[\s*[{\]]")
_LOCK = re.compile(r"\[\[\s*packages?\s*\]\]|lock-version\s*=\s*[\"']")
_DOWNLOAD = re.compile(r"^\{ ?(?:url|file) = .*\},?$", re.MULTILINE)
"""Nine tenths of a lock file, which tomllib is slow to read."""
_COMMIT = re.compile(r"[0-9a-f]{7,64}")


class _Installed(msgspec.Struct):
    """A package in the JSON that pip, uv or conda lists."""

    name: str
    version: str
    editable_project_location: str | None = None
    build_string: str | None = None


class _Locked(msgspec.Struct, rename="kebab"):
    """The three lock formats together. They share no key that they use differently."""

    name: str
    version: str = ""
    source: dict[str, Any] = {}
    resolution_markers: list[str] = []
    markers: str | dict[str, str] | None = None
    marker: str | None = None
    vcs: dict[str, Any] = {}
    directory: dict[str, Any] = {}
    archive: dict[str, Any] = {}
    index: str | None = None


class _Lock(msgspec.Struct):
    """A lock file, under either of the names that the formats give to their packages."""

    package: list[_Locked] = []
    packages: list[_Locked] = []


def is_json(text: str) -> bool:
    return bool(_JSON.match(text.lstrip()))


def is_lock(lines: Iterable[str]) -> bool:
    return any(map(_LOCK.match, lines))


def read_json(text: str) -> Listing:
    try:
        packages = msgspec.json.decode(text, type=list[_Installed])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise NoList(f"its JSON is not that of pip or conda ({error})") from None
    return Listing([_installed(package) for package in packages])


def read_lock(text: str, folder: Path) -> Listing:
    try:
        lock = msgspec.convert(tomllib.loads(_DOWNLOAD.sub("", text)), _Lock)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise NoList(f"it is a damaged lock file ({error})") from None
    # uv locks a project that is never installed as "virtual".
    return Listing([_locked(each, folder) for each in lock.package + lock.packages if "virtual" not in each.source])


def _installed(package: _Installed) -> Entry:
    local = package.editable_project_location is not None
    name, version = package.name.strip(), package.version.strip()
    return Entry(name, version, local=local, build=package.build_string, inventoried=True)


def _locked(package: _Locked, folder: Path) -> Entry:
    source = package.source
    from_index = not source or "registry" in source or source.get("type") == "legacy"
    local = not from_index or bool(package.vcs or package.directory or package.archive)
    index = None if local else source.get("registry") or source.get("url") or package.index
    origin = as_url(str(index), folder) if index else None
    return Entry(package.name, package.version, _marker(package), local=local, commit=_commit(package), origin=origin)


def _marker(package: _Locked) -> str | None:
    by_group = package.markers.values() if isinstance(package.markers, dict) else [package.markers]
    markers = [*package.resolution_markers, *by_group, package.marker]
    return " or ".join(f"({marker})" for marker in markers if marker) or None


def _commit(package: _Locked) -> str | None:
    by_uv = str(package.source.get("git", "")).rpartition("#")[2]
    commit = str(package.vcs.get("commit-id") or package.source.get("resolved_reference") or by_uv)
    return commit if _COMMIT.fullmatch(commit) else None
