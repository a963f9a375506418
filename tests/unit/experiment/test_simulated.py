"""Whole investigations in simulated worlds. benchmarks/investigations.py measures their rates closely."""

import pytest
from simulator import simulate
from worlds import (
    BUGS,
    DECOYS,
    CrashInCompany,
    DroppedBuffer,
    Overflow,
    OverflowOnOnePath,
    Polluter,
    RaceOutsideTheLock,
    RareUnlessLooped,
    World,
)

each_bug = pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)


@each_bug
def test_a_death_that_always_comes_gets_its_whole_answer(bug):
    verdict = simulate(World(1, bug, decoys=(), rate=1, size=40))

    assert (verdict.false_claims, verdict.is_complete) == ([], True)


@each_bug
def test_nothing_false_is_said_of_a_flaky_death_among_decoys(bug):
    assert simulate(World(2, bug, rate=0.35, size=6), 1800).false_claims == []


@pytest.mark.parametrize("decoy", DECOYS)
@pytest.mark.parametrize("bug", [Overflow, Polluter])
def test_a_decoy_is_not_taken_for_the_answer(bug, decoy):
    verdict = simulate(World(3, bug, [decoy], rate=1, size=6))

    assert verdict.false_claims == []
    assert verdict.result.conclusion.test == World(3, bug, size=6).bug.guilty


def test_two_harmless_accesses_in_one_library_do_not_get_the_blocks_between_their_sizes_padded():
    worlds = (
        World(seed, DroppedBuffer, ["harmless write", "over-read"], rate=1, size=1500) for seed in range(698, 703)
    )

    assert not any(simulate(world).false_claims for world in worlds)


def test_a_harmless_access_is_told_as_a_lead():
    conclusion = simulate(World(3, Overflow, ["harmless write"], rate=1, size=6)).result.conclusion

    assert (conclusion.package, len(conclusion.leads)) == ("alpha", 1)


def test_a_rare_death_is_provoked():
    verdict = simulate(World(4, RareUnlessLooped, (), rate=0.05, size=40))

    assert "--loop" in verdict.result.conclusion.reproducer
    assert verdict.is_complete


def test_a_death_that_no_provoker_helps_mostly_has_its_first_fixed_release_within_300_trials():
    worlds = [World(seed, OverflowOnOnePath, (), rate=0.2, size=40) for seed in range(30)]
    verdicts = [simulate(world) for world in worlds if world.first_fix]

    assert not any(each.false_claims for each in verdicts)
    assert sum(each.is_complete and each.trials <= 300 for each in verdicts) >= 0.7 * len(verdicts) > 0


def test_a_spent_budget_still_tells_what_the_checker_saw():
    worlds = (World(5, Overflow, (), rate=0.35, size=40) for _ in range(12))
    verdicts = [simulate(world, seconds) for world, seconds in zip(worlds, range(4, 40, 3), strict=True)]
    cut = [each.result.conclusion for each in verdicts if each.result.conclusion.kind == "unknown"]

    assert any(lead.kind == "overflow" and lead.next for conclusion in cut for lead in conclusion.leads)


def test_a_comparison_that_the_budget_cuts_is_a_lead_with_its_own_counts():
    verdicts = (simulate(World(5, OverflowOnOnePath, (), rate=0.2, size=40), seconds) for seconds in range(20, 80, 4))
    cut = [each for verdict in verdicts for each in verdict.compared if each.verdict == "undecided"]

    assert any(each.change.kind == "padding" and each.control.trials == each.changed.trials > 6 for each in cut)
    assert not any(each.p_value for each in cut)


@pytest.mark.parametrize(("bug", "is_ruled_out"), [(CrashInCompany, True), (RaceOutsideTheLock, False)])
def test_a_race_is_ruled_out_only_by_a_death_with_no_other_thread_in_the_library(bug, is_ruled_out):
    result = simulate(World(1, bug, decoys=(), rate=1, size=6)).result

    assert any("race" in each for each in result.ruled_out) == is_ruled_out
