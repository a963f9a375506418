"""Deaths at a limit, of programs that say nothing about it."""

import pytest
from harness import functions, pick

MANY = {"CASES": "60"}


def under(ulimit, test):
    return "bash", "-c", f"ulimit {ulimit}; exec pytest leaky.py::{test}"


def assert_blames_earlier_cases(death):
    suspects = [suspect["test"] for suspect in death["suspects"]]
    assert len(suspects) >= 2
    assert death["test"] not in suspects
    assert {test.partition("[")[0] for test in suspects} == {death["test"].partition("[")[0]}


def test_threads_in_a_cgroup(project, mode, cgroup):
    result = project.run(*cgroup("pids", 23), "pytest", "leaky.py::test_native_threads", options=mode)

    assert pick(result.death, "cause", "test") == ("thread-exhaustion", "leaky.py::test_native_threads[5]")
    assert "23 of 23 (cgroup pids.max)" in result.stderr
    assert_blames_earlier_cases(result.death)


def test_threads_in_a_cgroup_that_holds_the_supervisor_too(project, mode, cgroup):
    result = project.run("pytest", "leaky.py::test_native_threads", options=mode, prefix=cgroup("pids", 23))

    assert result.death["cause"] == "thread-exhaustion"
    assert mode or "require_pool" in functions(result.death["stack"])
    assert_blames_earlier_cases(result.death)


def test_threads_of_a_user(project, stranger):
    result = project.run(*under("-u 25", "test_native_threads"), prefix=stranger)

    assert result.death["cause"] == "thread-exhaustion"
    assert pick(result.death["limit"], "value", "source") == (25, "ulimit -u")
    assert_blames_earlier_cases(result.death)


def test_a_limit_that_workers_share(project, cgroup):
    command = ["pytest", "-n2", "--max-worker-restart=0", "leaky.py::test_native_threads"]

    result = project.run(*cgroup("pids", 50), *command, env={"CASES": "16"})

    assert {pick(death, "role", "cause") for death in result.deaths} == {("worker", "thread-exhaustion")}
    assert pick(result.deaths[0]["limit"], "value", "used") == (50, 50)
    assert {leak["worker"] for leak in result.leaks} <= {"gw0", "gw1"}
    assert_blames_earlier_cases(result.deaths[0])


def test_address_space(project):
    death = project.run(*under("-v 300000", "test_address_space"), env=MANY).death

    assert (death["cause"], death["limit"]["source"]) == ("out-of-memory", "ulimit -v")
    assert death["blame"].startswith("This test or earlier ones.")


def test_a_plugins_thread_is_not_blamed_for_the_memory_that_tests_left(project):
    project.write("conftest.py", "import leaky\ndef pytest_collection(): leaky.start_heartbeat()")

    result = project.run(*under("-v 500000", "test_memory_or_abort"), env=MANY)

    assert "MiB" in result.death["blame"]
    assert {leak["resource"] for leak in result.leaks} == {"memory"}


def test_thread_stacks_that_fill_the_address_space(project):
    death = project.run(*under("-s 8192 -v 300000", "test_native_threads"), env=MANY).death

    assert (death["cause"], death["limit"]["source"]) == ("out-of-memory", "ulimit -v")
    assert_blames_earlier_cases(death)


def test_descriptors(project):
    death = project.run(*under("-n 50", "test_files"), env=MANY).death

    assert death["cause"] == "file-descriptor-exhaustion"
    assert pick(death["limit"], "resource", "value", "used") == ("files", 50, 50)
    assert_blames_earlier_cases(death)


def test_shared_memory(project, mode, small_shm):
    death = project.run("pytest", "leaky.py::test_shared_memory", options=mode, prefix=small_shm).death

    assert pick(death, "signal", "cause") == ("SIGBUS", "shared-memory-exhaustion")
    assert_blames_earlier_cases(death)


class TestOomKill:
    @pytest.mark.parametrize("supervisor", ["inside", "outside"])
    def test_of_the_runner(self, project, mode, cgroup, supervisor):
        enter = cgroup("memory", 250 << 20)
        prefix, wrapper = (enter, ()) if supervisor == "inside" else ((), enter)

        result = project.run(*wrapper, "pytest", "leaky.py::test_memory", options=mode, prefix=prefix, env=MANY)

        assert result.status == 137
        assert pick(result.death, "role", "signal", "cause") == ("main", "SIGKILL", "out-of-memory")
        assert result.death["limit"]["value"] == 250 << 20
        assert_blames_earlier_cases(result.death)

    @pytest.mark.parametrize(
        ("role", "arguments"),
        [("worker", ["-n1", "leaky.py::test_glutton"]), ("child", ["leaky.py::test_gluttonous_child"])],
        ids=["worker", "child"],
    )
    def test_below_the_runner(self, project, mode, cgroup, role, arguments):
        death = project.run("pytest", *arguments, options=mode, prefix=cgroup("memory", 300 << 20)).death

        assert pick(death, "role", "test", "cause", "suspects") == (role, arguments[-1], "out-of-memory", [])

    def test_needs_evidence(self, project, mode, cgroup):
        tests = ["leaky.py::test_memory", "faults.py::test_killed"]

        result = project.run(*cgroup("memory", 250 << 20), "pytest", *tests, options=mode)

        assert pick(result.death, "signal", "cause", "limit") == ("SIGKILL", "killed", None)
        assert "At this rate, it reaches the limit of 250 MiB" in result.stderr


class TestInterrupt:
    def test_from_a_library_is_a_death(self, project, mode):
        project.write("test_it.py", "from native import lib\ndef test(): lib.interrupt_host()")

        death = project.run("pytest", "test_it.py", options=mode).death

        assert pick(death, "signal", "test", "cause") == ("SIGINT", "test_it.py::test", "thread-exhaustion")

    def test_from_a_library_that_is_being_imported(self, project, mode):
        project.write("test_it.py", "from native import lib\nlib.interrupt_host()")

        death = project.run("pytest", "test_it.py", options=mode).death

        assert pick(death, "signal", "phase", "cause") == ("SIGINT", "collection", "thread-exhaustion")

    def test_that_is_ignored_gets_a_warning_at_once(self, project):
        project.write("test_it.py", "from native import lib\ndef test(): lib.interrupt_host()")

        result = project.run("sh", "-c", "trap '' INT; exec pytest test_it.py")

        assert "gave up by raising SIGINT, which is ignored there" in result.stderr
        assert result.status == 0

    def test_from_a_test_is_none(self, project, mode):
        project.write(
            "test_it.py",
            """
            import os, pytest, signal
            def test_handled():
                with pytest.raises(KeyboardInterrupt):
                    signal.raise_signal(signal.SIGINT)
            def test_stops_the_suite():
                os.kill(os.getpid(), signal.SIGINT)
            """,
        )

        result = project.run("pytest", "test_it.py", options=mode)

        assert (result.status, result.deaths) == (2, [])
