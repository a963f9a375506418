"""Who holds a lock in a hang, races in a native pool, and whose work outlasts the tests."""

import shutil

import pytest
from harness import SUITES, pick
from toy_index import FAST

WATCHED = ("--hang-timeout", "2")
PRELUDE = """
import ctypes, faulthandler, os, threading, time
from native import lib as native
lib, with_gil = ctypes.CDLL("./libthreads.so"), ctypes.PyDLL("./libthreads.so")
callback = ctypes.CFUNCTYPE(None)
def start(*args, target): threading.Thread(target=target, args=args, daemon=True).start()
"""


@pytest.fixture(scope="module")
def threads_library(build):
    return build("libthreads.so", "-shared", "-fPIC", "-fopenmp", SUITES / "threads.cpp")


@pytest.fixture
def suite(project, threads_library):
    """`suite(*lines)` writes test_it.py, and returns the project."""
    shutil.copy(threads_library, project.path)

    def write(*lines):
        project.write("test_it.py", PRELUDE + "\n".join(lines))
        return project

    return write


def kinds(death):
    return [reading["kind"] for reading in death["readings"]]


def investigate(project, *options):
    return project.whydied("investigate", *FAST, *options, "--", "pytest", "test_it.py").json["conclusion"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("join_worker", ["deadlock"]),
        ("spin_for_worker", ["deadlock"]),
        ("poll_for_worker", ["deadlock"]),
        ("compute_beside_worker", ["spinning", "held-lock"]),
    ],
)
def test_a_wait_with_the_gil_is_a_deadlock_and_a_computation_is_not(suite, function, expected):
    project = suite(f"def test_it(): native.open_pool(2); with_gil.{function}(callback(int))")
    result = project.run("pytest", "test_it.py", options=WATCHED)

    (wait,) = result.death["waits"]
    assert pick(wait, "lock", "holder") == ("GIL", result.death["pid"])
    assert kinds(result.death) == expected
    assert result.death["readings"][-1]["threads"] == [wait["holder"], wait["thread"]]
    assert "idle_thread" not in result.stderr


def test_the_conclusion_has_the_line_that_holds_the_gil(suite):
    project = suite("def test_it(): with_gil.spin_for_worker(callback(int))")
    conclusion = investigate(project, *WATCHED, "--budget", "3")

    assert pick(conclusion, "kind", "where_to_fix") == ("deadlock", "project")
    assert [line["role"] for line in conclusion["lines"]] == ["holds"]


@pytest.mark.parametrize(
    ("lock", "take"),
    [
        ("mutex", "lib.lock_both(side, callback(both.wait))"),
        ("RLock", "locks[side].acquire(), both.wait(), locks[not side].acquire()"),
    ],
)
def test_a_circle_of_locks_is_a_deadlock_whatever_else_runs(suite, lock, take):
    project = suite(
        "locks, both = [threading.RLock(), threading.RLock()], threading.Barrier(2)",
        f"def take(side): {take}",
        "def beat(): time.sleep(600)",
        "def test_it(): start(target=beat); start(True, target=take); take(False)",
    )
    if lock == "RLock" and project.execute("python", "-c", "import sys; sys.exit(sys.version_info >= (3, 14))").status:
        pytest.skip("an RLock's owner is read up to Python 3.13")
    result = project.run("pytest", "test_it.py", options=WATCHED)

    one, other = result.death["waits"]
    assert pick(one, "thread", "lock", "holder") == pick(other, "holder", "lock", "thread")
    assert (one["lock"], kinds(result.death)) == (lock, ["deadlock"])
    assert "beat" not in result.stderr.partition("Meanwhile")[2]


def test_a_lock_whose_holder_only_sleeps_is_no_deadlock(suite):
    project = suite(
        "held = threading.Event()",
        "def hold(): held.set(); time.sleep(600)",
        "def test_it(): start(False, callback(hold), target=lib.lock_both); held.wait(); lib.lock_both(False, None)",
    )
    death = project.run("pytest", "test_it.py", options=WATCHED).death

    assert kinds(death) == ["held-lock"]
    assert "hold" in [frame["function"] for frame in death["readings"][0]["frames"]]


def test_the_watchdog_of_faulthandler_ends_a_hang(suite, mode):
    project = suite("def test_it(): faulthandler.dump_traceback_later(0.1, exit=True); native.wait_for_device()")
    death = project.run("pytest", "test_it.py", options=mode).death

    assert pick(death, "cause", "test") == ("hang", "test_it.py::test_it")
    assert "test_it" in [frame["function"] for frame in death["stack"]]


def test_an_exit_after_a_watchdog_that_only_printed_is_no_hang(suite):
    project = suite("def test_it(): faulthandler.dump_traceback_later(0.01); time.sleep(0.3); os._exit(1)")

    assert project.run("pytest", "test_it.py").death["cause"] == "early-exit"


@pytest.mark.parametrize(("function", "kind"), [("share_slot", "race"), ("merge_shares", "unknown")])
def test_what_one_openmp_thread_cures_is_a_race_if_the_pool_was_at_work(suite, function, kind):
    project = suite(f"lib.{function}()")
    result = project.whydied("investigate", *FAST, "--", "python", "test_it.py", env={"OMP_NUM_THREADS": "2"})

    assert pick(result.json["conclusion"], "kind", "fix") == (kind, None)
    assert "OMP_NUM_THREADS=1" in result.json["conclusion"]["command"]


def test_work_in_flight_at_the_exit_is_not_blamed_on_the_first_user_of_the_pool(suite):
    project = suite("def test_first(): lib.submit(False)", "def test_slow(): lib.submit(True)", "def test_last(): pass")
    conclusion = investigate(project, "--budget", "90")

    assert pick(conclusion, "kind", "test") == ("shutdown", "test_it.py::test_slow")
    assert "started" not in [line["role"] for line in conclusion["lines"]]


def test_a_daemon_thread_that_holds_a_files_lock_at_the_exit_is_named(project):
    source = """
        import atexit, io, sys, threading
        writing = threading.Event()
        class Stuck(io.RawIOBase):
            def writable(self): return True
            def write(self, data): writing.set(); threading.Event().wait()
        def test_first(): pass
        def test_reports():
            sys.__stdout__ = file = io.BufferedWriter(Stuck(), 1)
            threading.Thread(target=file.write, args=[b"text"], daemon=True).start()
            writing.wait()
        atexit.register(lambda: setattr(sys, "stdout", sys.__stdout__))
        def test_last(): pass
    """
    project.write("test_it.py", source)
    conclusion = investigate(project, "--budget", "1")

    assert pick(conclusion, "kind", "where_to_fix", "test") == ("shutdown", "project", "test_it.py::test_reports")
    assert "daemon=True" in conclusion["lines"][0]["code"]


def test_a_circle_of_locks_is_no_deadlock_if_one_wait_has_a_timeout(project):
    source = """
        import threading
        first, second, taken = threading.RLock(), threading.RLock(), threading.Event()
        def back_off():
            with second: taken.set(); first.acquire(timeout=600)
        def test_it():
            with first:
                threading.Thread(target=back_off).start()
                taken.wait()
                second.acquire()
    """
    project.write("test_it.py", source)

    assert investigate(project, "--hang-timeout", "2", "--budget", "1")["kind"] == "unknown"
