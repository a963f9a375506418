"""What do the variables hold at the native line that the memory checker stopped? Other trials do without gdb."""

import shutil
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.oracle import death_in
from whydied.model.facts import Reproducer, Valued


def steps(inquiry: Inquiry) -> Iterator[Step]:
    found = inquiry.known.memory_bug
    if not (found and found.seen_in and shutil.which("gdb")):
        return
    used = {(line.source, line.line) for line in found.lines if line.kind == "native" and line.role == "used"}
    if used - {(frame.source, frame.line) for frame in inquiry.death.stack if frame.values}:
        seconds, says = inquiry.seconds(inquiry.spec_of(found.seen_in)), "Reading the variables at that line."
        yield Step("lines", partial(_look, inquiry, found.seen_in), 0.3, seconds, says, "values")


def _look(inquiry: Inquiry, seen_in: Reproducer) -> Iterator[Valued]:
    spec = inquiry.spec_of(seen_in)
    trial = inquiry.lab.look(replace(spec, run=replace(spec.run, native_values=True)))
    if death := death_in(trial, seen_in.death):
        yield Valued(stack=death.stack)
