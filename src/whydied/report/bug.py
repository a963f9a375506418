"""Where a block was used, freed and allocated, as a sanitizer would list it."""

from collections.abc import Iterator
from typing import NamedTuple

from whydied.diagnose.bug import describe, is_by_canary, is_mapping
from whydied.model.bug import Bug
from whydied.model.stack import Stack


class Step(NamedTuple):
    """One event in a block's life."""

    label: str
    sentence: str
    stack: Stack


def hit_in(bug: Bug, pid: int) -> str:
    """One line, for the moment when it happens."""
    test = f", in {bug.used.test}" if bug.used and bug.used.test else ""
    return f"the memory checker stopped process {pid}{test}: {describe(bug)}."


def steps_of(bug: Bug) -> Iterator[Step]:
    ended, began = ("unmapped", "mapped") if is_mapping(bug) else ("freed", "allocated")
    used = {"read": "read", "write": "written", "free": "freed again", "call": "called", None: "used"}[bug.access]
    if bug.access == "free" and not bug.freed:
        used = "freed"
    events = [("Used", used, bug.used), ("Freed", ended, bug.freed), ("Made", began, bug.allocated)]
    for label, verb, site in events:
        if site is not None and (site.stack or site.test or is_by_canary(bug)):
            yield Step(label, f"It was {verb} {f'in {site.test}' if site.test else _untimed(bug)}", site.stack)


def _untimed(bug: Bug) -> str:
    """A sanitizer knows nothing of tests, and its stacks have no Python frames."""
    sites = [site for site in (bug.freed, bug.allocated) if site]
    return "outside any test" if any(f.kind == "python" for site in sites for f in site.stack) else "here"
