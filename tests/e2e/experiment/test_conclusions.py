"""`investigate` names each kind of bug from a real death, and no kind that it has not shown."""

import pytest
from harness import pick
from toy_index import CRASH, FAST, QUICK, culprits

LOADS = "import ctypes; ctypes.CDLL(__file__[:-3] + '.so.1')"


def skip_where_none_is_immortal(project):
    if project.execute("python", "-c", "import sys; sys.exit(sys.version_info >= (3, 12))").status:
        pytest.skip("None is immortal from Python 3.12")


def investigate(project, *command, options=(), **how):
    result = project.whydied("investigate", *FAST, *options, "--", *command, **how)
    return result, result.json["conclusion"]


def lines(conclusion):
    return [frame["code"] for frame in conclusion["lines"]]


def finding(result, question):
    return next(each for each in result.json["findings"] if each["question"] == question)


def test_an_overflow_is_traced_from_the_victim_to_its_line(project):
    source = """
        import ctypes
        from misuse import libc
        blocks = []
        def test_fills():
            blocks.extend(libc.malloc(1208) for _ in range(8))
            ctypes.memset(blocks[3], 0xFF, 1216)
        def test_innocent(): pass
        def test_empties():
            for block in blocks: libc.free(block)
    """
    project.write("test_it.py", source)
    result, conclusion = investigate(project, "pytest", "test_it.py")

    assert pick(conclusion, "kind", "package", "test") == ("overflow", None, "test_it.py::test_fills")
    assert lines(conclusion)[0] == "ctypes.memset(blocks[3], 0xFF, 1216)"
    assert "2 tests later" in conclusion["then"]
    assert pick(conclusion, "fix", "where_to_fix") == (None, "project")
    assert conclusion["workaround"] and "--serial" in conclusion["command"]
    assert [line["role"] for line in conclusion["lines"]] == ["used", "allocated"]
    assert result.stdout.startswith("BUG ")

    for format in ("text", "markdown", "html"):
        shown = project.whydied("show", "--format", format, json=False).stdout
        assert "writes past the end of a block of 1,208 bytes" in shown
        assert "whydied investigate" not in shown
    project.whydied("pack", "--output", "b.zip")
    assert project.whydied("show", "b.zip").json["conclusions"] == [conclusion]


def test_a_pools_earlier_user_is_not_shown_as_part_of_an_overflow(project):
    source = """
        import ctypes
        from misuse import libc
        pool = []
        def test_unrelated(): pool.append(libc.malloc(48))
        def test_overruns(): ctypes.memset(pool.pop(), 0, 1 << 24)
    """
    project.write("test_it.py", source)
    result, conclusion = investigate(project, "pytest", "test_it.py", options=("--budget", "12"))

    assert [line[:17] for line in lines(conclusion)] == ["def test_overruns"]
    assert "allocated in test_it.py::test_unrelated" in result.stdout


def test_a_drained_count_is_blamed_on_the_line_that_owned_nothing(project):
    skip_where_none_is_immortal(project)
    source = """
        import ctypes
        slots = [None] * 100_000
        def test_gives_away():
            for _ in range(60_000):
                ctypes.pythonapi.Py_DecRef(ctypes.py_object(None))
        def test_clears():
            slots.clear()
    """
    project.write("test_it.py", source)
    _, conclusion = investigate(project, "pytest", "test_it.py", options=("--budget", "3"))

    assert pick(conclusion, "kind", "test") == ("refcount", "test_it.py::test_gives_away")
    assert "Py_DecRef" in lines(conclusion)[0]


def test_one_value_is_named_with_what_stands_out(project):
    source = """
        import ctypes, pytest
        @pytest.mark.parametrize("unit", ["mm", "cm"])
        @pytest.mark.parametrize("top", [8, -2**31])
        def test_it(top, unit):
            try:
                int(unit)
            except ValueError:
                pass
            ctypes.CDLL(None).div(top, -1)
    """
    project.write("test_it.py", source)
    if project.execute("pytest", "test_it.py").status == 0:
        pytest.skip("this processor does not trap a division")
    result, conclusion = investigate(project, "pytest", "test_it.py", env={"GITHUB_ACTIONS": "true"})

    assert conclusion["kind"] == "bad-input"
    assert culprits(finding(result, "input")) == [("top", "8", "-2147483648")]
    assert "top is -2,147,483,648" in result.stdout
    assert "ValueError" in result.stdout
    assert "::error file=test_it.py,line=9" in result.stderr


