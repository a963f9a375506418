"""What a suite's processes cannot share, ids, plugins' state and last-moment verdicts, must not change its result."""

import re
import xml.etree.ElementTree as ET

import pytest
import tested

WORKERS = pytest.mark.parametrize("workers", [(), ("-n1",)], ids=["plain", "xdist"])
CAN_RECYCLE = pytest.mark.skipif(not tested.has("pytest-xdist", "3.6"), reason="needs pytest-xdist 3.6")
RECYCLED_WORKERS = pytest.mark.parametrize(
    "workers", [(), pytest.param(("-n1",), marks=CAN_RECYCLE)], ids=["plain", "xdist"]
)
RECYCLED = ["--recycle-every", "1"]
WITH_CACHE = ("-o", "addopts=-q")
UNITTEST = ("python", "-m", "unittest", "test_it")


def run_pytest(project, options, *arguments, **how):
    return project.run("pytest", "test_it.py", "--junitxml=junit.xml", *arguments, options=options, **how)


def verdicts(project, file="junit.xml"):
    """Each case's name, with the tags inside it."""
    cases = ET.parse(project.path / file).iter("testcase")
    return [(case.get("name"), *[each.tag for each in case if each.tag != "properties"]) for case in cases]


def ran(project):
    return [line.split()[0] for line in (project.path / "ran.txt").read_text().splitlines()]


class TestIdentity:
    NAMESAKES = """
        import os, pytest, scripted

        @pytest.mark.parametrize("fate", ["passes", "fails", "dies", "ends"])
        def test_it(fate):
            scripted.note(fate)
            assert fate != "fails"
            if fate == "dies":
                os.abort()
    """

    @RECYCLED_WORKERS
    def test_items_that_share_an_id(self, project, workers):
        project.write("test_it.py", self.NAMESAKES)
        project.write(
            "conftest.py",
            """
            import pytest

            def pytest_collection_modifyitems(items):
                for item in items:
                    item._nodeid = items[0].nodeid
                    if hasattr(item, "_id"):
                        item._id = items[0]._id
            """,
        )
        run_pytest(project, ["--retry=1", "--recycle-every=2", "--junit=ours.xml"], *workers)

        assert sorted(ran(project)) == ["dies", "dies", "ends", "fails", "passes"]
        for file in ("junit.xml", "ours.xml"):
            assert sorted(tags for _, *tags in verdicts(project, file)) == [[], [], ["failure"], ["failure"]]

    @RECYCLED_WORKERS
    def test_one_item_listed_twice(self, project, workers):
        project.write(
            "test_it.py", "import scripted\ndef test_a(): scripted.note('a')\ndef test_b(): scripted.note('b')"
        )
        project.write("conftest.py", "def pytest_collection_modifyitems(items): items *= 2")

        assert run_pytest(project, ["--recycle-every=3"], *workers).status == 0
        assert (ran(project), len(verdicts(project))) == (list("abab"), 4)

    def test_ids_that_differ_only_in_a_secret_or_after_an_at_sign(self, project):
        project.write(
            "test_it.py",
            """
            import pytest

            globals()["test_to@a"] = lambda: None
            globals()["test_to@b"] = lambda: 1 / 0

            @pytest.mark.parametrize("word", ["s3cr3t-Pw9", "<secret:DB_PASSWORD>"])
            def test_db(word):
                assert word != "s3cr3t-Pw9", word

            def test_last(): pass
            """,
        )
        result = run_pytest(project, RECYCLED, env={"DB_PASSWORD": "s3cr3t-Pw9"})

        assert verdicts(project) == [
            ("test_to@a",),
            ("test_to@b", "failure"),
            ("test_db[s3cr3t-Pw9]", "failure"),
            ("test_db[<secret:DB_PASSWORD>]",),
            ("test_last",),
        ]
        assert "AssertionError: s3cr3t-Pw9" in result.stdout
        assert b"s3cr3t-Pw9" not in project.stored_bytes()
        assert list(project.tmp.rglob("*.results")) == []

    def test_parameters_that_each_process_names_anew(self, project):
        project.write(
            "test_it.py",
            """
            import os, pytest, scripted

            @pytest.mark.parametrize("n", range(3), ids=lambda n: f"{os.getpid()}-{n}")
            def test_it(n):
                scripted.note(str(n))
            """,
        )

        assert (run_pytest(project, RECYCLED).status, ran(project)) == (0, list("012"))

    def test_unittest_cases_that_share_an_id_stay_in_their_suite(self, project):
        project.write(
            "test_it.py",
            """
            import os, scripted, unittest

            class Case(unittest.TestCase):
                def runTest(self):
                    scripted.note(self.fate)
                    assert Served.is_up and self.fate != "fails"
                    if self.fate == "dies":
                        os.abort()

            class Served(unittest.TestSuite):
                is_up = False

                def run(self, result):
                    Served.is_up = True
                    return super().run(result)

            def load_tests(*_):
                cases = [Case() for _ in range(4)]
                for case, fate in zip(cases, ["passes", "dies", "fails", "ends"]):
                    case.fate = fate
                return Served(cases)
            """,
        )
        result = project.run(*UNITTEST, options=["--retry=1", *RECYCLED])

        assert ran(project) == ["passes", "dies", "dies", "fails", "ends"]
        assert "Ran 4 tests" in result.stderr
        assert "FAILED (failures=2)" in result.stderr


