"""Is an object finalized while native code still needs it, or on a thread that does not own it?

Keeping an object alive also hides a miscounted reference, a finalizer that always fails, and damage to the heap. So a
cure names the kind of bug only where those are excluded. Elsewhere it adds to what is shown.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import cast

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.bug import is_miscounted
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import is_installed, is_test_code
from whydied.diagnose.identity import may_be_damage, strikes_anyone
from whydied.diagnose.readings.calls import COLLECTOR, find
from whydied.diagnose.readings.cleanup import finalizers
from whydied.experiment.candidates import native_callees
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.compare import screens_needed
from whydied.experiment.trials.oracle import death_in
from whydied.model.bug import Bug
from whydied.model.explanations import Deadlock, Lifetime
from whydied.model.facts import Change, Compared, Dropped, DroppedBy, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, Stack, base_name
from whydied.model.trial import Trial, TrialSpec
from whydied.model.watch import Keep, KeepMode, Observation, Origin, Watch

_TRIALS_TO_NARROW = 4


def steps(inquiry: Inquiry) -> Iterator[Step]:
    """The checker's reproducer is slower, and serves where the plain death goes with any change to the heap."""
    known, worth = inquiry.known, _worth(inquiry)
    for best in filter(None, [known.plain_reproducer, known.reproducer] if worth else []):
        seconds = inquiry.seconds_to_compare(best) + inquiry.seconds(inquiry.spec_of(best), _TRIALS_TO_NARROW)
        says = "Does it die when the objects that the project makes are kept alive?"
        detail = best.workload.check is None, _freed(inquiry) is None
        yield Step("lifetime", partial(_look, inquiry, best), worth, seconds, says, detail)
    dropped = known.latest(Dropped)  # the checker may report only afterwards
    if dropped and _is_open(inquiry) and _names_the_bug(inquiry, dropped):
        yield Step("lifetime", lambda: [_explain(inquiry, dropped)], detail="verdict")


def _worth(inquiry: Inquiry) -> float:
    known, death, found = inquiry.known, inquiry.death, inquiry.known.explanation
    is_native = death.cause == "hang" or (death.signal in CRASHES and death.cause != "stack-overflow")
    if not is_native or death.cause in BYSTANDER_CAUSES or known.curing_releases or known.latest(Dropped):
        return 0
    if not _is_open(inquiry):
        return 0
    if bug := _freed(inquiry):
        return 8 if _is_called(bug) else 0.1
    if known.memory_bug:
        return 0
    if _calls_missing_code(death.stack):
        return 8
    if finalizers(death.stack):
        return 0.2 if may_be_damage(death) else 8  # the checker goes first
    return 0 if found or strikes_anyone(death) else 0.05


def _is_open(inquiry: Inquiry) -> bool:
    found = inquiry.known.explanation
    return found is None or found.kind in ("use-after-free", "deadlock", "bad-input")


def _calls_missing_code(stack: Stack) -> bool:
    """Whether ctypes or cffi had jumped to an address that holds no code, which leaves libffi innermost."""
    return bool(stack) and base_name(stack[0].path).startswith("libffi")


def _freed(inquiry: Inquiry) -> Bug | None:
    """The checker's report, if that is of something which went with an object."""
    found = inquiry.known.memory_bug or inquiry.known.suspected_bug
    if found is None or found.kind != "use-after-free" or is_miscounted(found.bug):
        return None
    return found.bug if found.bug.freed_by in ("drop", "collector") or found.bug.object else None


def _is_called(bug: Bug) -> bool:
    """Whether it is generated code or a callback that was freed. A block of data stays a use after free."""
    return bug.generated_code or bug.object is not None


def _look(inquiry: Inquiry, best: Reproducer) -> Iterator[Fact]:
    lab, spec = inquiry.lab, inquiry.spec_of(best)
    screens = screens_needed(inquiry.count(best))

    def died(trial: Trial) -> object:
        return death_in(trial, best.death)

    def survives(objects: list[Origin]) -> bool:
        return not died(lab.look(_keeping(spec, objects, "forever"), screens, died))

    seen = lab.look(replace(spec, watch=Watch(objects=True)), screens, died).observations
    suspects = _suspects(inquiry, seen)
    if suspects and survives(suspects[:1]):
        suspects = suspects[:1]
    elif len(suspects) < 2 or not survives(suspects):
        return
    while len(suspects) > 1:
        half = len(suspects) // 2
        suspects = suspects[:half] if survives(suspects[:half]) else suspects[half:]
    holders = lab.look(_keeping(spec, suspects, "inspect")).observations
    if any(each.kind == "miscounted" for each in holders):
        return
    can_wait = not lab.look(_keeping(spec, suspects, "late"), screens, lambda trial: trial.deaths).deaths
    keep = partial(_keeping, objects=suspects, mode="late" if can_wait else "forever")
    change = Change("keep-longer" if can_wait else "keep", (Culprit(suspects[0].type),), keep)
    yield (result := inquiry.compare(change, best, control=_keeping(spec, suspects, "control")))
    if result.verdict == "cured":
        about = [each for each in seen if each.stack and _origin(each) == suspects[0]]
        yield _dropped(inquiry, [*about, *holders], result)


