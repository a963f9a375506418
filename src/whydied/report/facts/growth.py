"""The sentences on where memory or descriptors went, and on what holds them."""

from collections.abc import Iterator

from whydied.diagnose import attribution
from whydied.diagnose.frames import layer
from whydied.diagnose.readings.calls import place_of
from whydied.model.explanations import Hoard
from whydied.model.growth import Allocation, Growth, Holder
from whydied.model.wording import amount, count

_COUNTED = 500
"""Higher counts may come from a sample."""
_RECYCLE = "Meanwhile, whydied run --recycle replaces a test process that has grown."


def does(found: Hoard) -> str:
    growth, site = found.growth, found.growth.sites[0]
    what = "memory" if growth.resource == "memory" else "descriptors"
    if growth.is_in_one_go:
        return f"takes more {what} than the process may have{', in one test' if found.test else ''}"
    if site.holder:
        return f"keeps {what} in {_root(site.holder)}"
    return f"leaks {what}{' that no Python object holds' if site.is_unheld else ''}"


def evidence(found: Hoard) -> Iterator[str]:
    growth = found.growth
    yield summary(found)
    for site in growth.sites[: found.blamed]:
        lead = f"For {_place(site)}: " if found.blamed > 1 else ""
        if site.types:
            yield f"{lead}{'Alive' if growth.resource == 'memory' else 'Open'} from there: {describe_types(site)}."
        if site.holder:
            part = held_part(growth, site)
            yield f"{lead}{f'{part} held' if part else 'Held'} by {describe_chain(site.holder)}"
        elif site.is_unheld:
            what = "those descriptors" if growth.resource == "files" else f"those {count(site.blocks, 'block')}"
            yield f"{lead}No object that a global, a fixture or a running function leads to holds {what}."


def summary(found: Hoard) -> str:
    growth, sites = found.growth, found.growth.sites[: found.blamed or 1]
    parts = " and ".join(f"{_amount(growth, site.amount)} from {_place(site)}" for site in sites)
    grew = amount(growth.resource, growth.in_run)
    if growth.is_in_one_go and not growth.in_run:
        return f"The kill came at {_place(sites[0])}. By itself, it stayed in one call from halfway to the limit."
    if growth.is_in_one_go:
        return f"By itself, and on its way to the limit, it had taken {grew}, with {parts}."
    they = "it" if growth.tests == 1 else "they"
    told = f"In the run, {'that test' if found.test else 'a sample of ' + count(growth.tests, 'test')} had left {grew}."
    if found.is_shown:
        return f"{told} In a trial {they} left {parts}."
    if sum(site.amount for site in growth.sites) > growth.in_run:
        return f"{told} In a trial {they} left far more, such as {parts}, which may be a cache that fills."
    return f"{told} In a trial no line accounts for half of that{f'. The most was {parts}' if sites else ''}."


def advice(found: Hoard) -> str:
    site, is_memory = found.growth.sites[0], found.growth.resource == "memory"
    if found.growth.is_in_one_go:
        return "Keep less of what that line takes at a time, or raise the limit."
    if not is_memory:
        return f"Close what that line opens, as in a `with` block or a fixture's teardown. {_RECYCLE}"
    if site.holder and any(link.name in ("._report_sections", ".sections") for link in site.holder.chain):
        return f"pytest keeps what it captures until the run ends. Print and log less, or pass -s. {_RECYCLE}"
    if site.holder and any("lru_cache" in link.type for link in site.holder.chain):
        return f"That cache keeps its arguments, `self` too, and its results. Bound it, or clear it. {_RECYCLE}"
    if site.holder:
        return f"Remove the entries when they are done with, or hold them weakly. {_RECYCLE}"
    if site.is_unheld:
        missing = "Py_DECREF of these objects" if 2 * sum(site.types.values()) > site.blocks else "free or delete"
        return f"Look for a missing {missing}, or a native container that only grows. {_RECYCLE}"
    return _RECYCLE


def describe_types(site: Allocation) -> str:
    counts = site.types.items()
    return ", ".join(f"{'about ' if number > _COUNTED else ''}{number:,} of type {name}" for name, number in counts)


def held_part(growth: Growth, site: Allocation) -> str | None:
    """None where its holder keeps nearly all of it."""
    return _amount(growth, site.holder.amount) if site.holder and site.holder.amount <= 0.9 * site.amount else None


def describe_chain(holder: Holder) -> str:
    """As in `app.CACHE (dict) -> [...] (app.Survey) -> .samples (numpy.ndarray)`."""
    return " -> ".join(f"{link.name} ({link.type})" if link.name else link.type for link in holder.chain)


def _root(holder: Holder) -> str:
    """The root, with the attributes that follow it."""
    name = holder.chain[0].name
    for link in holder.chain[1:]:
        if not link.name.startswith(".") or " " in name:
            break
        name += link.name
    return name


def _amount(growth: Growth, number: int) -> str:
    return amount(growth.resource, number, bare=True)


def _place(site: Allocation) -> str:
    nearest = min(site.stack, key=lambda each: (each.kind != "python", layer(each) == "stdlib"), default=None)
    frame = attribution.own_line(site.stack) or nearest
    others = f" and {count(site.other_lines, 'other line')}" if site.other_lines else ""
    return f"{place_of(frame)}{others}" if frame else "outside the project's code"
