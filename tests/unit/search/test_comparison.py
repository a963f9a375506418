"""The test behind every causal claim: it is valid whatever the rates do, and cheap for a death that always comes."""

from itertools import count, product
from math import comb
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whydied.search.comparison import Comparison, ErrorBudget, Round, accusation, payoff

widths = pytest.mark.parametrize("width", [1, 4])
rates = st.floats(0, 1)


class Arms:
    """`before` and `after` give the chance of a death at each moment."""

    def __init__(self, before, after, seed=0, width=1):
        self.chances, self.rng, self.width = {"before": before, "after": after}, Random(f"arms {seed}"), width
        self.clock, self.trials = count(), 0

    def __call__(self, designs):
        self.trials += len(designs)
        now = next(self.clock)
        return [
            self.rng.random() < (each(now) if callable(each := self.chances[design]) else each) for design in designs
        ]


def compare(before, after, seed=0, seen=(0, 0), errors=None, width=1, **options):
    arms, comparison = Arms(before, after, seed, width), Comparison("before", ["after"], seen, **options)
    return comparison.run(arms, Random(seed), errors or ErrorBudget(share=1)), comparison, arms


@given(
    st.floats(0.01, 0.99), rates, rates, st.integers(1, 6), st.sampled_from([1, 2, 10]), st.sampled_from([0, 0.02, 0.3])
)
def test_no_bet_can_expect_to_gain_where_the_claim_is_false(expected, control, more, changes, rarer, leakage):
    changed = control / rarer + more * (1 - control / rarer)
    gain = sum(
        (control if died else 1 - control)
        * comb(changes, deaths)
        * changed**deaths
        * (1 - changed) ** (changes - deaths)
        * payoff(Round(expected, died, changes, deaths), rarer, leakage)
        for died, deaths in product([False, True], range(changes + 1))
    )
    assert gain <= 1 + 1e-9


def test_a_death_that_always_comes_takes_six_trials():
    verdict, comparison, arms = compare(1, 0, seen=(3, 3), errors=ErrorBudget(share=0.5))

    assert (verdict, arms.trials) == ("shown", 6)
    assert comparison.p_value <= 0.025


@widths
def test_a_real_cure_is_shown_and_no_cure_rarely_is(width):
    assert compare(0.3, 0, width=width)[0] == "shown"
    assert sum(compare(0.3, 0.3, seed, width=width)[0] == "shown" for seed in range(1000)) <= 50


def test_a_control_that_stops_dying_shows_nothing():
    def fading(now):
        return now < 1

    assert {compare(fading, fading, seed, seen=(6, 6))[0] for seed in range(50)} <= {"quiet", "refuted"}


@pytest.mark.parametrize("rate", [1, 0.3])
def test_a_death_that_only_became_rarer_rarely_passes(rate):
    assert sum(compare(rate, rate / 10, seed, rarer=10)[0] == "shown" for seed in range(1000)) <= 50


def test_the_factor_that_was_asked_for_is_shown():
    assert compare(0.3, 0, rarer=10)[1].times_rarer == 10


def test_many_candidates_share_one_chance_of_error():
    def ever_shown(seed):
        errors, arms = ErrorBudget(share=0.5), Arms(0.3, 0.3, seed)
        return any(accusation("before", ["after"], 0.3).run(arms, Random(seed), errors) == "shown" for _ in range(10))

    assert sum(map(ever_shown, range(200))) <= 10


def test_a_claim_that_is_shown_leaves_the_budget_as_it_was():
    errors = ErrorBudget(share=0.5)
    compare(1, 0, errors=errors)
    assert errors.left == pytest.approx(0.05)
    compare(1, 1, errors=errors)
    assert errors.left == pytest.approx(0.025)
