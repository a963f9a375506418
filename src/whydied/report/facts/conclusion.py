"""Puts what an investigation knows into one conclusion: first what was shown, and apart from that, the leads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from whydied.diagnose import attribution
from whydied.diagnose.frames import is_installed, is_test_code, layer, module_name
from whydied.diagnose.identity import is_same_bug, may_be_damage, racing_lines, strikes_anyone
from whydied.diagnose.readings.calls import place_of
from whydied.model import facts
from whydied.model.conclusion import Conclusion, Lead, Line, LineRole, WhereToFix
from whydied.model.death import Death
from whydied.model.explanations import (
    BadInput,
    Clash,
    Complained,
    Explanation,
    Hoard,
    Lifetime,
    MemoryBug,
    Mismatch,
    NewerPython,
    OutOfBounds,
    Race,
)
from whydied.model.facts import FIXES, WORKAROUNDS, Compared
from whydied.model.knowledge import Knowledge
from whydied.model.stack import Frame
from whydied.model.wording import count, duration, some
from whydied.report.facts.explanations import describe_drop, sentences
from whydied.report.facts.notes import (
    TOPICS,
    describe_change,
    describe_comparison,
    describe_setting,
    describe_since,
    oddities,
    of,
    release_remarks,
    side_effects,
    untried,
)

_MOST_LEADS = 5
_OPEN = ("undecided", "different")


def conclude(known: Knowledge, death: Death, directory: str, history: Sequence[str]) -> Conclusion:
    """`history` has the tests that ran before the victim."""
    found, remedy, cured = (
        known.explanation or _unexplained(known, death, directory),
        known.remedy,
        known.curing_releases,
    )
    if compiled := known.latest(facts.Compiled):
        found = _in_source(found, compiled)
    if (rebuilt := known.latest(facts.Rebuilt)) and rebuilt.inside:
        found = _as_rebuilt(found, rebuilt)
    owner = found.owner if compiled and not cured else known.guilty_package or found.owner
    where = _where(known, found)
    package = owner if owner and owner.distribution and not attribution.is_own_native(owner, directory) else None
    package = None if known.curing_python else package
    is_fix = remedy is not None and remedy.change.kind in FIXES
    is_upgrade = cured and cured.is_newer and package and cured.package.distribution == package.distribution
    return Conclusion(
        summary=_blame_python(known, found, death) or _summary(found, death, owner, package, where),
        kind=found.kind,
        package=package.distribution if package else None,
        version=package.version if package else None,
        where_to_fix=where,
        test=known.guilty_test,
        lines=_lines(known, found, death, directory),
        inside=_python_function(death) if known.curing_python else found.inside,
        fixed_in=cured.cure.change.culprits[0].good if cured and cured.cure and is_upgrade else None,
        then=_then(known, found, death, history),
        shown=tuple(dict.fromkeys(filter(None, _shown(known, found, death)))),
        fix=" ".join(_remedy(known, remedy, death)) if remedy and is_fix else None,
        workaround=" ".join(_remedy(known, remedy, death)) if remedy and not is_fix else None,
        command=remedy.command if remedy else None,
        advice=None if is_fix else _advice(known, found, death),
        leads=tuple(dict.fromkeys(_leads(known, death)))[:_MOST_LEADS],
        fingerprint=death.fingerprint,
    )


def _lines(known: Knowledge, found: Explanation, death: Death, directory: str) -> tuple[Line, ...]:
    """An explanation that points into the dying thread's native code begins with the project's line there."""
    calls = known.latest(facts.Calls)
    lines = [*attribution.with_roles(("called", calls.lines if calls else ())), *found.lines]
    if found.inside in death.stack and found.lines == found.python_lines:
        role: LineRole = "waits" if found.kind == "deadlock" else "called" if death.cause == "hang" else "used"
        lines[:0] = attribution.native_lines(death.stack, directory, role)
    stacks = (death.stack, *(each.stack for each in known.all(facts.Valued)))
    values = {(frame.source, frame.line): frame.values for stack in stacks for frame in stack[::-1] if frame.values}
    return tuple(
        structs.replace(line, values=values.get((line.source, line.line), {}))
        if (line.kind, line.role, line.values) == ("native", "used", {})
        else line
        for line in attribution.distinct(lines)
    )


def ruled_out(known: Knowledge, death: Death) -> tuple[str, ...]:
    """Each by a trial in which the death came all the same."""
    order, clean = known.latest(facts.Order), known.latest(facts.CleanCheck)
    items = ["the tests that ran before it"] if order and order.verdict == "alone" and order.victim else []
    # A wild pointer that the checker missed lies where it cannot see, as in a pool. Nor does it guard imports.
    could_show = death.test and death.cause != "bus-error" and not may_be_damage(death)
    is_overflow = known.all(MemoryBug) or (known.explanation and known.explanation.kind == "overflow")
    if clean and could_show and not is_overflow:
        items.append("an overflow or a use after free of the blocks that the checker guarded")
    refuted = [each.change for each in known.all(Compared) if each.verdict == "persists"]
    items += ["a race between those threads' calls" for each in refuted if each.kind == "lock"]
    cures = (each for each in refuted if each.kind in (*FIXES, *WORKAROUNDS) and each.kind != "lock")
    if names := dict.fromkeys(str(each.name) if each.kind == "settings" else describe_change(each) for each in cures):
        items.append(f"a cure with {', or with '.join(names)}")
    return tuple(items)


def still_open(known: Knowledge) -> tuple[str, ...]:
    """What could not be tried, and why."""
    items = [
        untried(each)
        for each in known.all(Compared)
        if each.verdict in ("invalid", "different") and each.change.kind != "settings"
    ]
    if (since := known.latest(facts.Since)) and known.reproducer is None:
        items.append(f"It has not died again. {describe_since(since)}")
    for each in known.all(facts.Skipped):
        if each.error:
            items.append(f"Skipped {TOPICS[each.topic]}: {each.error[0].lower()}{each.error[1:]}")
        else:
            items.append(f"Still to do: {TOPICS[each.topic]}, which would take about {duration(each.seconds)}.")
    for whole in (each for each in known.all(facts.WholeRun) if each.is_same_bug):
        items.append(f"With {describe_change(whole.change)} the reproducer survives, but the whole command still dies.")
    return tuple(dict.fromkeys(items))


def _unexplained(known: Knowledge, death: Death, directory: str) -> Explanation:
    """The code on the stack is named only if no other test is needed, and nothing says that it met old damage."""
    is_direct = (
        (known.dies_alone or death.phase == "collection") and not strikes_anyone(death) and death.cause != "hang"
    )
    owner = attribution.owner(death.stack, directory) if is_direct else None
    is_passing = owner and attribution.is_carrier(owner) and death.cause in ("memory-fault", "bus-error")
    pythons = [each for each in known.all(Compared) if each.change.kind in facts.PYTHONS]
    may_be_pythons = any(each.change.name == "other-heap" or each.verdict in _OPEN for each in pythons)
    may_be_pythons |= any(each.topic == "python" and each.seconds for each in known.all(facts.Skipped))
    stuck = racing_lines(death) if death.cause == "hang" else ()
    return Explanation(
        kind="unknown",
        owner=None if is_passing or may_be_pythons else owner,
        where=attribution.whose(death.stack, directory) if is_direct and not may_be_damage(death) else None,
        lines=attribution.with_roles(("called", stuck), ("called", attribution.dying_lines(death))),
        inside=attribution.inside(death.stack),
    )


def _in_source(found: Explanation, compiled: facts.Compiled) -> Explanation:
    """Compiled code belongs to whoever wrote its Python, and not to the compiler."""
    line = compiled.line
    is_projects = not is_installed(line) or is_test_code(line)
    lines = attribution.with_roles(("used", [line]), ("called", found.lines[:1]))
    return replace(
        found,
        lines=attribution.distinct([*lines, *found.lines[1:]]),
        inside=None,
        owner=None if is_projects else line,
        where="project" if is_projects else None,
    )


def _as_rebuilt(found: Explanation, rebuilt: facts.Rebuilt) -> Explanation:
    """A Python line that had stood in for a native one only called it."""
    roles = {line.role for line in rebuilt.lines}
    callers = attribution.with_roles(("called", (line for line in found.lines if line.role in roles)))
    others = (line for line in found.lines if line.role not in roles)
    return replace(found, lines=(*rebuilt.lines, *others, *callers), inside=rebuilt.inside)


def _where(known: Knowledge, found: Explanation) -> WhereToFix | None:
    remedy = known.remedy
    if (remedy and remedy.change.kind == "wheel") or (isinstance(found, Mismatch) and found.where == "environment"):
        return "environment"
    if known.curing_python:
        return "interpreter"
    if known.curing_releases or (remedy and remedy.change.kind in ("upgrade", "downgrade")):
        return "package"
    if isinstance(found, Race) and found.owner and found.where is None:
        searches = [each for each in known.all(facts.Releases) if each.package.distribution == found.owner.distribution]
        newest = [each.results[-1][1] for each in searches if each.is_newer and each.results]
        return "project" if newest and newest[0].verdict == "persists" else None
    return found.where


def _python_function(death: Death) -> Frame | None:
    frame = next((each for each in death.stack if layer(each) != "system"), None)
    return frame if frame and frame.kind == "native" and layer(frame) != "code" else None


def _blame_python(known: Knowledge, found: Explanation, death: Death) -> str | None:
    if (cure := known.curing_python) is None:
        return None
    name = f"Python {cure.change.culprits[0].bad}"
    if found.kind == "unknown":
        return f"{death.summary}. The bug is of unknown kind, and lies in {name}"
    return f"{name} {sentences(found, death).does}"


def _summary(
    found: Explanation, death: Death, owner: Frame | None, package: Frame | None, where: WhereToFix | None
) -> str:
    """It says whether a package has the bug or is misused, or else that this is open."""
    name = f"{package.distribution} {package.version}" if package else owner and f"Your own {module_name(owner)}"
    if found.kind == "unknown":
        place = f" in {name[0].lower() + name[1:] if not package else name}" if name else ""
        whose = ", or in its use" if package and where != "package" else ""
        return f"{death.summary}. The bug is of unknown kind{f', and lies{place}{whose}' if place else ''}"
    said = sentences(found, death)
    if package is None:
        return f"{name or ('Your code' if where == 'project' else said.who)} {said.does}"
    if where == "project":
        return said.misuse.replace("{}", str(name)) if said.misuse else f"Your code misuses {name}, which {said.does}"
    is_open = where is None and found.kind not in ("abi-mismatch", "killed", "refcount")
    return f"{name} {said.does}{', by its own bug or by misuse' if is_open else ''}"


def _shown(known: Knowledge, found: Explanation, death: Death) -> Iterator[str | None]:
    if isinstance(found, MemoryBug) and found.seen_in and known.reproducer and known.reproducer.workload.check:
        found = replace(found, seen_in=known.reproducer)  # later steps have run it again
    if found.kind != "unknown":
        yield from sentences(found, death).evidence
    if found.proof and found.proof.change.kind != "upgrade":
        yield describe_comparison(found.proof)
    if dropped := known.latest(facts.Dropped):
        yield from (describe_drop(dropped), describe_comparison(dropped.proof))
    if isinstance(found, BadInput) and (inputs := known.latest(facts.Inputs)):
        yield from oddities(inputs)
    if compiled := known.latest(facts.Compiled):
        if compiled.is_exact:
            yield f"Run uncompiled, {compiled.line.function} raises IndexError at {place_of(compiled.line)}."
        else:
            yield f"That call runs {compiled.line.function} as compiled code. The line inside it is not known."
    if calls := known.latest(facts.Calls):
        yield f"No stack points to the call, so the lines include where that test calls {calls.package.distribution}."
    for each in known.all(Compared):
        if each.verdict == "cured" and each.change.kind == "one-process":
            yield f"It needs the whole command. {describe_comparison(each)}"


def _then(known: Knowledge, found: Explanation, death: Death, history: Sequence[str]) -> str | None:
    test = known.guilty_test
    if test is None or test == death.test or test not in history:
        return (
            "The code that died may only have met damage that was done earlier."
            if found.kind == "unknown" and death.met_damage
            else None
        )
    if death.test is None:
        return f"The process dies later, {'as it shuts down' if death.phase == 'shutdown' else 'outside any test'}."
    distance = len(history) - history.index(test)
    when = "in the next test" if distance == 1 else f"{count(distance, 'test')} later"
    if found.kind in ("deadlock", "unknown"):
        ends, stands = ("hangs", "waits") if death.cause == "hang" else ("dies", "dies")
        return f"The process {ends} {when}, in {death.test}. The lines below are where it {stands}."
    is_bystander = isinstance(found, MemoryBug) and found.kind != "refcount"
    return f"The process dies {when}, in {death.test}{', which only meets the damage' if is_bystander else ''}."


def _remedy(known: Knowledge, remedy: Compared, death: Death) -> Iterator[str]:
    change, search = remedy.change, next((each for each in known.all(facts.Releases) if each.cure is remedy), None)
    names, tried = [each.name for each in change.culprits], " tried" if search and search.gap else ""
    settings = some([describe_setting(each) for each in change.culprits])
    yield {
        "wheel": f"Install the wheel of {change.name} in place of your build from source.",
        "upgrade": f"Upgrade to {change.name}, the first release{tried} that survives.",
        "downgrade": f"Pin {change.name}{f', the last release{tried} that survives' if search else ''}.",
        "python": f"Use {describe_change(change)}, which survives with the same packages.",
        "other-python": f"Use {describe_change(change)}.",
        "requirement": f"Pin {change.name}.",
        "lock": f"Hold one lock round the calls{f' of {names[0]}' if names else ''} that those threads make.",
        "spawn": 'Start the children with spawn: multiprocessing.get_context("spawn").',
        "import-order": f"Import {' before '.join(names)}, as at the top of conftest.py.",
        "switch": f"Set {settings}, which {change.name}.",
        "settings": f"Run it with {settings}.",
    }.get(change.kind, f"Run it with {describe_change(change)}, which only hides the bug.")
    yield from release_remarks(search) if search else ()
    if remedy.workload.check:
        yield f"The memory checker stopped {of(remedy.control)} runs before, and {of(remedy.changed)} after."
    else:
        yield f"Runs that died: {of(remedy.control)} before, {of(remedy.changed)} after."
        if (
            change.kind in FIXES
            and change.kind != "python"
            and may_be_damage(death)
            and not known.explanation
            and not known.latest(facts.CleanCheck)
        ):
            yield "The memory checker has not confirmed that, so the crash may merely have moved."
    yield from side_effects(remedy, known.whole_run(change))


def _advice(known: Knowledge, found: Explanation, death: Death) -> str | None:
    """The death's own advice rests on its readings, so it goes once a trial has followed those up."""
    if found.kind != "unknown":
        return sentences(found, death).advice
    is_checked = may_be_damage(death) and any(isinstance(each, MemoryBug | facts.CleanCheck) for each in known.facts)
    is_followed_up = is_checked or any(each.change.kind in ("lock", "spawn") for each in known.all(Compared))
    return None if is_followed_up else death.advice


