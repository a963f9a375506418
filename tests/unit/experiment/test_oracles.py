"""A trial counts only if it tested what it was meant to."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from worlds import crash

from whydied.experiment.reproduce.rate import Repeats
from whydied.experiment.trials.leftovers import copy_without
from whydied.experiment.trials.oracle import BlameOracle, CureOracle, TrialOracle
from whydied.model.spec import Replay, RunSpec
from whydied.model.trial import Trial, TrialSpec

VICTIM = crash("victim")


def judge(kind, reference, *deaths, victim=None):
    spec = TrialSpec(
        run=RunSpec(command=("pytest",), replay=Replay(tests=("first", "second", "victim"))),
        directory=".",
        victim=reference.test,
    )
    trial = Trial(seconds=1, deaths=deaths, victim=victim, failing={"victim": ""} if victim == "failed" else {})
    oracle = kind(SimpleNamespace(width=1), "", reference, lambda _: spec)
    return "void" if oracle.flaw("changed", spec, trial) else "died" if oracle.note("changed", trial) else "survived"


@pytest.mark.parametrize("kind", [TrialOracle, Repeats, BlameOracle, CureOracle])
def test_the_victim_must_have_its_turn(kind):
    unrelated = crash("first", "beta", "parse")

    assert judge(kind, VICTIM, VICTIM) == "died"
    assert judge(kind, VICTIM, victim="passed") == "survived"
    assert judge(kind, VICTIM) == "void"
    assert judge(kind, VICTIM, unrelated) == "void"
    assert judge(kind, crash(None), unrelated) == "void"


def test_an_earlier_test_that_dies_alike_is_not_to_blame():
    assert judge(BlameOracle, VICTIM, crash("second")) == "void"
    assert judge(BlameOracle, VICTIM, crash("second"), victim="passed") == "survived"


def test_a_leak_may_kill_any_test_but_the_first():
    def starved(test):
        return crash(test, cause="thread-exhaustion", signal="SIGABRT")

    assert judge(BlameOracle, starved("victim"), starved("second")) == "died"
    assert judge(BlameOracle, starved("victim"), starved("first")) == "void"


def test_a_cure_leaves_the_victim_well():
    assert judge(CureOracle, VICTIM, victim="skipped") == "void"
    assert judge(CureOracle, VICTIM, victim="failed") == "void"
    assert judge(CureOracle, VICTIM, replace(VICTIM, cause="early-exit", signal=None, fingerprint="exit")) == "void"


def test_a_clean_copy_lacks_only_the_leftovers(tmp_path):
    for name in ("data/input", "cache/a/kernel", "env/pyvenv.cfg"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for name in ("empty", "lock", "scratch"):
        (tmp_path / name).mkdir()
    copy = Path(copy_without(str(tmp_path), ["cache/a/kernel", "lock"], tmp_path / "scratch"))

    assert sorted(os.listdir(copy)) == ["data", "empty", "env"]
    assert ((copy / "env").is_symlink(), (copy / "data/input").is_symlink()) == (True, False)
    assert (tmp_path / "cache/a/kernel").exists()
