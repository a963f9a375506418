"""Gives a library a name that LD_PRELOAD can hold, and adds it there."""

import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from whydied.read.home import cache_home

_SEPARATORS = re.compile("[ :]")
"""The loader splits at both, and has no way to escape them."""


def can_preload(path: Path) -> bool:
    return not _SEPARATORS.search(str(path))


def link_to(library: Path, name: str, scratch: Path) -> Path | None:
    """The cache comes first, since it outlasts a daemon of the suite's."""
    for folder in (cache_home() / "whydied", scratch):
        link = folder.absolute() / f"{zlib.crc32(bytes(library)):08x}" / name
        if can_preload(link):
            with suppress(OSError):
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(library)
                if link.samefile(library):
                    return link
    return None


def preloads(environment: Mapping[str, str]) -> list[str]:
    return [entry for entry in _SEPARATORS.split(environment.get("LD_PRELOAD", "")) if entry]


def preloading(library: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Ours comes last, because some libraries must come first."""
    return {"LD_PRELOAD": ":".join(dict.fromkeys([*preloads(environment), str(library)]))}
