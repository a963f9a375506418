"""Finding the release or the setting that decides a death, against an index of our own making."""

import json
import socket
import threading
import venv
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from harness import pick
from toy_index import CRASH, QUICK, culprits


class TestDeps:
    def test_package_then_release(self, index):
        for minor in range(6):
            index.publish("engine", f"1.{minor}", CRASH if minor >= 4 else "pass")
        for version in ("1.0", "2.0"):
            index.publish("bystander", version)
        site = next(index.project.python.parent.parent.glob("lib/*/site-packages"))
        before = sorted(site.iterdir())
        result = index.bisect("engine==1.0 bystander==1.0", "engine==1.5 bystander==2.0")

        assert (result.status, culprits(result.finding)) == (0, [("engine", "1.3", "1.4")])
        assert result.stdout.endswith("Pin    engine!=1.4,!=1.5\n")
        assert "Releases of engine tried" in result.stdout
        assert sorted(site.iterdir()) == before

    def test_an_editable_project_stays_importable(self, index, tmp_path):
        for minor in range(2):
            index.publish("engine", f"1.{minor}", CRASH if minor else "pass")
        venv.create(tmp_path / "env", symlinks=True)
        site = next(tmp_path.glob("env/lib/*/site-packages"))
        source = index.project.write("src/mine.py", "import engine\nengine.work()").parent
        index.project.write(site / "mine.pth", str(source))
        index.project.write(site / "mine-0.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 0.1")
        index.project.write(site / "mine-0.1.dist-info/RECORD", "mine.pth,,")
        origin = {"url": source.as_uri(), "dir_info": {"editable": True}}
        index.project.write(site / "mine-0.1.dist-info/direct_url.json", json.dumps(origin))

        result = index.bisect(
            "engine==1.0 mine==0.0", "engine==1.1 mine==0.1", tmp_path / "env/bin/python", "-m", "mine"
        )

        assert culprits(result.finding) == [("engine", "1.0", "1.1")]

    def test_good_may_be_a_date(self, index):
        for minor in range(4):
            index.publish("engine", f"1.{minor}", CRASH if minor in (0, 3) else "pass")
        links = (
            f'<a href="../{wheel.name}" data-upload-time="2025-0{month}-01T00:00:00Z">{wheel.name}</a>'
            for month, wheel in enumerate(sorted(index.folder.iterdir()), start=1)
        )
        index.project.write(index.folder / "engine/index.html", "\n".join(links))
        index.project.write("bad.txt", "engine==1.3")

        with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=index.folder)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            env = {"PIP_NO_INDEX": "0", "PIP_FIND_LINKS": "", "PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}"}
            options = ["--good", "2025-02-15", "--bad", "bad.txt", *QUICK]
            result = index.project.whydied("bisect", "deps", *options, "--", "pytest", "test_it.py", env=env)
            server.shutdown()

        assert culprits(result.finding) == [("engine", "1.2", "1.3")]

    def test_broken_releases_are_skipped_and_partners_move(self, index):
        check = "import core; assert core.VERSION == VERSION"
        for version, work in (("1.0", "pass"), ("1.1", "pass"), ("1.4", CRASH)):
            index.publish("engine", version, work, [f"core=={version}"], on_import=check)
            index.publish("core", version)
        index.publish("engine", "1.2", requires=["core==99"])
        index.publish("engine", "1.3", requires=["core"], on_import="import missing")
        result = index.bisect("engine==1.0 core==1.0", "engine==1.4 core==1.4")

        assert ("engine", "1.1", "1.4") in culprits(result.finding)
        assert result.finding["pin"] == "engine!=1.2,!=1.3,!=1.4"
        assert "Skipped engine 1.2" in result.stdout
        assert "Skipped engine 1.3" in result.stdout

    def test_good_side_that_dies(self, index):
        for version in ("1.0", "1.1"):
            index.publish("engine", version, CRASH)
        result = index.bisect("engine==1.0", "engine==1.1")

        assert (result.status, result.json) == (2, None)
        assert "also dies with the packages of good.txt" in result.stderr

    def test_unreachable_index(self, index):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            env = {"UV_DEFAULT_INDEX": f"http://127.0.0.1:{deaf.getsockname()[1]}/simple", "UV_HTTP_RETRIES": "0"}
            result = index.bisect("engine==1.0", "engine==1.1", env=env)

        assert (result.status, result.json) == (2, None)
        assert "Cannot reach the package index" in result.stderr

    def test_command_that_picks_its_own_python(self, index):
        for version in ("1.0", "1.1"):
            index.publish("engine", version)
        index.project.write("go.sh", f"exec {index.project.python} -m pytest faults.py::test_segfault")
        result = index.bisect("engine==1.0", "engine==1.1", "sh", "go.sh")

        assert result.status == 2
        assert "whatever PATH says" in result.stderr


def dies_if(project, condition):
    project.write("test_it.py", f"import gc, os\ndef test_it():\n    if {condition}:\n        {CRASH}")