def test_a_harmless_overflow_is_not_taken_for_the_cause(project):
    source = "import ctypes, misuse\ndef test_it():\n    misuse.test_overflow()\n    ctypes.string_at(8)"
    project.write("test_it.py", source)
    result, conclusion = investigate(project, "pytest", "test_it.py")

    assert (conclusion["kind"], lines(conclusion)) == ("unknown", ["ctypes.string_at(8)"])
    assert [lead["test"] for lead in conclusion["leads"]] == ["test_it.py::test_it"]
    assert "overflow" not in " ".join(result.json["ruled_out"])


def test_a_wait_with_a_timeout_is_no_deadlock(project):
    project.write("test_it.py", "import queue\ndef test_it():\n    queue.Queue().get(timeout=600)")
    _, conclusion = investigate(project, "pytest", "test_it.py", options=("--hang-timeout", "3", "--budget", "3"))

    assert conclusion["kind"] == "unknown"


def test_a_plain_crash_gets_no_kind(project):
    result, conclusion = investigate(project, "pytest", "faults.py::test_segfault")

    assert pick(conclusion, "kind", "package", "fix") == ("unknown", None, None)
    assert "Ruled out" in result.stdout
    assert result.json["trials"] <= 11


def test_a_wild_pointer_that_the_checker_misses_rules_out_no_overflow(project):
    source = """
        import ctypes
        def test_it():
            ctypes.string_at(1 << 40)
    """
    project.write("test_it.py", source)
    result, _ = investigate(project, "pytest", "test_it.py")

    assert finding(result, "memory")["verdict"] == "no-effect"
    assert "overflow" not in " ".join(result.json["ruled_out"])


def test_a_sibling_that_runs_other_code_shows_nothing_about_input(project):
    source = """
        import _ctypes, json, pytest
        @pytest.mark.parametrize("name", ["json", "_ctypes"])
        def test_it(name):
            engine = json.dumps if name == "json" else _ctypes.PyObj_FromPtr
            engine(8)
    """
    project.write("test_it.py", source)
    _, conclusion = investigate(project, "pytest", "test_it.py")

    assert conclusion["kind"] == "unknown"


def test_a_package_that_dies_on_import_blames_no_test_file(project):
    project.write("shop/__init__.py", "import ctypes\nctypes.string_at(8)")
    for name in "ab":
        project.write(f"shop/test_{name}.py", "def test_it(): pass")
    result, conclusion = investigate(project, "pytest", "shop")

    assert lines(conclusion) == ["ctypes.string_at(8)"]
    assert not any(each["culprits"] for each in result.json["findings"])


@pytest.fixture
def racy(project, build):
    """A library whose `update` aborts if two threads are in it."""
    source = """
        #include <stdlib.h>
        #include <unistd.h>
        static int inside;
        extern "C" void update() {
            if (__sync_add_and_fetch(&inside, 1) > 1) abort();
            for (long i = 0; i < 100000000; i++) asm volatile("");
            __sync_sub_and_fetch(&inside, 1);
        }
    """
    return build("libindex.so", "-shared", "-fPIC", project.write("index.cpp", source))


def test_a_race_is_shown_by_taking_turns(project, racy):
    source = f"""
        import ctypes, threading
        index, together = ctypes.CDLL({str(racy)!r}), threading.Barrier(2)
        def work():
            together.wait()
            index.update()
        def test_it():
            threads = [threading.Thread(target=work) for _ in range(2)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
    """
    project.write("test_it.py", source)
    _, conclusion = investigate(project, "pytest", "test_it.py")

    assert conclusion["kind"] == "race"
    assert lines(conclusion) == ["if (__sync_add_and_fetch(&inside, 1) > 1) abort();", "index.update()"]
    assert "lock" in conclusion["fix"]


