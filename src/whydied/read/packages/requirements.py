"""One line of a requirements file, or of `pip freeze`."""

import re
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.requirements import Requirement

from whydied.read.packages.entry import Entry

_OPTIONS = re.compile(r"\s--(hash|config-settings|global-option|install-option)\b.*")
_EDITABLE = re.compile(r"(-e|--editable)[\s=]+")
_LOCATION = re.compile(r"(\w+\+)?(https?|file|git|ssh)://\S+|git\+git@\S+|(\.\.?|[A-Z]:)?[/\\]\S+|\.(\[.*\])?|\S+\.whl")
_EGG = re.compile(r"[#&]egg=([\w.]+(?:-[A-Za-z][\w.]*)*)")
_COMMIT = re.compile(r"@([0-9a-f]{7,64})(?:#|$)")
_WHEEL = re.compile(r"([\w.]+)-(\d[^-]*)(?:-[^-]+){3,4}\.whl")
_SOURCES = re.compile(r"([A-Za-z][\w.-]*)-(\d[\w.+!]*)\.(?:tar\.gz|zip)")


def read_requirement(line: str) -> Entry | None:
    line = _OPTIONS.sub("", line).strip()
    if editable := _EDITABLE.match(line):
        line = line[editable.end() :]
    location = line.partition(";")[0].strip()
    if _LOCATION.fullmatch(location):
        return _located(location)
    try:
        requirement = Requirement(line)
    except (ValueError, RecursionError):
        return _located(location) if editable else None
    marker = str(requirement.marker) if requirement.marker else None
    if requirement.url:
        return replace(_located(requirement.url), name=requirement.name, marker=marker)
    if editable:
        return _located(location)
    pins = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
    version = min((pin for pin in pins if not pin.endswith("*")), default="")
    return Entry(requirement.name, version, marker, ranged=bool(requirement.specifier) and not version)


def _located(location: str) -> Entry:
    last = re.split(r"[/\\]", unquote(re.split(r"[#?\[]", location)[0]).rstrip("/\\"))[-1]
    if archive := _WHEEL.fullmatch(last) or _SOURCES.fullmatch(last):
        return Entry(archive[1], archive[2], local=True)
    egg, commit = _EGG.search(location), _COMMIT.search(location)
    folder = last.partition("@")[0].removesuffix(".git")
    return Entry(egg[1] if egg else "", local=True, folder=folder, commit=commit[1] if commit else None)
