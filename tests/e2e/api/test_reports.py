"""The Python API, on real runs and logs."""

import sys

import whydied


class TestApi:
    def test_runs(self, project):
        project.run("pytest", "faults.py::test_segfault")
        report = whydied.load_run(1, store=project.store)

        assert isinstance(report, whydied.Report)
        assert report == whydied.load_run(project.store / "runs/1") == whydied.load_run(store=project.store)
        assert "parse_block" in report.deaths[0].stack[1].function + report.deaths[0].stack[0].function

    def test_logs(self, project):
        project.execute("sh", "-c", "pytest -vv faults.py::test_segfault > job.log 2>&1")

        assert [death.signal for death in whydied.read_log(project.path / "job.log").deaths] == ["SIGSEGV"]

    def test_reading_does_not_import_the_experiments(self, project):
        script = """if True:
            import sys, whydied
            whydied.list_runs()
            print("whydied.experiment" in sys.modules)
            from whydied import *
            print("whydied.experiment" in sys.modules)
        """

        assert project.execute(sys.executable, "-c", script).stdout.split() == ["False", "True"]
