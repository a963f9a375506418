"""What tests leave behind, and what only looks like it."""

import os
import re
import sys

import pytest
from harness import functions, needs, pick

mortal_none = pytest.mark.skipif(sys.version_info >= (3, 12), reason="None is immortal from Python 3.12 on")


def cases(name, count=8):
    return {f"leaky.py::{name}[{case}]" for case in range(count)}


def test_native_threads_are_traced_to_their_tests_fixture_and_creator(project, mode):
    result = project.run("pytest", "leaky.py::test_native_threads", options=mode)

    assert (result.status, result.deaths) == (0, [])
    assert {pick(leak, "resource", "test", "amount") for leak in result.leaks} == {
        ("threads", test, 4) for test in cases("test_native_threads")
    }
    assert re.search(r"LEAK +32 threads, left by 8 tests .*engine", result.stderr)
    assert re.search(r"▁[▁-█]+█  1 → 33", result.stderr)
    assert "and 5 more" in result.stderr
    if not mode:
        assert "open_pool" in functions(result.leaks[0]["creator"], "native")
        assert functions(result.leaks[0]["creator"], "python")[0] == "engine"


@needs("taskset")
def test_the_last_tests_threads_count_when_they_are_the_first_to_report_the_exit(project):
    # Behind a shell the kernel offers the newest thread's stop first, and on one core the others get there before us.
    script = f"taskset -c {min(os.sched_getaffinity(0))} pytest leaky.py::test_native_threads; true"

    assert [leak["amount"] for leak in project.run("sh", "-c", script).leaks] == [4] * 8


def test_python_threads_name_the_function_that_started_them(project):
    result = project.run("pytest", "leaky.py::test_python_threads")

    assert {leak["test"] for leak in result.leaks} == cases("test_python_threads")
    assert re.search(r"Start +(.*\n)*.*start_heartbeat +leaky.py:\d+", result.stderr)
    assert "PyThread" not in result.stderr


def test_two_leaks_keep_their_own_creators_and_share_no_fixture(project):
    result = project.run("pytest", "leaky.py::test_native_threads", "leaky.py::test_python_threads")

    assert "left by 16 tests in leaky.py\n" in result.stderr
    assert re.search(r"(?s)Start +32 threads:.*open_pool.*Start +8 threads:.*start_heartbeat", result.stderr)


@pytest.mark.parametrize(("libraries", "leaks"), [("abc", 0), ("aaa", 3)])
def test_installed_libraries_may_each_start_python_threads_once(project, libraries, leaks):
    for name in libraries:
        project.write(
            f"site-packages/{name}.py",
            "import threading, time\ndef start(): threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
        )
    project.write("test_it.py", "\n".join(f"def test_{i}(): import {n}; {n}.start()" for i, n in enumerate(libraries)))

    result = project.run("pytest", "test_it.py", env={"PYTHONPATH": str(project.path / "site-packages")})

    assert (result.status, len(result.leaks)) == (0, leaks)


def test_the_leak_that_is_nearest_its_limit_comes_first(project):
    result = project.run("sh", "-c", "ulimit -n 150; exec pytest leaky.py::test_python_threads leaky.py::test_files")

    assert re.findall(r"LEAK +\d+ (\w+)", result.stderr) == ["descriptors", "threads"]


def test_a_joined_thread_is_not_counted_with_those_that_it_left(project):
    result = project.run("pytest", "leaky.py::test_threads_of_a_thread", "faults.py::test_passes")

    assert [leak["amount"] for leak in result.leaks] == [2] * 8
    assert "open_pool" in functions(result.leaks[0]["creator"])


@pytest.mark.parametrize(("resource", "each"), [("memory", 20 << 20), ("files", 5), ("processes", 1)])
def test_other_resources(project, mode, resource, each):
    result = project.run("pytest", f"leaky.py::test_{resource}", options=mode)

    assert {pick(leak, "resource", "test") for leak in result.leaks} == {
        (resource, test) for test in cases(f"test_{resource}")
    }
    assert [leak["amount"] for leak in result.leaks] == pytest.approx([each] * 8, rel=0.1)


def test_mappings(project):
    result = project.run("pytest", "leaky.py::test_mappings", env={"CASES": "5"})

    assert {leak["resource"] for leak in result.leaks} == {"mappings"}
    assert {leak["test"] for leak in result.leaks} <= cases("test_mappings")


def test_shared_memory(project, small_shm):
    result = project.run("pytest", "leaky.py::test_shared_memory", prefix=small_shm, env={"CASES": "7"})

    assert {leak["resource"] for leak in result.leaks} == {"shared-memory"}
    assert "60 MiB (/dev/shm)" in result.stderr


def test_forecast(project):
    result = project.run("sh", "-c", "ulimit -n 150; exec pytest leaky.py::test_files")

    assert re.search(r"reaches the limit of 150 \(ulimit -n\) after about (1[6-9]|2[01]) more", result.stderr)


@pytest.mark.parametrize(("between", "left"), [(";", 8), ("&", 4)], ids=["in-turn", "at-once"])
def test_only_processes_that_live_together_share_a_limit(project, cgroup, between, left):
    project.write(
        "test_it.py",
        f"""
        import os, threading, pytest
        @pytest.mark.parametrize("case", range(4))
        def test_it(case):
            for _ in range(8):
                threading.Thread(target=threading.Event().wait, daemon=True).start()
        def teardown_module():
            if {between == "&"}:  # neither end of a FIFO opens without the other
                open("meet", os.environ["END"]).close()
        """,
    )
    os.mkfifo(project.path / "meet")
    line = f"END=r pytest test_it.py {between} END=w pytest test_it.py; wait"
    (trend,) = project.run(*cgroup("pids", 100), "sh", "-c", line).json["trends"]

    assert trend["tests_left"] == left