def _keeping(spec: TrialSpec, objects: list[Origin], mode: KeepMode) -> TrialSpec:
    return replace(spec, watch=Watch(keep=Keep(tuple(objects), mode)))


def _origin(seen: Observation) -> Origin:
    return Origin(seen.stack[0].path, seen.stack[0].line or 0, seen.text)


def _suspects(inquiry: Inquiry, seen: tuple[Observation, ...]) -> list[Origin]:
    """The likeliest first. An object that has a finalizer comes before one that may only hold it."""
    frames = finalizers(_disposal(inquiry))
    named = set(re.findall(r"\w+", " ".join(f"{each.function} {each.values.get('self')}" for each in frames)))
    has_finalizer = {_origin(each): each.number for each in seen if each.kind == "object"}
    drops = {_origin(each): order for order, each in enumerate(seen) if each.kind == "dropped"}
    return sorted(has_finalizer, key=lambda each: (each.type not in named, -has_finalizer[each], -drops.get(each, -1)))


def _disposal(inquiry: Inquiry) -> Stack:
    """The stack on which the object may have been finalized."""
    bug = _freed(inquiry)
    return bug.freed.stack if bug and bug.freed else inquiry.death.stack


def _dropped(inquiry: Inquiry, seen: list[Observation], proof: Compared) -> Dropped:
    """The probe misses the drop where the process dies in `__del__`, or the type has no weak references."""
    last = {each.kind: each for each in seen}
    made, drop, stack = last["object"], last.get("dropped"), _disposal(inquiry)
    is_elsewhere = False
    if drop and not any(frame.function and frame.function.endswith("__del__") for frame in inquiry.death.stack):
        by, stack, is_elsewhere = cast(DroppedBy, drop.values["by"]), drop.stack[1:], "thread" in drop.values
    elif frames := finalizers(stack):
        stack = stack[stack.index(frames[-1]) + 1 :]
        by = "collector" if find(stack, COLLECTOR) is not None else _by_statement(_project_line(stack))
        by = cast(DroppedBy, drop.values["by"]) if drop and drop.values["by"] == "collector" else by
        is_elsewhere = drop is not None and "thread" in drop.values
    else:
        by, stack = "release", stack if _freed(inquiry) else ()
    return Dropped(
        type=made.text,
        made=made.stack[0],
        owner=next(iter(native_callees(inquiry.target, made.callees)), None),
        test=(drop or made).test,
        by=by,
        at=None if by == "collector" else _project_line(stack),
        function=drop.values.get("function") if drop else None,
        cycle=last["cycle"].text if by == "collector" and "cycle" in last else None,
        is_on_other_thread=is_elsewhere,
        proof=proof,
    )


def _project_line(stack: Stack) -> Frame | None:
    line = attribution.own_line(stack)
    return line if line and (not is_installed(line) or is_test_code(line)) else None


def _by_statement(line: Frame | None) -> DroppedBy:
    return "del" if line and (line.code or "").startswith("del ") else "release"


def _names_the_bug(inquiry: Inquiry, dropped: Dropped) -> bool:
    death = inquiry.death
    if bug := _freed(inquiry):
        return _is_called(bug)
    if inquiry.known.memory_bug:
        return False
    if isinstance(inquiry.known.explanation, Deadlock) and not attribution.inside(death.stack):
        return False  # a finalizer that waits for one of Python's own locks
    if finalizers(death.stack):  # a finalizer that faults whenever it runs is simply broken
        return death.cause in ("hang", "failed-check") or (dropped.can_wait and not death.met_damage)
    return _calls_missing_code(death.stack) or not may_be_damage(death)


def _explain(inquiry: Inquiry, dropped: Dropped) -> Lifetime:
    death, bug = inquiry.death, _freed(inquiry)
    is_in_finalizer = bug is None and bool(finalizers(death.stack))
    native = attribution.native_lines(death.stack, inquiry.target.directory)[:1]
    used = () if is_in_finalizer else (*native, *attribution.dying_lines(death))
    owner = dropped.owner or inquiry.target.owner(_disposal(inquiry))
    return Lifetime(
        kind="lifetime",
        dropped=dropped,
        is_in_finalizer=is_in_finalizer,
        owner=owner,
        where="project" if dropped.can_wait or not is_in_finalizer or owner is None else None,
        test=dropped.test,
        lines=attribution.with_roles(("allocated", [dropped.made]), ("freed", [dropped.at]), ("used", used)),
        inside=attribution.inside(death.stack),
    )
