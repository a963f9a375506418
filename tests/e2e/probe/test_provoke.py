"""The options that make a rare death common do so, and leave a healthy suite as it was."""

import re

import pytest
from harness import pick

from whydied.store.loading import load_folder

EVERY_OPTION = (
    *("--loop", "100", "--parallel-threads", "3", "--pause-threads", "--switch-often", "--gc-elsewhere"),
    *("--hold-exit", "--cpus", "3"),
)
HEALTHY = '''
    """
    >>> double(2)
    4
    """
    import os, unittest, warnings
    from concurrent.futures import ThreadPoolExecutor
    import pytest

    OPEN = []

    def double(number): return 2 * number

    @pytest.fixture(scope="session")
    def resource():
        assert not OPEN
        OPEN.append(1)
        yield
        OPEN.clear()

    def test_pool(resource):
        with ThreadPoolExecutor(2) as pool:
            assert sum(pool.map(double, range(20))) == 380

    def test_folder(tmp_path):
        (tmp_path / "new").mkdir()

    def test_output(capsys):
        print("once")
        assert capsys.readouterr().out == "once\\n"

    def test_warns():
        with pytest.warns(UserWarning):
            warnings.warn("caught")

    def test_warning():
        warnings.warn("reported")

    def test_fork():
        if not (pid := os.fork()):
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0

    @pytest.mark.thread_unsafe
    class TestState:
        def test_fresh_instance(self):
            assert not vars(self)
            self.used = True

    class TestCase(unittest.TestCase):
        def setUp(self): self.number = 2
        def test_it(self): self.assertEqual(double(self.number), 4)

    def test_fails(): assert double(1) == 3

    @pytest.mark.xfail
    def test_expected(): assert False

    def test_skipped(): pytest.skip()

    ROUNDS = []

    @pytest.mark.thread_unsafe
    def test_leak_ends_the_loop_after_three_rounds():
        ROUNDS.append([os.pipe() for _ in range(150 * (len(ROUNDS) == 2))])
'''
CASES = """
    import itertools, os, unittest

    CALLS, OPEN = itertools.count(1), []

    class Case(unittest.TestCase):
        @classmethod
        def setUpClass(cls): OPEN.append(1)

        @classmethod
        def tearDownClass(cls): OPEN.pop()

        def test_a(self): self.assertEqual(OPEN, [1])

        def test_b(self):
            calls = next(CALLS)
            {}

        def test_c(self): self.fail("always")
"""


@pytest.fixture(params=[("pytest", "test_it.py"), ("python", "-m", "unittest", "test_it")], ids=["pytest", "unittest"])
def runner(request):
    return request.param


def journal_of(project):
    (journal,) = [each for each in load_folder(project.store / "runs" / "1").journals if each.runner]
    return journal


@pytest.mark.parametrize("options", [EVERY_OPTION, ("--frequent-gc", "--pause-threads", "--check-memory")])
def test_healthy_suite_gives_the_same_results(project, options):
    project.write("test_it.py", HEALTHY)
    command = ("pytest", "--doctest-modules", "-o", "markers=thread_unsafe", "test_it.py")
    result = project.run(*command, options=options)

    assert (result.status, result.deaths) == (1, [])
    assert "1 failed, 10 passed, 1 skipped, 1 xfailed, 1 warning" in result.stdout
    assert journal_of(project).rounds == (3 if "--loop" in options else 0)


def test_loop_ends_in_time_and_reports_each_test_once(project, runner):
    project.write("test_it.py", CASES.format(""))
    result = project.run(*runner, options=("--loop", "0.3", "--keep-going"))

    assert (result.status, result.deaths) == (1, [])
    assert re.search(r"1 failed, 2 passed|Ran 3 tests", result.stdout + result.stderr)
    assert (len(journal_of(project).tests), journal_of(project).loop_cut_short) == (3, None)


def test_loop_names_the_victim_of_a_late_round_from_a_small_journal(project, runner, mode):
    project.write("test_it.py", CASES.format("if calls == 40: os.abort()"))
    death = project.run(*runner, options=("--loop", "100", *mode)).death

    assert death["test"].endswith("test_b") and death["phase"] == "call"
    journal = journal_of(project)
    assert (journal.rounds, [test.outcome for test in journal.tests]) == (40, ["passed", "passed", "failed", None])
    assert len(next(project.store.rglob(f"{journal.pid}.jsonl")).read_bytes().splitlines()) < 40
    project.whydied("pack", "-o", "run.zip", json=False)
    assert project.whydied("show", "run.zip").death["test"] == death["test"]


def test_loop_stops_at_the_first_new_failure(project, runner):
    project.write("test_it.py", CASES.format("self.assertLess(calls, 3)"))
    result = project.run(*runner, options=("--loop", "100"))

    assert (result.status, result.deaths) == (1, [])
    assert re.search(r"2 failed, 2 passed|FAILED \(failures=2\)", result.stdout + result.stderr)
    journal = journal_of(project)
    assert (journal.rounds, [test.outcome for test in journal.tests]) == (3, ["passed", "passed", "failed", "failed"])
    assert "test_b" in journal.loop_cut_short


def test_loop_stops_before_a_leak_ends_the_process(project):
    project.write("test_it.py", "import os\ndef test_it(tmp_path): os.pipe()")
    result = project.run("pytest", "--basetemp=base", "test_it.py", options=("--loop", "100"))

    assert (result.status, result.deaths) == (0, [])
    assert "files" in journal_of(project).loop_cut_short
    assert len(list((project.path / "base").iterdir())) < 5