class TestState:
    @RECYCLED_WORKERS
    def test_a_plugin_that_skips_by_earlier_outcomes(self, project, workers):
        project.write(
            "conftest.py",
            """
            import pytest

            passed = set()

            @pytest.hookimpl(hookwrapper=True)
            def pytest_runtest_makereport(item, call):
                report = (yield).get_result()
                if report.when == "call" and report.passed and call.excinfo is None:
                    passed.add(item.name)

            def pytest_runtest_setup(item):
                if item.obj.__doc__ and item.obj.__doc__ not in passed:
                    pytest.skip("its prerequisite did not pass")
            """,
        )
        project.write("test_it.py", "def test_a(): pass\ndef test_b(): 'test_a'; assert 0\ndef test_c(): 'test_b'")
        run_pytest(project, RECYCLED, *workers)

        assert verdicts(project) == [("test_a",), ("test_b", "failure"), ("test_c", "skipped")]

    def test_a_plugin_that_only_watches_sees_each_test_once(self, project):
        watcher = "import scripted\ndef pytest_runtest_makereport(item, call):\n  call.excinfo and scripted.note('!')"
        project.write("conftest.py", watcher)
        project.write("test_it.py", "def test_a(): assert 0\ndef test_b(): pass")
        run_pytest(project, RECYCLED)

        assert ran(project) == ["!"]

    @pytest.mark.parametrize(
        ("verdict", "status"),
        [("session.exitstatus = 3", 3), ("pytest.exit('no', 7)", 7), ("raise OSError", 1)],
    )
    def test_a_status_set_as_the_session_finishes(self, project, verdict, status):
        project.write(
            "conftest.py",
            f"""
            import os, pytest

            def pytest_sessionfinish(session):
                if "LEAK" in os.environ:
                    session.config.get_terminal_writer().line("a connection is open")
                    {verdict}
            """,
        )
        project.write("test_it.py", "import os\ndef test_a(): os.environ['LEAK'] = '1'\ndef test_b(): pass")
        result = run_pytest(project, RECYCLED)

        assert result.status == status
        assert f"an earlier test process with status {status}\na connection is open" in result.stdout

    def test_snapshots_that_another_process_used_are_not_obsolete(self, project, extras):
        source = "def test_a(snapshot): assert 1 == snapshot\ndef test_b(snapshot): assert 2 == snapshot"
        project.write("test_it.py", source)
        env = extras("syrupy")
        project.execute("pytest", "test_it.py", "--snapshot-update", env=env)

        assert run_pytest(project, RECYCLED, env=env).status == 0

        project.write("test_it.py", source.replace("1 == snapshot", "1"))
        result = run_pytest(project, RECYCLED, env=env)

        assert (result.status, "1 snapshot unused" in result.stdout) == (1, True)

    @WORKERS
    def test_a_result_without_a_teardown_counts_once(self, project, extras, workers):
        project.write(
            "test_it.py", "import os, pytest\n@pytest.mark.forked\ndef test_a(): os.abort()\ndef test_b(): os.abort()"
        )
        result = run_pytest(project, ["--keep-going"], *workers, env=extras("pytest-forked"))

        assert len(result.deaths) == 2
        assert re.search(r"^2 failed(, \d+ warnings?)? in", result.stdout, re.MULTILINE)

    def test_junit_properties(self, project):
        project.write(
            "test_it.py",
            """
            import pytest

            @pytest.fixture(scope="session", autouse=True)
            def machine(record_testsuite_property):
                record_testsuite_property("arch", "x86")

            def test_a(record_property, record_testsuite_property, record_xml_attribute):
                record_property("shape", (2, 3))
                record_testsuite_property("seen", "yes")
                record_xml_attribute("ticket", "T-1")

            def test_b(record_testsuite_property):
                record_testsuite_property("seen", "yes")

            def test_c(): pass
            """,
        )

        def junit():
            return re.sub(r' time(stamp)?="[^"]*"', "", (project.path / "junit.xml").read_text())

        project.execute("pytest", "test_it.py", "--junitxml=junit.xml", "-o", "junit_family=xunit1")
        bare = junit()
        run_pytest(project, RECYCLED, "-o", "junit_family=xunit1")

        assert junit() == bare
        assert 'ticket="T-1"' in bare

    def test_last_failed_means_the_same_to_every_process(self, project):
        project.write("test_it.py", "def test_a(): assert 0\ndef test_b(): pass")
        project.run("pytest", "--lf", *WITH_CACHE, "-k", "test_it.py", "--junitxml=junit.xml", options=RECYCLED)

        assert verdicts(project) == [("test_a", "failure"), ("test_b",)]

    def test_a_class_whose_set_up_failed_is_not_tried_again(self, project):
        project.write(
            "test_it.py",
            """
            import os, unittest

            class A(unittest.TestCase):
                @classmethod
                def setUpClass(cls):
                    if not os.path.exists("tried"):
                        os.mkdir("tried")
                        raise OSError

                def test_a(self): pass

            class B(unittest.TestCase):
                def test_b(self): pass
                def test_c(self): pass
            """,
        )
        result = project.run(*UNITTEST, options=RECYCLED)

        assert "Ran 2 tests" in result.stderr
        assert "FAILED (errors=1)" in result.stderr
        assert "ERROR: setUpClass (test_it.A)" in result.stderr

    def test_an_xdist_that_cannot_recycle_is_refused(self, project):
        project.write("conftest.py", "import xdist; xdist.__version__ = '3.5.0'")
        project.write("test_it.py", "def test_a(): pass")
        result = run_pytest(project, RECYCLED, "-n1")

        assert result.status == 4
        assert "pytest-xdist 3.6 or newer" in result.stderr


