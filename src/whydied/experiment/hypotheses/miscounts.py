"""Which call lost count of an object that was freed while in use? Whoever frees it has mostly done nothing wrong."""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.bug import is_miscounted
from whydied.experiment.candidates import native_callees
from whydied.experiment.commands import slowed
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.conclusion import Line
from whydied.model.explanations import MemoryBug
from whydied.model.stack import Frame
from whydied.model.trial import TrialSpec, Workload
from whydied.model.watch import Watch
from whydied.stacks.source import read_lines

_BORROWS = re.compile(
    r"(\w+) *= *(\([\w *]+\) *)?Py(List|Tuple|Dict|Sequence_Fast|Weakref|Cell)_"
    r"(GET(_ITEM|_OBJECT)?|GetObject|GetItem(String|WithError)?|SetDefault) *\("
)
_SLOWDOWN = 4


def steps(inquiry: Inquiry) -> Iterator[Step]:
    found, target = inquiry.known.memory_bug, inquiry.target
    if found is None or found.miscount or not is_miscounted(bug := found.bug):
        return
    if borrow := _borrowing_line(found):
        yield Step("references", lambda: [_with_miscount(found, borrow)], detail="borrowed")
        return
    named = {inquiry.known.guilty_test, *(site.test for site in (bug.allocated, bug.freed, bug.used) if site)}
    if tests := tuple(test for test in (*target.history, *target.victim) if test in named):
        watch = Watch(miscounts=str(bug.object).rpartition(".")[2])
        spec = replace(slowed(inquiry.spec(Workload(tests=tests, files=())), _SLOWDOWN), watch=watch)
        says = "Counting the references to that object, line by line."
        yield Step("references", partial(_count, inquiry, found, spec), 2, inquiry.seconds(spec), says, "miscount")


def _borrowing_line(found: MemoryBug) -> Frame | None:
    """Where the function that uses the object had borrowed a variable of that line, and never counted it."""
    use = next((line for line in found.lines if line.role == "used" and line.kind == "native"), None)
    if not (use and use.code and use.file and use.line):
        return None
    names, source = set(re.findall(r"\w+", use.code)), read_lines(use.file)[: use.line - 1]
    for number, text in reversed(list(enumerate(source, 1))):
        if text.startswith(("{", "}")):  # the function begins here
            break
        if (match := _BORROWS.search(text)) and match[1] in names:
            return replace(use, line=number, code=text.strip(), values={})
        names -= {*re.findall(r"(?:INCREF|NewRef)\((\w+)", text), *re.findall(r"(\w+) *=[^=]", text)}
    return None


def _count(inquiry: Inquiry, found: MemoryBug, spec: TrialSpec) -> Iterator[MemoryBug]:
    seen = next((each for each in inquiry.lab.look(spec).observations if each.kind == "miscounted"), None)
    if seen is None:
        return
    owner = attribution.sole_owner(native_callees(inquiry.target, seen.callees)[:1]) or found.owner
    is_own = owner and attribution.is_own_native(owner, inquiry.target.directory)
    # The function that frees the object only does as the count says.
    found = dataclasses.replace(found, owner=owner, where="project" if is_own else None, test=seen.test, inside=None)
    yield _with_miscount(found, seen.stack[0])


def _with_miscount(found: MemoryBug, line: Frame) -> MemoryBug:
    """Where the object was made matters least."""
    rest: list[Line] = sorted(found.lines, key=lambda each: each.role not in ("freed", "used"))
    is_told = any((each.source, each.line) == (line.source, line.line) for each in rest[:2])
    lines = (*attribution.with_roles(("called", [] if is_told else [line])), *rest)
    return dataclasses.replace(found, kind="refcount", miscount=line, lines=lines)
