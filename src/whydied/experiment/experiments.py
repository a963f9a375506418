"""The experiments that a user can start. Each has a command and a function of the Python API by its name."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.next_steps import step
from whydied.diagnose.run import diagnose
from whydied.experiment import good_run, investigation
from whydied.experiment import verify as verification
from whydied.experiment.candidates import candidates
from whydied.experiment.commits.question import find_commit
from whydied.experiment.commits.repository import Repository
from whydied.experiment.deps.environments import NO_DOWNLOADS
from whydied.experiment.deps.pythons import python_at
from whydied.experiment.fixes import interpreters, releases, settings
from whydied.experiment.fixes.changed_packages import find_release
from whydied.experiment.hypotheses import holders
from whydied.experiment.inquiry import Good, Inquiry
from whydied.experiment.plan import Planner, Source
from whydied.experiment.reproduce import amplify, first_death, nearby, order, rate
from whydied.experiment.session import Session
from whydied.experiment.settings import usual_suspects
from whydied.experiment.shrink import shrinking
from whydied.experiment.shrink.script_file import ScriptFile
from whydied.experiment.shrink.trials import Trials, is_small_enough
from whydied.experiment.since import since
from whydied.experiment.target import Target
from whydied.experiment.workload import whole
from whydied.model import InputError
from whydied.model.facts import Compared, Compiled, Count, Fact, Note, Order, Reported, Reproducer, Since, Skipped
from whydied.model.finding import Finding, Question
from whydied.model.knowledge import Knowledge
from whydied.model.options import rerun
from whydied.model.shell import join, runnable
from whydied.model.side import Side
from whydied.model.trial import Findings, Workload
from whydied.report.facts.conclusion import conclude, ruled_out, still_open
from whydied.report.facts.findings import FindingWriter
from whydied.report.facts.notes import describe_since
from whydied.store.masking import Masker
from whydied.store.run import load_run
from whydied.store.sides import load_side
from whydied.store.store import Store

_LONG_HISTORY = 4
"""Earlier tests that take this many times as long as the victim alone are tried nearest first."""
_LEAST_POOLED = 20
SHARE_IN_AN_INVESTIGATION = 0.5


def repro(session: Session, trials: int | None, amplified: bool) -> Findings:
    def ask(inquiry: Inquiry) -> list[Fact]:
        if amplified:
            return [amplify.find_amplifier(inquiry)[0]]
        pooled = inquiry.lab.trials_of(inquiry.spec(whole(inquiry.target)), "rate") if session.pool.series else ()
        return [rate.find_rate(inquiry, trials or (max(len(pooled), _LEAST_POOLED) if pooled else None))]

    return session.conduct("repro", amplified, session.target(), _answering("rate", ask))


def bisect_tests(session: Session) -> Findings:
    def ask(inquiry: Inquiry) -> Iterable[Fact]:
        if not first_death.catch(inquiry):
            return []
        target = inquiry.target
        if target.journal is None:
            raise InputError(
                "No test order was recorded for that death, so there is nothing to bisect. The probe follows pytest "
                "and unittest on CPython 3.8 or newer, unless Python runs with -I or -E."
            )
        workload = Workload(tests=(*target.history, *target.victim))
        if inquiry.spec(workload).seconds > _LONG_HISTORY * inquiry.spec(Workload(tests=target.victim)).seconds:
            best = _reproducer(inquiry, [nearby.steps])
            workload = best.workload if best and best.workload.tests is not None else workload
        return [] if inquiry.known.latest(Order) else order.find_tests(inquiry, workload, inquiry.death)

    return session.conduct("bisect tests", None, session.target(), _answering("tests", ask), recreates=True)


def bisect_env(session: Session, good: str | None) -> Findings:
    session.consent_to_side(good)
    before = load_run(session.store.find(good)) if good else None
    if before is not None and diagnose(before).deaths:
        raise InputError(f"Something died in {good} too, so it is not a good run.")

    def ask(inquiry: Inquiry) -> Iterable[Fact]:
        if not (first_death.catch(inquiry) and (best := _reproducer(inquiry, [nearby.steps]))):
            return []
        if before:
            return settings.among_differences(inquiry, best, before)
        return settings.among_suspects(inquiry, best, usual_suspects(inquiry.target, inquiry.spec_of(best)))

    topic = before and before.started.time
    return session.conduct("bisect env", topic, session.target(), _answering("env", ask), recreates=True)


def bisect_deps(session: Session, good: str, bad: str | None) -> Findings:
    _require_downloads(session)
    session.consent_to_side(good)
    session.consent_to_side(bad)
    before, after = _good_side(good, session.store), load_side(bad, session.store) if bad else None

    def ask(inquiry: Inquiry) -> list[Fact]:
        search = find_release(inquiry, before, after)
        inquiry.target = search.target
        return [fact] if (fact := search.fact()) else []

    return session.conduct("bisect deps", (before, after), session.target(), _answering("deps", ask))


def bisect_newer(session: Session) -> Findings:
    def ask(inquiry: Inquiry) -> list[Fact]:
        if first_death.catch(inquiry) and _reproducer(inquiry, [nearby.steps]):
            Planner(inquiry, [lambda each: (s for s in releases.steps(each) if s.topic == "upgrade")]).run()
            _raise_errors(inquiry, "upgrade")
        return []

    _require_downloads(session)
    return session.conduct("bisect deps --newer", None, session.target(), _answering("upgrade", ask), recreates=True)


def bisect_python(session: Session, paths: Sequence[str]) -> Findings:
    given = [python_at(path) for path in paths]

    def ask(inquiry: Inquiry) -> Iterable[Fact]:
        if not (first_death.catch(inquiry) and (best := _reproducer(inquiry, [nearby.steps]))):
            return []
        return interpreters.among(inquiry, best, given)

    return session.conduct("bisect python", tuple(paths), session.target(), _answering("python", ask), recreates=True)


def bisect_commits(session: Session, good: str | None, bad: str | None, build: str | None) -> Findings:
    target = session.target()
    repository = Repository(target.directory)
    good = good or good_run.last_good_commit(target, session.store)
    if good is None:
        raise InputError("No stored run of this command passed at another commit. Give one with --good.")
    recorded = target.evidence.started.commit if target.evidence else None
    line = repository.line(repository.commit(good), repository.commit(bad or recorded or "HEAD"))
    ask = _answering("commits", lambda inquiry: find_commit(inquiry, repository, line, build))
    return session.conduct("bisect commits", (line[0], line[-1], build), target, ask)


def shrink(session: Session, output: Path, *, sandbox: bool = True, record_text: bool = False) -> Findings:
    file, target = ScriptFile(output), session.target()
    if sandbox:
        shrinking.require_sandbox(target.directory)

    def ask(inquiry: Inquiry) -> list[Fact]:
        if investigation.find_a_death(inquiry):
            investigation.find_a_reproducer(inquiry, lambda: is_small_enough(inquiry))
            _raise_errors(inquiry, "reproducer")
        if inquiry.known.reproducer is None:
            return []
        return _reported(shrinking.shrink(Trials(inquiry), file, sandbox=sandbox, record_text=record_text))

    return session.conduct("shrink", str(output), target, _answering("shrink", ask), output, recreates=True)


def verify(session: Session, before: Target, after: Target, line: str, rarer: float | None) -> Findings:
    """`line` is `after` as the user spelt it."""

    def ask(inquiry: Inquiry) -> Findings:
        fact = verification.verify(inquiry, after, rarer or verification.RARER, session.investigation_of(before))
        (finding,) = FindingWriter(Knowledge([fact]), None, session.confidence).all()
        return Findings(findings=(replace(finding, command=Masker.of().shell_line(line)),))

    return session.conduct("verify", (after.trial(), rarer), before, ask, share=1)


def verify_run(session: Session, rarer: float | None) -> Findings:
    def ask(inquiry: Inquiry) -> list[Fact]:
        fact, target = verification.verify_run(inquiry, rarer or verification.RARER), inquiry.target
        is_unlike = target.is_from_another_system or (target.foreign and since(target))
        if fact.verdict == "fixed" and is_unlike and not fact.before.deaths:
            doubt = Note("warning", ("It was never seen to die on this machine, which is unlike the bundle's.",))
            fact = dataclasses.replace(fact, verdict="inconclusive", notes=(*fact.notes, doubt))
        return [fact]

    return session.conduct("verify run", rarer, session.target(), _answering("fix", ask))


def verify_counts(before: tuple[int, int], after: tuple[int, int], confidence: float, rarer: float | None) -> Findings:
    fact = verification.verify_counts(Count(*before), Count(*after), confidence, rarer or verification.RARER_BY_COUNTS)
    return Findings(findings=FindingWriter(Knowledge([fact]), None, confidence).all())


def investigate(session: Session, good: str | None) -> Findings:
    session.consent_to_side(good)
    target, before = session.target(or_leak=True), _good(good, session.store) if good else None

    def ask(inquiry: Inquiry) -> Findings:
        if target.is_leak:
            return _leak(inquiry)
        if changed := since(inquiry.target):
            inquiry.known.facts.append(changed)
            if not target.foreign:  # a bundle's differences have been told
                inquiry.lab.say(describe_since(changed))
        inquiry.good = before or inquiry.good
        investigation.investigate(inquiry)
        if not (inquiry.known.reproducer or inquiry.known.explanation):
            _raise_errors(inquiry, "reproducer")
        return result_of(inquiry, session.output)

    topic = before and before.side
    return session.conduct("investigate", topic, target, ask, share=SHARE_IN_AN_INVESTIGATION, recreates=True)


def _leak(inquiry: Inquiry) -> Findings:
    Planner(inquiry, [holders.steps]).run()
    known, death = inquiry.known, inquiry.death
    conclusion = conclude(known, death, inquiry.target.directory, ()) if known.hoard else None
    findings = FindingWriter(known, death, inquiry.lab.confidence).all()
    if not findings:
        _raise_errors(inquiry, "holders")
    reasons = still_open(known) or (() if findings else ("Its growth cannot be measured on this system.",))
    return Findings(findings=findings, conclusion=conclusion, open=reasons)


def result_of(inquiry: Inquiry, bundle: Path | None = None) -> Findings:
    """The findings and the conclusion of an investigation. `bundle` is one that will hold its trials."""
    lab, known, target = inquiry.lab, inquiry.known, inquiry.target
    writer = FindingWriter(known, target.death, lab.confidence)
    if target.death is None:
        return Findings(
            findings=writer.all() or (writer.nothing_died("rate", lab.spent, is_stopped=bool(lab.stopped)),)
        )
    if best := known.reproducer:
        known.facts.append(dataclasses.replace(best, count=inquiry.count(best)))
    conclusion = conclude(known, target.death, target.directory, target.history)
    return Findings(
        findings=writer.all(),
        conclusion=replace(conclusion, reproducer=best and best.command, next=tuple(_next(inquiry, bundle))),
        ruled_out=ruled_out(known, target.death),
        open=(*still_open(known), *_meanwhile(inquiry)),
    )


def _next(inquiry: Inquiry, bundle: Path | None) -> Iterable[str]:
    run, found = str(bundle) if bundle else inquiry.target.name, inquiry.known.explanation
    missing = sum(each.seconds for each in inquiry.known.all(Skipped))
    if run and inquiry.known.latest(Since) and not (inquiry.known.reproducer or inquiry.target.foreign):
        yield step(["whydied", "verify", run], "see whether those changes have fixed it")
    elif run and inquiry.lab.stopped:
        budget = f"{max(math.ceil(2 * missing / 60), 30)}m"
        yield step(["whydied", "investigate", "--budget", budget, run], "go on, with more time")
    elif run:
        if good_run.last_good_commit(inquiry.target, inquiry.store, if_all_else_is_equal=True):
            yield step(["whydied", "bisect", "commits", run], "only the code has changed since it passed")
        if inquiry.known.reproducer and not (found and found.kind in ("killed", "exhaustion")):
            yield step(["whydied", "shrink", run, "--output", "repro.py"], "a script for the bug report")


def _meanwhile(inquiry: Inquiry) -> Iterable[str]:
    """Only a test can be got past, and only in a suite that has not just refused to be kept alive."""
    target, known = inquiry.target, inquiry.known
    is_open = known.reproducer and not known.curing_releases and not known.latest(Compiled)
    if not inquiry.downloads and is_open and candidates(target, known) and not releases.is_in_own_code(inquiry):
        yield f"Skipped other releases. {NO_DOWNLOADS}"
    is_refused = any(each.change.kind == "isolation" and each.verdict == "invalid" for each in known.all(Compared))
    run = target.report.run if target.report else None
    if run and target.victim and target.journal and not (known.remedy or is_refused or target.spec.survival.keep_going):
        line = runnable(join(rerun(replace(target.spec, command=run.command), "--keep-going")))
        yield f"No workaround is verified. For a complete result meanwhile: {line}"


def _answering(question: Question, ask: Callable[[Inquiry], Iterable[Fact]]) -> Callable[[Inquiry], Findings]:
    """For an experiment that has one question."""

    def answer(inquiry: Inquiry) -> Findings:
        lab, known = inquiry.lab, inquiry.known
        for fact in ask(inquiry):
            known.facts.append(fact)
        writer = FindingWriter(known, inquiry.target.death, lab.confidence)
        if findings := tuple(each for each in writer.all() if each.question == question):
            return Findings(findings=findings)
        if question in ("upgrade", "python") and known.reproducer and not lab.stopped:
            return Findings(findings=(writer.no_package() if question == "upgrade" else writer.no_python(),))
        return Findings(findings=(writer.nothing_died(question, lab.spent, is_stopped=bool(lab.stopped)),))

    return answer


def _reproducer(inquiry: Inquiry, sources: list[Source]) -> Reproducer | None:
    Planner(inquiry, sources, until=lambda: inquiry.known.reproducer).run()
    _raise_errors(inquiry, "reproducer")
    return inquiry.known.reproducer


def _raise_errors(inquiry: Inquiry, topic: str) -> None:
    """An investigation goes on without a step that fails, but not if it is the one that was asked for."""
    for each in inquiry.known.all(Skipped):
        if each.topic == topic and each.error and not (topic == "reproducer" and inquiry.known.reproducer):
            raise InputError(each.error)


def _reported(finding: Finding | None) -> list[Fact]:
    return [Reported(finding=finding)] if finding else []


def _require_downloads(session: Session) -> None:
    if not session.downloads:
        raise InputError(f"Nothing was tried. {NO_DOWNLOADS}")


def _good_side(name: str, store: Store) -> Side | date:
    if re.fullmatch(r"\d{4}-\d\d?-\d\d?", name) and not os.path.exists(name):
        try:
            return date(*map(int, name.split("-")))
        except ValueError as error:
            raise InputError(f"{name} is not a date: {error}.") from None
    return load_side(name, store)


def _good(name: str, store: Store) -> Good:
    side = _good_side(name, store)
    try:
        return Good(side, load_run(store.find(name)))
    except InputError:
        return Good(side)
