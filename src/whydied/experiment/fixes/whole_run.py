"""A fix is proved on the reproducer. The whole command then runs once with it, to see what else it breaks."""

from collections.abc import Iterator
from functools import partial

from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import death_in
from whydied.experiment.workload import whole
from whydied.model.facts import Change, WholeRun
from whydied.probe.plan import without_group


def steps(inquiry: Inquiry) -> Iterator[Step]:
    if remedy := inquiry.known.remedy:
        seconds = inquiry.seconds(inquiry.spec(whole(inquiry.target)))
        says = "Running the whole command with that change, to see what else it breaks."
        detail = remedy.change.kind, remedy.change.culprits
        yield Step("whole-run", partial(_run, inquiry, remedy.change), 0.01, seconds, says, detail)


def _run(inquiry: Inquiry, change: Change) -> Iterator[WholeRun]:
    lab, evidence, spec = inquiry.lab, inquiry.target.evidence, inquiry.spec(whole(inquiry.target))
    try:
        trial = lab.look(change.apply(spec))
    except Invalid as invalid:
        yield WholeRun(change=change, flaw=invalid.flaw)
        return
    tests = [test for journal in (evidence.journals if evidence else ()) for test in journal.tests]
    passed = {without_group(test.id) for test in tests if test.outcome == "passed"}
    failed = {without_group(test.id) for test in tests if test.outcome == "failed"}
    failed.update(test for earlier in lab.trials_of(spec) for test in earlier.failing)
    yield WholeRun(
        change=change,
        tests=trial.tests,
        death=death_in(trial, inquiry.death) or next(iter(trial.deaths), None),
        is_same_bug=death_in(trial, inquiry.death) is not None,
        broken=tuple(test for test in trial.failing if test in passed and test not in failed),
        failing=trial.failed,
    )
