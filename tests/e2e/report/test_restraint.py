"""A report says only what was shown, and keeps what is not about the death for --full."""

import re
import sys

import pytest
from harness import pick

PRELUDE = "import ctypes, os, queue, threading, pytest\nfrom native import lib\n"


def run(project, source, *arguments, **how):
    file = project.write("test_it.py", source)
    file.write_text(PRELUDE + file.read_text())
    return project.run("pytest", *arguments, "test_it.py", **how)


def suspects(death):
    return [suspect["test"].removeprefix("test_it.py::") for suspect in death["suspects"]]


class TestBlame:
    def test_starting_a_pools_thread_is_no_fault(self, project):
        source = """
            from concurrent.futures import ThreadPoolExecutor
            pool = ThreadPoolExecutor(1)
            def test_first_user(): pool.submit(int).result()
            def test_dies(): pool.submit(lib.parse_block, 8).result()
            """
        result = run(project, source)

        assert pick(result.death, "suspects", "blame") == ([], None)
        assert "test_first_user" not in result.stderr
        assert re.search(r" The thread dates from \S+test_first_user", project.whydied("show", "--full").stdout)

    @pytest.mark.parametrize(("starter", "blamed"), [("(): start()", ["test_first"]), ("(server): pass", [])])
    def test_a_thread_that_dies_later_is_its_tests_but_not_a_fixtures_first_users(self, project, starter, blamed):
        source = f"""
            go = threading.Event()
            def start(): threading.Thread(target=lambda: go.wait() and lib.parse_block(8), daemon=True).start()
            @pytest.fixture(scope="session")
            def server(): start()
            def test_first{starter}
            def test_victim(): go.set(); threading.Event().wait()
            """

        assert suspects(run(project, source).death) == blamed

    def test_python_does_not_wait_for_an_idle_native_thread(self, project):
        source = """
            def test_blas(): lib.open_pool(1)
            def test_worker(): threading.Thread(target=threading.Event().wait).start()
            """
        death = run(project, source, options=["--hang-timeout", "4"]).death

        assert (death["phase"], suspects(death)) == ("shutdown", ["test_worker"])

    @pytest.mark.skipif(sys.version_info >= (3, 12), reason="None is immortal from Python 3.12 on")
    def test_freeing_a_few_hundred_nones_is_no_drain(self, project):
        source = """
            import sys
            rows = [None] * 300
            def drop(count):
                for _ in range(count):
                    ctypes.pythonapi.Py_DecRef(ctypes.py_object(None))
            def test_ordinary(): rows.clear()
            def test_drains(): drop(sys.getrefcount(None) - 3000)
            def test_victim(): drop(10**6)
            """
        result = run(project, source)

        assert suspects(result.death) == ["test_drains"]
        assert "test_ordinary" not in result.stderr
        assert re.search(r" Probably not this test(.*\n)+Test +\S+test_drains  -\d", result.stderr)

    def test_a_victim_that_took_most_is_not_cleared(self, project):
        source = """
            import resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
            def test_one(): lib.require_descriptors(1)
            def test_some(): lib.require_descriptors(60)
            def test_victim(): lib.require_descriptors(500)
            """

        blame = run(project, source).death["blame"]

        assert blame == "Perhaps not this test alone. 1 earlier test had left 60 descriptors."


class TestRisks:
    @pytest.mark.parametrize(
        ("end", "is_related"), [("os.abort()", False), ("lib.parse_block(8)", False), ("blas.parse_block(8)", True)]
    )
    def test_two_wheels_copies_of_blas_matter_only_to_a_death_inside_one(self, project, library, end, is_related):
        for name in ("libscipy_openblas64_.so", "libscipy_openblas.so"):
            (project.path / name).write_bytes(library.read_bytes())
        source = f"""
            ctypes.CDLL("./libscipy_openblas64_.so")
            blas = ctypes.CDLL("./libscipy_openblas.so")
            def test(): {end}
            """
        result = run(project, source)

        assert (" 2 BLAS" in result.stderr, bool(result.death["warnings"])) == (is_related, is_related)
        assert project.whydied("show", "--full").stdout.count("2 BLAS runtimes") == 1

    def test_a_fork_is_beside_the_point_of_a_failed_check(self, project):
        result = run(project, "def test(): lib.open_pool(2); os.fork() or os._exit(0); lib.check_rank(3)")

        assert "called fork" not in result.stderr.partition("DIED")[2]
        assert result.death["warnings"] == result.death["background"] != []

    @pytest.mark.parametrize("pool", [0, 8])
    def test_only_live_workers_and_their_own_pools_are_counted(self, project, pool):
        source = f"""
            lib.open_pool({pool})
            @pytest.mark.parametrize("case", range(2))
            def test(case): os.abort()
            """
        deaths = run(project, source, "-n1" if pool else "-n3", options=["--cpus", "1"]).deaths

        expected = ["A pool of 8 threads had 1 core to run on."] if pool else []
        assert [death["warnings"] for death in deaths] == [expected] * 2


def test_a_thread_that_waits_for_a_busy_one_is_not_called_spinning(project):
    source = "def test(): threading.Thread(target=lib.poll_device).start(); threading.Event().wait()"

    assert "Some thread was busy" in run(project, source, options=["--hang-timeout", "4"]).death["summary"]


def test_a_null_pointer_that_the_interpreter_meets_may_be_earlier_damage(project):
    source = """
        import gc
        def test():
            kept = [[]]
            ctypes.c_void_p.from_address(id(kept[0]) + ctypes.sizeof(ctypes.c_void_p)).value = 0
            gc.collect()
        """

    assert any("--check-memory" in step for step in run(project, source).death["next"])


def test_each_of_equal_deaths_keeps_its_test_and_its_words(project):
    source = """
        @pytest.mark.parametrize("shard", range(5))
        def test(shard): os.write(2, b"reading shard %d\\n" % shard); lib.parse_block(8)
        """
    result = run(project, source, options=["--keep-going"], env={"GITHUB_ACTIONS": "true"})
    (annotation,) = re.findall("^::error .*", result.stderr, re.MULTILINE)
    forms = ["--full"], ["--format", "markdown"], ["--format", "html"]
    shown = [project.whydied("show", *form, json=False).stdout for form in forms]

    assert '"whydied show --full" has each of the 5 deaths' in result.stderr
    for text in (annotation, *shown):
        for shard in range(1, 5):
            assert re.search(rf"(?s)test\[{shard}\] \(call\).{{,80}}reading shard {shard}", text)


def test_a_namesake_that_passes_does_not_revive_a_victim(project):
    project.write("conftest.py", "def pytest_collection_modifyitems(items): items[1]._nodeid = items[0].nodeid")
    source = """
        def test_dies(): os.abort()
        def test_namesake(): pass
        def test_last(): pass
        """
    result = run(project, source, options=["--retry", "1"])

    assert (len(result.deaths), result.json["remarks"]) == (2, [])


def test_the_reproducer_in_markdown_takes_a_secret_from_the_environment(project):
    env = {"API_TOKEN": "made-up-token"}
    project.run("python", "-c", "import os; os.abort()", "made-up-token", env=env)

    assert """os.abort()' "$API_TOKEN"\n""" in project.whydied("show", "--format", "markdown", env=env).stdout
