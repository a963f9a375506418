"""Does it need two threads in native code at once?"""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.identity import racing_lines
from whydied.experiment.commands import slowed
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import Race
from whydied.model.facts import Change, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.stack import Frame, Stack
from whydied.model.watch import Watch

_STARTS_THREADS = re.compile(r"/(threading|futures/thread|multiprocessing/pool)\.py$")
_SLOWDOWN = 4


def steps(inquiry: Inquiry) -> Iterator[Step]:
    reproducers = [each for each in (inquiry.known.plain_reproducer, inquiry.known.reproducer) if each]
    if reproducers and (lines := _lines(inquiry)):
        best = min(reproducers, key=inquiry.seconds_to_compare)
        says = "Other threads were at work, so: does it die when they take turns?"
        worth = 4 if inquiry.reading("shared-call") else 2
        yield Step("race", partial(_take_turns, inquiry, best, lines), worth, inquiry.seconds_to_compare(best), says)


def _lines(inquiry: Inquiry) -> Stack:
    """Where threads were calling packages, or freed and used one block."""
    found = inquiry.known.memory_bug
    stacks = [site.stack for site in (found.bug.freed, found.bug.used) if site] if found else []
    is_threaded = any(_STARTS_THREADS.search(frame.path) for stack in stacks for frame in stack)
    in_threads = attribution.own_lines(*stacks) if is_threaded and inquiry.death.phase != "shutdown" else ()
    return attribution.distinct([*in_threads, *racing_lines(inquiry.death)])


def _take_turns(inquiry: Inquiry, best: Reproducer, lines: Stack) -> Iterator[Fact]:
    death, found, owner = inquiry.death, inquiry.known.explanation, _owner(inquiry)
    places = tuple((line.path, line.line or 0) for line in lines)
    packages = (owner.package,) if owner and owner.package else ()
    # Tracing changes the timing, so both sides are traced.
    control = replace(slowed(inquiry.spec_of(best), _SLOWDOWN), watch=Watch(follow=places, packages=packages))
    turns = Watch(serial=places, packages=packages)
    change = Change("lock", tuple(map(Culprit, packages)), lambda spec: replace(spec, watch=turns))
    result = inquiry.compare(change, best, control=control)
    if result.verdict == "persists" and result.has_lapsed:
        result = dataclasses.replace(result, verdict="undecided")
    yield result
    if result.verdict == "cured":
        reading = inquiry.reading("shared-call")
        shared = next((frame for frame in reading.frames if frame.kind == "native"), None) if reading else None
        yield Race(
            kind="race",
            proof=result,
            owner=owner,
            where=attribution.whose(death.stack, inquiry.target.directory),
            test=found.test if found else death.test,
            lines=attribution.with_roles(("called", lines)),
            inside=shared or (found.inside if found else attribution.inside(death.stack)),
            reading=reading,
        )


def _owner(inquiry: Inquiry) -> Frame | None:
    death, found = inquiry.death, inquiry.known.explanation
    owner = (found and found.owner) or inquiry.target.owner(death.stack)
    if owner is not None and not attribution.is_carrier(owner):
        return owner
    return attribution.sole_owner(map(inquiry.target.owner, [death.stack, *(each.stack for each in death.threads)]))
