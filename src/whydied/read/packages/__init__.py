"""Package lists: what pip, uv and conda print, requirements files and lock files.

`read_list` takes a whole file and refuses what it does not understand. `find_entries` picks a list out of other text.
Both give entries, which `side_from` settles into one version for each package.
"""

from pathlib import Path

from whydied.model import InputError
from whydied.read.packages.documents import is_json, is_lock, read_json, read_lock
from whydied.read.packages.entry import Entry, Listing, NoList, side_from
from whydied.read.packages.lines import clean, find_entries, from_environment_file, is_noise, joined, read_lines
from whydied.read.packages.options import indexes_from, read_options

__all__ = ["MOST_BYTES", "Entry", "Listing", "check_size", "find_entries", "read_list", "side_from"]

MOST_BYTES = 16 << 20
MOST_LINES = 200_000
_FORMATS = (
    "pip list, pip freeze, conda list or conda env export, a requirements file, uv.lock, poetry.lock or pylock.toml"
)


def check_size(name: str, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{name} is larger than {MOST_BYTES >> 20} MiB, which is too large for a package list.")


def read_list(text: str, name: str) -> Listing:
    """`name` is for messages, and is the path that the list's own paths start from."""
    check_size(name, len(text))
    try:
        listing = _read(text, Path(name).parent)
        if not listing.includes and not any(entry.is_telling for entry in listing.entries):
            raise NoList("it gives no package a version")
    except NoList as error:
        raise InputError(f"{name} is not a package list: {error}. Give the output of {_FORMATS}.") from None
    return listing


def _read(text: str, folder: Path) -> Listing:
    if text.count("\n") > MOST_LINES:
        raise NoList(f"it has more than {MOST_LINES:,} lines")
    lines = [clean(line) for line in text.split("\n")]
    content = "\n".join("" if is_noise(line) else line for line in lines)
    if is_lock(lines):
        return read_lock(content, folder)
    if is_json(content):
        return read_json(content)
    lines = from_environment_file(lines) if "dependencies:" in lines else lines
    listing = read_lines(lines)
    if options := list(read_options(line for _, line in joined(lines))):
        listing.entries.append(Entry("", indexes=indexes_from(options, folder)))
    return listing
