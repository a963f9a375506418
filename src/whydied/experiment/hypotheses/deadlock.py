"""Does every thread wait for another? And which line made what they wait for?"""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.diagnose.readings.waits import state_of
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import Deadlock
from whydied.model.facts import Fact, Reproducer
from whydied.model.stack import Stack
from whydied.model.watch import Watch

_TIMED_WAIT = re.compile(r"(sem|cond|mutex)_(timed|clock)(wait|lock)")


def steps(inquiry: Inquiry) -> Iterator[Step]:
    if inquiry.death.cause == "hang":
        yield Step("deadlock", lambda: _from_the_stacks(inquiry))
    found, best = inquiry.known.explanation, inquiry.known.reproducer
    if isinstance(found, Deadlock) and found.lines and best:
        run = partial(_find_maker, inquiry, found, best)
        yield Step(
            "deadlock", run, 0.5, inquiry.seconds(inquiry.spec_of(best)), "Looking at what it waits for.", "maker"
        )


def _from_the_stacks(inquiry: Inquiry) -> Iterator[Deadlock]:
    death, reading = inquiry.death, inquiry.reading("deadlock")
    stacks = [death.stack, *(thread.stack for thread in death.threads if attribution.own_line(thread.stack))]
    states = {state_of(stack) for stack in stacks}
    # The reading leaves out a wait for the GIL, which whoever holds it normally ends.
    if reading is None and not ("gil" in states and states - {"gil"} and states <= {"gil", "lock", "thread"}):
        return
    locked = [stack for stack in stacks[1:] if state_of(stack) == "lock" and not _has_timeout(stack)]
    if _has_timeout(death.stack) and len(locked) < 2:
        return
    owners, lines = list(map(inquiry.target.owner, stacks)), attribution.own_lines(*stacks)
    is_projects = all(owner is None or attribution.is_own_native(owner, inquiry.target.directory) for owner in owners)
    yield Deadlock(
        kind="deadlock",
        owner=attribution.sole_owner(owners),
        where="project" if lines and is_projects else None,
        lines=attribution.with_roles(("waits", lines)),
        inside=attribution.inside(next((stack for stack in stacks if attribution.called(stack)), ())),
        reading=reading,
    )


def _find_maker(inquiry: Inquiry, found: Deadlock, best: Reproducer) -> Iterator[Fact]:
    first, *others = found.lines
    seen = inquiry.watch(best, Watch(line=(first.path, first.line or 0), makers=True)).observations
    if made := next((each for each in reversed(seen) if each.kind == "made"), None):
        maker = attribution.own_lines(made.stack)
        lines = attribution.with_roles(("waits", [first]), ("allocated", maker), ("waits", others))
        yield dataclasses.replace(found, awaited=made.text, lines=lines)


def _has_timeout(stack: Stack) -> bool:
    """Each wait for the GIL has one, and is then begun again."""
    if state_of(stack) == "gil":
        return False
    python = next((frame for frame in stack if frame.kind == "python"), None)
    is_given = python is not None and (
        python.values.get("timeout", "None") != "None" or "timeout=" in (python.code or "")
    )
    return is_given or any(_TIMED_WAIT.search(frame.function or "") for frame in stack[:6])