def test_warm_ups_and_tidy_tests_are_no_leak(project, mode):
    result = project.run("pytest", "leaky.py", "-k", "warm_up or tidy or of_the_module", options=mode)

    assert (result.status, result.leaks, result.stderr) == (0, [], "")


def test_a_pool_that_its_module_closes_is_no_leak_even_in_the_last_module(project, mode):
    result = project.run("pytest", "leaky.py::test_pool_of_the_module", options=mode)

    assert (result.status, result.leaks, result.stderr) == (0, [], "")


def test_what_a_session_fixture_piles_up_across_modules_is_a_leak(project):
    project.write(
        "conftest.py",
        """
        import contextlib, os, pytest
        @pytest.fixture(scope="session")
        def connect():
            with contextlib.ExitStack() as stack:
                yield lambda: [stack.enter_context(open(os.devnull)) for _ in range(4)]
        """,
    )
    for number in range(5):
        project.write(f"test_{number}.py", "def test(connect): connect()")

    result = project.run("pytest")

    assert {pick(leak, "resource", "amount") for leak in result.leaks} == {("files", 4)}


@mortal_none
def test_a_drain_on_none_is_blamed_for_the_death_that_it_leads_to(project, mode):
    result = project.run("pytest", "leaky.py::test_references", options=mode, env={"CASES": "100"})

    assert "leaky.py::test_references[1]" in [suspect["test"] for suspect in result.death["suspects"]]
    assert {leak["resource"] for leak in result.leaks} == {"references"}


def test_growth_during_collection(project, mode):
    for number in range(5):
        project.write(f"test_import_{number}.py", "from native import lib\nlib.open_pool(2)\ndef test(): pass")

    result = project.run("pytest", options=mode)

    assert [pick(leak, "resource", "test", "amount") for leak in result.leaks] == [("threads", None, 10)]


def test_growth_in_a_plain_script(project, mode):
    project.write(
        "serve.py",
        """
        from leaky import await_sample, lib
        for round in range(1, 7):
            lib.open_pool(3)
            await_sample(lambda: f'"threads":{1 + 3 * round},')
        """,
    )

    result = project.run("python", "serve.py", options=mode)

    assert [pick(leak, "resource", "test", "amount") for leak in result.leaks] == [("threads", None, 18)]


def test_a_pool_that_a_script_starts_by_importing_a_library_is_no_leak(project):
    project.write(
        "site-packages/blas.py",
        """
        from leaky import await_sample, lib
        for round in range(1, 7):
            lib.open_pool(3)
            await_sample(lambda: f'"threads":{1 + 3 * round},')
        """,
    )

    result = project.run("python", "-c", "import blas", env={"PYTHONPATH": str(project.path / "site-packages")})

    assert (result.status, result.leaks) == (0, [])


def test_a_thread_that_is_merely_alive_at_a_death_in_shutdown_makes_no_suspect(project, mode):
    tests = ["faults.py::test_passes", "leaky.py::test_python_threads[0]", "faults.py::test_shutdown"]

    death = project.run("pytest", *tests, options=mode).death

    assert death["phase"] == "shutdown"
    assert not any("missing" in fact for fact in death["evidence"])
    assert death["blame"] is None
    assert not any("leaky" in suspect["test"] for suspect in death["suspects"])
    assert death["background"] == [f"Threads were still alive at shutdown that began during {tests[1]}."]


class TestWarnings:
    def die_after(self, project, body, **how):
        project.write("test_it.py", f"import ctypes, os\nfrom native import lib\ndef test():\n {body}; os.abort()")
        return project.run("pytest", "test_it.py", **how)

    def test_two_openmp_runtimes(self, project, library):
        for name in ("libgomp.so.1", "libiomp5.so"):
            (project.path / name).write_bytes(library.read_bytes())

        result = self.die_after(project, "ctypes.CDLL('./libgomp.so.1'); ctypes.CDLL('./libiomp5.so')")

        assert re.search(r"2 OpenMP runtimes .*libgomp.*libiomp5", result.stderr)

    def test_a_fork_beside_native_threads(self, project, mode):
        result = self.die_after(project, "lib.open_pool(2); os.fork() or os._exit(0)", options=mode)

        assert result.death["warnings"] == ["It had called fork 1 time while up to 2 native threads ran."]

    def test_a_fork_counts_however_far_the_file_clock_lags(self, project):
        project.write(
            "test_it.py",
            """
            import os
            from native import lib
            def test():
                lib.open_pool(2)
                os.fork() or os._exit(0)
                with open(f"{os.environ['WHYDIED_SCRATCH']}/{os.getpid()}.dump", "w") as dump:
                    dump.write("Fatal Python error: Killed\\n")
                os.utime(dump.name, (1, 1))
                os.kill(os.getpid(), 9)
            """,
        )

        death = project.run("pytest", "test_it.py", options=["--no-trace"]).death

        assert (death["test"], len(death["warnings"])) == ("test_it.py::test", 1)

    def test_pools_far_above_the_cores(self, project):
        project.write("conftest.py", "from native import lib\ndef pytest_collection(): lib.open_pool(16)")

        result = self.die_after(project, "pass", options=["--cpus", "2"])

        assert any("pool of 16 threads" in warning for warning in result.death["warnings"])
