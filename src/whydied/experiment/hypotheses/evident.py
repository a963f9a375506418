"""What the death itself shows, with no trial."""

import re
from collections.abc import Iterator

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import is_installed
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.conclusion import Kind
from whydied.model.explanations import Confessed, Exhausted, Explanation, Killed

_CONFESSIONS: dict[Kind, re.Pattern[str]] = {
    "overflow": re.compile(r"(stack smashing|buffer overflow) detected|AddressSanitizer: (stack|global)-buffer"),
    "race": re.compile(r"terminating: Concurrent access has been detected"),
}
"""Only words that give it as the reason for dying. A program may warn of concurrent access, and crash for another."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    yield Step("death", lambda: _explain(inquiry))


def _explain(inquiry: Inquiry) -> Iterator[Explanation]:
    death, target = inquiry.death, inquiry.target
    lines = attribution.with_roles(("called", attribution.dying_lines(death)))
    if death.cause == "killed":
        yield _killed(inquiry)
    elif death.cause in BYSTANDER_CAUSES:
        yield _exhausted(inquiry)
    elif death.full_file_system:
        yield Exhausted(kind="exhaustion", where="environment", test=death.test, lines=lines)
    for kind, pattern in _CONFESSIONS.items():
        if (message := next(filter(pattern.search, death.said), None)) and not death.shows_mistake:
            yield Confessed(
                kind=kind,
                message=message,
                owner=target.owner(death.stack),
                where=attribution.whose(death.stack, target.directory),
                test=death.test,
                lines=lines,
                inside=attribution.inside(death.stack),
            )


def _killed(inquiry: Inquiry) -> Killed:
    death, sender = inquiry.death, inquiry.death.sender
    if sender is None or not sender.in_run:
        return Killed(kind="killed", where="environment" if sender else None)
    line, owner = attribution.own_line(sender.stack), inquiry.target.owner(sender.stack)
    return Killed(
        kind="killed",
        owner=owner,
        where="project" if line and not is_installed(line) and owner is None else None,
        test=death.test if sender.pid == death.pid else None,
        lines=attribution.with_roles(("called", [line])),
    )


def _exhausted(inquiry: Inquiry) -> Exhausted:
    suspects = {each.test for each in inquiry.death.suspects}
    creators = [leak.creator for leak in inquiry.target.leaks if leak.creator and leak.test in suspects]
    owner, lines = attribution.sole_owner(map(inquiry.target.owner, creators)), attribution.own_lines(*creators)
    is_projects = bool(lines) and not any(map(inquiry.target.owner, creators))
    return Exhausted(
        kind="exhaustion",
        owner=owner,
        where="project" if is_projects else None,
        lines=attribution.with_roles(("started", lines)),
    )
