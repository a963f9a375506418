"""The GitHub Action and the GitLab template. Their own scripts run here, under each service's documented variables."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
import yaml
from harness import needs

import whydied

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
TEMPLATE = yaml.safe_load((ROOT / "ci/gitlab.yml").read_text())[".whydied"]
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}
CRASH = "pytest faults.py::test_segfault"

pytestmark = needs("bash")


def lend_whydied(home):
    """In place of the step `install`, which needs an index. `.ci/packages` runs that one."""
    home.mkdir(parents=True)
    (home / "venv").symlink_to(sys.prefix)


class GitHub:
    """Runs the action's steps as the runner does."""

    def __init__(self, project, temp):
        self.project, self.temp = project, temp
        self.results, self.summary = temp / "whydied/results", temp / "summary.md"
        lend_whydied(temp / "whydied")
        self.summary.touch()

    def command(self, step, inputs):
        values = {name: str(each.get("default", "")) for name, each in ACTION["inputs"].items()} | inputs
        env = {name: values[re.fullmatch(r"\${{ inputs\.(\S+) }}", text)[1]] for name, text in step["env"].items()}
        env |= {"CI": "true", "GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": str(ROOT), "RUNNER_TEMP": str(self.temp)}
        env |= {"GITHUB_OUTPUT": str(self.temp / "output"), "GITHUB_STEP_SUMMARY": str(self.summary)}
        return ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]], env

    def step(self, name, **inputs):
        command, env = self.command(STEPS[name], inputs)
        return self.project.execute(*command, env=env)

    def keep(self):
        assert self.step("keep").status == 0
        return dict(line.split("=", 1) for line in (self.temp / "output").read_text().splitlines())


@pytest.fixture
def github(project, tmp_path):
    return GitHub(project, tmp_path / "runner temp")


def test_no_input_is_pasted_into_a_script():
    scripts = [step["run"] for step in STEPS.values() if "run" in step]

    assert len(scripts) == 3
    assert not any("${{" in script for script in scripts)


def test_the_nightly_recipe_names_only_inputs_that_exist():
    jobs = yaml.safe_load((ROOT / "ci/nightly.yml").read_text())["jobs"].values()
    used = [step["with"] for job in jobs for step in job["steps"] if "/whydied@" in step.get("uses", "")]

    assert len(used) == 2
    assert set().union(*used) <= set(ACTION["inputs"])


def test_a_death_is_investigated_summed_up_and_kept(github):
    result = github.step("test", run=CRASH, budget="20s")
    outputs = github.keep()
    report = whydied.load_run(github.results / "death.zip")

    assert (result.status, outputs["died"], outputs["results"]) == (139, "true", str(github.results))
    assert report.conclusions[0].summary.split()[-1] in github.summary.read_text()
    assert "test_segfault" in (github.results / "death.html").read_text()
    assert not github.project.store.exists()


def test_inputs_stay_text_and_a_mere_failure_keeps_nothing(github):
    words = ["$(touch made)", "`touch made`", "a; touch made", "*"]
    code = "import sys; print(sys.argv[1:]); sys.exit(3)"
    result = github.step("test", run=f"python -c '{code}' \"{words[0]}\" '{words[1]}' '{words[2]}' *")

    assert (result.status, result.stdout.strip(), github.keep()["died"]) == (3, str(words), "false")
    assert not (github.project.path / "made").exists()


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ({"run": "true && true"}, "run"),
        ({"run": "true\ntrue"}, "run"),
        ({"run": "echo 'open"}, "run"),
        ({"run": "true", "budget": "$(touch made)"}, "budget"),
        ({}, "bundles"),
    ],
)
def test_a_bad_input_is_named_before_anything_runs(github, inputs, named):
    result = github.step("test", **inputs)

    assert (result.status, len(result.stderr.splitlines())) == (2, 1)
    assert named in result.stderr
    assert github.keep()["died"] == "false"


def test_a_cancel_reaches_whydied_and_leaves_a_bundle(github):
    os.mkfifo(github.project.path / "ready")
    command, env = github.command(STEPS["test"], {"run": "pytest stuck.py::test_announced"})
    with github.project.converse(*command, env=env) as job:
        github.project.execute("cat", "ready")
        job.process.send_signal(signal.SIGINT)
        job.expect("got SIGINT while running stuck.py::test_announced")
        job.process.send_signal(signal.SIGTERM)
        job.finish()

    assert github.keep()["died"] == "true"
    report = whydied.load_run(github.results / "death.zip")
    assert ([death.test for death in report.deaths], report.conclusions) == (["stuck.py::test_announced"], ())


