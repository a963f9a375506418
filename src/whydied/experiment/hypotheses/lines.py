"""Where does the test that does the damage call the package? For when no stack points to such a line."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.readings.cleanup import is_python_thread
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.facts import Calls
from whydied.model.stack import Frame
from whydied.model.trial import TrialSpec, Workload
from whydied.model.watch import Watch


def steps(inquiry: Inquiry) -> Iterator[Step]:
    package, test = inquiry.known.guilty_package, inquiry.known.guilty_test
    if package and package.distribution and test and _lacks_call(inquiry, package):
        spec = replace(inquiry.spec(Workload(tests=(test,), files=())), watch=Watch(uses=True))
        says = f"Looking for the lines that call {package.distribution}."
        yield Step(
            "lines", partial(_look, inquiry, spec, package), 0.1, inquiry.seconds(spec), says, package.distribution
        )


def _lacks_call(inquiry: Inquiry, package: Frame) -> bool:
    """A reference count falls where a result is dropped, and that line may have nothing to do with the package."""
    found = inquiry.known.explanation
    if found is None:
        return not (inquiry.known.dies_alone and attribution.dying_lines(inquiry.death))
    is_elsewhere = found.owner is None or found.owner.distribution != package.distribution
    return not found.lines or (found.kind == "refcount" and is_elsewhere) or _was_in_flight(inquiry)


def _was_in_flight(inquiry: Inquiry) -> bool:
    """Whether a native thread was still at work at the exit, most likely on one of the test's last calls."""
    return inquiry.reading("daemon-at-shutdown") is not None and not is_python_thread(inquiry.death.stack)


def _look(inquiry: Inquiry, spec: TrialSpec, package: Frame) -> Iterator[Calls]:
    seen, found = inquiry.lab.look(spec).observations, inquiry.known.explanation
    calls = [each.stack[0] for each in seen if any(f.distribution == package.distribution for f in each.callees)]
    if _was_in_flight(inquiry):
        calls = calls[:-3:-1]
    elif found and found.python_lines:
        line = found.python_lines[0]
        earlier = [call for call in calls if call.path == line.path and (call.line or 0) <= (line.line or 0)]
        calls = sorted(earlier, key=lambda call: call.line or 0)[-1:]
    if calls:
        yield Calls(package=package, lines=attribution.distinct([*calls[:1], *calls[-2:]]))
