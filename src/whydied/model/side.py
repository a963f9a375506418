"""One side of a comparison, and what differs between two. `Change` is JSON that users read."""

from typing import Literal

from msgspec import Struct

from whydied.model import FORMAT
from whydied.model.run import Environment

Kind = Literal["package", "interpreter", "platform", "cpu", "image", "gpu-driver", "limit", "setting"]

UNRECORDED = "(not recorded)"
"""Stands for the value of a setting that was stored only as a digest."""


class PackageSource(Struct, frozen=True):
    """Somewhere to get packages from. Its URL may hold a password, so it is never stored or shown."""

    url: str
    name: str | None = None
    """uv finds an index's credentials by its name."""
    is_flat: bool = False
    """It is a plain list of files, as for `--find-links`."""


class Indexes(Struct, frozen=True, kw_only=True):
    """What one file, or the environment, says of where packages come from."""

    defaults: tuple[PackageSource, ...] = ()
    """In place of the public index."""
    extras: tuple[PackageSource, ...] = ()
    is_closed: bool = False
    """As for `--no-index`."""
    lacks_default: bool = False
    """The index that replaces the public one serves only the packages that name it."""
    trusted: tuple[str, ...] = ()
    """The hosts whose certificates are not checked."""


class Side(Struct, frozen=True, kw_only=True):
    """What is known of where a suite ran. None, or a missing key, means that this source does not record it."""

    name: str
    packages: dict[str, str] | None = None
    """Versions by normalised name. An empty one is installed, at a version that the source does not give."""
    local: frozenset[str] = frozenset()
    """The packages that came from a folder, a repository or a URL, and so cannot be had from an index."""
    origins: dict[str, str] = {}
    """The URL of each package's index, where a lock file records it."""
    indexes: tuple[Indexes, ...] = ()
    """Those that its requirements files name for all of their packages."""
    facts: dict[Kind, dict[str, str]] = {}
    """Those that are neither packages nor settings, by kind and name."""
    environment: Environment | None = None
    on_stack: tuple[str, ...] = ()
    """The packages on the stacks of its deaths, innermost first."""
    native: frozenset[str] = frozenset()
    """The packages that are known to hold native code."""
    commits: dict[str, str] = {}
    """Of the packages that came from a repository."""
    conda: frozenset[str] = frozenset()
    """The packages that came from a conda channel. An index may know them by other names, or not at all."""
    system: frozenset[str] = frozenset()
    """Those of them that are not Python distributions, and so show only in conda's lists."""
    unlisted: frozenset[str] = frozenset()
    """The packages that this source leaves out even when they are installed."""
    has_unnamed: bool = False
    """It has a local package that it does not name, as in `-e .`."""
    places: tuple[str, ...] = ()
    """The folders of the project and of its Python. A setting that moves with them has not changed."""
    is_run: bool = False
    """Its name can be the target of an experiment."""
    notes: tuple[str, ...] = ()
    """What the source left open, and how that was settled."""


class Change(Struct, frozen=True):
    """One difference between a good side and a bad one."""

    kind: Kind
    name: str
    good: str | None
    bad: str | None
    """None is absent or unset. An empty version is one that the source does not give."""


class Changes(Struct, frozen=True, kw_only=True):
    """The result of comparing two sides."""

    format: int = FORMAT
    changes: tuple[Change, ...] = ()
    """Most suspicious first."""
    notes: tuple[str, ...] = ()
