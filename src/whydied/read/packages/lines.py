"""Lists with a package on each line: pip's and conda's columns, `conda list --export`, and requirements."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qs, unquote

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from whydied.read.packages.entry import Entry, Listing, NoList
from whydied.read.packages.options import without_credentials

Table = Literal["pip", "conda"] | None

MOST_PACKAGES = 20_000
_LONGEST_LINE = 2_000

_DECORATION = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\ufeff\u200b\x1a]")
_QUOTED = re.compile(r"^(?:>(?: +|$))*(?:\+ (?=\S+==))?")
"""In a reply, or as uv tells what it installed."""
_TIMESTAMP = re.compile(
    r"""
    ([^\t]*\t[^\t]*\t)?                      # `gh run view --log` puts the job and the step first
    \[?(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]?
    (\ \d\d[OE]\+?)?                         # GitLab numbers its streams
    (\s|$)
    """,
    re.VERBOSE,
)
_NOISE = re.compile(
    r"""
    $|\#|```|[-\s]+$|</?(details|summary|pre|code|p)\b
    |\[notice\]|(?i:warning|deprecation|note):\s|You\ (are\ using\ pip|should\ consider\ upgrading)
    |Using\ Python\ .*environment
    |([^#=]{0,200}[$>%+]\s?|Run\ )?(\S*python[\d.]*\ -m\ |uv\ )?(pip[\d.]*|conda|(micro)?mamba)\ (list|freeze)\b
    |[-~]\w*\s+\d\S*$                        # what pip shows of a package that it half removed
    |(-[icf]|--(extra-)?index-url|--constraint|--find-links|--trusted-host|--(no|only)-binary|--use-feature)[\s=]
    |--(pre|no-index|prefer-binary|require-hashes)\b
    """,
    re.VERBOSE,
)
_COMMENT = re.compile(r"\s#.*")
_INCLUDE = re.compile(r"(?:-r\s*|--requirement[\s=]+)(\S.*)")
_EDITABLE_NOTE = re.compile(r"#+ Editable .*\(([\w.-]+)==([^)\s]+)\)")
_PIP_HEADER = re.compile(r"Package\s+Version(\s+(Build|Editable project location|Location|Installer))*", re.IGNORECASE)
_CONDA_HEADER = re.compile(r"(#\s*)?Name\s+Version\s+Build(\s+Channel)?", re.IGNORECASE)
_ROW = re.compile(r"(\w[\w.+-]*)\s+(v?\d[\w.+!-]*)(?:\s+(\S.*))?")
_CONDA_COLUMNS = re.compile(r"([\w.+]+|<\w+>)(\s+\S+)?")
_EXPORTED = re.compile(r"(\w[\w.+-]*)=(\w[\w.+!-]*)=([\w.+]+)")
_EDITABLE = re.compile(r"^(-e|--editable)[\s=]+")
_LOCATION = re.compile(r"(\w+\+)?(https?|file|git|ssh)://\S+|git\+git@\S+|(\.\.?|[A-Z]:)?[/\\]\S+|\.(\[.*\])?|\S+\.whl")
_PATH = re.compile(r"(/|[A-Za-z]:[/\\]).*")


def clean(line: str) -> str:
    """Without what a terminal or a CI system added."""
    line = _DECORATION.sub("", line).strip()
    line = _QUOTED.sub("", line) if line.startswith((">", "+")) else line
    stamp = _TIMESTAMP.match(line)
    return line[stamp.end() :].strip() if stamp else line


def is_noise(line: str) -> bool:
    return bool(_NOISE.match(line))


def read_lines(lines: Iterable[str]) -> Listing:
    """Clean lines that are all part of a list. Skipping a strange one could hide the very package that changed."""
    listing = Listing([], [])
    for number, line, entry in _scan(lines):
        if entry:
            listing.entries.append(entry)
        elif include := _INCLUDE.fullmatch(line):
            listing.includes.append(include[1].strip("\"'"))
        else:
            raise NoList(f"line {number} is {without_credentials(line)[:60]!r}")
        if len(listing.entries) > MOST_PACKAGES:
            raise NoList(f"it has more than {MOST_PACKAGES:,} entries")
    return listing


def from_environment_file(lines: list[str]) -> list[str]:
    """The YAML of `conda env export` as a list with the same line numbers. Its pip section is a nested list."""
    kept, is_inside = [], False
    is_exported = any(line.startswith("prefix:") for line in lines)
    for line in lines:
        is_inside = line == "dependencies:" or (is_inside and not re.match(r"\w+:", line))
        item = line.removeprefix("- ") if is_inside and not line.endswith(":") else ""
        item = re.sub(r"^[\w-]+::", "", item)
        if pin := re.fullmatch(r"([\w.-]+)=(\d[\w.]*)", item):  # written by hand, `=2.1` means any 2.1.x
            item = f"{pin[1]}==={pin[2]}" if is_exported or pin[2].count(".") > 1 else f"{pin[1]}=={pin[2]}.*"
        kept.append(item)
    return kept


def find_entries(lines: Iterable[str]) -> list[Entry]:
    """The entries among lines of a log. Bare words and paths are passed over, as a log is full of them."""
    entries = (entry for _, _, entry in _scan(map(clean, lines)) if entry)
    return [entry for entry in entries if entry.name and (entry.version or entry.local)]


def _scan(lines: Iterable[str]) -> Iterator[tuple[int, str, Entry | None]]:
    """Each line that is neither noise nor a heading, with its number and what it lists."""
    table: Table = None
    previous = ""
    for number, line in joined(lines):
        if _PIP_HEADER.fullmatch(line):
            table = "pip"
        elif _CONDA_HEADER.fullmatch(line):
            table = "conda"
        elif not is_noise(line):
            line = _COMMENT.sub("", line).strip()
            entry = _entry(line, table) if len(line) <= _LONGEST_LINE else None
            if entry and entry.local and (note := _EDITABLE_NOTE.match(previous)):
                entry = replace(entry, name=note[1], version=note[2])
            if not (entry and entry.inventoried):
                table = None
            yield number, line, entry
        previous = line


def joined(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Continued lines as one, without their hashes, of which a package may have hundreds."""
    parts: list[str] = []
    for number, line in enumerate([*lines, ""], start=1):
        parts.append(line.partition("--hash")[0].removesuffix("\\"))
        if not line.endswith("\\") or line.startswith("#"):
            yield number - len(parts) + 1, "".join(parts).strip()
            parts = []


@lru_cache(maxsize=4096)  # the logs of one project list the same packages
def _entry(line: str, table: Table) -> Entry | None:
    if exported := _EXPORTED.fullmatch(line):
        return Entry(exported[1], exported[2], build=exported[3], inventoried=True)
    if row := _ROW.fullmatch(line):
        return _row(row[1], row[2], row[3] or "", table)
    return _requirement(line)


def _requirement(line: str) -> Entry | None:
    """A line of `pip freeze` or of a requirements file. pip also takes a bare path or URL, which PEP 508 does not."""
    line, is_editable = _EDITABLE.subn("", line)
    line = line.partition(" --")[0]  # its own options
    location, requirement = line.partition(";")[0].strip(), None
    with suppress(ValueError, RecursionError):
        requirement = Requirement(line)
    marker = str(requirement.marker) if requirement and requirement.marker else None
    if requirement and requirement.url:
        return replace(_located(requirement.url), name=requirement.name, marker=marker)
    if is_editable or _LOCATION.fullmatch(location):
        return _located(location)
    if requirement is None:
        return None
    pins = (each.version for each in requirement.specifier if each.operator in ("==", "==="))
    version = min((pin for pin in pins if not pin.endswith("*")), default="")
    return Entry(requirement.name, version, marker, ranged=bool(requirement.specifier) and not version)


def _located(location: str) -> Entry:
    path, _, fragment = location.partition("#")
    last = re.split(r"[/\\]", unquote(re.split(r"[?\[]", path)[0]).rstrip("/\\"))[-1]
    with suppress(ValueError):
        name, version, *_rest = (parse_wheel_filename if last.endswith(".whl") else parse_sdist_filename)(last)
        return Entry(name, str(version), local=True)
    egg = re.split(r"-\d|[\[=]", parse_qs(fragment).get("egg", [""])[0])[0]
    commit = re.search(r"@([0-9a-f]{7,64})$", path)
    return Entry(egg, local=True, folder=last.partition("@")[0].removesuffix(".git"), commit=commit and commit[1])


def _row(name: str, version: str, rest: str, table: Table) -> Entry | None:
    """Without a heading above it, a row must look more like one than "Chapter 1" does."""
    if table is None and "." not in version:
        return None
    conda = _CONDA_COLUMNS.fullmatch(rest)
    if conda and (table == "conda" or (table is None and "_" in conda[1])):
        local = "<develop>" in rest
        return Entry(name, version, local=local, build=None if local else conda[1], inventoried=True)
    if table == "pip" or not rest or _PATH.fullmatch(rest):
        # `pip list -v` gives every package a location. Only that of an editable one is outside site-packages.
        first = next((column for column in re.split(r"\s+(?=/|[A-Za-z]:)", rest) if _PATH.match(column)), None)
        return Entry(name, version, local=first is not None and "-packages" not in first, inventoried=True)
    return None
