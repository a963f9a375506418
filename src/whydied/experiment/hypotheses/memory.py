"""Does the memory checker catch the damage as it is done?

The checker shows a bug. That is the bug behind the death only if the process died of that very access, or if the death
goes when the access is made harmless. Any other is also seen, and the checker then looks past it.
"""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from whydied.diagnose.bug import exact_check, is_broken_object, is_by_canary
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import is_same_call, is_same_place, is_same_report, may_be_damage, racing_lines
from whydied.experiment.commands import slowed
from whydied.experiment.hypotheses.memory_bugs import explain, tests_of
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.plan import chance
from whydied.experiment.reproduce.nearby import rings_of
from whydied.experiment.trials.lab import Invalid, Paused
from whydied.experiment.trials.oracle import count_in, death_in
from whydied.model.bug import Bug
from whydied.model.death import Death
from whydied.model.explanations import MemoryBug
from whydied.model.facts import AlsoSeen, Change, CleanCheck, Compared, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.signals import CRASHES
from whydied.model.spec import MemoryCheck
from whydied.model.trial import Trial, TrialSpec, Workload
from whydied.report.facts.notes import describe_workload

_OTHER_CAUSES = {*BYSTANDER_CAUSES, "stack-overflow", "illegal-instruction", "duplicate-runtime"}
_HOPELESS, _HOPELESS_IF_FLAKY = 0.04, 0.008
"""The chance of a hit below which a check is given up. Nothing else finds flaky damage nearly as soon."""
_FAR_LIGHTER = 0.6
"""A light pass comes first where it takes at most this share of the time."""
_SMALL_OBJECT = 512
_LARGE_BLOCKS = 0.7
"""The share of bugs that the light check can see."""
_MOST_SIZES = 3
_TRIES_FOR_A_LINE = 16


def steps(inquiry: Inquiry) -> Iterator[Step]:
    death, known = inquiry.death, inquiry.known
    is_crash = death.signal in CRASHES or (inquiry.target.is_from_another_system and death.cause != "hang")
    if death.bug and not is_broken_object(death.bug):  # a sanitizer's report, or that of a run under the checker
        yield Step("memory", lambda: [explain(inquiry, death.bug, None)] if death.bug else [])
    elif is_crash and death.cause not in _OTHER_CAUSES and not known.explanation:
        plain, suspect = known.plain_reproducer, known.suspected_bug
        if suspect is None and inquiry.target.spec.trace:
            yield from _looks(inquiry, plain)
        elif suspect and plain:
            says = "The memory checker saw a bug, so: does the death go when that is made harmless?"
            run = partial(_tie, inquiry, suspect, plain)
            yield Step("memory", run, 2, inquiry.seconds_to_compare(plain), says, id(suspect))


def _looks(inquiry: Inquiry, plain: Reproducer | None) -> Iterator[Step]:
    death, base = inquiry.death, _looking_past(inquiry)
    is_damage, is_clean = may_be_damage(death), inquiry.known.latest(CleanCheck) is not None
    workloads = {plain.workload: 0.8 if is_damage else 0.25} if plain else {}
    if is_damage and not (plain and (inquiry.known.dies_alone or inquiry.known.all(AlsoSeen))):
        most = inquiry.spec_of(plain).seconds / 2 if plain else math.inf
        near = (ring for ring in rings_of(inquiry) if ring.workload.tests and ring.workload.files is not None)
        workloads |= {r.workload: 0.6 * r.prior for r in near if inquiry.spec(r.workload).seconds < most} | workloads
    if inquiry.target.is_from_another_system and not plain:  # a bug that kills there may pass unnoticed here
        workloads |= {ring.workload: 0.6 * ring.prior for ring in rings_of(inquiry)}
    rate = inquiry.count(plain).rate if plain else 0.3
    is_sure = plain is not None and inquiry.tries_to_die(plain) == 1
    hopeless = _HOPELESS_IF_FLAKY if is_damage and not is_sure else _HOPELESS
    # A race explains the damage that it does. Otherwise one hit names the kind, the test and the line.
    value = 0.2 if plain and racing_lines(death) else 6 if is_damage else 2
    for workload, prior in workloads.items():
        light = replace(base, light=True)
        checks = {} if is_clean else {base: prior}
        if checks and _expected(inquiry, workload, light) < _FAR_LIGHTER * _expected(inquiry, workload, base):
            checks[light] = prior
        if is_damage and plain and workload == plain.workload and _trials(inquiry, workload, base):
            # The slack after a block can absorb a write, and the guard page is at one end only.
            checks |= {
                MemoryCheck(underflow=True, spare=base.spare): 0.2,
                replace(base, no_slack=True): 0 if is_clean else 0.2,
            }
        for check, odds in checks.items():
            tried, checked = len(_trials(inquiry, workload, check)), replace(workload, check=check)
            hope = partial(_chance, inquiry, checked, odds, rate)
            if hope(1) > hopeless or _has_hit(inquiry, checked):
                says = None if tried else f"Running {describe_workload(checked, death.test)}."
                worth = value * max(hope(inquiry.lab.width if tried else 1), hopeless)
                run, seconds = partial(_look, inquiry, checked, tried), inquiry.seconds(inquiry.spec(checked))
                yield Step("memory", run, worth, seconds, says, (checked, tried))