def test_turns_cover_every_use_of_the_package_through_which_the_library_is_reached(index, racy):
    wrapper = """
import raw
class Table:
    def update(self): raw.library.update(); return iter(())
    __iter__ = update"""
    index.publish("raw", "1.0", on_import=LOADS.replace("ctypes.CDLL", "library = ctypes.CDLL"), native=racy)
    index.publish("engine", "1.0", on_import=wrapper)
    index.install("raw==1.0", "engine==1.0")
    source = """
        import engine, threading
        table, together = engine.Table(), threading.Barrier(2)
        def work():
            together.wait()
            table.update()
            for _ in table:
                pass
        def test_it():
            threads = [threading.Thread(target=work) for _ in range(2)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
    """
    index.project.write("test_it.py", source)
    _, conclusion = investigate(index.project, "pytest", "test_it.py", options=("--no-downloads",))

    assert conclusion["kind"] == "race"
    assert "calls of engine" in conclusion["fix"]


def test_a_fork_beside_a_held_lock(project):
    source = """
        import multiprocessing, threading
        lock, held, done = threading.Lock(), threading.Event(), threading.Event()
        def hold():
            with lock:
                held.set()
                done.wait()
        def work():
            with lock: pass
        def test_it():
            threading.Thread(target=hold, daemon=True).start()
            held.wait()
            child = multiprocessing.Process(target=work)
            child.start()
            child.join()
    """
    project.write("test_it.py", source)
    project.run("pytest", "test_it.py", options=("--hang-timeout", "3", "--start-method", "fork"))
    conclusion = project.whydied("investigate", "--budget", "6").json["conclusion"]

    assert conclusion["kind"] == "unsafe-fork"
    assert lines(conclusion)[0] == "child.start()"


@pytest.mark.parametrize(
    "skip", ["multiprocessing.get_start_method() != 'fork'", "False"], ids=["skipped", "other input"]
)
def test_a_child_that_spawn_keeps_from_its_call_is_no_unsafe_fork(project, skip):
    source = f"""
        import ctypes, multiprocessing, pytest
        size = [0]
        def work(): ctypes.memset(8, 0, size[0])
        @pytest.mark.skipif({skip}, reason="")
        def test_it():
            size[0] = 10
            child = multiprocessing.Process(target=work)
            child.start()
            child.join()
            assert child.exitcode == 0
    """
    project.write("test_it.py", source)
    project.run("pytest", "test_it.py", options=("--start-method", "fork"))
    result = project.whydied("investigate", *FAST)

    assert (result.json["conclusion"]["kind"], finding(result, "fork")["verdict"]) == ("unknown", "inconclusive")


def test_a_script_gets_its_line(project):
    project.write("app.py", "import ctypes\nctypes.string_at(8)")
    result, conclusion = investigate(project, "python", "app.py")

    assert (lines(conclusion), conclusion["where_to_fix"]) == (["ctypes.string_at(8)"], "project")
    assert "--keep-going" not in result.stdout


def test_a_test_that_kills_its_own_process_is_the_projects(project):
    project.write("test_it.py", "import os\ndef test_it():\n    os.kill(os.getpid(), 9)")
    _, conclusion = investigate(project, "pytest", "test_it.py")

    assert pick(conclusion, "kind", "where_to_fix") == ("killed", "project")
    assert lines(conclusion) == ["os.kill(os.getpid(), 9)"]


def test_later_experiments_start_from_its_reproducer(project):
    source = """
        import os
        seen = []
        def test_a(): seen.append(1)
        def test_b(): pass
        def test_c(): "OK" in os.environ or seen and os.abort()
    """
    project.write("test_it.py", source)
    _, conclusion = investigate(project, "pytest", "test_it.py", options=("--no-trace",))
    commands = ("--before", "pytest test_it.py", "--after", "OK=1 pytest test_it.py")
    result = project.whydied("verify", *QUICK, "--rarer", "1", *commands)

    assert result.finding["verdict"] == "fixed"
    assert result.finding["notes"][-1].endswith(conclusion["reproducer"])


def test_a_deadlock_names_the_line_that_made_the_lock(project):
    project.write(
        "test_it.py",
        "import threading\ndef test_it():\n    gate = threading.Lock()\n    gate.acquire()\n    gate.acquire()",
    )
    _, conclusion = investigate(project, "pytest", "test_it.py", options=("--hang-timeout", "2", "--budget", "6"))

    assert (conclusion["kind"], lines(conclusion)) == ("deadlock", ["gate.acquire()", "gate = threading.Lock()"])


