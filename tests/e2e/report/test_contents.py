"""What the report and its JSON promise, whatever the cause."""

import re

from harness import pick

DEATH_KEYS = {
    *("role", "worker", "pid", "signal", "exit_code", "fault_address", "sender", "test", "phase", "cause", "library"),
    *("last_words", "stack", "limit", "suspects", "fingerprint", "evidence", "next"),
}


def test_json_has_every_key_even_when_little_is_known(project, mode):
    result = project.run("python", "-c", "import os; os.abort()", options=mode)

    assert pick(result.json, "format", "tolerated", "leaks") == (1, [], [])
    assert result.death.keys() >= DEATH_KEYS
    assert result.death["stack"][0].keys() >= {"kind", "function", "file", "line", "module", "offset"}
    assert result.death["cause"] == "unknown"
    assert result.death["next"]
    assert result.stdout == ""


def test_equal_deaths_are_shown_once(project):
    project.write(
        "test_victims.py",
        """
        from native import lib

        def test_first():
            lib.parse_block(8)

        def test_second():
            lib.parse_block(24)

        def test_another_bug():
            lib.call_back(None)
        """,
    )
    result = project.run("pytest", "-n1", "test_victims.py")

    other, first, second = sorted(result.deaths, key=lambda death: death["test"])
    assert {death["cause"] for death in result.deaths} == {"memory-fault"}
    assert first["fingerprint"] == second["fingerprint"] != other["fingerprint"]
    assert result.stderr.count("DIED") == 2
    assert re.search(r"\(2 times\)\nAlso   test_victims.py::test_(first|second)\n", result.stderr)


def test_a_death_at_shutdown_is_named_among_its_equals(project):
    project.write(
        "test_it.py",
        """
        import atexit
        from native import lib

        def test_dies():
            lib.parse_block(8)

        def test_leaves_it_for_later():
            atexit.register(lib.parse_block, 8)
        """,
    )
    result = project.run("pytest", "test_it.py", options=["--keep-going"])

    assert "(2 times)\nAlso   at interpreter shutdown\n" in result.stderr
    assert "1 died, 1 passed" in project.whydied("show", json=False).stdout


def test_fingerprint_is_the_same_across_runs_and_runners(project):
    under_pytest = project.run("pytest", "faults.py::test_segfault").death
    under_unittest = project.run("python", "-m", "unittest", "cases.Call").death

    assert under_pytest["fingerprint"] == under_unittest["fingerprint"]


def test_fingerprint_without_native_frames_goes_by_the_words(project):
    def fingerprint(call):
        result = project.run("python", "-c", f"from native import lib; lib.{call}", options=["--no-trace"])
        return result.death["fingerprint"]

    assert fingerprint("check_rank(3)") == fingerprint("check_rank(4)") != fingerprint("set_stride(0)")


def test_users_text_is_only_ever_text(project):
    name = "é::\x1b]0;title\x07\x1b[2J\x9b1m\r\nDIED [red]"
    project.write(
        "test_hostile.py",
        f"""
        import os, pytest

        @pytest.mark.parametrize("text", [{name!r}])
        def test_it(text):
            os.write(2, text.encode() + b"\\xff")
            os.abort()
        """,
    )
    result = project.run("pytest", "test_hostile.py")

    assert result.death["test"] == f"test_hostile.py::test_it[{name}]"
    for report in (result.stderr, project.whydied("show", "--full").stdout):
        assert r"test_it[é::\x1b]0;title\x07\x1b[2J\x9b1m\r\nDIED [red]]" in report
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", report)
        assert len(re.findall("^DIED", report, re.MULTILINE)) == 1
