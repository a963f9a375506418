"""Mistakes that the stack of a death shows: no GIL, a smashed stack, an uncaught exception, Python after its end."""

import os
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.identity import may_be_damage, racing_lines
from whydied.diagnose.readings.mistakes import Thrown, thrown_in
from whydied.experiment.commands import with_variables
from whydied.experiment.hypotheses.shutdown import thread_origin
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.conclusion import Kind
from whydied.model.death import Death
from whydied.model.explanations import AtShutdown, Explanation, Race, SmashedStack, Uncaught, WithoutGil
from whydied.model.facts import Reproducer
from whydied.model.reading import Reading, ReadingKind
from whydied.model.signals import CRASHES
from whydied.model.spec import MemoryCheck
from whydied.model.stack import Stack
from whydied.model.trial import TrialSpec
from whydied.stacks.source import Sources

_KINDS: dict[ReadingKind, tuple[type[Explanation], Kind]] = {
    "no-gil": (WithoutGil, "gil"),
    "smashed-stack": (SmashedStack, "overflow"),
    "after-python": (AtShutdown, "shutdown"),
}
_CHECKS_THE_GIL = {"PYTHONMALLOC": "debug"}


def steps(inquiry: Inquiry) -> Iterator[Step]:
    death, known = inquiry.death, inquiry.known
    if reading := inquiry.reading(*_KINDS):
        yield Step("death", lambda: [_seen(inquiry, death, reading)], detail="mistake")
    elif (thrown := thrown_in(death)) and not inquiry.reading("daemon-at-shutdown"):
        # A package throws for many reasons, such as a race or a clash, so those are looked for first.
        is_own = attribution.whose(death.stack, inquiry.target.directory) == "project"
        if is_own or not known.explanation:
            yield Step("death", lambda: [_uncaught(inquiry, thrown, death)], worth=is_own, detail="mistake")
        best, is_unwound = known.plain_reproducer, death.stack and not thrown.stack
        if best and is_unwound and isinstance(known.explanation, Uncaught) and inquiry.target.spec.trace:
            spec, says = inquiry.spec(replace(best.workload, check=MemoryCheck())), "Looking for where it is thrown."
            yield Step(
                "lines", partial(_find_the_throw, inquiry, thrown, spec), 1, inquiry.seconds(spec), says, "throw"
            )
    elif (best := known.plain_reproducer) and death.signal in CRASHES and death.phase != "shutdown":
        is_race = isinstance(known.explanation, Race) or (racing_lines(death) and not known.explanation)
        if is_race or (may_be_damage(death) and not known.explanation):
            says = "Does native code use Python without the GIL? Its debug allocator checks that."
            seconds = inquiry.seconds(inquiry.spec_of(best))
            yield Step("gil", partial(_check_the_gil, inquiry, best), 1 if is_race else 0.02, seconds, says)


def _seen(inquiry: Inquiry, death: Death, reading: Reading, *, is_shown: bool = True) -> Explanation:
    directory, stack = inquiry.target.directory, death.stack
    line, inside = attribution.native_line(attribution.called(stack), directory), attribution.inside(stack)
    if reading.kind == "smashed-stack":  # the line is only where the function returns, or where it was by then
        line, inside = None, replace(reading.frames[0], line=None, code=None) if reading.frames else None
    explanation, kind = _KINDS[reading.kind]
    return explanation(
        kind=kind,
        is_shown=is_shown,
        owner=inquiry.target.owner(stack),
        where=attribution.whose(stack, directory),
        test=None if death.is_in_background else death.test,
        lines=attribution.with_roles(("called", [line, *attribution.dying_lines(death)])),
        inside=inside,
        reading=reading,
    )


def _find_the_throw(inquiry: Inquiry, thrown: Thrown, checked: TrialSpec) -> Iterator[Uncaught]:
    for death in inquiry.lab.look(checked).deaths:
        if thrown_in(death) == thrown:
            yield _uncaught(inquiry, thrown, death)


def _uncaught(inquiry: Inquiry, thrown: Thrown, seen_in: Death) -> Uncaught:
    """Where the throw is unknown, the first line is as far as the exception got."""
    death, target = inquiry.death, inquiry.target
    reading = next((each for each in seen_in.readings if each.kind == "uncaught"), None)
    stack = thrown.stack or (reading.frames if reading else ()) or attribution.called(death.stack)
    _, creator = thread_origin(inquiry)
    where = attribution.whose(death.stack, target.directory)
    throw = attribution.native_line(_with_source(stack, target.directory), target.directory)
    return Uncaught(
        kind="uncaught-exception",
        what=thrown.what,
        text=thrown.text,
        is_in_thread=not any(frame.kind == "python" for frame in death.stack) and death.thread != death.pid,
        owner=target.owner(death.stack),
        where=where,
        test=death.test if where == "project" and not death.is_in_background else None,
        lines=attribution.with_roles(
            ("called", [throw]),
            ("started", [attribution.native_line(creator, target.directory)]),
            ("called", attribution.dying_lines(death)),
        ),
        inside=attribution.inside(stack),
        reading=reading,
    )


def _with_source(stack: Stack, directory: str) -> Stack:
    """Rust names the place of a panic relative to the crate, also where the library is stripped."""
    return Sources().with_code(
        [replace(f, file=os.path.join(directory, f.file)) if f.file and not f.offset else f for f in stack]
    )


def _check_the_gil(inquiry: Inquiry, best: Reproducer) -> Iterator[Explanation]:
    """Such a call harms only when another thread runs. So it is the bug if the death had it, and had company."""
    death = inquiry.death
    for stopped in inquiry.lab.look(with_variables(inquiry.spec_of(best), _CHECKS_THE_GIL)).deaths:
        if reading := next((each for each in stopped.readings if each.kind == "no-gil"), None):
            caller, line = attribution.inside(stopped.stack), attribution.own_line(stopped.stack)
            frames = {(f.path, f.line if f.kind == "python" else f.function) for s in death.stacks.values() for f in s}
            was_there = (caller and caller.function and (caller.path, caller.function) in frames) or (
                line and (line.path, line.line) in frames
            )
            yield _seen(inquiry, stopped, reading, is_shown=bool(was_there and death.threads))
            return