def test_a_deadlock_that_needs_an_earlier_test_says_whose_lines_wait(project):
    source = """
        import threading
        gate = threading.Lock()
        def test_keeps(): gate.acquire()
        def test_waits(): gate.acquire()
    """
    project.write("test_it.py", source)
    _, conclusion = investigate(project, "pytest", "test_it.py", options=("--hang-timeout", "2"))

    assert pick(conclusion, "kind", "test") == ("deadlock", "test_it.py::test_keeps")
    assert conclusion["then"].endswith("in test_it.py::test_waits. The lines below are where it waits.")


@pytest.mark.parametrize(("test", "line"), [("exit_hook", "atexit.register("), ("daemon", "daemon=True")])
def test_a_death_at_exit_names_who_left_it(project, test, line):
    _, conclusion = investigate(project, "pytest", f"telling.py::test_{test}", options=("--budget", "20"))

    assert pick(conclusion, "kind", "test") == ("shutdown", f"telling.py::test_{test}")
    assert line in lines(conclusion)[0]


def test_either_of_two_tests(project):
    source = "import ctypes\nran = []\n" + "".join(f"def test_{n}(): ran.append({n})\n" for n in range(6))
    project.write("test_it.py", f"{source}def test_victim():\n    if {{1, 4}} & set(ran): ctypes.string_at(8)")
    result, conclusion = investigate(project, "pytest", "test_it.py", options=("--no-trace",))

    assert [name[-1] for name, _, _ in culprits(finding(result, "tests"))] == ["1", "4"]
    assert finding(result, "fix")["verdict"] == "fixed"
    assert conclusion["kind"] == "unknown"


def test_any_death_of_a_run_can_be_the_target(project):
    run = project.run("pytest", "faults.py::test_segfault", "faults.py::test_overflow", options=("--keep-going",))

    assert run.deaths[1]["next"][0].startswith("whydied investigate 1:2 ")
    assert "# find the bug, and a fix\n       whydied investigate 1:2\n" in run.stderr
    assert project.whydied("repro", "--trials", "1", "1:2").json["death"]["test"] == "faults.py::test_overflow"
    assert "has 2 deaths" in project.whydied("repro", "1:3").stderr


