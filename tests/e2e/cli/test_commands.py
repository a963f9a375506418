"""show, list, doctor, and defaults from pyproject.toml."""

import json

import pytest
from harness import functions, pick

CRASH = ("python", "-c", "from native import lib; lib.check_rank(3)")


def test_show_tells_again_what_run_told(project):
    crashed = project.run(*CRASH)
    project.run("true")

    assert "No death was recorded." in project.whydied("show").stdout
    shown = project.whydied("show", "1")
    assert (shown.status, shown.stderr) == (0, "")
    assert shown.json == crashed.json
    assert crashed.stderr[crashed.stderr.index("DIED") :] in shown.stdout
    assert json.loads(project.whydied("show", ".whydied/runs/1", "--format", "json").stdout) == crashed.json


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No runs are stored"),
        (["7"], '7 is not a recorded run. See "whydied list".'),
        (["."], "not a recorded run"),
    ],
    ids=["empty-store", "unknown-number", "other-folder"],
)
def test_show_rejects_what_is_no_run(project, arguments, message):
    result = project.whydied("show", *arguments)

    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr


def test_list(project):
    assert "No runs are stored" in project.whydied("list").stdout
    project.run("true")
    project.run(*CRASH, options=["--no-trace"])

    result = project.whydied("list")

    assert [pick(run, "name", "status", "deaths") for run in result.json["runs"]] == [("1", 0, 0), ("2", 134, 1)]
    _header, first, second = result.stdout.splitlines()
    assert first.endswith("true")
    assert second.endswith("[failed-check]")
    assert json.loads(project.whydied("list", "--json", "-", json=False).stdout) == result.json


def test_unwritable_json_path_does_not_change_the_status(project):
    result = project.run("sh", "-c", "exit 3", options=["--json", "native.py/out.json"], json=False)

    assert result.status == 3
    assert "cannot write native.py/out.json" in result.stderr


def failed_checks(result):
    return {check["name"]: check["detail"] for check in result.json["checks"] if not check["ok"]}


def test_doctor_on_a_capable_machine(project):
    result = project.whydied("doctor")

    assert (result.status, failed_checks(result)) == (0, {})
    assert "ptrace works" in result.stdout
    assert not project.store.exists()


def test_doctor_says_what_is_missing_and_why(project, without_ptrace):
    failed = failed_checks(project.whydied("doctor", prefix=without_ptrace, env={"WHYDIED_DIR": "native.py/store"}))

    assert failed.keys() == {"Tracing", "Native frames", "Store"}
    assert "ptrace" in failed["Tracing"]
    assert "WHYDIED_DIR" in failed["Store"]


def test_configuration_gives_defaults_that_options_override(project):
    project.write(
        "pyproject.toml",
        """
        [tool.whydied]
        no-trace = true

        [tool.whydied.run]
        record-env = ["BACKEND"]
        """,
    )
    configured = project.run("true", env={"BACKEND": "gpu"}).json["run"]
    overridden = project.run("true", options=["--trace"]).json["run"]

    assert configured["environment"]["values"]["BACKEND"] == "gpu"
    assert (configured["traced"], overridden["traced"]) == (False, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [("keep-cores = true", "no option 'keep-cores'"), ("keep-core = 'no'", "true or false"), ("=", "not valid TOML")],
    ids=["unknown-key", "wrong-type", "syntax"],
)
def test_bad_configuration_stops_the_run(project, line, message):
    project.write("pyproject.toml", f"[tool.whydied]\n{line}\n")
    result = project.run("echo", "ran")

    assert (result.status, result.stdout) == (125, "")
    assert "pyproject.toml" in result.stderr
    assert message in result.stderr


def test_json_on_stdout_is_alone_there_and_may_be_brief(project):
    result = project.run("pytest", "-vv", "faults.py::test_segfault", options=["--json", "-"], json=False)
    text = project.whydied("show", "--brief", json=False).stdout

    assert "test session starts" in result.stderr
    (whole,), (brief,) = json.loads(result.stdout)["deaths"], json.loads(text)["deaths"]
    assert len(text) < 6000
    assert pick(brief, "test", "cause", "next") == pick(whole, "test", "cause", "next")
    assert {"read_header", "test_segfault"} <= set(functions(brief["stack"]))
    assert len(brief["stack"]) + brief["omitted"]["stack"] == len(whole["stack"])
