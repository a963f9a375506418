"""Does it need two threads in native code at once?"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import racing_lines
from whydied.diagnose.readings.calls import native_call
from whydied.diagnose.readings.waits import is_idle, work_of
from whydied.experiment.commands import slowed
from whydied.experiment.fixes.settings import among_suspects
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.settings import ONE_THREAD, SettingGroup, usual_suspects
from whydied.experiment.trials.oracle import count_in, death_in
from whydied.model.death import Death
from whydied.model.explanations import MemoryBug, PoolRace, Race, WithoutGil
from whydied.model.facts import Change, Compared, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.stack import Frame, Stack, base_name
from whydied.model.trial import TrialSpec, Workload
from whydied.model.watch import Watch

_STARTS_THREADS = re.compile(r"/(threading|futures/thread|multiprocessing/pool)\.py$")
_SLOWDOWN = 4
_GLANCE = 2
_FOR_RACES = ("the tests in a loop", "frequent thread switches")
_ITS_POOL = "one thread in the pool that was at work"


def steps(inquiry: Inquiry) -> Iterator[Step]:
    if isinstance(inquiry.known.explanation, WithoutGil):
        return  # taking turns would only hide that
    reproducers = [each for each in (inquiry.known.plain_reproducer, inquiry.known.reproducer) if each]
    if reproducers and (lines := _lines(inquiry)):
        best = min(reproducers, key=inquiry.seconds_to_compare)
        says = "Other threads were at work, so: does it die when they take turns?"
        worth = 4 if inquiry.reading("shared-call") else 2
        yield Step("race", partial(_take_turns, inquiry, best, lines), worth, inquiry.seconds_to_compare(best), says)
    if reproducers and not inquiry.known.all(Race):
        yield from _pool_steps(inquiry, min(reproducers, key=inquiry.seconds_to_compare))


def _lines(inquiry: Inquiry) -> Stack:
    """Where threads were calling packages, or freed and used one block."""
    found = inquiry.known.memory_bug
    stacks = [site.stack for site in (found.bug.freed, found.bug.used) if site] if found else []
    is_threaded = any(_STARTS_THREADS.search(frame.path) for stack in stacks for frame in stack)
    in_threads = attribution.own_lines(*stacks) if is_threaded and inquiry.death.phase != "shutdown" else ()
    return attribution.distinct([*in_threads, *racing_lines(inquiry.death)])


def _take_turns(inquiry: Inquiry, best: Reproducer, lines: Stack) -> Iterator[Fact]:
    death, found, owner = inquiry.death, inquiry.known.explanation, _owner(inquiry)
    places = tuple((line.path, line.line or 0) for line in lines)
    packages = _packages(owner, [death.stack, *(each.stack for each in death.threads)])
    # Tracing changes the timing, so both sides are traced.
    turns = Watch(serial=places, packages=packages)
    best, control = _traced(inquiry, best, Watch(follow=places, packages=packages), turns)
    change = Change("lock", tuple(map(Culprit, packages[:1])), lambda spec: replace(spec, watch=turns))
    result = inquiry.compare(change, best, control=control)
    in_turns = (each for trial in inquiry.lab.trials_of(replace(control, watch=turns)) for each in trial.deaths)
    if result.verdict == "persists" and (result.has_lapsed or any(map(_had_company, in_turns))):
        result = dataclasses.replace(result, verdict="undecided")
    yield result
    if result.verdict == "cured":
        reading = inquiry.reading("shared-call")
        shared = next((frame for frame in reading.frames if frame.kind == "native"), None) if reading else None
        native = [line for line in found.lines if line.kind == "native"][:2] if found else []
        yield Race(
            kind="race",
            proof=result,
            owner=owner,
            where=attribution.whose(death.stack, inquiry.target.directory),
            test=found.test if found else death.test,
            lines=(*native, *attribution.with_roles(("called", lines))),
            inside=shared or (found.inside if found else attribution.inside(death.stack)),
            reading=reading,
        )


def _packages(owner: Frame | None, stacks: list[Stack]) -> tuple[str, ...]:
    """The project often reaches a library through another package than the one that holds it. That one comes first."""
    if owner is None:
        return ()
    ways = (call for call in map(attribution.called, stacks) if any(frame.path == owner.path for frame in call))
    outermost = (next((frame.package for frame in reversed(way) if frame.package), None) for way in ways)
    return tuple(dict.fromkeys(filter(None, [*outermost, owner.package])))


def _had_company(death: Death) -> bool:
    """Whether another thread had a call open in the library that crashed, as it cannot if every call takes turns."""
    library = attribution.inside(death.stack)
    others = (attribution.inside(each.stack) for each in death.threads if attribution.own_line(each.stack))
    return library is not None and any(each and each.module == library.module for each in others)


def _traced(inquiry: Inquiry, best: Reproducer, watch: Watch, turns: Watch) -> tuple[Reproducer, TrialSpec]:
    """The control of the comparison. Tracing makes many a race rare, so that is provoked if it helps."""
    lab, can_provoke = inquiry.lab, best.workload.tests and not best.workload.provokers
    controls: dict[Workload, TrialSpec] = {}
    for provokers in (best.workload.provokers, *([(name,) for name in _FOR_RACES] if can_provoke else [])):
        spec = inquiry.spec(workload := replace(best.workload, provokers=provokers), best.death)
        spec = controls[workload] = replace(slowed(spec, _SLOWDOWN), watch=watch)
        if lab.look(replace(spec, watch=turns)).deaths:  # or else its time says how soon a control counts as hung
            break
        lab.sample(spec, _GLANCE)
        if count_in(lab.trials_of(spec)[:_GLANCE], best.death).is_steady:
            break
    chosen = max(controls, key=lambda each: count_in(lab.trials_of(controls[each])[:_GLANCE], best.death).deaths)
    return dataclasses.replace(best, workload=chosen), controls[chosen]


def _pool_steps(inquiry: Inquiry, best: Reproducer) -> Iterator[Step]:
    """A pool's threads make no Python calls at which to take turns, so the pool is cut down to one thread."""
    # The others may have finished their share by the time that one dies, so every death so far is looked at.
    trials = (trial for each in inquiry.known.all(Reproducer) for trial in inquiry.lab.trials_of(inquiry.spec_of(each)))
    deaths = [inquiry.death, *filter(None, (death_in(t, inquiry.death) or death_in(t, best.death) for t in trials))]
    death = max(deaths, key=_team_size)
    if _team_size(death) < 2:
        return
    cures = (each for each in inquiry.known.all(Compared) if each.verdict == "cured" and each.change.kind == "settings")
    if proof := next((each for each in cures if each.change.name in (_ITS_POOL, *ONE_THREAD)), None):
        yield Step("race", lambda: [_pool_race(inquiry, death, deaths, proof)], detail="pool race")
    groups = [each for each in usual_suspects(inquiry.target, inquiry.spec_of(best)) if each.name in ONE_THREAD]
    if groups and not proof:
        says = "A native thread pool was at work, so: does it die with one thread?"
        run = partial(among_suspects, inquiry, best, [*_its_pool(death, groups[0]), *groups])
        yield Step("race", run, 2, inquiry.seconds_to_compare(best), says, "one thread")