class TestReleases:
    def publish(self, index, installed, works):
        for minor, work in enumerate(works):
            index.publish("engine", f"1.{minor}", work)
        index.install(f"engine=={installed}")

    def test_the_first_that_survives_is_the_fix(self, index):
        self.publish(index, "1.0", [CRASH] * 4 + ["raise ValueError('too wide')"] * 3)
        result, conclusion = investigate(index.project, "pytest", "test_it.py")

        assert pick(conclusion, "kind", "package", "fixed_in") == ("bad-input", "engine", "1.4")
        assert culprits(finding(result, "upgrade")) == [("engine", "1.4", "1.3")]
        assert "engine>=1.4" in conclusion["fix"]
        assert "ValueError: too wide" in conclusion["fix"]

    def test_installed_tests_that_die_in_collection_run_on_the_other_release(self, index):
        index.publish("engine", "1.0", CRASH)
        index.publish("engine", "1.1")
        index.publish("test_shipped", "1.0", on_import="import engine; engine.work()\ndef test_it(): pass")
        index.install("engine==1.0", "test_shipped==1.0")
        _, conclusion = investigate(index.project, "pytest", "--pyargs", "test_shipped")

        assert conclusion["fixed_in"] == "1.1"
        assert "site-packages" not in conclusion["reproducer"]

    @pytest.mark.parametrize("limit", ["engine=={}", "engine>=1.0,<={}"])
    def test_packages_released_together_move_together(self, index, limit):
        for version, work in [("1.0", CRASH), ("1.1", "pass")]:
            index.publish("engine", version, work)
            index.publish("front", version, requires=[limit.format(version)])
        index.install("engine==1.0", "front==1.0")
        result = index.project.whydied("bisect", "deps", "--newer", *QUICK, "--", "pytest", "test_it.py")

        assert culprits(result.finding) == [("engine", "1.1", "1.0"), ("front", "1.1", "1.0")]

    def test_the_package_that_allows_nothing_newer_is_named(self, index):
        index.publish("front", "3.0", requires=["engine<1.1"])
        index.publish("other", "3.0", requires=["engine>=1.0"])
        index.publish("engine", "1.0", CRASH)
        index.publish("engine", "1.1")
        index.install("engine==1.0", "front==3.0", "other==3.0")
        result = index.project.whydied("bisect", "deps", "--newer", *QUICK, "--", "pytest", "test_it.py")

        assert result.finding["summary"] == "Nothing newer can be installed for engine (held back by front)."

    @pytest.mark.parametrize("runner", ["../env/bin/python -m pytest", ".venv/bin/pytest"])
    def test_an_environment_is_known_by_any_path_to_it(self, index, tmp_path, runner):
        self.publish(index, "1.0", [CRASH, "pass"])
        (index.project.path / ".venv").symlink_to(tmp_path / "env")
        index.project.run(*runner.split(), "test_it.py")
        result = index.project.whydied("bisect", "deps", "--newer", "1", *QUICK)

        assert culprits(result.finding) == [("engine", "1.1", "1.0")]

    def test_a_death_with_no_test_tries_the_loaded_packages(self, index, library):
        at_exit = "; ctypes.pythonapi.Py_AtExit(ctypes.c_void_p(8))"
        index.publish("engine", "1.0", on_import=LOADS + at_exit, native=library)
        index.publish("engine", "1.1", on_import=LOADS, native=library)
        index.install("engine==1.0")
        result = index.project.whydied("bisect", "deps", "--newer", *FAST, "--", "pytest", "test_it.py")

        assert culprits(result.finding) == [("engine", "1.1", "1.0")]

    def test_with_no_package_to_try_there_is_no_answer(self, project):
        result = project.whydied("bisect", "deps", "--newer", "--", "pytest", "faults.py::test_segfault")

        assert (result.status, result.finding["verdict"]) == (1, "inconclusive")

    def test_a_release_that_lacks_the_call_is_no_fix(self, index):
        self.publish(index, "1.0", [CRASH, "import os; os.gone"])
        result = index.project.whydied("bisect", "deps", "--newer", "--no-trace", "--", "pytest", "test_it.py")

        assert (result.status, result.finding["verdict"]) == (1, "inconclusive")

    def test_a_release_that_cannot_be_imported_is_skipped_with_its_error(self, index):
        self.publish(index, "1.0", [CRASH])
        index.publish("engine", "1.1", on_import="raise RuntimeError('wrong partner')")
        result = index.project.whydied("bisect", "deps", "--newer", "--no-trace", "--", "pytest", "test_it.py")

        assert "test_it.py cannot be collected: RuntimeError: wrong partner" in result.finding["summary"]

    def test_the_error_is_given_too_where_the_command_names_the_test(self, index):
        self.publish(index, "1.0", [CRASH])
        index.publish("engine", "1.1", on_import="raise RuntimeError('wrong partner')")
        result, _ = investigate(index.project, "pytest", "test_it.py::test_it", options=("--no-trace",))

        assert "cannot be collected: RuntimeError: wrong partner" in finding(result, "upgrade")["summary"]

    def test_a_nearer_release_is_tried_when_the_newest_cannot_be(self, index):
        self.publish(index, "1.0", [CRASH, CRASH, "pass"])
        index.publish("engine", "1.3", on_import="raise RuntimeError('wrong partner')")
        result = index.project.whydied("bisect", "deps", "--newer", *QUICK, "--", "pytest", "test_it.py")

        assert culprits(result.finding) == [("engine", "1.2", "1.1")]
        assert result.finding["summary"].startswith("engine 1.2 is the first newer release that survives.")

    def test_a_release_after_one_with_no_wheel_is_not_called_the_first(self, index):
        self.publish(index, "1.0", [CRASH, "pass"])
        (index.folder / "engine-1.0.5.tar.gz").touch()
        result = index.project.whydied("bisect", "deps", "--newer", *QUICK, "--", "pytest", "test_it.py")

        assert culprits(result.finding) == [("engine", "1.1", "1.0")]
        assert "1.0.5" in " ".join([result.finding["summary"], *result.finding["notes"]])

    @pytest.mark.parametrize(("sdists", "verdict"), [([], "no-effect"), (["1.1"], "inconclusive")])
    def test_newer_releases_with_no_wheel_are_named_and_not_ruled_out(self, index, sdists, verdict):
        self.publish(index, "1.0", [CRASH])
        for version in sdists:
            (index.folder / f"engine-{version}.tar.gz").touch()
        result = index.project.whydied("bisect", "deps", "--newer", *QUICK, "--", "pytest", "test_it.py")

        assert (result.finding["verdict"], "1.1" in result.finding["summary"]) == (verdict, bool(sdists))

    def test_a_release_after_a_skipped_one_is_not_called_the_first(self, index):
        self.publish(index, "1.0", [CRASH, "import os; os.gone", "pass"])
        _, conclusion = investigate(index.project, "pytest", "test_it.py", options=("--no-trace",))

        assert conclusion["fix"].startswith("Upgrade to engine>=1.2, the first release tried that survives.")
        assert "1.1." in conclusion["fix"]

    @pytest.mark.parametrize("sdists", [[], ["1.1"]])
    def test_a_release_built_from_source_has_only_its_true_neighbours_named(self, index, library, sdists):
        for version, work in (("1.0", CRASH), ("1.2", "pass")):
            index.publish("engine", version, work, on_import=LOADS, native=library)
        index.install("engine==1.0")
        index.built_from_source("engine")
        for version in sdists:
            (index.folder / f"engine-{version}.tar.gz").touch()
        result = index.project.whydied("bisect", "deps", "--newer", *FAST, "--", "pytest", "test_it.py")

        assert culprits(result.finding) == [("engine", "1.2", "1.0")]
        assert ("1.1" in " ".join([result.finding["summary"], *result.finding["notes"]])) is bool(sdists)

    def test_a_search_that_is_stopped_claims_nothing(self, index):
        self.publish(index, "1.0", [CRASH, "pass"])
        index.project.run("pytest", "test_it.py")
        result = index.project.whydied("bisect", "deps", "--newer", "1", "--budget", "1", *QUICK)

        assert (result.status, result.finding["verdict"], result.json["trials"]) == (1, "inconclusive", 1)

    def test_a_count_that_falls_where_a_result_is_dropped_leads_back_to_the_call(self, index, library):
        skip_where_none_is_immortal(index.project)
        disowns = "for _ in range(100_000): ctypes.pythonapi.Py_DecRef(ctypes.py_object(None))"
        rows = "rows = [None] * 100_000"
        index.publish("engine", "1.0", f"{rows}\n    {disowns}\n    return rows", on_import=LOADS, native=library)
        index.publish("engine", "1.1", f"{rows}; return rows", on_import=LOADS, native=library)
        index.install("engine==1.0")
        index.project.write("test_it.py", "import engine\ndef test_it():\n    rows = engine.work()\n    rows.clear()")
        _, conclusion = investigate(index.project, "pytest", "test_it.py")

        assert pick(conclusion, "kind", "package") == ("refcount", "engine")
        assert lines(conclusion) == ["rows = engine.work()", "rows.clear()"]

    def test_a_release_that_only_rewrites_a_damaged_cache_is_no_fix(self, index):
        work = f"""
    cache = pathlib.Path("cache")
    if not cache.read_text().startswith(VERSION): cache.write_text(VERSION)
    if cache.read_text().endswith("damaged"): {CRASH}"""
        for version in ("1.0", "1.1"):
            index.publish("engine", version, f"import pathlib{work}")
        index.install("engine==1.0")
        index.project.write("cache", "1.0 damaged")
        result = index.project.whydied("bisect", "deps", "--newer", *QUICK, "--", "pytest", "test_it.py")

        assert (result.finding["verdict"], result.finding["culprits"]) == ("inconclusive", [])
        assert "cache" in result.finding["notes"][0]

    def test_a_release_that_the_project_cannot_import_is_no_fix(self, index):
        self.publish(index, "1.0", [CRASH])
        index.publish("engine", "1.1", on_import="raise ImportError")
        source = "try: import engine\nexcept ImportError: engine = None\ndef test_it():\n    engine and engine.work()"
        index.project.write("test_it.py", source)
        _, conclusion = investigate(index.project, "pytest", "test_it.py", options=("--no-trace",))

        assert pick(conclusion, "fixed_in", "fix") == (None, None)

    def test_a_fix_names_the_tests_that_it_breaks(self, index):
        self.publish(index, "1.0", [CRASH, "pass"])
        source = "import engine\ndef test_old(): assert engine.VERSION == '1.0'\ndef test_it():\n    engine.work()"
        index.project.write("test_it.py", source)
        _, conclusion = investigate(index.project, "pytest", "test_it.py", options=("--no-trace",))

        assert pick(conclusion, "fixed_in", "where_to_fix") == ("1.1", "package")
        assert "test_it.py::test_old" in conclusion["fix"]

    def test_it_looks_back_when_nothing_newer_helps(self, index):
        self.publish(index, "1.3", ["pass", "pass", CRASH, CRASH, CRASH])
        result, conclusion = investigate(index.project, "pytest", "test_it.py", options=("--no-trace",))

        assert finding(result, "upgrade")["verdict"] == "no-effect"
        assert conclusion["fix"].startswith("Pin engine<=1.1")

    def test_with_no_index_it_says_so_and_goes_on(self, index):
        self.publish(index, "1.0", [CRASH])
        env = {"PIP_FIND_LINKS": str(index.folder / "gone")}
        result, conclusion = investigate(index.project, "pytest", "test_it.py", options=("--no-trace",), env=env)

        assert finding(result, "upgrade")["verdict"] == "inconclusive"
        assert conclusion["test"] == "test_it.py::test_it"

    def test_a_broken_requirement_that_a_pin_fixes(self, index, library):
        for minor in range(2):
            index.publish("base", f"1.{minor}", on_import=LOADS, native=library)
        index.publish(
            "engine", "1.0", "if base.VERSION == '1.1': ctypes.string_at(8)", ["base<1.1"], "import base, ctypes"
        )
        index.install("engine==1.0", "base==1.1")
        _, conclusion = investigate(index.project, "pytest", "test_it.py")

        assert pick(conclusion, "kind", "package") == ("abi-mismatch", "engine")
        assert conclusion["fix"].startswith("Pin base<1.1.")


