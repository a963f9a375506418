"""Do threads wait for one another, or for the GIL? And which line made what they wait for?"""

import dataclasses
from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.diagnose.readings.waits import has_timeout, state_of
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import Deadlock
from whydied.model.facts import Fact, Reproducer
from whydied.model.reading import Reading
from whydied.model.watch import Watch


def steps(inquiry: Inquiry) -> Iterator[Step]:
    if reading := inquiry.reading("deadlock"):
        yield Step("deadlock", partial(_from_the_stacks, inquiry, reading))
    found, best = inquiry.known.explanation, inquiry.known.reproducer
    if isinstance(found, Deadlock) and found.lines and not found.holds_gil and best:
        run = partial(_find_maker, inquiry, found, best)
        yield Step(
            "deadlock", run, 0.5, inquiry.seconds(inquiry.spec_of(best)), "Looking at what it waits for.", "maker"
        )


def _from_the_stacks(inquiry: Inquiry, reading: Reading) -> Iterator[Deadlock]:
    death, by_id = inquiry.death, inquiry.death.stacks
    waits = [wait for wait in death.waits if {wait.thread, wait.holder} <= set(reading.threads)]
    if waits:
        stacks = [by_id[thread] for thread in reading.threads]
    else:
        stacks = [death.stack, *(thread.stack for thread in death.threads if attribution.own_line(thread.stack))]
        locked = [stack for stack in stacks[1:] if state_of(stack) == "lock" and not has_timeout(stack)]
        if has_timeout(death.stack) and len(locked) < 2:
            return
    if any(state_of(stack) == "lock" and has_timeout(stack) for stack in stacks):
        return  # that thread will give up, and may then release what it holds
    with_gil = [by_id[wait.holder] for wait in waits if wait.lock == "GIL"][:1]
    owners, lines = list(map(inquiry.target.owner, with_gil or stacks)), attribution.own_lines(*stacks)
    is_projects = all(owner is None or attribution.is_own_native(owner, inquiry.target.directory) for owner in owners)
    yield Deadlock(
        kind="deadlock",
        owner=attribution.sole_owner(owners),
        where="project" if lines and is_projects else None,
        lines=attribution.with_roles(("holds", attribution.own_lines(*with_gil)), ("waits", lines)),
        inside=attribution.inside(reading.frames if waits else next(filter(attribution.called, stacks), ())),
        reading=reading,
        holds_gil=bool(with_gil),
    )


def _find_maker(inquiry: Inquiry, found: Deadlock, best: Reproducer) -> Iterator[Fact]:
    first, *others = found.lines
    seen = inquiry.watch(best, Watch(line=(first.path, first.line or 0), makers=True)).observations
    if made := next((each for each in reversed(seen) if each.kind == "made"), None):
        maker = attribution.own_lines(made.stack)
        lines = attribution.with_roles(("waits", [first]), ("allocated", maker), ("waits", others))
        yield dataclasses.replace(found, awaited=made.text, lines=lines)
