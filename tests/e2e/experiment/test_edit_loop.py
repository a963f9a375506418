"""Edit, rebuild and check: `verify RUN`, what has changed since a run, and cores."""

import pytest
from harness import needs
from toy_index import FAST

CRASH = "import ctypes\ndef test_size(): ctypes.string_at(8)\n"
QUICKLY = (*FAST, "--rarer", "1.5")


@pytest.fixture
def investigated(project):
    project.write("test_it.py", CRASH)
    project.run("pytest", "test_it.py")
    project.whydied("investigate", *FAST, "--budget", "5")
    return project


def test_a_run_is_verified_on_todays_code(investigated):
    before = investigated.whydied("verify", "1", *QUICKLY)
    assert (before.status, before.finding["verdict"]) == (1, "not-fixed")

    investigated.write("test_it.py", "def test_size(): pass")
    after = investigated.whydied("verify", *QUICKLY)
    assert (after.status, after.finding["verdict"]) == (0, "fixed")
    assert after.finding["tallies"][0]["deaths"] >= 3
    assert "test_it.py" in after.finding["notes"][0]

    investigated.write("test_it.py", "def test_size(): raise ValueError")
    assert investigated.whydied("verify", *QUICKLY).finding["verdict"] == "inconclusive"

    investigated.write("test_it.py", "import pytest\ndef test_size(): pytest.xfail()")
    assert investigated.whydied("verify", *QUICKLY).finding["verdict"] == "inconclusive"

    investigated.write("test_it.py", "import pytest\ndef test_size(): pytest.skip()")
    assert investigated.whydied("verify", *QUICKLY).status == 2


def test_a_run_that_dies_no_more_is_told_what_has_changed(project):
    project.write("test_it.py", CRASH)
    project.run("pytest", "test_it.py")
    project.write("test_it.py", "def test_size(): pass")
    result = project.whydied("investigate", "--budget", "3")

    assert "test_it.py" in result.json["open"][0]
    assert result.json["conclusion"]["next"][0].startswith("whydied verify 1")


@needs("gdb")
def test_an_experiment_keeps_a_core_that_gdb_opens(project):
    project.write("main.py", "import ctypes\nctypes.string_at(8)")
    project.run("python", "main.py")
    assert project.whydied("debug", json=False).status == 2

    project.whydied("repro", "--trials", "3", "--jobs", "1", "--keep-core")
    gdb = project.whydied("debug", "2", "-nx", "-batch", "-ex", "backtrace", json=False)

    assert "SIGSEGV" in gdb.stdout
    assert len(list(project.store.rglob("core.*"))) == 1
