"""Whether a trial ran as it was told to, and how its tests ended. This is decided beside it, from its whole run."""

from typing import NamedTuple

from whydied.model.death import Report
from whydied.model.journal import Outcome, Test
from whydied.model.run import Evidence, Interrupted
from whydied.model.trial import Excuse, TrialSpec
from whydied.model.wording import some
from whydied.probe.plan import without_group

_MOST_FAILING = 200


class Problem(NamedTuple):
    """Why a trial is evidence of nothing."""

    text: str
    lasting: bool = False
    """Another try would be no better."""


def problem(spec: TrialSpec, evidence: Evidence, report: Report) -> Problem | None:
    """Whether the command ran as it was told to, whatever the question."""
    assert report.run is not None
    wanted = spec.run.replay.tests
    ran = {test.id for journal in evidence.journals for test in journal.tests}
    missed = [test for test in wanted or () if test not in ran and without_group(test) not in ran]
    if evidence.last(Interrupted):
        return Problem("it was interrupted")
    if spec.victim and report.deaths and all(each.cause == "hang" and not each.test for each in report.deaths):
        return Problem("it made no progress outside any test, as on a busy machine")
    # A death can cut short a runner of several suites before it has come to the rest of the tests.
    is_cut_short = report.deaths and wanted and wanted[-1] in missed
    if not is_cut_short and (absent := evidence.absent_tests()):
        why = _why_uncollected(absent[0], evidence) or f"these tests no longer exist: {some(absent)}"
        return Problem(why, lasting=True)
    if wanted is not None:
        return _replay_problem(evidence, report, ran, missed)
    return None if report.deaths or spec.script else _start_problem(spec, report.run.status, ran)


def _why_uncollected(test: str, evidence: Evidence) -> str | None:
    for journal in evidence.journals:
        if message := journal.uncollected.get(file := test.partition("::")[0], "").strip():
            return f"{file} cannot be collected: {message.splitlines()[-1].removeprefix('E ').strip()}"
    return None


def _replay_problem(evidence: Evidence, report: Report, ran: set[str], missed: list[str]) -> Problem | None:
    """Whether the runner took the tests that it was given."""
    assert report.run is not None
    is_steered = any(journal.absent is not None for journal in evidence.journals)
    if ran and not is_steered:
        return Problem("its runner cannot be given an order, as pytest and unittest.TestSuite can")
    if report.deaths:
        return None
    if missed and (why := _why_uncollected(missed[0], evidence)):
        return Problem(why, lasting=True)
    if not is_steered:
        return Problem(f"the command exited {report.run.status} without reaching a test runner that we can steer")
    return Problem(f"the run stopped before {missed[0]}") if missed else None


def _start_problem(spec: TrialSpec, status: int | None, ran: set[str]) -> Problem | None:
    """Whether a whole command got as far as its tests."""
    is_unprobed = status == 1 and {"-I", "-E"} & set(spec.run.command)
    has_tested = any(not test.startswith("unittest.loader._FailedTest") for test in ran)
    if status and not has_tested and not is_unprobed:
        return Problem(f"the command exited {status} without running a test")
    return None


def outcome_of(test: str, evidence: Evidence) -> Outcome | None:
    return next((each.outcome for each in _executions(test, evidence) if each.outcome), None)


def untested(tests: tuple[str, ...], evidence: Evidence) -> dict[str, Excuse]:
    """Those that were not put to the test, each with what happened to it instead."""
    return {test: excuse for test in tests if (excuse := _excuse(_executions(test, evidence)))}


def failing(watched: tuple[str, ...], evidence: Evidence) -> dict[str, str]:
    """The tests that failed, with the start of each message. The watched come first, and their xfails count too."""
    tests, names = [test for journal in evidence.journals for test in journal.tests], set(map(without_group, watched))
    failed = [test for test in tests if test.outcome == "failed"]
    failed.sort(key=lambda test: without_group(test.id) not in names)
    found = {without_group(test.id): (test.failure or "").partition("\n")[0] for test in failed[:_MOST_FAILING]}
    expected = {without_group(test.id) for test in tests if test.outcome == "xfailed"}
    return dict.fromkeys(sorted(names & expected), "an expected failure") | found


def _excuse(executions: list[Test]) -> Excuse | None:
    if not executions:
        return "did not run"
    if all(each.outcome == "skipped" for each in executions):
        return "is skipped"
    if all(each.outcome in ("failed", "xfailed") and each.call is None for each in executions):
        return "does not get past its setup"
    return None


def _executions(test: str, evidence: Evidence) -> list[Test]:
    name = without_group(test)
    return [each for journal in evidence.journals for each in journal.tests if without_group(each.id) == name]