def _leads(known: Knowledge, death: Death) -> Iterator[Lead]:
    found, others = known.explanation, [each.death for each in known.all(facts.AlsoSeen)]
    for each in known.all(Explanation):
        is_cleared = isinstance(each, MemoryBug) and any(other.bug == each.bug for other in others)
        is_cleared |= isinstance(each, Hoard)  # its finding has the figures
        is_cleared |= isinstance(found, Lifetime) and each.kind == "use-after-free"
        is_cleared |= isinstance(found, OutOfBounds) and (each.kind, each.test) == ("overflow", found.test)
        is_cleared |= isinstance(each, Mismatch) and _is_refuted(known, each)
        is_cleared |= isinstance(each, Clash | NewerPython) and found is not None and found.kind != "deadlock"
        is_cleared |= isinstance(each, NewerPython) and known.has_wheel(each.build.package)
        if not each.is_shown and not is_cleared and not (found and type(found) is type(each)):
            said, package = sentences(each, death), each.owner.distribution if each.owner else None
            place = f", at {place_of(each.lines[0])}" if each.lines else ""
            summary = f"{package or said.who} {said.does}{place}. That is not shown to cause this death."
            command = each.seen_in.command if isinstance(each, MemoryBug) and each.seen_in else None
            command = each.command if isinstance(each, Complained) else command
            yield Lead(summary=summary, kind=each.kind, package=package, test=each.test, next=command)
    for result in known.all(Compared) if known.remedy is None else ():
        if result.verdict == "undecided" and result.changed.trials and not result.changed.deaths:
            yield Lead(summary=f"{describe_comparison(result)} That could still be luck.")
    if found is None:
        inputs = known.latest(facts.Inputs)
        for remark in oddities(inputs) if inputs and not known.all(MemoryBug) else ():
            yield Lead(summary=remark, kind="bad-input", test=death.test)
        is_no_race = any(each.change.kind == "lock" and each.verdict == "persists" for each in known.all(Compared))
        yield from (
            Lead(summary=each.sentence) for each in death.readings if not (is_no_race and each.kind == "shared-call")
        )
    if known.guilty_test is None and not known.hoard and not (known.latest(facts.Order) and known.reproducer):
        yield from (Lead(summary=f"{each.test} {each.reason}", test=each.test) for each in death.suspects[:2])
    for other in others:
        if found and other.test == known.guilty_test and is_same_bug(death, other):
            continue  # the culprit can die of its own damage
        line = attribution.own_line(other.stack)
        place = f" at {place_of(line)}" if line else ""
        yield Lead(summary=f"Also seen{place}, and not shown to be the cause: {other.summary}.", test=other.test)


def _is_refuted(known: Knowledge, sign: Mismatch) -> bool:
    tried = (each for each in known.all(Compared) if each.change.kind == "requirement" and each.verdict == "persists")
    return any(each.change.culprits[0].name == sign.dependency for each in tried)
