"""Which line of the project's own native code is it? A build with debug information or a sanitizer may show that.

A sanitizer shows a bug. That is the bug behind the death only if it is in the call that died, or in a test that the
death needs. Any other is a lead. Such a build is never the reproducer, which must outlast it.
"""

import dataclasses
import os
import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache, partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.bug import is_by_canary
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import layer, module_name
from whydied.diagnose.identity import may_be_damage, strikes_anyone
from whydied.experiment.checkout import sources
from whydied.experiment.commands import slowed, value_in, with_variables
from whydied.experiment.deps.installation import Installation
from whydied.experiment.deps.project import Project
from whydied.experiment.deps.rebuild import Rebuild, build_line
from whydied.experiment.hypotheses.memory import is_over_read
from whydied.experiment.hypotheses.memory_bugs import explain
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.lab import Invalid
from whydied.model import InputError
from whydied.model.bug import Complaint, Site
from whydied.model.conclusion import Line
from whydied.model.death import Death
from whydied.model.explanations import Complained, MemoryBug, OutOfBounds
from whydied.model.facts import BuildKind, CleanCheck, Count, Fact, Order, Rebuilt, Reproducer
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame, Stack
from whydied.model.trial import TrialSpec
from whydied.read.crash.checkers import read_complaints
from whydied.report.facts.rebuild import BUILDS
from whydied.stacks import elf
from whydied.stacks.source import Sources

_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|pyx|rs|f|f90)$")
_START_SECONDS, _SECONDS_A_FILE = 3.0, 2.0
_SANITIZED, _UNDER_VALGRIND = 3, 30
"""How many times as long a trial takes."""
_MOST_LEADS = 2


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known, death, done = inquiry.known, inquiry.death, inquiry.known.all(Rebuilt)
    is_native = death.signal in CRASHES or death.cause == "hang"
    if sys.platform != "linux" or not is_native or death.cause in BYSTANDER_CAUSES or known.reproducer is None:
        return
    if lead := _needed_lead(inquiry):
        yield Step("rebuild", partial(_promote, inquiry, lead), detail="needed")
    if any(each.error or each.lines for each in done) or known.curing_releases or known.curing_python:
        return
    library, worth = _suspect(inquiry)
    kinds = [kind for kind in _kinds(inquiry, library) if all(each.kind != kind for each in done)] if library else []
    if library and kinds:
        if may_be_damage(death) and not (known.explanation or known.latest(CleanCheck)):
            worth /= 5  # our own checker needs no build
        best = known.reproducer if kinds[0] == "debug" else known.plain_reproducer or known.reproducer
        seconds = _build_seconds(inquiry.target.directory) + _SANITIZED * inquiry.seconds(inquiry.spec_of(best))
        yield Step("rebuild", partial(_rebuild, inquiry, library, kinds[0], best), worth, seconds, detail=kinds[0])


def _needed_lead(inquiry: Inquiry) -> Complained | None:
    """A sanitizer's report from before the search showed that the death needs its test."""
    known = inquiry.known
    leads = (each for each in known.all(Complained) if each.complaint.has_stopped and not known.explanation)
    return next((each for each in leads if _is_needed(inquiry, each.complaint, each.test)), None)


def _promote(inquiry: Inquiry, lead: Complained) -> Iterator[Fact]:
    yield dataclasses.replace(lead, is_shown=True)
    built = (each for each in inquiry.known.all(Rebuilt) if each.complaint == lead.complaint)
    yield from [dataclasses.replace(each, lines=lead.lines) for each in built]


