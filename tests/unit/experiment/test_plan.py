"""The planner, over steps that only take time."""

from contextlib import nullcontext, suppress
from random import Random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whydied.experiment.inquiry import Step
from whydied.experiment.plan import Planner, chance
from whydied.experiment.trials.lab import Paused
from whydied.model import InputError
from whydied.model.facts import Skipped
from whydied.model.knowledge import Knowledge
from whydied.search.comparison import Comparison, ErrorBudget


class Bench:
    """Each step is a topic, its worth, its estimated seconds, and the seconds that it really takes."""

    def __init__(self, budget, *steps, knows_the_rest=False):
        self.knows_the_rest = knows_the_rest
        self.now, self.budget, self.stopped, self.finished, self.worked = 0, budget, None, [], {}
        self.until_stopped, self.clock, self.known = nullcontext, lambda: self.now, Knowledge()
        offers = [
            Step(topic, lambda t=topic, r=real: self.work(t, r), worth, seconds)
            for topic, worth, seconds, real in steps
        ]
        Planner(
            SimpleNamespace(lab=self, known=self.known, target=SimpleNamespace(death=True)), [lambda _: offers]
        ).run()

    @property
    def seconds_left(self):
        return self.budget - self.now

    def work(self, topic, seconds):
        if seconds is None:
            raise InputError("It cannot be done.")
        while self.worked.get(topic, 0) < seconds:
            if self.now > self.pause_at or self.now >= self.budget:
                self.stopped = "spent" if self.now >= self.budget else None
                pause = Paused()
                pause.seconds_to_go = seconds - self.worked[topic] if self.knows_the_rest else None
                raise pause
            self.now, self.worked[topic] = self.now + 1, self.worked.get(topic, 0) + 1
        self.finished.append(topic)
        return []


def test_the_step_that_is_worth_most_for_its_time_goes_first():
    bench = Bench(1000, ("order", 1, 100, 1), ("memory", 0.5, 5, 1), ("upgrade", 0.9, 20, 1))

    assert bench.finished == ["memory", "upgrade", "order"]


def test_a_step_that_overruns_does_not_starve_the_others():
    bench = Bench(300, ("order", 1, 5, 10_000), ("upgrade", 0.5, 40, 40))

    assert bench.finished == ["upgrade"]


def test_a_paused_step_that_is_nearly_done_goes_on():
    steps = ("memory", 1, 10, 25), ("upgrade", 0.5, 10, 10)

    assert Bench(300, *steps, knows_the_rest=True).finished == ["memory", "upgrade"]
    assert Bench(300, *steps).finished == ["upgrade", "memory"]


def test_a_step_that_cannot_fit_is_told_and_not_begun():
    bench = Bench(60, ("order", 1, 600, 600), ("memory", 0.2, 5, 5))

    assert (bench.worked, bench.known.facts) == ({"memory": 5}, [Skipped(topic="order", seconds=600)])
    assert bench.stopped


def test_a_step_that_fails_costs_only_its_own_answer():
    bench = Bench(60, ("fork", 1, 1, None), ("memory", 0.2, 5, 5))

    assert (bench.finished, bench.known.facts) == (["memory"], [Skipped(topic="fork", error="It cannot be done.")])


@given(st.lists(st.tuples(st.floats(0.01, 3), st.integers(1, 50), st.integers(1, 200)), max_size=6))
def test_with_time_enough_every_step_is_finished_once(steps):
    bench = Bench(10**6, *((str(number), *step) for number, step in enumerate(steps)))

    assert sorted(bench.finished) == [str(number) for number in range(len(steps))]


@given(st.floats(0.01, 0.99), st.integers(0, 100), st.none() | st.floats(0.01, 1))
def test_each_miss_lowers_the_chance_of_a_hit(prior, misses, rate):
    assert 0 <= chance(prior, misses + 1, rate) <= chance(prior, misses, rate) <= prior


def test_a_paused_comparison_pays_for_its_chance_of_error_once():
    errors, oracle = ErrorBudget(0.95, 0.5), Mock(width=1, side_effect=Paused)
    for name in ("tie", "tie", "tie", "upgrade"):
        with suppress(Paused):
            Comparison("control", ["changed"], (1, 5)).run(oracle, Random(0), errors, name)

    assert errors.left == pytest.approx(0.05 / 4)
