"""Which earlier tests does the death need?"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from whydied.experiment.commands import pasteable, plain_trial
from whydied.experiment.lab import Invalid, Lab, Oracle
from whydied.experiment.rate import measure
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.finding import Culprit, Finding, Tally
from whydied.model.trial import TrialSpec
from whydied.model.wording import count
from whydied.search.subset import SubsetAnswer, SubsetSearch

Design = tuple[int, ...]
_MOST_CONTRIBUTORS = 10


class Order(NamedTuple):
    finding: Finding
    reproducer: TrialSpec | None
    """The cheapest trial that is known to die."""


def find_tests(lab: Lab, target: Target) -> Order:
    if target.journal is None:
        raise InputError(
            "No test order was recorded for that death, so there is nothing to bisect. The probe follows pytest "
            "and unittest on CPython 3.8 or newer, unless Python runs with -I or -E."
        )
    history, spent = target.history, lab.spent

    def tests(design: Sequence[int]) -> tuple[str, ...]:
        return (*(history[index] for index in design), *target.victim)

    lab.say(f"Searching the {count(len(history), 'test')} that ran before the death." if history else "Replaying it.")
    oracle: Oracle[Design] = Oracle(lab, target.death, lambda design: target.trial(tests(design)))
    search = SubsetSearch(len(history), oracle, lab.random, lab.confidence, hints=_hints(target))
    with lab.until_stopped():
        lab.believe = lambda: search.answer
        search.run()
    answer = search.answer
    needed = {"alone": (), "found": answer.culprits}.get(answer.verdict, answer.dying)
    culprits = [history[index] for index in answer.culprits] if answer.verdict == "found" else []
    if answer.verdict == "cumulative":
        culprits = [history[index] for index in _hints(target, measured=True)][:_MOST_CONTRIBUTORS]
    spec, tally, notes = None, oracle.tally(""), oracle.notes()
    if any(died for _, died in oracle.log):
        spec, tally = _reproducer(lab, target, tests(needed), oracle, needed, notes)
    finding = Finding(
        question="tests",
        verdict=answer.verdict,
        summary=_summary(answer, target, tally),
        culprits=tuple(map(Culprit, dict.fromkeys(culprits))),
        trials=tally.trials,
        deaths=tally.deaths,
        rate=tally.rate,
        command=pasteable(spec, target, lab.notebook.path.with_suffix(".tests.txt")) if spec else None,
        confidence=lab.confidence,
        spent=lab.spent - spent,
        notes=tuple(notes),
    )
    return Order(finding, spec and target.trial(tests(needed)))


def _hints(target: Target, *, measured: bool = False) -> list[int]:
    """Suspects first. With `measured`, only tests whose leak is known to bear on this death."""
    assert target.death is not None and target.report is not None
    position = {test: index for index, test in enumerate(target.history)}
    names = [suspect.test for suspect in target.death.suspects]
    names += [] if measured else [leak.test for leak in target.report.leaks if leak.test]
    return [position[name] for name in dict.fromkeys(names) if name in position]


def _reproducer(
    lab: Lab, target: Target, tests: tuple[str, ...], oracle: Oracle[Design], needed: Design, notes: list[str]
) -> tuple[TrialSpec, Tally]:
    """The shortest command that dies, with a rate from trials of that very command."""
    seen = oracle.tally("", lambda design: set(needed) <= set(design))
    trials = min(15, max(4, math.ceil(3 * seen.trials / max(seen.deaths, 1))))
    replay = target.trial(tests)
    for spec in filter(None, [plain_trial(target, tests), replay]):
        if lab.stopped:
            break
        lab.say("Measuring the rate of the reproducer.")
        with suppress(Invalid):  # the runner does not take these ids as arguments
            tally = measure(lab, target, spec, trials).tally("")
            if tally.deaths:
                return spec, tally
            if spec is not replay and tally.trials == trials:
                notes.append(
                    f"{pasteable(spec, target)} did not die in {count(trials, 'trial')}. The replays also import "
                    "the other test files, so the import of one of those may be part of the cause."
                )
    return replay, oracle.tally("", lambda design: design == needed)


def _summary(answer: SubsetAnswer, target: Target, tally: Tally) -> str:
    victim = target.victim[0] if target.victim else "The process"
    if answer.verdict == "alone":
        return f"{victim} dies with no test before it." if target.victim else "It dies even when no test is run."
    if answer.verdict == "found":
        which = "this test has" if len(answer.culprits) == 1 else "both of these tests have"
        return f"{victim} dies only when {which} run{' before it' if target.victim else ''}."
    if answer.verdict == "cumulative":
        return f"No single test is to blame: it takes three or more. {len(answer.dying)} are enough to cause it."
    if answer.verdict == "not-reproduced":
        needs = "the other workers" if target.journal and target.journal.worker else "the whole command"
        return (
            f"It did not die again in {count(tally.trials, 'trial')} of its tests in one process. "
            f'It may be rarer than that, or need {needs}: try "whydied repro".'
        )
    return f"No test can be named yet: {answer.belief}."