def _suspect(inquiry: Inquiry) -> tuple[Frame | None, float]:
    """A frame of the project's own library that may have the bug, and what a build of it is worth."""
    target, death, found = inquiry.target, inquiry.death, inquiry.known.explanation

    def is_own(frame: Frame) -> bool:
        is_code = layer(frame) == "code" and attribution.is_own_native(frame, target.directory)
        return is_code and os.path.isfile(frame.path)

    owner = found.owner if found and found.owner else target.owner(death.stack)
    if owner and is_own(owner):
        return owner, 5
    is_open = found is None or (found.kind == "overflow" and found.owner is None and not isinstance(found, OutOfBounds))
    if not (is_open and (found or may_be_damage(death))):
        return None, 0
    is_anothers = owner is not None and not attribution.is_carrier(owner)
    return next(filter(is_own, (*death.stack, *target.libraries)), None), 0.2 if is_anothers else 3


def _kinds(inquiry: Inquiry, library: Frame) -> list[BuildKind]:
    """The builds that could show more than is known, the likeliest first. Each has debug information."""
    death, found = inquiry.death, inquiry.known.explanation
    lines = [*(found.lines if found else ())]
    if found is None or found.inside in death.stack:
        lines += attribution.native_lines(death.stack, inquiry.target.directory)
    has_line = any(line.kind == "native" and (line.code or line.is_stale) for line in lines)
    has_lost_source = any(line.kind == "native" for line in lines)
    debug: list[BuildKind] = ["debug"] * (not has_line and (has_lost_source or not elf.has_lines(library.path)))
    # ThreadSanitizer cannot see how OpenMP's threads wait for one another, and would report every parallel loop.
    can_see_races = not any(re.match(r"lib[gi]?omp", name) for name in elf.needed(library.path))
    if found and found.kind == "race":
        return ["thread", *debug] if can_see_races and (not has_line or strikes_anyone(death)) else debug
    if isinstance(found, MemoryBug):
        return ["address"] if is_by_canary(found.bug) else [*debug, "address"] if debug else []
    if found and found.kind == "overflow":  # it dies as the function returns, which is not the line that wrote
        return ["address"]
    if found is None and may_be_damage(death):
        company = [thread for thread in death.threads if any(each.path == library.path for each in thread.stack)]
        return ["thread", "address"] if company and can_see_races else ["address"]
    return [*debug, "address"] if debug and found is None and death.cause != "hang" else debug


