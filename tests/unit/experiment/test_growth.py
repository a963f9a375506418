"""A leak is measured on a few tests, in simulated worlds."""

import pytest
from simulator import simulate
from worlds import CacheBesideUnseenLeak, Leak, World


@pytest.mark.parametrize("size", [6, 40, 300])
def test_a_leak_is_named_in_two_trials_and_the_cache_is_not(size):
    verdict = simulate(World(1, Leak, decoys=(), rate=1, size=size))

    assert [line.line for line in verdict.result.conclusion.lines] == [30]
    assert verdict.trials <= 2


@pytest.mark.parametrize("size", [6, 40])
def test_a_cache_is_not_blamed_for_growth_that_cannot_be_seen(size):
    result = simulate(World(1, CacheBesideUnseenLeak, decoys=(), rate=1, size=size)).result

    assert result.conclusion.lines == ()
    assert [each.verdict for each in result.findings if each.question == "holders"] == ["inconclusive"]
