"""The experiments that a user can start. Each has a command and a function of the Python API by its name."""

import os
import re
from collections.abc import Callable
from datetime import date
from pathlib import Path

from whydied.diagnose.run import diagnose
from whydied.experiment import investigation
from whydied.experiment.commits.question import find_commit
from whydied.experiment.commits.repository import Repository
from whydied.experiment.deps.environments import NO_DOWNLOADS
from whydied.experiment.first_death import nothing_died
from whydied.experiment.inquiry import Answer, Good, Inquiry
from whydied.experiment.questions import amplify, any_death, deps, env, fix, good_run, rate, tests, upgrade
from whydied.experiment.session import Session
from whydied.experiment.shrink import shrinking
from whydied.experiment.shrink.script_file import ScriptFile
from whydied.experiment.shrink.trials import Trials
from whydied.experiment.steps import TO_A_REPRODUCER
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.finding import Question
from whydied.model.side import Side
from whydied.model.trial import Findings
from whydied.store.masking import Masker
from whydied.store.run import load_run
from whydied.store.sides import load_side
from whydied.store.store import Store


def repro(session: Session, trials: int | None, amplified: bool) -> Findings:
    def ask(inquiry: Inquiry) -> Answer:
        if amplified:  # the report stays about the death that was asked about
            return Answer(finding=amplify.find_amplifier(inquiry).finding)
        return Answer(finding=rate.find_rate(inquiry.lab, inquiry.target, trials))

    return session.conduct("repro", (trials, amplified), session.target(), _only(ask))


def bisect_tests(session: Session) -> Findings:
    return session.conduct("bisect tests", None, session.target(), _once_it_dies("tests", tests.find_tests))


def bisect_env(session: Session, good: str | None) -> Findings:
    session.consent_to_side(good)
    before = load_run(session.store.find(good)) if good else None
    if before is not None and diagnose(before).deaths:
        raise InputError(f"Something died in {good} too, so it is not a good run.")
    ask = _once_it_dies("env", lambda inquiry: env.find_setting(inquiry, before))
    return session.conduct("bisect env", before and before.started.time, session.target(), ask)


def bisect_deps(session: Session, good: str, bad: str | None) -> Findings:
    _require_downloads(session)
    session.consent_to_side(good)
    session.consent_to_side(bad)
    before, after = _good_side(good, session.store), load_side(bad, session.store) if bad else None
    ask = _only(lambda inquiry: deps.find_release(inquiry, before, after))
    return session.conduct("bisect deps", (before, after), session.target(), ask)


def bisect_newer(session: Session) -> Findings:
    _require_downloads(session)
    return session.conduct(
        "bisect deps --newer", None, session.target(), _once_it_dies("upgrade", upgrade.find_upgrade)
    )


def bisect_commits(session: Session, good: str | None, bad: str | None, build: str | None) -> Findings:
    target = session.target()
    repository = Repository(target.directory)
    good = good or good_run.last_good_commit(target, session.store)
    if good is None:
        raise InputError("No stored run of this command passed at another commit. Give one with --good.")
    recorded = target.evidence.started.commit if target.evidence else None
    line = repository.line(repository.commit(good), repository.commit(bad or recorded or "HEAD"))
    ask = _only(lambda inquiry: find_commit(inquiry, repository, line, build))
    return session.conduct("bisect commits", (line[0], line[-1], build), target, ask)


def shrink(session: Session, output: Path, *, sandbox: bool = True, record_text: bool = False) -> Findings:
    file, target = ScriptFile(output), session.target()
    if sandbox:
        shrinking.require_sandbox(target.directory)

    def ask(inquiry: Inquiry) -> Findings:
        narrowed = investigation.investigate(inquiry, TO_A_REPRODUCER)
        if inquiry.reproducer is None or inquiry.lab.stopped:
            return Findings(findings=narrowed.findings)
        return Findings(findings=(shrinking.shrink(Trials(inquiry), file, sandbox=sandbox, record_text=record_text),))

    return session.conduct("shrink", str(output), target, ask, output)


def verify(session: Session, before: Target, after: Target, line: str, rarer: float | None) -> Findings:
    """`line` is `after` as the user spelt it."""
    shown = Masker.of().shell_line(line)

    def ask(inquiry: Inquiry) -> Answer:
        return Answer(finding=fix.verify(inquiry.lab, before.trial(), after.trial(), shown, rarer=rarer or fix.RARER))

    return session.conduct("verify", after.trial(), before, _only(ask))


def investigate(session: Session, good: str | None) -> Findings:
    session.consent_to_side(good)
    target, before = session.target(), _good(good, session.store) if good else None

    def ask(inquiry: Inquiry) -> Findings:
        inquiry.good = before
        return investigation.investigate(inquiry)

    return session.conduct("investigate", before and before.side, target, ask)


def _require_downloads(session: Session) -> None:
    if not session.downloads:
        raise InputError(f"Nothing was tried. {NO_DOWNLOADS}")


def _only(question: Callable[[Inquiry], Answer]) -> Callable[[Inquiry], Findings]:
    def ask(inquiry: Inquiry) -> Findings:
        inquiry.add(question(inquiry))
        return Findings(findings=inquiry.findings)

    return ask


def _once_it_dies(name: Question, question: Callable[[Inquiry], Answer]) -> Callable[[Inquiry], Findings]:
    def ask(inquiry: Inquiry) -> Answer:
        inquiry.add(any_death.ask(inquiry))
        return question(inquiry) if inquiry.target.death else Answer(finding=nothing_died(inquiry.lab, name))

    return _only(ask)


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