@cache
def _build_seconds(directory: str) -> float:
    return _START_SECONDS + _SECONDS_A_FILE * (1 + len(sources(directory, _COMPILED)) // (os.cpu_count() or 1))


def _rebuild(inquiry: Inquiry, library: Frame, kind: BuildKind, best: Reproducer) -> Iterator[Fact]:
    lab, start, project = inquiry.lab, inquiry.lab.clock(), None
    fact = Rebuilt(kind=kind, library=library, is_stripped=not elf.has_lines(library.path))
    try:
        project = Project(library, inquiry.target.directory, Installation(inquiry.target.require_python()))
        fact, build = dataclasses.replace(fact, backend=project.backend), Rebuild(project, kind)
        lab.say(f"Building a copy of your project with {BUILDS[kind]}, to find the line in {module_name(library)}.")
        build.make(downloads=inquiry.downloads, say=lab.say, check=lab.check_time)
        lab.pause_at += lab.clock() - start  # the build would be wasted without its trials
        yield from _try_build(inquiry, build, best, fact)
    except InputError as error:
        reason = error.trial.problem if isinstance(error, Invalid) else str(error)
        fact = dataclasses.replace(fact, error=reason, command=build_line(project, kind) if project else None)
        is_of_use = kind == "address" and not fact.is_stripped and not inquiry.known.explanation
        yield fact
        yield from _try_valgrind(inquiry, best, fact) if is_of_use and shutil.which("valgrind") else ()


def _try_build(inquiry: Inquiry, build: Rebuild, best: Reproducer, fact: Rebuilt) -> Iterator[Fact]:
    """Raises InputError if the tests do not run on that build."""
    if build.namesake(fact.library.path) is None:
        raise InputError(f"its wheel has no {os.path.basename(fact.library.path)}")
    workload = best.workload if build.kind == "debug" else replace(best.workload, check=None)
    spec = inquiry.spec(workload, best.death)
    spec = slowed(replace(build.trial(spec), seconds=_SANITIZED * spec.seconds), _SANITIZED)
    trial = inquiry.lab.look(spec, inquiry.tries_to_die(best), lambda each: each.deaths)
    if build.namesake(fact.library.path) not in trial.libraries:
        why = next(iter(trial.failing.values()), "they load it by its path, or run with -I or -E")
        raise InputError(f"the tests did not load the new {module_name(fact.library)}: {why}")
    as_users = partial(build.as_users, theirs=(fact.library, *inquiry.target.libraries))
    death = next(iter(trial.deaths), None)
    death = death and replace(death, stack=as_users(death.stack), bug=death.bug and death.bug.with_stacks(as_users))
    complaints = [each.with_stacks(build.with_code) for each in read_complaints(trial.checker_log)]
    complaints = [each.with_stacks(as_users) for each in complaints]
    fact = dataclasses.replace(fact, count=_count(inquiry, spec), command=inquiry.command(_uncaptured(spec)))
    lines = _lines_of(inquiry, best.death, death) if death else ()
    yield from _judge(inquiry, fact, complaints, death, lines)


def _try_valgrind(inquiry: Inquiry, best: Reproducer, fact: Rebuilt) -> Iterator[Fact]:
    plain = with_variables(inquiry.spec(replace(best.workload, check=None), best.death), {"PYTHONMALLOC": "malloc"})
    run = replace(plain.run, command=("valgrind", "--trace-children=yes", *plain.run.command), trace=False)
    spec = replace(plain, run=run, seconds=_UNDER_VALGRIND * plain.seconds, has_checker_log=True)
    inquiry.lab.say("It cannot be rebuilt, so running it under valgrind.")
    inquiry.lab.pause_at = float("inf")
    trial = inquiry.lab.look(slowed(spec, _UNDER_VALGRIND))
    complaints = [each.with_stacks(inquiry.target.owners.annotate) for each in read_complaints(trial.checker_log)]
    complaints = [each.with_stacks(Sources().with_code) for each in complaints]
    yield from _judge(inquiry, dataclasses.replace(fact, has_run_valgrind=True), complaints, None, ())


def _count(inquiry: Inquiry, spec: TrialSpec) -> Count:
    trials = inquiry.lab.trials_of(spec)
    return Count(sum(bool(each.deaths) for each in trials), len(trials))


def _uncaptured(spec: TrialSpec) -> TrialSpec:
    """pytest would take a sanitizer's report with it."""
    is_sanitized = "LD_PRELOAD" in spec.variables
    options = f"{value_in(spec, 'PYTEST_ADDOPTS') or ''} --capture=sys".strip()
    return with_variables(spec, {"PYTEST_ADDOPTS": options} if is_sanitized else {})


def _lines_of(inquiry: Inquiry, old: Death, new: Death) -> tuple[Line, ...]:
    """The native lines that the old death lacked, if the new one is the same and its place says something."""
    if not _is_same_call(old, new) or (old.bug and old.bug.kind) != (new.bug and new.bug.kind):
        return ()
    if new.bug:
        return tuple(line for line in explain(inquiry, new.bug, None).lines if line.kind == "native")
    is_race = inquiry.known.explanation is not None and inquiry.known.explanation.kind == "race"
    is_same = is_race or (old.cause == new.cause and not strikes_anyone(old) and not _is_overflow(inquiry))
    return attribution.native_lines(new.stack, inquiry.target.directory) if is_same else ()


def _judge(
    inquiry: Inquiry, fact: Rebuilt, complaints: list[Complaint], death: Death | None, lines: tuple[Line, ...]
) -> Iterator[Fact]:
    """`death` is the trial's, and `lines` are where it died, which count unless a checker knows better."""
    own = [each for each in complaints if any(_own_frame(inquiry, site.stack) for site in each.all_sites)]
    found = [_explain(inquiry, each, death, fact) for each in own]
    if shown := next((each for each in reversed(found) if each.is_shown), None):
        yield shown
        yield dataclasses.replace(fact, lines=shown.lines, complaint=shown.complaint)
        return
    if any(each.has_stopped for each in complaints):
        lines = ()  # it did not get as far as the death
    places = {(line.source, line.line) for line in lines}
    leads = [each for each in reversed(found) if not any((f.source, f.line) in places for f in each.lines[:1])]
    yield from leads[:_MOST_LEADS]
    inside = attribution.inside(death.stack) if death and lines else None
    yield dataclasses.replace(fact, lines=lines, inside=inside, complaint=leads[0].complaint if leads else None)


def _explain(inquiry: Inquiry, complaint: Complaint, death: Death | None, fact: Rebuilt) -> Complained:
    directory, earlier, bug = inquiry.target.directory, inquiry.known.explanation, complaint.bug
    stacks, stopped = [site.stack for site in complaint.sites], death if complaint.has_stopped else None
    test = stopped.test if stopped else None
    if stopped and _own_frame(inquiry, stopped.stack):
        stacks[0] = stopped.stack  # which has the Python frames and the variables too
    native = (attribution.native_line(attribution.called(stack), directory) for stack in stacks)
    lines = attribution.with_roles(("used", native), ("called", attribution.own_lines(stacks[0])))
    if bug:
        bug = replace(bug, used=Site(test, stacks[0]))
        lines = explain(inquiry, bug, None).lines
    is_race, is_shown = complaint.is_race, _is_the_death(inquiry, complaint, death)
    return Complained(
        kind=bug.kind if bug else "race" if is_race else "unknown",
        is_shown=is_shown,
        complaint=replace(complaint, bug=bug),
        proof=earlier.proof if earlier and is_race and is_shown else None,
        owner=next(filter(None, (_own_frame(inquiry, site.stack) for site in complaint.all_sites))),
        where="project",
        test=test or (inquiry.death.test if is_shown else None),
        lines=lines,
        inside=attribution.inside(stacks[0]),
        command=None if fact.error else fact.command,
    )


def _is_the_death(inquiry: Inquiry, complaint: Complaint, death: Death | None) -> bool:
    """`death` is the trial's."""
    original, found, bug = inquiry.death, inquiry.known.explanation, complaint.bug
    if complaint.is_race and found and found.kind == "race":
        return death is not None and death.test == original.test
    if not (bug or complaint.is_race) or not (may_be_damage(original) or _is_overflow(inquiry)):
        return False
    if not (death and complaint.has_stopped):  # it names no test or call, so only its native function can tell
        dying = [original, *([death] if death and _is_same_call(original, death) else [])]
        functions = {frame.function for each in dying if (frame := _own_frame(inquiry, each.stack))} - {None}
        frame = _own_frame(inquiry, complaint.sites[0].stack)
        return frame is not None and frame.function in functions and not strikes_anyone(original)
    return _is_same_call(original, death) or _is_needed(inquiry, complaint, death.test)


def _is_needed(inquiry: Inquiry, complaint: Complaint, test: str | None) -> bool:
    """Whether it is damage in an earlier test without which the death does not come."""
    order, bug = inquiry.known.latest(Order), complaint.bug
    is_damage = bug is not None and not is_over_read(bug) and may_be_damage(inquiry.death)
    return is_damage and order is not None and order.verdict == "found" and test in order.culprits


def _is_overflow(inquiry: Inquiry) -> bool:
    return inquiry.known.explanation is not None and inquiry.known.explanation.kind == "overflow"


def _is_same_call(one: Death, other: Death) -> bool:
    ours, theirs = ([(f.path, f.line) for f in attribution.dying_lines(each)] for each in (one, other))
    return (one.test, one.phase, ours) == (other.test, other.phase, theirs)


def _own_frame(inquiry: Inquiry, stack: Stack) -> Frame | None:
    """The project's innermost native frame within the innermost call from Python."""
    inner, directory = attribution.called(stack), inquiry.target.directory
    own = (frame for frame in inner if attribution.is_own_native(frame, directory))
    return attribution.native_line(inner, directory) or next(own, None)
