"""Keeping a suite alive changes neither the project's files nor what its tests find."""

import pytest
from harness import needs

TESTS = "import pytest\n@pytest.mark.parametrize('n', range(2))\ndef test_it(n): pass\n"
RECYCLED = ["--recycle-every=1"]


@pytest.mark.parametrize("options", [RECYCLED, ["--keep-going"], ["--serial=gpu"]], ids=lambda options: options[0])
def test_an_option_that_rewrites_snapshots_is_refused_before_any_test(project, extras, options):
    project.write("test_it.py", "def test_it(snapshot): assert 1 == snapshot")

    result = project.run("pytest", "test_it.py", "--snapshot-update", options=options, env=extras("syrupy"))

    assert (result.status, result.json["run"]["tests"], result.deaths) == (125, {}, [])
    assert "--snapshot-update is refused" in result.stderr


@pytest.mark.parametrize(("flags", "status"), [("report,trim", 125), ("report", 0)])
def test_only_the_values_that_rewrite_are_refused(project, flags, status):
    project.write("inline_snapshot.py", "def pytest_addoption(parser): parser.addoption('--inline-snapshot')")
    project.write("test_it.py", TESTS)
    command = ["python", "-m", "pytest", "-p", "inline_snapshot", f"--inline-snapshot={flags}", "test_it.py"]

    assert project.run(*command, options=RECYCLED).status == status


@needs("git")
class TestUnknownPlugin:
    def run(self, project, hook, action, *arguments, options=RECYCLED):
        project.write("test_it.py", TESTS)
        project.write("golden/values.txt", "0 1")
        project.write("conftest.py", f"import os, shutil, pathlib\ndef pytest_{hook}(): {action}")
        project.execute("sh", "-c", "git init -q && git add golden")
        return project.run("pytest", "test_it.py", *arguments, options=options)

    @pytest.mark.parametrize(
        ("hook", "action"),
        [
            ("sessionfinish", "open('test_it.py', 'w')"),
            ("terminal_summary", "pathlib.Path('new').touch(); os.replace('new', 'golden/values.txt')"),
            ("unconfigure", "shutil.rmtree('golden')"),
        ],
    )
    def test_it_is_stopped_before_it_changes_a_source(self, project, hook, action):
        result = self.run(project, hook, action)

        assert (result.status, "whydied stopped a plugin" in result.stderr) == (4, True)
        assert (project.path / "test_it.py").read_text() == TESTS
        assert (project.path / "golden/values.txt").read_text() == "0 1"

    @pytest.mark.parametrize(("options", "status"), [(RECYCLED, 4), (("--keep-going",), 0)])
    def test_it_is_stopped_in_a_worker_if_any_is_replaced(self, project, options, status):
        action = "'PYTEST_XDIST_WORKER' in os.environ and open('golden/values.txt', 'w').close()"
        result = self.run(project, "sessionfinish", action, "-n1", options=options)

        assert (result.status, "whydied stopped a plugin" in result.stderr) == (status, bool(status))
        assert (project.path / "golden/values.txt").read_text() == ("0 1" if status else "")

    def test_it_may_write_reports(self, project):
        result = self.run(project, "sessionfinish", "open('seen.log', 'w').close()", "--junitxml=golden/values.txt")

        assert result.status == 0
        assert 'tests="2"' in (project.path / "golden/values.txt").read_text()

    def test_it_may_remove_a_namesake_of_a_source_elsewhere(self, project):
        action = f"shutil.rmtree(shutil.copytree('.', {str(project.tmp / 'copy')!r}))"

        assert self.run(project, "sessionfinish", action).status == 0

    def test_it_may_do_anything_after_one_process_ran_all_the_tests(self, project):
        result = self.run(project, "sessionfinish", "shutil.rmtree('golden')", options=["--keep-going"])

        assert (result.status, (project.path / "golden").exists()) == (0, False)
