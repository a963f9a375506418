"""The probe is a guest in the tested Python, where whydied is not installed."""

import pytest


def test_whydied_stays_unimportable(project):
    result = project.run("python", "-c", "import whydied")

    assert "No module named 'whydied'" in result.stderr


def test_python_starts_as_it_would_alone(project, mode):
    script = "import sys, threading; print(sys.path, threading.active_count(), {'pytest', 'unittest'} & {*sys.modules})"
    env = {"PYTHONPATH": "src"}

    supervised = project.run("python", "-c", script, options=mode, env=env)

    assert (supervised.stdout, supervised.stderr) == (project.execute("python", "-c", script, env=env).stdout, "")


def test_existing_sitecustomize_still_runs(project):
    project.write("custom/sitecustomize.py", "OWNER = 'project'")
    script = "import sys; print(sys.modules['sitecustomize'].OWNER)"

    result = project.run("python", "-c", script, env={"PYTHONPATH": "custom"})

    assert result.stdout == "project\n"
    assert result.json["run"]["python"] is not None, "the probe ran too"


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_outcomes_are_counted(project, runner):
    project.write(
        "outcomes.py",
        """
        import unittest

        class Outcomes(unittest.TestCase):
            def test_passes(self): pass
            def test_fails(self): self.fail()
            def test_skips(self): self.skipTest("later")
            @unittest.expectedFailure
            def test_xfails(self): self.fail()
        """,
    )
    result = project.run("python", "-m", runner, "outcomes.py")

    assert (result.status, result.deaths) == (1, [])
    assert result.json["run"]["tests"] == {"passed": 1, "failed": 1, "skipped": 1, "xfailed": 1}


def test_journal_survives_a_test_that_closes_its_descriptor(project):
    project.write("test_closes.py", "import os\ndef test_it(): os.closerange(100, 1024)")

    death = project.run("pytest", "test_closes.py", "faults.py::test_segfault").death

    assert death["test"] == "faults.py::test_segfault"


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["alone", "xdist"])
def test_a_death_after_a_subinterpreter_keeps_its_test(project, mode, workers):
    project.write(
        "test_sub.py",
        """
        import pytest, sys
        def test_it():
            module = pytest.importorskip("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
            module.destroy(module.create())
        """,
    )

    result = project.run("pytest", *workers, "test_sub.py", "faults.py::test_segfault", options=mode)

    assert (result.death["test"], result.json["run"]["tests"]["passed"]) == ("faults.py::test_segfault", 1)
