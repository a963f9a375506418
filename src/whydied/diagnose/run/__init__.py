"""A run's evidence to its report.

`deaths` says which endings are deaths, `clues` gathers what the shared rules need to explain one, and `suspects`,
`signs` and `hazards` add what only a recorded run can tell.
"""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from whydied.diagnose.frames import Owners
from whydied.diagnose.leaks.run import RunLeaks
from whydied.diagnose.roles import Family
from whydied.diagnose.run.checking import checking_remarks, guarded_in
from whydied.diagnose.run.group_kill import group_kill_remarks, with_presumed_ending
from whydied.diagnose.run.survival import survival_remarks
from whydied.model.death import Death, Report, RunFacts
from whydied.model.history import Ranked
from whydied.model.journal import Journal
from whydied.model.run import Ending, Evidence, Finished, Interpreter, Launched, Notice

HANG = 124
"""As `timeout` exits."""


def diagnose(evidence: Evidence, *, leads: bool = False) -> Report:
    """`leads` are for a reader. An experiment goes without, since it takes each suspect for a measured one."""
    evidence = with_presumed_ending(evidence)
    family = Family(evidence)
    run_leaks = RunLeaks(evidence, family)
    owners = _owners(evidence)
    deaths, tolerated = _deaths(evidence, family, run_leaks, owners, leads) if evidence.last(Ending) else ([], [])
    leaks, trends = run_leaks.conclude(owners)
    return Report(
        deaths=tuple(deaths),
        tolerated=tuple(tolerated),
        leaks=tuple(leaks),
        trends=tuple(trends),
        notices=tuple(notice.text for notice in evidence.all(Notice)),
        remarks=(
            *survival_remarks(evidence, family, owners),
            *checking_remarks(evidence, deaths),
            *group_kill_remarks(evidence),
        ),
        run=_facts(evidence, family),
    )


def exit_status(report: Report, evidence: Evidence) -> int:
    assert report.run is not None and report.run.status is not None
    spec = evidence.started.spec
    if spec.keep_status and spec.survival.retry and report.run.status == 0:
        return 0
    if any(ending.stall for ending in evidence.all(Ending)):
        return HANG
    hidden_death = report.run.status == 0 and any(death.role != "child" for death in report.deaths)
    return 1 if hidden_death and not spec.keep_status else report.run.status


def sketch(
    evidence: Evidence, is_ranked: Callable[[Death], bool]
) -> tuple[Report, tuple[tuple[str, ...], ...], list[list[Ranked]]]:
    """The deaths and the facts, without leaks or blame. For each death, the tests before it, in order and ranked."""
    from whydied.diagnose.run.clues import explained_deaths
    from whydied.diagnose.run.signs import Signs

    evidence = with_presumed_ending(evidence)
    family, owners = Family(evidence), _owners(evidence)
    found = [(it, death) for it, death, benign in explained_deaths(evidence, family, owners) if not benign]
    signs = Signs(evidence, owners)
    rankings = [signs.ranking(death, it.ending, it.place) if is_ranked(death) else [] for it, death in found]
    histories = tuple(it.place.history(it.ending) for it, _ in found)
    return Report(deaths=tuple(death for _, death in found), run=_facts(evidence, family)), histories, rankings


def explain_ending(evidence: Evidence, ending: Ending) -> Death:
    """Explains one runner's end while the run goes on."""
    from whydied.diagnose.explain import explain
    from whydied.diagnose.run.clues import clues_of
    from whydied.diagnose.run.deaths import Candidate
    from whydied.diagnose.run.endings import Endings

    evidence = _without_the_dead(evidence, ending)
    family = Family(evidence)
    place = family.place(ending)
    death = explain(clues_of(Candidate(ending, place, Endings(evidence, _owners(evidence)))))
    return _with_blame(death, place.runner or place.own, RunLeaks(evidence, family), evidence)


def _without_the_dead(evidence: Evidence, ending: Ending) -> Evidence:
    """Processes that died before this one was born have no part in its end, and there may be thousands."""
    earlier = (each for each in evidence.all(Ending) if each.time < (ending.born or 0) and not each.self_interrupted)
    dead = {each.pid for each in earlier} - {ending.pid, *ending.ancestors}
    return replace(
        evidence,
        events=[event for event in evidence.events if getattr(event, "pid", None) not in dead],
        journals=[journal for journal in evidence.journals if journal.pid not in dead],
    )


def _with_blame(death: Death, runner: Journal | None, leaks: RunLeaks, evidence: Evidence) -> Death:
    from whydied.diagnose.run.gpu import with_gpu_holders
    from whydied.diagnose.run.suspects import with_suspects

    if death.cause == "gpu-out-of-memory":
        return with_gpu_holders(death, runner, evidence, lambda death: with_suspects(death, runner, leaks))
    return with_suspects(death, runner, leaks)


def _owners(evidence: Evidence) -> Owners:
    packages = (package for python in evidence.all(Interpreter) for package in python.packages)
    return Owners(packages, evidence.started.directory)


def _deaths(
    evidence: Evidence, family: Family, run_leaks: RunLeaks, owners: Owners, leads: bool
) -> tuple[list[Death], list[Death]]:
    # Most runs have no ending, and their fixed cost should not include loading the rules.
    from whydied.diagnose.next_steps import next_steps
    from whydied.diagnose.run.clues import explained_deaths, with_stuck_children
    from whydied.diagnose.run.hazards import with_hazards
    from whydied.diagnose.run.signs import Signs

    signs = Signs(evidence, owners)
    deaths: list[Death] = []
    tolerated: list[Death] = []
    for (ending, place, _), death, benign in explained_deaths(evidence, family, owners):
        death = death if benign else _with_blame(death, place.runner or place.own, run_leaks, evidence)
        death = signs.with_leads(death, ending, place) if leads and not benign else death
        death = with_hazards(death, ending, place, evidence, family)
        if evidence.started.spec.check_memory and death.advice and "--check-memory" in death.advice:
            death = replace(death, advice=None)  # it has been followed
        death = replace(death, next=next_steps(death, evidence, 1 if benign else len(deaths) + 1))
        (tolerated if benign else deaths).append(death)
    return with_stuck_children(deaths, evidence.all(Ending)), tolerated


def _facts(evidence: Evidence, family: Family) -> RunFacts:
    started, launched, finished = evidence.started, evidence.last(Launched), evidence.last(Finished)
    runners = family.runners
    pythons = {python.executable: python for python in evidence.all(Interpreter)}
    python = next((pythons[j.executable] for j in runners + evidence.journals if j.executable in pythons), None)
    python = python or evidence.last(Interpreter)
    in_flight = (journal.position().test for journal in runners if not journal.cut)
    return RunFacts(
        name=evidence.name,
        command=started.spec.command,
        directory=started.directory,
        start=started.time,
        seconds=round(finished.time - started.time, 3) if finished else None,
        status=finished.status if finished else None,
        live=evidence.live,
        traced=bool(launched and launched.traced),
        tests=dict(Counter(test.outcome for journal in runners for test in journal.tests if test.outcome)),
        in_flight=tuple(test.id for test in in_flight if test),
        python=python.version if python else None,
        executable=python.executable if python else None,
        packages={package.name: package.version for package in python.packages} if python else {},
        machine=started.machine,
        environment=started.environment,
        guarded=guarded_in(evidence),
    )