class TestVictims:
    @WORKERS
    @pytest.mark.parametrize("retries", [0, 1])
    def test_death_as_a_fixtures_value_is_dropped(self, project, workers, retries):
        project.write(
            "test_it.py",
            """
            import os, pytest

            class Handle:
                def __del__(self): os.abort()

            @pytest.fixture
            def handle(): return Handle()

            def test_a(handle): pass
            def test_b(): pass
            """,
        )
        result = run_pytest(project, ["--keep-going", f"--retry={retries}"], *workers)

        assert len(result.deaths) == 1 + retries
        assert sorted((name, len(tags)) for name, *tags in verdicts(project)) == [("test_a", 1), ("test_b", 0)]
        assert "passed on retry" not in result.stdout + result.stderr

    @WORKERS
    def test_stepwise_stops_at_the_victim(self, project, workers):
        project.write("test_it.py", "import os\ndef test_a(): pass\ndef test_b(): os.abort()\ndef test_c(): pass")
        result = run_pytest(project, ["--keep-going"], "--sw", *WITH_CACHE, *workers)

        assert (result.status, verdicts(project)) == (2, [("test_a",), ("test_b", "failure")])
        assert "test_b" in (project.path / ".pytest_cache/v/cache/stepwise").read_text()

    RUNNERS = pytest.mark.parametrize(
        "command",
        [
            pytest.param(
                ("pytest", "test_it.py", *workers),
                marks=pytest.mark.skipif(not tested.has("pytest", "9"), reason="needs pytest's own subtests"),
            )
            for workers in [(), ("-n1",)]
        ]
        + [UNITTEST],
        ids=["pytest", "xdist", "unittest"],
    )
    SUBTESTS = """
        import os, unittest

        class Test(unittest.TestCase):
            def test_it(self):
                for n in (1, 2):
                    with self.subTest(n=n):
                        self.{}(f"part {{n}} is off")
                if not os.path.exists("died"):
                    os.mkdir("died")
                    os.abort()
    """

    @RUNNERS
    def test_failed_subtests_outlive_the_death(self, project, command):
        project.write("test_it.py", self.SUBTESTS.format("fail"))
        result = project.run(*command, options=["--retry=1", "--keep-status"])

        assert result.status == 1
        assert all(f"part {n} is off" in result.stdout + result.stderr for n in (1, 2))
        assert "Before that, the test had failed" in result.stdout + result.stderr or "-n1" in command

    @RUNNERS
    def test_a_skipped_subtest_does_not_skip_its_test(self, project, command):
        project.write("test_it.py", self.SUBTESTS.format("skipTest"))
        result = project.run(*command, options=["--retry=1", "--keep-status", "--junit=ours.xml"])

        assert (result.status, verdicts(project, "ours.xml")) == (0, [("test_it", "flakyFailure")])
