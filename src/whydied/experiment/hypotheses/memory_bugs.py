"""From a checker's report to its kind of bug, its lines and whose it is."""

from contextlib import suppress

from whydied.diagnose import attribution
from whydied.diagnose.bug import POOLED, is_miscounted, may_be_reused
from whydied.diagnose.frames import layer
from whydied.experiment.candidates import native_callees
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.trials.lab import Invalid
from whydied.model.bug import Bug
from whydied.model.conclusion import Kind, Line, WhereToFix
from whydied.model.explanations import MemoryBug
from whydied.model.facts import Reproducer
from whydied.model.stack import Frame, Stack
from whydied.model.watch import Watch


def tests_of(bug: Bug) -> list[str]:
    """The one that does the damage comes first."""
    return [site.test for site in (bug.freed, bug.used) if site and site.test]


def _guilty_test(bug: Bug) -> str | None:
    """The collector runs in whichever test comes next."""
    if bug.freed_by == "collector" and not is_miscounted(bug):
        return bug.allocated.test if bug.allocated else None
    return next(iter(tests_of(bug)), None)


def explain(inquiry: Inquiry, bug: Bug, seen_in: Reproducer | None) -> MemoryBug:
    target, own_line = inquiry.target, attribution.own_line
    used, freed, made = (site.stack if site else () for site in (bug.used, bug.freed, bug.allocated))
    if bug.object in POOLED:
        freed = ()  # it may be a later owner's
    if bug.kind in ("overflow", "uninitialized"):
        made = () if may_be_reused(bug) else made
        lines = attribution.with_roles(("used", [own_line(used)]), ("allocated", [own_line(made)]))
        owner = target.owner(used)
    else:
        lines = attribution.with_roles(
            ("freed", [own_line(freed)]), ("allocated", [own_line(made)]), ("used", [own_line(used)])
        )
        owner = attribution.sole_owner(map(target.owner, (freed, used)))
    if bug.kind == "use-after-free" and (owner is None or attribution.is_carrier(owner)) and lines and seen_in:
        owner = attribution.sole_owner([owner, *_called_at(inquiry, lines[0], seen_in)])
    kind, native = _kind(inquiry, bug), _native_lines(bug, used, freed, made, target.directory)
    return MemoryBug(
        kind=kind,
        bug=bug,
        seen_in=seen_in,
        owner=owner,
        where=_where(inquiry, bug, kind, owner),
        test=_guilty_test(bug) or (None if seen_in else inquiry.death.test),
        lines=attribution.distinct([*native, *lines], most=None),
        inside=(None if native else attribution.inside(freed)) or attribution.inside(used),
    )


def _native_lines(bug: Bug, used: Stack, freed: Stack, made: Stack, directory: str) -> tuple[Line, ...]:
    """The project's native lines, and the Python that called the first. None, if it has no such line."""
    use, free, make = (attribution.native_line(attribution.called(stack), directory) for stack in (used, freed, made))
    if bug.freed_by in ("drop", "collector") and bug.kind == "use-after-free":
        free = None  # a destructor only does as it is told
    if not (use or free or make):
        return ()
    python = attribution.own_line
    return attribution.with_roles(
        ("used", [use or python(used)]),
        ("freed", [free or python(freed)]),
        ("allocated", [make]),
        ("called", [python(used)]),
    )


def _kind(inquiry: Inquiry, bug: Bug) -> Kind:
    used = attribution.called(bug.used.stack if bug.used else ())
    if is_miscounted(bug) and not any(frame.kind == "native" and layer(frame) == "code" for frame in used):
        return "refcount"  # it was Python that used the object, and so had a reference to it
    is_late = bug.kind == "use-after-free" and inquiry.death.phase == "shutdown" and not tests_of(bug)
    return "shutdown" if is_late else bug.kind


def _where(inquiry: Inquiry, bug: Bug, kind: Kind, owner: Frame | None) -> WhereToFix | None:
    target = inquiry.target
    used, freed = (site.stack if site else () for site in (bug.used, bug.freed))
    if owner and attribution.is_own_native(owner, target.directory):
        return "project"
    if kind == "use-after-free" and bug.freed_by == "drop" and not is_miscounted(bug):
        return "project"
    if kind not in ("overflow", "use-after-free", "invalid-free"):
        return None
    if owner and bug.freed_by == "call" and _is_within_one_line(bug):
        return "package"  # it makes, frees and uses the block, with no say of its caller's
    return "project" if all(attribution.whose(stack, target.directory) for stack in (used, freed or used)) else None


def _is_within_one_line(bug: Bug) -> bool:
    lines = [attribution.own_line(site.stack) if site else None for site in (bug.allocated, bug.freed, bug.used)]
    return all(lines) and len(attribution.distinct(lines)) == 1


def _called_at(inquiry: Inquiry, line: Frame, seen_in: Reproducer) -> list[Frame]:
    """The packages that a line calls, when none of them is on any stack."""
    with inquiry.lab.until_stopped(), suppress(Invalid):
        seen = inquiry.watch(seen_in, Watch(line=(line.path, line.line or 0))).observations
        return [
            frame for each in seen if each.kind == "reached" for frame in native_callees(inquiry.target, each.callees)
        ]
    return []
