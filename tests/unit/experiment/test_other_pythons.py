"""What an investigation claims from another interpreter, in simulated worlds."""

from simulator import simulate
from worlds import CrashWithoutGil, HiddenByOtherPython, PythonsBug, RaceWithoutGil, World


def investigate(bug, **more):
    return simulate(World(1, bug, decoys=(), rate=1, size=6), **more).result


def test_a_patch_release_that_cures_it_blames_the_interpreter():
    said = investigate(PythonsBug).conclusion

    assert (said.where_to_fix, said.package) == ("interpreter", None)
    assert "Python 3.13.9" in said.fix


def test_another_minor_release_is_only_a_workaround():
    said = investigate(HiddenByOtherPython).conclusion

    assert (said.where_to_fix, said.fix) == (None, None)
    assert "Python 3.14.9" in said.workaround


def test_the_gil_is_tried_before_a_lock():
    told = []
    result = investigate(RaceWithoutGil, say=told.append)

    assert "GIL" in next(each for each in told if "GIL" in each or "take turns" in each)
    assert result.conclusion.where_to_fix != "interpreter"


def test_a_death_with_the_gil_rules_that_out():
    result = investigate(CrashWithoutGil)

    assert result.conclusion.kind == "unknown"
    assert any("PYTHON_GIL=1" in each for each in result.ruled_out)