def _chance(inquiry: Inquiry, checked: Workload, prior: float, rate: float, trials: int) -> float:
    """Of a hit in that many trials. The light and the full check see the same of large blocks."""
    assert checked.check is not None
    light, full = (len(_trials(inquiry, checked, replace(checked.check, light=each))) for each in (True, False))
    large = _LARGE_BLOCKS * chance(prior, light + full, rate, trials)
    return large if checked.check.light else large + (1 - _LARGE_BLOCKS) * chance(prior, full, rate, trials)


def _expected(inquiry: Inquiry, workload: Workload, check: MemoryCheck) -> float:
    return inquiry.spec(replace(workload, check=check)).seconds


def _looking_past(inquiry: Inquiry) -> MemoryCheck:
    """The check that lets pass what has been cleared."""
    bugs = [each.death.bug for each in inquiry.known.all(AlsoSeen) if each.death.bug]
    paddings = [each for each in inquiry.known.all(Compared) if each.change.kind == "padding"]
    sizes = {int(size.name) for each in paddings if each.verdict == "persists" for size in each.change.culprits}
    return MemoryCheck(tolerate="reads" if any(map(is_over_read, bugs)) else None, spare=tuple(sorted(sizes)))


def _trials(inquiry: Inquiry, workload: Workload, check: MemoryCheck) -> list[Trial]:
    return inquiry.lab.trials_of(inquiry.spec(replace(workload, check=check)))


def _has_hit(inquiry: Inquiry, checked: Workload) -> bool:
    return any(_new_report(inquiry, trial) for trial in inquiry.lab.trials_of(inquiry.spec(checked)))


def _new_report(inquiry: Inquiry, trial: Trial) -> Death | None:
    told = [each.death for each in inquiry.known.all(AlsoSeen)]
    for death in trial.deaths:
        if death.bug and not any(
            each.bug and is_same_report(each.bug, death.bug) and each.test == death.test for each in told
        ):
            return death
    return None


def _look(inquiry: Inquiry, checked: Workload, tried: int) -> Iterator[Fact]:
    lab, spec = inquiry.lab, inquiry.spec(checked)
    trial = lab.look(spec, tried + (lab.width if tried else 1), lambda each: _new_report(inquiry, each))
    if (stopped := _new_report(inquiry, trial)) is None:
        is_usual = checked.check == _looking_past(inquiry) and not inquiry.known.latest(CleanCheck)
        for each in lab.trials_of(spec) if is_usual else ():
            if each.guarded and not each.guarded.gaps and death_in(each, inquiry.death):
                yield CleanCheck(guarded=each.guarded)
                return
        return
    assert stopped.bug is not None
    if is_broken_object(stopped.bug):
        yield AlsoSeen(death=stopped)
        return
    if is_over_read(stopped.bug) and not _is_in_same_call(stopped.bug, inquiry.death):
        yield AlsoSeen(death=stopped)  # it changes nothing, so it cannot kill elsewhere
        return
    lab.say(f"The memory checker stopped {stopped.test or 'it'}: {stopped.summary}.")
    found = dataclasses.replace(inquiry.reproducer(checked, stopped), count=count_in(lab.trials_of(spec), stopped))
    # A report of the very call that died says enough, so it is not held back for a sharper one.
    with lab.until_stopped(), suppress(*([Paused] if _is_in_same_call(stopped.bug, inquiry.death) else [])):
        found = _sharpest(inquiry, found)
    assert found.death.bug is not None
    is_the_death = _is_in_same_call(found.death.bug, inquiry.death) and may_be_damage(inquiry.death)
    yield from [found] if is_the_death else []
    yield dataclasses.replace(explain(inquiry, found.death.bug, found), is_shown=is_the_death)


def is_over_read(bug: Bug) -> bool:
    return bug.kind == "overflow" and bug.access == "read"


def _is_in_same_call(bug: Bug, death: Death) -> bool:
    """A stray write kills in whichever function of that call next reads what it hit."""
    if not (bug.used and bug.used.stack and bug.used.test == death.test):
        return False
    return (is_same_call if bug.access == "write" else is_same_place)(bug.used.stack, death.stack)