BACKGROUND = """
    import ctypes, queue, random, threading
    jobs = queue.Queue()
    def serve():
        while True:
            if jobs.get(): ctypes.string_at(8)
            jobs.task_done()
    def hand(job): jobs.put(job); jobs.join()
    threading.Thread(target=serve, daemon=True).start()
"""


@pytest.mark.parametrize(
    ("job", "guilty"), [("random.SystemRandom().random() < 0.1", None), ("n == 3", "test_it.py::test_step[3]")]
)
def test_a_test_is_blamed_for_an_older_thread_only_if_it_always_kills_it(project, job, guilty):
    project.write("server.py", BACKGROUND)
    source = f"""
        import pytest, random, server
        @pytest.mark.parametrize("n", range(12))
        def test_step(n): server.hand({job})
    """
    project.write("test_it.py", source)
    result, conclusion = investigate(project, "pytest", "test_it.py", options=("--budget", "8"))

    assert result.json["death"]["readings"][-1]["frames"][0]["file"].endswith("server.py")
    assert lines(conclusion) == ["if jobs.get(): ctypes.string_at(8)"]
    assert conclusion["test"] == guilty


def test_trials_of_a_deadlock_do_not_wait_out_the_recorded_timeout(project):
    source = """
        import threading
        def test_stuck():
            lock = threading.Lock()
            lock.acquire()
            lock.acquire()
    """
    project.write("test_it.py", source)
    project.whydied("run", "--hang-timeout", "1", "--", "pytest")
    result = project.whydied("repro", "--trials", "1", "--hang-timeout", "5000")

    assert result.finding["deaths"] == 1


def test_the_first_death_does_not_wait_for_replaced_workers(project):
    project.write("test_it.py", "import ctypes\nctypes.string_at(8)")
    investigate(project, "pytest", "-n1", options=("--budget", "1"))

    assert len(project.whydied("show").json["deaths"]) == 1
