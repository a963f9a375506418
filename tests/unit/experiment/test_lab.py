"""The lab runs no trial twice for one purpose, none that cannot fit, and ends one that stalls."""

from concurrent.futures import Future
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from whydied.experiment.target import PATIENCE, Target
from whydied.experiment.trials.lab import Budget, Cursor, Lab, Stopped, design_of
from whydied.model.death import Death
from whydied.model.spec import RunSpec
from whydied.model.trial import Trial, TrialSpec
from whydied.search.comparison import ErrorBudget

SPEC = TrialSpec(run=RunSpec(command=("pytest",), hang_timeout=PATIENCE), directory="/here", seconds=2)


class Scripted:
    """Each trial ends in the next way: a crash, our time limit, the suite's own, a failed test, or no death."""

    width = 1

    def __init__(self, *endings, seconds=None):
        self._endings, self.limits = iter(endings), []
        log = SimpleNamespace(seed=0, others=[], resumed=[], add=lambda *_: None)
        self.lab = Lab(self, self, log, Mock(), Budget(seconds), ErrorBudget())

    def submit(self, spec):
        ending, future = next(self._endings), Future()
        self.limits.append(spec.run.hang_timeout)
        death = Death(cause="memory-fault" if ending == "crash" else "hang")
        deaths, failing = {"survival": ((), {}), "failure": ((), {"test": "OSError"})}.get(ending, ((death,), {}))
        seconds = spec.run.hang_timeout + 1 if ending == "stall" else 2.0
        future.set_result(Trial(seconds=seconds, deaths=deaths, failing=failing))
        return future


def run(*endings, trials, spec=SPEC):
    """The time that each trial was given, and the causes in those that counted."""
    executor = Scripted(*endings)
    results = executor.lab.run([spec] * trials)
    return executor.limits, [death.cause for trial in results for death in trial.deaths]


def test_a_trial_that_stalls_is_ended_early_and_gets_one_more_chance():
    assert run("stall", "survival", trials=1) == ([20, 200], [])
    assert run("stall", "stall", trials=1) == ([20, 200], ["hang"])


@pytest.mark.parametrize(
    ("endings", "width"),
    [(("crash", "failure", "crash"), 1), (("crash", "failure", "failure"), 2), (("crash", "survival"), 2)],
)
def test_a_failure_beside_another_trial_counts_only_if_it_also_comes_alone(monkeypatch, endings, width):
    monkeypatch.setattr("whydied.experiment.trials.lab.default_jobs", lambda _: 2)
    executor = Scripted(*endings)
    executor.lab.choose_width(Target(SPEC))
    last = executor.lab.run([SPEC] * 2)[1]

    assert (bool(last.failing), len(executor.limits)) == (endings[-1] == "failure", len(endings))
    assert executor.lab.width == width


@pytest.mark.parametrize(("cause", "limits"), [("hang", [20, 6]), ("memory-fault", [20, 200])])
def test_a_trial_is_waited_for_less_once_its_like_has_hung_as_the_bug_does(cause, limits):
    executor = Scripted("survival", "stall", "stall")
    executor.lab.reference = Death(cause=cause)
    executor.lab.run([SPEC] * (3 if cause == "hang" else 2))

    assert executor.limits[1:] == limits


def test_the_suites_own_timeout_counts():
    assert run("pytest-timeout", trials=1) == ([20], ["hang"])


def test_the_users_limit_stands():
    assert run("stall", trials=1, spec=replace(SPEC, run=replace(SPEC.run, hang_timeout=90))) == ([90], ["hang"])


def test_no_trial_is_started_that_cannot_fit():
    executor = Scripted(seconds=60)
    with pytest.raises(Stopped):
        executor.lab.run([replace(SPEC, seconds=120)])

    assert executor.limits == []


def test_a_purpose_reads_its_own_trials_back_and_counts_no_others():
    executor = Scripted("crash", "survival")
    first = executor.lab.run([SPEC], Cursor("one"))

    assert executor.lab.run([SPEC], Cursor("one")) == first
    assert executor.lab.look(SPEC) == first[0]
    assert executor.lab.run([SPEC], Cursor("another")) != first
    assert executor.lab.spent == 2


def test_a_trial_is_the_same_in_another_checkout():
    def at(directory):
        return replace(SPEC, directory=directory, run=replace(SPEC.run, command=("pytest", f"{directory}/tests")))

    assert design_of(at("/here")) == design_of(at("/ci/work")) != design_of(SPEC)
