"""Reads what the probe saw grow in a trial, and gives its addresses and names their source lines."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from whydied.diagnose.frames import Owners, is_checker_module
from whydied.model import codec
from whydied.model.growth import Allocation, Holder, Link
from whydied.model.stack import Frame
from whydied.model.watch import Observation
from whydied.stacks.source import Sources, read_lines


class _Holder(msgspec.Struct):
    """As `probe/watch/holders.py` writes it."""

    chain: list[tuple[str, str]]
    amount: int
    place: tuple[str | None, int | None, str]
    keeper: str | None


class _Site(msgspec.Struct):
    """As `probe/watch/growth.py` writes it."""

    amount: int
    blocks: int
    native: list[int]
    python: list[tuple[str, int, str]]
    other_lines: int
    types: dict[str, int]
    holder: _Holder | None = None
    is_unheld: bool = False


class _Report(msgspec.Struct):
    """One line of a process's file. Each is fuller than the one before."""

    taken: int
    sites: list[_Site]


def read(folder: Path, owners: Owners, sources: Sources) -> Iterator[Observation]:
    """One observation for each process that was watched."""
    for file in sorted(folder.glob("*.growth")):
        reports = []
        for line in file.read_bytes().splitlines():
            with suppress(msgspec.DecodeError):  # it was killed as it wrote
                reports.append(codec.decoder(_Report)(line))
        for report in reports[-1:]:
            sites = tuple(_allocation(site, file.with_suffix(".maps"), owners, sources) for site in report.sites)
            yield Observation("grew", number=report.taken, sites=sites)


def _allocation(site: _Site, maps: Path, owners: Owners, sources: Sources) -> Allocation:
    python = [Frame("python", name, file, line) for file, line, name in site.python]
    return Allocation(
        amount=site.amount,
        blocks=site.blocks,
        stack=owners.annotate(sources.with_code([*_native(site.native, maps), *python])),
        other_lines=site.other_lines,
        types=site.types,
        holder=_holder(site.holder, owners, sources) if site.holder else None,
        is_unheld=site.is_unheld,
    )


def _native(addresses: list[int], maps: Path) -> list[Frame]:
    if not addresses:
        return []
    from whydied.stacks.memory import read_mappings  # these need Linux
    from whydied.stacks.native import Unwinder

    with closing(Unwinder(read_mappings(maps))) as unwinder:
        return [frame for frame in unwinder.frames(addresses) if not is_checker_module(frame.path)]


def _holder(holder: _Holder, owners: Owners, sources: Sources) -> Holder:
    file, number, name = holder.place
    if file and name and number is None:
        definition = re.compile(rf"\s*({re.escape(name)}\s*[:=]|(def|class) {re.escape(name)}\b)")
        found = [
            (len(text) - len(text.lstrip()), at)
            for at, text in enumerate(read_lines(file), 1)
            if definition.match(text)
        ]
        number = min(found)[1] if found else None
    line, keeper = owners.annotate(
        (*sources.with_code([Frame("python", name, file, number)]), Frame("python", file=holder.keeper))
    )
    return Holder(
        chain=tuple(Link(*each) for each in holder.chain),
        amount=holder.amount,
        line=line if number else None,
        keeper=keeper if holder.keeper else None,
    )
