"""Which line of Python is behind the code that Numba or its like compiled? No stack has a frame for it."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.experiment.commands import with_variables
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import OutOfBounds
from whydied.model.facts import Compiled, Reproducer
from whydied.model.trial import TrialSpec
from whydied.model.watch import Place, Watch

UNCOMPILED = {"NUMBA_DISABLE_JIT": "1"}
_PATIENCE = 20
"""Seconds, beyond ten times the longest test. Uncompiled, a loop may take hours."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known, death, best = inquiry.known, inquiry.death, inquiry.known.reproducer
    bounds = known.latest(OutOfBounds)
    if best is None or not (bounds or attribution.is_in_generated_code(death.stack)):
        return
    says, seconds = "Looking for the Python behind the compiled code.", inquiry.seconds(inquiry.spec_of(best))
    for call in (bounds.python_lines if bounds else attribution.dying_lines(death))[:1]:
        run = partial(_look, inquiry, best, (call.path, call.line or 0), is_out_of_bounds=bool(bounds))
        yield Step("compiled", run, 2, seconds, says, bool(bounds))


def uncompiled(inquiry: Inquiry, spec: TrialSpec) -> TrialSpec:
    patience = _PATIENCE + round(10 * max(inquiry.target.durations.values(), default=0))
    return with_variables(replace(spec, run=replace(spec.run, hang_timeout=patience)), UNCOMPILED)


def _look(inquiry: Inquiry, best: Reproducer, call: Place, *, is_out_of_bounds: bool) -> Iterator[Compiled]:
    """Uncompiled, a bad index raises at its own line. Failing that, the call shows which function it runs."""
    spec = inquiry.spec(replace(best.workload, check=None), best.death)
    if is_out_of_bounds:
        seen = inquiry.lab.look(replace(uncompiled(inquiry, spec), watch=Watch(raises=call))).observations
        stacks = [each.stack for each in seen if each.kind == "raised"]
        if frames := [frame for stack in stacks[:1] for frame in stack if not attribution.is_carrier(frame)]:
            yield Compiled(line=frames[0], is_exact=True)
            return
    seen = inquiry.lab.look(replace(spec, watch=Watch(line=call))).observations
    functions = attribution.distinct(each.stack[0] for each in seen if each.kind == "compiled")
    if len(functions) == 1:
        yield Compiled(line=functions[0], is_exact=False)
