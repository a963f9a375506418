"""The C libraries that we preload into the command. Each is built from the folder of its name."""

from contextlib import suppress
from pathlib import Path

from whydied.native import building
from whydied.native.building import NotBuiltError

__all__ = ["NotBuiltError", "library", "refresh_all"]


def library(name: str) -> Path:
    """The file of one of `building.NAMES`. Raises NotBuiltError, with the reason, if there is none."""
    path = building.FOLDER / building.file_name(name)
    if building.sources(name):  # only a checkout has them
        building.refresh(name, path)
    elif not path.exists():
        reason = "the file is missing"
        with suppress(OSError):
            reason = path.with_suffix(building.REASON_SUFFIX).read_text(encoding="utf-8")
        raise NotBuiltError(reason)
    return path


def refresh_all() -> None:
    """For before trials, each of which would otherwise compile a checkout's stale library in its throwaway layer."""
    for name in building.NAMES:
        with suppress(NotBuiltError):  # whoever needs it says so
            library(name)