class TestEnv:
    def test_usual_suspects_are_reduced_to_one_variable(self, project):
        dies_if(project, "os.environ.get('OPENBLAS_NUM_THREADS') != '1'")
        result = project.whydied("bisect", "env", *QUICK, "--", "pytest", "test_it.py")

        assert culprits(result.finding) == [("OPENBLAS_NUM_THREADS", "1", None)]
        assert result.finding["command"] == "env OPENBLAS_NUM_THREADS=1 pytest test_it.py"

    def test_skipping_the_victim_is_no_cure(self, project):
        skip = "os.environ.get('CUDA_VISIBLE_DEVICES') != '' or __import__('pytest').skip()"
        dies_if(project, skip)
        result = project.whydied("bisect", "env", *QUICK, "--", "pytest", "test_it.py")

        assert result.finding["verdict"] == "no-effect"
        assert "Could not try GPUs hidden: test_it.py::test_it is skipped" in result.stdout

    def test_differences_from_a_good_run(self, project):
        dies_if(project, "os.environ.get('XLA_FLAGS') == 'new'")
        project.run("pytest", "test_it.py", env={"XLA_FLAGS": "old", "TZ": "UTC", "MINE": "a"})
        project.run("pytest", "test_it.py", env={"XLA_FLAGS": "new", "OMP_NUM_THREADS": "3", "MINE": "b"})
        result = project.whydied("bisect", "env", *QUICK, "--good", "1", "2")

        assert culprits(result.finding) == [("XLA_FLAGS", "old", "new")]
        assert "Untestable, because a value was not recorded: MINE" in result.stdout

    def test_a_good_value_that_skips_the_victim_is_no_cure(self, project):
        dies_if(project, "os.environ['XLA_FLAGS'] == 'new' or __import__('pytest').skip()")
        for flags in ("old", "new"):
            project.run("pytest", "test_it.py", env={"XLA_FLAGS": flags})
        result = project.whydied("bisect", "env", *QUICK, "--good", "1", "2")

        assert pick(result.finding, "verdict", "culprits") == ("inconclusive", [])
        assert "test_it is skipped" in result.stdout

    def test_good_run_that_died(self, project):
        project.run("pytest", "faults.py::test_segfault")
        result = project.whydied("bisect", "env", "--good", "1")

        assert result.status == 2
        assert "not a good run" in result.stderr


def test_amplifier_is_found_and_kept_for_later_experiments(project):
    project.write("it.py", f"import gc\nif gc.get_threshold()[0] < 200:\n    {CRASH}")
    result = project.whydied("repro", "--amplify", "--jobs", "2", "--", "python", "it.py")

    assert culprits(result.finding) == [("frequent GC", None, None)]
    assert result.finding["command"] == "whydied run --frequent-gc -- python it.py"
    assert project.whydied("repro", "--trials", "2").finding["deaths"] == 2


def test_start_method(project):
    script = "import multiprocessing; print(multiprocessing.get_start_method())"

    assert project.run("python", "-c", script, options=["--start-method", "spawn"]).stdout == "spawn\n"


class TestInvestigate:
    POLLUTED = f"""
        STATE = []
        def test_first(): pass
        def test_polluter(): STATE.append(1)
        def test_victim():
            if STATE:
                {CRASH}
    """

    def test_polluter_gets_a_process_of_its_own(self, project):
        project.write("test_it.py", self.POLLUTED)
        result = project.whydied("investigate", *QUICK, "--", "pytest", "test_it.py")

        order, *_, fix = result.json["findings"]
        assert (result.status, culprits(order)) == (0, [("test_it.py::test_polluter", None, None)])
        assert pick(fix, "verdict", "command") == (
            "fixed",
            "whydied run --serial test_it.py::test_polluter -- pytest test_it.py",
        )
        assert len(result.stdout.splitlines()) <= 24

    def test_an_earlier_good_run_is_used(self, project):
        dies_if(project, "os.environ.get('JAX_MODE') == 'new'")
        project.run("pytest", "test_it.py", env={"JAX_MODE": "old"})
        project.run("pytest", "test_it.py", env={"JAX_MODE": "new"})
        result = project.whydied("investigate", *QUICK)

        assert [
            pick(each, "question", "verdict") for each in result.json["findings"] if each["question"] != "input"
        ] == [("tests", "alone"), ("env", "found"), ("fix", "fixed")]
        assert "JAX_MODE=old" in result.json["findings"][-1]["command"]

    def test_death_that_needs_a_worker(self, project):
        dies_if(project, "'PYTEST_XDIST_WORKER' in os.environ")
        result = project.whydied("investigate", *QUICK, "--budget", "19", "--", "pytest", "-n1", "test_it.py")

        assert result.json["conclusion"]["reproducer"] == "pytest -n1 test_it.py"
        assert "in one process" in result.json["conclusion"]["shown"][0]

    def test_keeps_to_its_budget_and_resumes(self, project):
        project.write("test_it.py", self.POLLUTED)
        project.run("pytest", "test_it.py")
        first = project.whydied("investigate", "--budget", "3")
        second = project.whydied("investigate", "--budget", "1")

        assert first.status == 1
        assert "No workaround is verified" in first.json["open"][-1]
        assert "Resuming after 3 trials" in second.stderr