def _its_pool(death: Death, group: SettingGroup) -> list[SettingGroup]:
    """A variable is named for its library, as OMP_NUM_THREADS is for libgomp. That guess saves a search among all."""
    names = " ".join(f"{base_name(frame.path)} {frame.function}" for frame in native_call(death.stack)).upper()
    own = [each for each in group.settings if each.culprit.name.partition("_")[0] in names]
    return [SettingGroup(_ITS_POOL, own)] if own else []


def _team_size(death: Death) -> int:
    """How many threads were in the library that crashed, if a native thread was at work there."""
    work = work_of(native_call(death.stack))
    # One thread also needs less stack and fewer resources, and forks safely.
    is_other_cause = death.cause in (*BYSTANDER_CAUSES, "stack-overflow", "hang", "duplicate-runtime", "unsafe-fork")
    if not work or is_other_cause or death.phase == "shutdown":
        return 0
    team = [death.stack] + [
        thread.stack
        for thread in death.threads
        if not is_idle(thread.stack) and work[0].module in {frame.module for frame in native_call(thread.stack)}
    ]
    return len(team) if any(all(frame.kind == "native" for frame in stack) for stack in team) else 0


def _racing_native_lines(inquiry: Inquiry, deaths: list[Death]) -> Stack:
    """A race also kills at lines that only meet its damage. So: where the checker stopped it, and where most died."""

    def lines_on(stacks: Iterable[Stack]) -> list[Frame]:
        return [line for stack in stacks for line in attribution.native_lines(stack, inquiry.target.directory)]

    uses = (each.bug.used for each in inquiry.known.all(MemoryBug))
    checked = lines_on(site.stack for site in uses if site and site.test == inquiry.death.test)
    lines = lines_on(each.stack for each in deaths)
    counts = Counter((line.source, line.line) for line in lines)
    return attribution.distinct(
        [*checked[:1], max(lines, key=lambda line: counts[line.source, line.line], default=None)]
    )


def _pool_race(inquiry: Inquiry, death: Death, deaths: list[Death], proof: Compared) -> PoolRace:
    return PoolRace(
        kind="race",
        proof=proof,
        threads=_team_size(death),
        owner=inquiry.target.owner(death.stack),
        where=attribution.whose(death.stack, inquiry.target.directory),
        test=death.test,
        lines=attribution.with_roles(
            ("used", _racing_native_lines(inquiry, deaths)),
            ("called", next(filter(None, map(attribution.dying_lines, [death, *deaths])), ())),
        ),
        inside=attribution.inside(death.stack),
    )


def _owner(inquiry: Inquiry) -> Frame | None:
    death, found = inquiry.death, inquiry.known.explanation
    owner = (found and found.owner) or inquiry.target.owner(death.stack)
    if owner is not None and not attribution.is_carrier(owner):
        return owner
    return attribution.sole_owner(map(inquiry.target.owner, [death.stack, *(each.stack for each in death.threads)]))
