"""Forks choose a suspect, and fresh processes convict it."""

import pytest

SUITE = """
    import ctypes, os, pytest
    collector, seen = os.getpid(), set()
    with open(os.environ["STARTS"], "a") as starts:
        starts.write(".")
    {at_import}

    @pytest.mark.parametrize("n", range(20))
    def test_earlier(n, tmp_path):
        seen.add(n)

    def test_victim():
        is_fork = os.getpid() != collector
        if {condition}:
            ctypes.string_at(8)
"""


def bisect(project, condition, at_import=""):
    """The culprits' parameters, how often the suite was imported, and what we said meanwhile."""
    starts = project.tmp / "starts"
    env = {"STARTS": str(starts), "WHYDIED_FORKS": "always"}
    project.write("test_it.py", SUITE.format(condition=condition, at_import=at_import))
    project.run("pytest", "test_it.py", env=env)
    starts.write_text("")
    result = project.whydied("bisect", "tests", "--no-trace", "--jobs", "1", "--confidence", "0.8", env=env)
    assert result.finding["verdict"] == "found"
    assert not list(project.tmp.glob("whydied-*"))
    return [each["name"].partition("[")[2][:-1] for each in result.finding["culprits"]], starts.stat().st_size, result


@pytest.mark.parametrize(("condition", "culprits"), [("13 in seen", ["13"]), ("{3, 13} <= seen", ["3", "13"])])
def test_only_the_confirmation_pays_for_imports(project, condition, culprits):
    named, starts, result = bisect(project, condition)

    assert named == culprits
    assert starts == result.json["trials"] + 1 <= 10
    assert project.execute("sh", "-c", result.finding["command"], env={"STARTS": "/dev/null"}).status in (-11, 139)


def test_a_suspect_that_only_forks_show_is_not_blamed(project):
    named, _, result = bisect(project, "(3 if is_fork else 13) in seen")

    assert named == ["13"]
    assert "They do not confirm it" in result.stderr


@pytest.mark.parametrize(
    ("condition", "at_import"),
    [
        ("13 in seen", "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"),
        ("13 in seen and not is_fork", ""),
    ],
    ids=["a thread", "no death in forks"],
)
def test_fresh_processes_take_over_where_forks_are_of_no_use(project, condition, at_import):
    named, _, result = bisect(project, condition, at_import)

    assert named == ["13"]
    assert "gave a suspect" not in result.stderr
