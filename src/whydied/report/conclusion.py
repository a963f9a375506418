"""A conclusion as labelled lines."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from whydied.diagnose.frames import module_name
from whydied.model.conclusion import Conclusion, Lead, LineRole, WhereToFix
from whydied.model.shell import on_one_line
from whydied.report.death import StyledLine, labelled
from whydied.report.stack import folded_rows, source_of

_WIDEST_CODE = 76
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_ROLES: dict[LineRole, str] = {
    "used": "Used",
    "freed": "Freed",
    "allocated": "Made",
    "called": "Call",
    "started": "Start",
    "waits": "Waits",
    "holds": "Holds",
}
_WHERE: dict[WhereToFix, str] = {
    "project": "The fix belongs in your project.",
    "package": "The fix belongs in the package.",
    "interpreter": "The fix belongs in the interpreter.",
    "environment": "The fix belongs in the environment, not in any code.",
}


class Place(NamedTuple):
    """A line of a conclusion, or its native function."""

    label: str
    code: str
    where: str
    values: str = ""


def conclusion_lines(conclusion: Conclusion, directory: str, tried: Iterable[str] = ()) -> Iterator[StyledLine]:
    """`tried` is what else trials have shown."""
    yield StyledLine("BUG", conclusion.summary, "" if conclusion.kind == "unknown" else f"  [{conclusion.kind}]")
    yield from labelled("", filter(None, [whose(conclusion)]))
    yield from labelled("Test" if conclusion.test else "", filter(None, [conclusion.test, conclusion.then]))
    found = places(conclusion, directory)
    width = min(_WIDEST_CODE, max((len(place.code) for place in found), default=0))
    for place in found:
        yield StyledLine(place.label, place.code.ljust(width), f"  {place.where}")
        yield from [StyledLine("", "", f"  {place.values}")] if place.values else []
    yield from labelled("Shown", [*conclusion.shown, *tried])
    if remedy := conclusion.fix or conclusion.workaround:
        yield from [] if conclusion.fix else [StyledLine("Workaround", "")]  # too wide for the column
        command = [on_one_line(conclusion.command)] if conclusion.command else []
        yield from labelled("Fix" if conclusion.fix else "", [*_SENTENCE_END.split(remedy), *command])
    yield from labelled("Advice", [(conclusion.advice, "  (not tested)")] if conclusion.advice else [])
    for lead in conclusion.leads:
        yield from labelled("Lead", filter(None, [describe_lead(lead), lead.next and on_one_line(lead.next)]))


def whose(conclusion: Conclusion) -> str | None:
    return _WHERE[conclusion.where_to_fix] if conclusion.where_to_fix else None


def describe_lead(lead: Lead) -> str:
    return f"In {lead.test}: {lead.summary}" if lead.test and lead.test not in lead.summary else lead.summary


def places(conclusion: Conclusion, directory: str) -> list[Place]:
    """Each line's code and where it is, with the values of the first in each language. Then the native function."""
    found, inside = [], conclusion.inside
    firsts = {line.kind: line for line in reversed(conclusion.lines)}
    for line in conclusion.lines:
        for row in folded_rows((line,), directory)[:1]:
            is_named = line.kind == "native" and line.function and row.code
            where = f"{source_of(line, directory)} in {row.function}" if is_named else row.where
            if line.is_stale:
                where = f"{source_of(line, directory)}, which is newer than {module_name(line)}: rebuild it"
            values = row.values if line is firsts[line.kind] else ""
            found.append(Place(_ROLES[line.role], row.code or row.function, where, values))
    is_repeat = inside and any((line.source, line.line) == (inside.source, inside.line) for line in conclusion.lines)
    for row in folded_rows((inside,), directory)[:1] if inside and not is_repeat else ():
        found.append(Place("Inside", row.function, "" if row.where.startswith("build id") else row.where))
    return found
