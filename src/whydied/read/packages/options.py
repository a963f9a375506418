"""The lines of a requirements file that say where its packages come from."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from whydied.model.side import Indexes, PackageSource

_OPTION = re.compile(
    r"""(?P<flag>-[if]|--(?:(?:extra-)?index-url|find-links|trusted-host)(?=[\s=])|--no-index\b)
    [\s=]*["']?(?P<value>[^\s"']*)""",
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_LONG = {"-i": "--index-url", "-f": "--find-links"}

Option = tuple[str, str]
"""pip's long name for it, without the dashes, and its value."""


def read_options(lines: Iterable[str]) -> Iterator[Option]:
    for line in lines:
        rest = line
        while match := _OPTION.match(rest):
            value = _VARIABLE.sub(lambda name: os.environ.get(name[1], name[0]), match["value"])
            yield _LONG.get(match["flag"], match["flag"])[2:], value
            rest = rest[match.end() :].lstrip("\"' \t")


def indexes_from(options: Iterable[Option], folder: Path) -> Indexes:
    """A relative path starts in `folder`."""
    values: dict[str, list[str]] = {}
    for name, value in options:
        values.setdefault(name, []).append(value)

    def places(name: str) -> tuple[PackageSource, ...]:
        return tuple(
            PackageSource(as_url(each, folder), is_flat=name == "find-links") for each in values.get(name, []) if each
        )

    return Indexes(
        defaults=places("index-url")[-1:],
        extras=places("extra-index-url") + places("find-links"),
        is_closed="no-index" in values,
        trusted=tuple(values.get("trusted-host", ())),
    )


def as_url(location: str, folder: Path) -> str:
    if "://" in location:
        return location
    return Path(os.path.abspath(folder / os.path.expanduser(location.removeprefix("file:")))).as_uri()


def host_of(url: str) -> str:
    """Or the folder. The path of a remote index may hold a token."""
    parts = urlsplit(without_credentials(url))
    return parts.netloc or unquote(parts.path)


def without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
