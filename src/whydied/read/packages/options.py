"""The lines of a requirements file that say where its packages come from."""

import os
import re
import shlex
from argparse import ArgumentError, ArgumentParser
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from whydied.model.side import Indexes, PackageSource

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PARSER = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
for _flags in (["--index-url", "-i"], ["--find-links", "-f"], ["--extra-index-url"], ["--trusted-host"]):
    _PARSER.add_argument(*_flags, action="append", default=[], dest=_flags[0][2:])
_PARSER.add_argument("--no-index", action="append_const", const="", default=[], dest="no-index")

Option = tuple[str, str]
"""pip's long name for it, without the dashes, and its value."""


def read_options(lines: Iterable[str]) -> Iterator[Option]:
    for line in (line for line in lines if line.startswith("-")):
        with suppress(ValueError, ArgumentError):
            words = shlex.split(line.partition(" #")[0].replace("\\", "/"))
            for name, values in vars(_PARSER.parse_known_args(words)[0]).items():
                for value in values:
                    yield name, _VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), value)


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