def test_a_matrix_hunts_and_its_bundles_are_pooled(github, tmp_path):
    third_time = "echo >> starts; test $(wc -l < starts) -lt 3 || exec " + CRASH
    for runner in ("first", "second"):
        assert github.step("test", run=f"sh -c '{third_time}'", hunt="1h", budget="0").status == 139
        github.keep()
        shutil.copytree(github.results, tmp_path / "bundles" / runner)

    assert (github.project.path / "starts").read_text() == "\n" * 4
    assert github.step("test", bundles=str(tmp_path / "bundles"), budget="5s").status == 0
    assert "2 of 2 runs" in github.summary.read_text()
    assert github.keep()["died"] == "true"
    assert whydied.load_run(github.results / "death.zip").conclusions


@needs("git")
class TestGitLab:
    @pytest.fixture
    def env(self, project, tmp_path):
        shutil.copytree(ROOT / "ci", tmp_path / "origin/ci")
        commit = "git init -qb main && git add . && git -c user.name=a -c user.email=a@example.invalid commit -qm ci"
        assert project.execute("sh", "-c", f'cd "$0" && {commit}', tmp_path / "origin").status == 0
        lend_whydied(tmp_path / "builds/whydied-7")
        return TEMPLATE["variables"] | {
            "CI": "true",
            "GITLAB_CI": "true",
            "CI_JOB_ID": "7",
            "CI_BUILDS_DIR": str(tmp_path / "builds"),
            "CI_PROJECT_DIR": str(project.path),
            "WHYDIED_CI_REPOSITORY": (tmp_path / "origin").as_uri(),
            "WHYDIED_CI_PYTHON": "python",
            "WHYDIED_CI_BUDGET": "0",
        }

    def shell(self, part):
        return (
            "bash",
            "-eo",
            "pipefail",
            "-c",
            "\n".join(each for each in TEMPLATE[part] if not each.endswith("install")),
        )

    def artifacts(self, project, env):
        assert project.execute(*self.shell("after_script"), env=env).status == 0
        assert os.listdir(env["CI_BUILDS_DIR"]) == []
        return project.path / TEMPLATE["artifacts"]["paths"][0]

    def test_a_death_fails_the_job_and_is_kept(self, project, env):
        assert project.execute(*self.shell("script"), env=env | {"WHYDIED_CI_RUN": CRASH}).status == 139

        assert whydied.load_run(self.artifacts(project, env) / "death.zip").deaths[0].signal == "SIGSEGV"
        assert "test_segfault" in (project.path / TEMPLATE["artifacts"]["reports"]["junit"]).read_text()

    def test_a_script_that_is_killed_at_its_timeout_still_names_the_test(self, project, env):
        os.mkfifo(project.path / "ready")
        env["WHYDIED_CI_RUN"] = "pytest stuck.py::test_announced"
        with project.converse(*self.shell("script"), env=env) as job:
            project.execute("cat", "ready")
            os.killpg(job.process.pid, signal.SIGKILL)
            job.finish()

        report = whydied.load_run(self.artifacts(project, env) / "death.zip")
        assert report.run.in_flight == ("stuck.py::test_announced",)

    def test_the_script_ends_before_the_job(self):
        minutes = [int(TEMPLATE["variables"][f"RUNNER_{part}_TIMEOUT"][:-1]) for part in ("SCRIPT", "AFTER_SCRIPT")]

        assert sum(minutes) < 60 * int(TEMPLATE["timeout"].removesuffix("h"))


@pytest.mark.parametrize("ci", ["true", ""])
def test_the_log_alone_names_the_test_and_the_growth_before_memory_runs_out(project, cgroup, ci):
    source = """
        import time
        kept = []
        def test_keeps(): kept.append(b"x" * (60 << 20))
        def test_grows():
            while len(kept) < 100: kept.append(b"x" * (4 << 20)); time.sleep(0.04)
        """
    project.write("test_it.py", source)
    result = project.run("pytest", "test_it.py", prefix=cgroup("memory", 300 << 20), env={"CI": ci})
    warnings = [line for line in result.stderr.splitlines() if "memory is at" in line]

    assert bool(warnings) == bool(ci)
    for warning in warnings:
        assert re.search(r"of 300 MiB .*test_grows has taken \d+ MiB.*test_keeps most: 6\d MiB", warning)
