"""repro, bisect tests and verify, on real processes. The searches themselves are tested against a simulator."""

import os
import signal

import pytest
from harness import pick

UNITTEST = ("python", "-m", "unittest", "ordered")
HEALTHY = "CULPRITS=9 python -m unittest ordered"


def starts(project):
    return len((project.path / "starts").read_text().splitlines())


def culprits(finding):
    return [culprit["name"] for culprit in finding["culprits"]]


class TestReplay:
    @pytest.mark.parametrize(
        ("command", "prefix"),
        [(("pytest", "-n2", "-x", "ordered.py"), "ordered.py::Steps::"), ((*UNITTEST, "-f"), "ordered.Steps.")],
    )
    def test_runs_the_listed_tests_in_order_despite_workers_and_failures(self, project, command, prefix):
        names = ["test_y_fails", "test_3", "test_z_victim"]
        (project.path / "ids.txt").write_text("".join(f"{prefix}{name}\r\n" for name in names), encoding="utf-16")
        result = project.run(*command, options=["--tests", "ids.txt"], env={"FAIL": "1"})

        assert pick(result.death, "role", "test") == ("main", f"{prefix}test_z_victim")
        assert result.json["run"]["tests"] == {"failed": 1, "passed": 1}

    def test_names_tests_that_do_not_exist(self, project):
        project.write("ids.txt", "ordered.Steps.test_0\nordered.Steps.test_gone\n")

        assert "not collected: ordered.Steps.test_gone" in project.run(*UNITTEST, options=["--tests", "ids.txt"]).stderr


class TestRepro:
    def test_runs_exactly_the_trials_asked_for_and_stores_no_run(self, project):
        result = project.whydied("repro", "--trials", "4", "--jobs", "2", "--", *UNITTEST)

        assert pick(result.finding, "verdict", "trials", "deaths") == ("reproduced", 4, 4)
        assert starts(project) == 4
        assert project.whydied("list").json["runs"] == []

    def test_an_ordinary_failure_is_no_death(self, project):
        result = project.whydied("repro", "--trials", "3", "--", *UNITTEST, env={"CULPRITS": "9", "FAIL": "1"})

        assert (result.status, result.finding["verdict"]) == (1, "not-reproduced")
        assert "too few to tell" in result.stdout

    def test_resumes_after_its_budget(self, project):
        first = project.whydied("repro", "--trials", "5", "--budget", "2", "--", *UNITTEST)
        second = project.whydied("repro", "--trials", "5", "--", *UNITTEST)

        assert "budget of 2 trials is spent" in first.stdout
        assert (first.finding["trials"], second.finding["trials"], starts(project)) == (2, 5, 5)

    def test_ctrl_c_gives_the_answer_so_far_and_leaves_nothing_running(self, project):
        os.mkfifo(project.path / "alive")
        script = "import os, signal; os.fork() or os.setsid(); pipe = open('alive', 'w'); signal.pause()"
        with project.start("repro", "--trials", "3", "--", "python", "-c", script) as repro:
            alive = open(project.path / "alive")  # noqa: SIM115
            with alive:
                repro.process.send_signal(signal.SIGINT)
                result = repro.finish()
                assert alive.read() == ""  # its end comes when the last writer has gone

        assert (result.status, result.finding["verdict"]) == (1, "inconclusive")

    def test_restores_the_recorded_settings(self, project):
        project.run(*UNITTEST, env={"OMP_NUM_THREADS": "7"})
        result = project.whydied("repro", "--trials", "1")

        assert (project.path / "starts").read_text() == "7\n7\n"
        assert "OMP_NUM_THREADS=7" in result.finding["command"]


class TestBisect:
    def test_finds_the_polluter_in_a_workers_history(self, project):
        project.run("pytest", "-n1", "--max-worker-restart=0", "ordered.py")
        finding = project.whydied("bisect", "tests", "--confidence", "0.8").finding

        assert (finding["verdict"], culprits(finding)) == ("found", ["ordered.py::Steps::test_3"])
        assert project.execute("sh", "-c", finding["command"]).status in (139, -11)
        assert project.whydied("show").json["findings"] == [finding]

    @pytest.mark.parametrize(
        ("env", "verdict", "names"),
        [
            ({"CULPRITS": "1 4"}, "found", ["ordered.Steps.test_1", "ordered.Steps.test_4"]),
            ({"NEEDED": "0"}, "alone", []),
            ({"CULPRITS": "0 1 2 3 4 5"}, "cumulative", []),
        ],
    )
    def test_verdicts(self, project, env, verdict, names):
        result = project.whydied("bisect", "tests", "--no-trace", "--confidence", "0.8", "--", *UNITTEST, env=env)

        assert (result.status, result.finding["verdict"], culprits(result.finding)) == (0, verdict, names)


class TestVerify:
    def test_fixed(self, project):
        result = project.whydied("verify", "--rarer", "2", "--before", " ".join(UNITTEST), "--after", HEALTHY)

        assert (result.status, result.finding["verdict"]) == (0, "fixed")
        assert 0 < result.finding["rate"]["high"] < 1
        assert "The rate that remains is at most" in result.stdout

    def test_a_budget_that_ends_first_leaves_it_open(self, project):
        result = project.whydied(
            "verify", "--budget", "14", "--no-trace", "--before", " ".join(UNITTEST), "--after", HEALTHY
        )

        assert (result.status, result.finding["verdict"]) == (1, "inconclusive")
        assert "Rarer, perhaps fixed" in result.stdout

    def test_not_fixed(self, project):
        result = project.whydied("verify", "--before", " ".join(UNITTEST), "--after", " ".join(UNITTEST))

        assert (result.status, result.finding["verdict"]) == (1, "not-fixed")

    def test_counts(self, project):
        result = project.whydied("verify", "--before-counts", "15/36", "--after-counts", "0/6")

        assert (result.status, result.finding["verdict"]) == (1, "inconclusive")
        assert result.finding["p_value"] == pytest.approx(0.056, abs=0.001)
        assert "10 more clean runs" in result.stdout


class TestBadInput:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["repro"], "No run with a death"),
            (["repro", "--", "no-such-program"], "cannot run 'no-such-program'"),
            (["repro", "--budget", "soon", "--", "true"], "neither a time"),
            (["verify", "--before-counts", "7/6", "--after-counts", "0/6"], "impossible"),
            (["verify", "--before", "true"], "Give --before and --after"),
            (["verify", "--before", " ".join(UNITTEST), "--after", "python -m unittest gone"], "without running a"),
        ],
    )
    def test_gets_a_message_and_no_verdict(self, project, arguments, message):
        result = project.whydied(*arguments)

        assert (result.status, result.json) == (2, None)
        assert message in result.stderr

    def test_run_without_a_death(self, project):
        project.run("true")

        assert "has no death" in project.whydied("bisect", "tests", "1").stderr

    def test_tests_that_no_longer_exist(self, project):
        project.run(*UNITTEST)
        suite = project.path / "ordered.py"
        suite.write_text(suite.read_text().replace("test_z_victim", "test_z_renamed"))
        result = project.whydied("bisect", "tests")

        assert (result.status, result.json) == (2, None)
        assert "no longer exist: ordered.Steps.test_z_victim" in result.stderr