def test_loop_is_progress_until_a_round_hangs(project):
    body = "import time; time.sleep(0.1 if calls < 15 else 1000)"
    project.write("test_it.py", CASES.format(body))
    death = project.run("pytest", "-n2", "test_it.py", options=("--loop", "100", "--hang-timeout", "1")).death

    assert pick(death, "test", "role") == ("test_it.py::Case::test_b", "main")
    assert journal_of(project).rounds == 15


def test_parallel_threads_run_one_body_at_once(project, runner):
    project.write(
        "test_it.py", "import threading\nMEETING = threading.Barrier(3)\n" + _case("MEETING.wait(60); os.abort()")
    )

    assert project.run(*runner, options=("--parallel-threads", "3")).death["test"].endswith("test_it")


def test_failure_in_another_parallel_thread_fails_the_test(project, runner):
    body = "assert threading.current_thread() is threading.main_thread()"
    project.write("test_it.py", "import threading\n" + _case(body))
    project.run(*runner, options=("--parallel-threads", "2"))

    assert [test.outcome for test in journal_of(project).tests] == ["failed"]


def _case(body):
    return f"import os, unittest\nclass Case(unittest.TestCase):\n    def test_it(self): {body}\n"


SCRIPTS = {
    "--pause-threads": """
        import ctypes, os, threading, time

        def count_waits():
            return int(next(line for line in open("/proc/thread-self/status") if line.startswith("vol")).split()[1])

        def work():
            libc, mutex, before = ctypes.PyDLL(None), ctypes.create_string_buffer(64), count_waits()
            for _ in range(2000):
                libc.pthread_mutex_lock(mutex)
                libc.pthread_mutex_unlock(mutex)
            return count_waits() - before

        assert work() < 30
        threading.Thread(target=lambda: work() > 30 and os.abort()).start()
    """,
    "--switch-often": "import os, sys\nif sys.getswitchinterval() < 1e-5: os.abort()",
    "--frequent-gc": """
        import gc, os

        class Owner:
            def __del__(self):
                if IN_USE: os.abort()

        gc.collect()
        IN_USE, owner = True, Owner()
        owner.cycle = owner
        del owner
        made = [[] for _ in range(150)]
        IN_USE = False
    """,
    "--gc-elsewhere": """
        import os, threading

        class Bound:
            def __init__(self): self.cycle, self.thread = self, threading.get_ident()
            def __del__(self, current=threading.get_ident, abort=os.abort):
                if current() != self.thread: abort()

        Bound()
    """,
}


@pytest.mark.parametrize("option", SCRIPTS)
def test_script_dies_only_when_provoked(project, option):
    project.write("it.py", SCRIPTS[option])

    assert project.execute("python", "it.py").status == 0
    assert project.run("python", "it.py", options=[option]).death["signal"] == "SIGABRT"


@pytest.mark.parametrize("is_daemon", [True, False])
def test_hold_exit_catches_a_daemon_thread_that_is_seldom_in_native_code(project, build, is_daemon):
    source = """
        #include <cstdlib>
        #include <unistd.h>
        extern "C" void poll_once(int (*is_initialized)()) { usleep(20000); if (!is_initialized()) abort(); }
    """
    library = build("libpoll.so", "-shared", "-fPIC", project.write("poll.cpp", source))
    script = f"""
        import ctypes, threading, time

        library, is_initialized = ctypes.CDLL({str(library)!r}), ctypes.pythonapi.Py_IsInitialized

        def poll():
            while {is_daemon}:
                time.sleep(0.1)
                library.poll_once(is_initialized)

        threading.Thread(target=poll, daemon={is_daemon}).start()
    """
    project.write("it.py", script)

    assert len(project.run("python", "it.py", options=["--hold-exit"]).deaths) == is_daemon


@pytest.mark.parametrize("is_racy", [True, False])
def test_investigate_provokes_a_command_that_has_not_died_yet(project, is_racy):
    project.write("it.py", f"import os, sys\nif {is_racy} and sys.getswitchinterval() < 0.001: os.abort()")
    result = project.whydied("investigate", "--no-downloads", "--budget", "18", "--", "python", "it.py")

    assert bool(result.json["death"]) == is_racy
    assert not is_racy or "--switch-often" in result.json["conclusion"]["reproducer"]


def test_gc_elsewhere_goes_on_after_a_fork(project):
    fork = "import os\nif not os.fork(): os._exit(0)\nos.wait()\nmade = [[] for _ in range(2000)]\nif True:"
    project.write("it.py", fork + SCRIPTS["--gc-elsewhere"])

    assert project.run("python", "-Werror", "it.py", options=["--gc-elsewhere"]).death["signal"] == "SIGABRT"


def test_gc_elsewhere_respects_a_program_that_turns_the_collector_off(project):
    project.write("it.py", "import gc; gc.disable()\nif True:" + SCRIPTS["--gc-elsewhere"])

    assert project.run("python", "it.py", options=["--gc-elsewhere"]).status == 0


def test_pauses_do_not_stall_a_thread_that_unlocks_all_the_time(project):
    project.write("it.py", SCRIPTS["--pause-threads"].replace("2000", "10**6").replace("> 30", "> 25_000"))

    assert project.run("python", "it.py", options=["--pause-threads"]).deaths == []


def test_script_is_told_that_it_has_no_tests_to_repeat(project):
    assert "--loop did nothing" in project.run("python", "-c", "", options=("--loop", "100")).stderr
