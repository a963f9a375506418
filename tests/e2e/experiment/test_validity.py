"""A trial counts only if it tested what it was meant to."""

import pytest
from harness import needs, pick

QUICK = ("--no-trace", "--confidence", "0.8")
CRASH = "__import__('ctypes').string_at(8)"
UNITTEST = ("python", "-m", "unittest")


def write_case(project, name="test_it.py", **tests):
    methods = "".join(f"    def test_{test}(self):\n        {body}\n" for test, body in tests.items())
    project.write(name, f"import os, unittest\nclass T(unittest.TestCase):\n{methods}")


def verdict(result):
    return result.finding["verdict"], [culprit["name"] for culprit in result.finding["culprits"]]


@pytest.mark.parametrize(
    ("after", "message"),
    [("python -m unittest test_it -k ok", "did not run"), ("SKIP=1 python -m unittest test_it", "is skipped")],
)
def test_verify_needs_the_victim_to_run(project, after, message):
    write_case(project, ok="pass", victim=f"self.skipTest('') if 'SKIP' in os.environ else {CRASH}")
    result = project.whydied("verify", *QUICK, "--before", "python -m unittest test_it", "--after", after)

    assert (result.status, result.json) == (2, None)
    assert f"test_it.T.test_victim, which died before the change, {message}" in result.stderr


@pytest.mark.parametrize("good", [False, True])
def test_a_setting_under_which_the_victim_dies_otherwise_is_no_cure(project, good):
    write_case(
        project, victim=f"'OK' in os.environ or (os._exit(3) if os.getenv('OMP_NUM_THREADS') == '1' else {CRASH})"
    )
    project.run(*UNITTEST, "test_it", env={"OK": "", "OMP_NUM_THREADS": "1"})
    project.run(*UNITTEST, "test_it")
    result = project.whydied("bisect", "env", *QUICK, *(["--good", "1"] if good else ["--budget", "4"]), "2")

    assert verdict(result) == ("inconclusive", [])
    assert "test_victim dies in another way" in result.stdout


class TestBisectTests:
    def test_a_test_that_crashes_first_is_left_out(self, project):
        write_case(
            project,
            a_other=f"os.path.exists('later') and {CRASH}",
            b_poison="T.spoilt = True",
            c_victim=f"hasattr(T, 'spoilt') and {CRASH}",
        )
        project.run(*UNITTEST, "test_it")
        project.write("later", "")
        result = project.whydied("bisect", "tests", *QUICK)

        assert verdict(result) == ("found", ["test_it.T.test_b_poison"])
        assert "test_it.T.test_a_other was left out" in result.stdout

    @pytest.mark.parametrize("path", ["'kernel.cache'", "os.environ['TMPDIR'] + '/kernel.cache'"])
    @pytest.mark.parametrize("layers", ["", "never"])
    def test_a_file_left_behind_leads_to_its_writer(self, project, path, layers):
        write_case(
            project, a_ok="pass", b_writes=f"open({path}, 'w').close()", c_victim=f"os.path.exists({path}) and {CRASH}"
        )
        project.run(*UNITTEST, "test_it", options=["--no-trace"])
        result = project.whydied("bisect", "tests", *QUICK, env={"WHYDIED_LAYERS": layers})

        assert verdict(result) == ("found", ["test_it.T.test_b_writes"])
        assert "It dies alone too" in result.stdout or "TMPDIR" in path  # a trial may have a TMPDIR of its own
        assert list(project.path.parent.glob("*/kernel.cache"))

    @pytest.mark.parametrize("command", [("pytest",), UNITTEST, ("sh", "-c", "pytest -q")])
    def test_a_file_that_pollutes_at_import_is_named(self, project, command):
        write_case(project, "test_a.py", victim=f"'SPOILT' in os.environ and {CRASH}")
        write_case(project, "test_b.py", ok="pass")
        project.write("test_z.py", "import os\nos.environ['SPOILT'] = '1'")
        result = project.whydied("bisect", "tests", *QUICK, "--", *command)

        assert verdict(result) == ("found", ["test_z.py"])
        assert result.finding["deaths"] == result.finding["trials"] > 0


def test_a_victim_that_fails_before_the_crash_is_not_fixed(project):
    write_case(project, victim="os.environ['NEEDED'] and os.abort()")
    before, after = "NEEDED=1 python -m unittest test_it", "python -m unittest test_it"
    result = project.whydied("verify", *QUICK, "--before", before, "--after", after)

    assert (result.status, result.finding["verdict"]) == (1, "inconclusive")
    assert "fails with KeyError" in result.finding["summary"]


def test_the_forms_of_a_death_are_counted_together_and_shown(project):
    flip = "os.rmdir('trials/odd') or os.abort() if os.path.exists('trials/odd') else os.mkdir('trials/odd')"
    (project.path / "trials").mkdir()  # all trials share it
    write_case(project, victim=f"{flip}; {CRASH}")
    project.run(*UNITTEST, "test_it")
    result = project.whydied("repro", "--no-trace", "--jobs", "1", "--trials", "2")

    assert pick(result.finding, "deaths", "trials") == (2, 2)
    assert "It died in 2 ways" in result.stdout


@pytest.mark.parametrize("dies_in", ["test", "summary"])
def test_trials_leave_out_the_summary_unless_the_death_is_in_it(project, dies_in):
    steps = {"test": "pass", "summary": "pass", dies_in: f"os.environ.get('ARMED') and {CRASH}"}
    summary = f"open('summaries', 'a').write('.'); {steps['summary']}"
    project.write("conftest.py", f"import os\ndef pytest_terminal_summary():\n    {summary}\n")
    write_case(project, a="os.environ['ARMED'] = '1'", b="pass", victim=steps["test"])
    project.run("pytest", "test_it.py")
    result = project.whydied("bisect", "tests", *QUICK)

    assert verdict(result) == ("found", ["test_it.py::T::test_a"])
    assert (project.path / "summaries").exists() is (dies_in == "summary")


class TestResume:
    @needs("cc")
    @pytest.mark.parametrize("path", ["libf.so.1", "../libf.so.1"])
    def test_a_rebuilt_library_starts_anew(self, project, path):
        def build(value):
            project.execute("cc", "-xc", "-shared", "-fPIC", "-o", path, "-", input=f"int f() {{ return {value}; }}")

        repro = ("repro", "--trials", "2", "--budget")
        command = ("--", "python", "-c", f"import ctypes; ctypes.CDLL('./{path}').f()")
        build("*(volatile int *)0")
        assert project.whydied(*repro, "1", *command).finding["deaths"] == 1
        build("0")
        result = project.whydied(*repro, "2", *command)

        assert pick(result.finding, "deaths", "trials") == (0, 2)
        assert "libf.so.1 has changed" in result.stderr


class TestCommandLines:
    def test_they_outlast_the_catching_of_a_death(self, project):
        write_case(project, victim=f"os.getenv('OMP_NUM_THREADS') == '1' or {CRASH}")
        nested = ("whydied", "run", "--cpus", "1", "--recycle-every", "3", "--", *UNITTEST, "test_it")
        result = project.whydied("bisect", "env", *QUICK, "--", *nested)

        assert "whydied run --cpus 1 --recycle-every 3 --" in result.finding["command"]
