"""Real stacks get the readings that they bear out, and no others."""

import pytest
from harness import functions

WATCHED = ("--hang-timeout", "3")


def kinds(death):
    return [reading["kind"] for reading in death["readings"]]


@pytest.mark.parametrize(
    ("test", "kind", "words"),
    [
        ("telling.py::test_exit_hook", "exit-hook", "crash (telling.py:14), an atexit hook"),
        ("faults.py::test_shutdown", "exit-hook", "destroy_cache, a C atexit hook"),
        ("telling.py::test_finalizer", "finalizer", "garbage collector was running a finalizer, Connection.__del__"),
        ("telling.py::test_daemon", "daemon-at-shutdown", "A daemon thread was still in read_header"),
        ("telling.py::test_earlier_damage", "earlier-damage", "collecting garbage"),
        ("faults.py::test_double_free", "earlier-damage", "The allocator gave up"),
        ("telling.py::test_freed_object", "freed-object", "a broken object"),
        ("faults.py::test_overflow", "endless-recursion", "walk_tree"),
    ],
)
def test_crash(project, test, kind, words):
    result = project.run("pytest", test)

    assert kinds(result.death) == [kind]
    (reading,) = result.death["readings"]
    assert words in reading["sentence"]
    assert reading["frames"]
    assert reading["sentence"] in result.death["evidence"]
    assert result.stderr.count(reading["sentence"]) == 1
    assert f"\nLead   {result.death['readings'][0]['sentence']}" in result.stderr
    assert "ulimit" not in result.death["advice"]


@pytest.mark.parametrize("test", ["segfault", "null_call", "native_thread", "pure_virtual", "exit_from_c"])
def test_a_plain_fault_has_no_reading(project, test):
    assert kinds(project.run("pytest", f"faults.py::test_{test}").death) == []


def test_threads_in_one_call_are_shown_and_an_idle_pool_is_not(project):
    result = project.run("pytest", "telling.py::test_shared_call")

    (reading,) = result.death["readings"]
    assert (reading["kind"], len(reading["threads"])) == ("shared-call", 3)
    assert functions(reading["frames"])[0] == "update_index"
    assert "Meanwhile" in result.stderr
    assert "idle_thread" not in result.stderr


def test_a_finalizer_is_seen_without_tracing(project):
    death = project.run("pytest", "telling.py::test_finalizer", options=["--no-trace"]).death

    assert kinds(death) in (["finalizer"], [])  # faulthandler tells of the collector from Python 3.10 on
    assert kinds(death) or b"Garbage-collecting" not in project.stored_bytes()


def test_forked_wait_is_told_of_the_child_and_of_its_parent(project, mode):
    result = project.run("pytest", "telling.py::test_forked_wait", options=[*mode, *WATCHED])

    assert [kinds(death) for death in result.deaths] == [["forked-wait"]] * 2
    assert all("spawn" in death["advice"] for death in result.deaths)


def test_deadlock(project):
    result = project.run("pytest", "telling.py::test_deadlock", options=WATCHED)

    (reading,) = result.death["readings"]
    assert (reading["kind"], len(reading["threads"])) == ("deadlock", 2)
    assert "timeout" not in result.death["advice"]


@pytest.mark.parametrize(
    ("test", "expected"), [("spinning", ["spinning"]), ("blocked", []), ("join", []), ("pool", [])]
)
def test_other_hangs(project, test, expected):
    result = project.run("pytest", f"stuck.py::test_{test}", options=WATCHED)

    assert [kind for death in result.deaths for kind in kinds(death)] == expected