def _sharpest(inquiry: Inquiry, found: Reproducer) -> Reproducer:
    """The same report from the fewest tests, at the very instruction, and under the lightest check."""
    bug, workload = found.death.bug, found.workload
    assert bug is not None and workload.check is not None
    check = exact_check(bug, workload.check) if is_by_canary(bug) else workload.check
    light = replace(check, light=True) if (bug.size or 0) > _SMALL_OBJECT else check
    named = tuple(test for test in workload.tests or inquiry.target.durations if test in tests_of(bug))
    narrow = replace(workload, tests=named, files=()) if named else workload
    plain = inquiry.known.plain_reproducer  # one hit says nothing of how often it comes
    flaky = [each for each in (found, plain) if each and not inquiry.count(each).is_steady]
    tries = max(map(inquiry.tries_to_die, flaky), default=2)

    def report_in(trial: Trial) -> Death | None:
        return next((death for death in trial.deaths if death.bug and is_same_report(bug, death.bug)), None)

    options = (replace(narrow, check=light), replace(narrow, check=check), replace(workload, check=check))
    is_worth_more = is_by_canary(bug) and plain is None  # there is no line yet, and no sign that it always comes
    for option in (each for each in dict.fromkeys(options) if each != workload):
        most = max(tries, _TRIES_FOR_A_LINE) if is_worth_more and option == options[0] else tries
        with suppress(Invalid):
            if stopped := report_in(inquiry.lab.look(inquiry.spec(option, found.death), most, report_in)):
                return inquiry.reproducer(option, stopped)
    return found


def _tie(inquiry: Inquiry, suspect: MemoryBug, plain: Reproducer) -> Iterator[Fact]:
    seen_in, bug, tests = suspect.seen_in, suspect.bug, plain.workload.tests
    assert seen_in is not None
    if tests is not None and suspect.test and suspect.test not in tests:
        yield AlsoSeen(death=seen_in.death)  # it dies without that test
        return
    sizes, other = {bug.size or 0}, None
    result = inquiry.compare(_padding(sizes), plain)
    # One mistake may strike blocks of several sizes.
    while result.verdict == "persists" and bug.size and (other := _next_report(inquiry, plain, sizes)):
        if not is_same_report(bug, other) or not other.size or len(sizes) > _MOST_SIZES:
            break
        sizes, other = {*sizes, other.size}, None
        result = inquiry.compare(_padding(sizes), plain)
    # Padding cannot undo all that a free does, such as an object's destructor.
    is_only_bug = other is None or is_same_report(bug, other)
    is_earlier = tests is not None and suspect.test is not None and suspect.test != inquiry.death.test
    if result.verdict != "cured" and bug.freed and is_only_bug and is_earlier and may_be_damage(inquiry.death):
        result = inquiry.compare(_without(str(suspect.test)), plain)
    yield result
    if result.verdict == "cured":
        yield from (seen_in, dataclasses.replace(suspect, is_shown=True, proof=result))
        with suppress(Paused):  # the rate is known by now, and with it how long to wait for a report from fewer tests
            yield _sharpest(inquiry, seen_in)
    elif result.verdict == "persists":
        yield AlsoSeen(death=seen_in.death)


def _next_report(inquiry: Inquiry, plain: Reproducer, sizes: set[int]) -> Bug | None:
    """Never an over-read, which cannot kill elsewhere and might pass for the same mistake in the same library."""
    check = MemoryCheck(tolerate="reads", spare=tuple(sorted(sizes)))
    spec = inquiry.spec(replace(plain.workload, check=check))
    trial = inquiry.lab.look(spec, inquiry.tries_to_die(plain), lambda each: each.deaths)
    return next((death.bug for death in trial.deaths if death.bug), None)


def _padding(sizes: set[int]) -> Change:
    """Only blocks of these sizes, so that the rest of the heap stays much as it was. Zero is any size."""
    low, high = min(sizes), max(sizes)
    check = MemoryCheck(tolerate="all", sizes=(low, high) if low else None, light=low > _SMALL_OBJECT)

    def apply(spec: TrialSpec) -> TrialSpec:
        return slowed(replace(spec, run=replace(spec.run, check_memory=check), seconds=2 * spec.seconds), 10)

    return Change("padding", tuple(Culprit(str(size)) for size in sorted(sizes) if size), apply)


def _without(test: str) -> Change:
    def apply(spec: TrialSpec) -> TrialSpec:
        rest = tuple(each for each in spec.run.replay.tests or () if each != test)
        return replace(spec, run=replace(spec.run, replay=replace(spec.run.replay, tests=rest)))

    return Change("without", (Culprit(test),), apply)
