"""The searches against simulated causes. benchmarks/search.py measures their costs and error rates closely."""

from random import Random

import pytest

from whydied.search.comparison import Comparison, ErrorBudget
from whydied.search.releases import ReleaseSearch
from whydied.search.subset import SubsetSearch

widths = pytest.mark.parametrize("width", [1, 4])


class OutOfTrials(Exception):
    pass


class Simulator:
    """An oracle whose trials die by lot, until its budget ends."""

    def __init__(self, chance, seed=0, width=1, budget=5000):
        self.chance, self.rng, self.width, self.budget = chance, Random(f"oracle {seed}"), width, budget
        self.tried = []

    def __call__(self, designs):
        assert 0 < len(designs) <= self.width
        if len(self.tried) + len(designs) > self.budget:
            raise OutOfTrials
        self.tried += designs
        return [self.rng.random() < self.chance(design) for design in designs]


def needs(*culprits, rate=1.0, background=0.0):
    return lambda design: rate if set(culprits) <= set(design) else background


def leak(rate=1.0):
    return lambda design: rate * (sum(item % 2 == 0 for item in design) >= 20)


def subset(size, chance, seed=0, hints=(), **options):
    return SubsetSearch(size, Simulator(chance, seed, **options), Random(seed), ErrorBudget(), hints).run()


def release(chance, seed=0, usable=lambda _: True, **options):
    return ReleaseSearch(32, Simulator(chance, seed, **options), usable, Random(seed), ErrorBudget()).run()


@widths
@pytest.mark.parametrize(
    ("chance", "verdict", "culprits"),
    [
        pytest.param(needs(41, rate=0.3), "found", (41,), id="polluter"),
        pytest.param(needs(7, 50, rate=0.3), "found", (7, 50), id="pair"),
        pytest.param(leak(0.3), "cumulative", (), id="leak"),
        pytest.param(needs(rate=0.5), "alone", (), id="alone"),
        pytest.param(needs(rate=0), "not-reproduced", (), id="never"),
    ],
)
def test_flaky_death_is_explained(chance, verdict, culprits, width):
    for seed in range(3):
        answer = subset(64, chance, seed, width=width)
        assert (answer.verdict, answer.culprits) == (verdict, culprits)


@pytest.mark.parametrize(
    ("size", "culprits"),
    [(1, (0,)), (2, (0, 1)), (200, (0,)), (200, (199,)), (64, (0, 1)), (64, (0, 63)), (64, (62, 63)), (20_000, (777,))],
)
def test_sure_death_is_cheap_wherever_its_culprits_are(size, culprits):
    answer = subset(size, needs(*culprits), budget=52)
    assert answer.culprits == answer.dying == culprits


def test_a_search_that_is_stopped_as_it_confirms_has_a_suspect_and_no_culprit():
    whole = Simulator(needs(5))
    SubsetSearch(8, whole, Random(0), ErrorBudget()).run()
    search = SubsetSearch(8, Simulator(needs(5), budget=len(whole.tried) - 1), Random(0), ErrorBudget())
    with pytest.raises(OutOfTrials):
        search.run()

    assert (search.answer.suspects, search.answer.culprits) == ((5,), ())


def test_a_refuted_comparison_needs_no_more_trials():
    comparison = Comparison("control", ["changed"], (0, 0))

    assert (comparison.run(Simulator(lambda _: 1), Random(0), ErrorBudget()), comparison.remaining) == ("refuted", 0)


def test_sure_leak_is_cheap():
    assert subset(64, leak(), budget=142).verdict == "cumulative"


def test_no_items_leave_the_victim_alone():
    assert subset(0, needs()).verdict == "alone"


def test_innocents_are_rarely_named_when_order_is_irrelevant():
    assert sum(bool(subset(64, needs(rate=0.3), seed).culprits) for seed in range(100)) <= 2


@widths
def test_background_deaths_blame_no_innocent(width):
    # A few background deaths of the victim alone can pass for "alone", so not every search names the polluter.
    named = [subset(64, needs(41, rate=0.3, background=0.02), seed, width=width).culprits for seed in range(10)]
    assert set(named) <= {(41,), ()}
    assert named.count((41,)) >= 8


def test_right_hint_saves_trials_and_wrong_one_is_not_blamed():
    assert subset(200, needs(150), hints=[150], budget=16).culprits == (150,)
    assert subset(200, needs(150), hints=[3, 199]).culprits == (150,)


def test_interrupted_search_names_nobody():
    for budget in range(0, 30, 3):
        search = SubsetSearch(64, Simulator(needs(7, 50), budget=budget), Random(0), ErrorBudget())
        with pytest.raises(OutOfTrials):
            search.run()
        assert (search.answer.verdict, search.answer.culprits) == ("inconclusive", ())
        assert {7, 50} <= set(search.answer.dying)


def test_same_seed_asks_for_the_same_trials():
    oracles = [Simulator(needs(9, rate=0.3)) for _ in range(2)]
    for oracle in oracles:
        SubsetSearch(64, oracle, Random(1), ErrorBudget()).run()
    assert oracles[0].tried == oracles[1].tried


def test_impossible_searches_are_refused():
    with pytest.raises(ValueError, match="Hints"):
        subset(3, needs(), hints=[3])
    with pytest.raises(ValueError, match="a good release and a bad one"):
        ReleaseSearch(1, Simulator(needs()), lambda _: True, Random(0), ErrorBudget())


@widths
@pytest.mark.parametrize("background", [0, 0.02])
@pytest.mark.parametrize("first_bad", [1, 17, 31])
def test_first_bad_release_is_found(first_bad, background, width):
    answer = release(lambda release: 0.3 if release >= first_bad else background, width=width)
    assert (answer.verdict, answer.good, answer.bad) == ("found", first_bad - 1, first_bad)


def test_unusable_releases_are_never_tried():
    oracle = Simulator(lambda release: release >= 17)
    answer = ReleaseSearch(32, oracle, lambda release: release not in (16, 17), Random(0), ErrorBudget()).run()
    assert (answer.verdict, answer.good, answer.bad) == ("found", 15, 18)
    assert not {16, 17} & set(oracle.tried)


def test_releases_without_a_boundary_get_no_blame():
    assert release(lambda _: 0.5).verdict == "good-dies"
    assert release(lambda _: 0).verdict == "not-reproduced"
    assert release(lambda _: 1, usable=lambda _: False).verdict == "inconclusive"
