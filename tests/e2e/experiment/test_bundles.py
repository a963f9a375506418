"""A death and its trials, taken from one checkout to another."""

import json
import os
import shutil
import signal
import zipfile

import pytest
from paths import SAMPLES
from toy_index import CRASH, QUICK

SUITE = f"""
    import os
    def test_it():
        open(os.path.join(os.environ["COUNTER"], "starts"), "a").write(".")
        {CRASH}
"""


class Jobs:
    """Checkouts side by side, each with its own store."""

    def __init__(self, project):
        self.project, self.home = project, project.path
        project.env["COUNTER"] = str(project.tmp)
        (project.tmp / "starts").touch()

    def enter(self, name):
        self.project.path = self.home.with_name(name)
        shutil.copytree(self.home, self.project.path, ignore=shutil.ignore_patterns(".whydied", "__pycache__"))
        return self.project

    @property
    def starts(self):
        return len((self.project.tmp / "starts").read_text())


@pytest.fixture
def jobs(project):
    return Jobs(project)


def record(project, *command):
    project.run(*(command or ("pytest", "test_it.py")), options=("--no-trace",))
    project.whydied("pack", "--output", "../death.zip")


def repro(project, trials, *arguments, **how):
    return project.whydied("repro", "--yes", "--no-trace", "--trials", str(trials), *arguments, **how)


def test_jobs_pool_their_trials_once_each_and_only_with_their_like(jobs):
    jobs.project.write("test_it.py", SUITE)
    record(ci := jobs.enter("ci"), "pytest", f"{ci.path}/test_it.py")
    shutil.rmtree(ci.path)
    repro(jobs.enter("one"), 2, "--output", "../one.zip", "../death.zip")
    repro(jobs.enter("two"), 1, "--output", "../two.zip", "../death.zip")
    repro(jobs.enter("odd"), 1, "--output", "../odd.zip", "../death.zip", env={"BACKEND": "other"})
    before = jobs.starts
    bundles = [f"../{name}.zip" for name in ("one", "two", "odd", "one")]
    result = repro(last := jobs.enter("last"), 4, "--output", "../all.zip", *bundles)

    assert (result.finding["deaths"], result.finding["trials"], jobs.starts - before) == (4, 4, 1)
    assert any("1 trial" in note and "BACKEND" in note for note in result.finding["notes"])
    assert result.finding["command"] == "pytest ./test_it.py"
    assert f"{last.path}/test_it.py" in [frame["file"] for frame in result.json["death"]["stack"]]
    with zipfile.ZipFile(last.path / "../all.zip") as bundle:
        text = bundle.read("trials.jsonl").decode()
    assert sum(len(json.loads(line)["trials"]) for line in text.splitlines()) == 5
    assert not any(str(last.path.with_name(name)) in text for name in ("one", "two", "odd", "last"))


def test_the_trials_of_a_command_travel_without_a_run_and_without_its_secrets(jobs):
    jobs.project.write("test_it.py", SUITE)
    secret = {"DEPLOY_TOKEN": "tok-5be1a90c77"}
    repro(jobs.enter("one"), 1, "--output", "../one.zip", "--", "pytest", "test_it.py", env=secret)
    result = repro(two := jobs.enter("two"), 2, "../one.zip")

    assert (result.finding["deaths"], jobs.starts) == (2, 2)
    repro(
        two, 1, "--output", "../two.zip", "--", "env", f"X={secret['DEPLOY_TOKEN']}", "pytest", "test_it.py", env=secret
    )
    for name in ("one", "two"):
        with zipfile.ZipFile(two.path / f"../{name}.zip") as bundle:
            assert not any(b"5be1a90c77" in bundle.read(member) for member in bundle.namelist())
            assert ("trials.jsonl" in bundle.namelist()) == (name == "one")


def test_a_job_that_is_cancelled_still_writes_its_trials(jobs):
    wait = "os.path.getsize(os.environ['COUNTER'] + '/starts') == 3 and open('reached').read()"
    jobs.project.write("test_it.py", SUITE.replace(CRASH, f"{wait}; {CRASH}"))
    os.mkfifo(gate := jobs.enter("one").path / "reached")
    options = ("--no-trace", "--jobs", "1", "--trials", "4", "--output", "../one.zip")
    with jobs.project.start("repro", *options, "--", "pytest", "test_it.py") as job, open(gate, "w"):
        job.process.send_signal(signal.SIGTERM)
        job.finish()
    result = repro(jobs.enter("two"), 3, "../one.zip")

    assert (result.finding["deaths"], jobs.starts) == (3, 4)


class TestOtherPackages:
    @pytest.fixture
    def laptop(self, jobs, index):
        """CI had engine 1.0, which dies, and a package that no index has."""
        index.publish("engine", "1.0", CRASH)
        index.publish("engine", "1.1")
        index.publish("private", "3.0")
        index.install("engine==1.0", "private==3.0")
        record(jobs.enter("ci"))
        shutil.rmtree(index.folder.with_name("env"))
        (index.folder / "private-3.0-py3-none-any.whl").unlink()
        index.install("engine==1.1")
        return jobs.enter("laptop")

    def test_are_fetched_into_a_scratch_place(self, laptop, index):
        result = laptop.whydied("investigate", "--yes", *QUICK, "../death.zip")

        conclusion = result.json["conclusion"]
        assert (conclusion["package"], conclusion["version"], conclusion["fixed_in"]) == ("engine", "1.0", "1.1")
        assert conclusion["reproducer"] == "pytest test_it.py::test_it"
        assert "has engine 1.1" in conclusion["fix"]
        assert any("private 3.0 cannot be had" in sentence for sentence in conclusion["shown"])
        assert [path.name for path in index.folder.with_name("env").glob("lib/*/*/engine-*")] == [
            "engine-1.1.dist-info"
        ]

    def test_one_that_died_and_cannot_be_had_is_named(self, laptop, index):
        (index.folder / "engine-1.0-py3-none-any.whl").unlink()
        shutil.rmtree(index.folder.with_name("env"))
        index.install()
        result = laptop.whydied("investigate", "--yes", *QUICK, "../death.zip")

        assert (result.status, "engine 1.0, which cannot be had" in result.stderr) == (2, True)

    @pytest.mark.parametrize("is_missing", [True, False])
    def test_more_time_is_not_advised_without_the_release_that_died(self, laptop, index, is_missing):
        if is_missing:
            (index.folder / "engine-1.0-py3-none-any.whl").unlink()
        result = laptop.whydied("investigate", "--yes", "--budget", "8", *QUICK, "../death.zip")

        assert any("engine 1.0" in each for each in result.json["open"]) is is_missing
        assert any("--budget" in each for each in result.json["conclusion"]["next"]) is not is_missing

    def test_are_not_fetched_unasked(self, laptop, index):
        declined = laptop.whydied("investigate", "../death.zip", input="y\nn\n")
        offline = laptop.whydied("investigate", "--yes", "--no-downloads", "--budget", "4", *QUICK, "../death.zip")

        assert (declined.status, "engine==1.0" in declined.stderr) == (2, True)
        assert offline.json["conclusion"]["reproducer"] is None
        assert "engine 1.0 (here 1.1)" in offline.stdout
        assert not list(index.folder.with_name("cache").rglob("engine*"))


def test_nothing_is_fetched_where_it_dies_as_it_is(jobs, index):
    index.publish("engine", "1.0", CRASH)
    index.publish("engine", "1.1", CRASH)
    index.install("engine==1.0")
    record(jobs.enter("ci"))
    shutil.rmtree(index.folder.with_name("env"))
    index.install("engine==1.1")
    result = jobs.enter("laptop").whydied("bisect", "tests", "--yes", *QUICK, "../death.zip")

    assert result.finding["verdict"] == "alone"
    assert not list(index.folder.with_name("cache").rglob("engine*"))


def test_a_death_on_windows_is_tried_under_the_checker(project):
    """The bundle was recorded under Wine. Here the same call overruns its block by too little to crash."""
    source = """
        import ctypes
        import sys

        libc = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
        libc.malloc.restype = ctypes.c_void_p


        def test_is_empty():
            pass


        def test_clears():
            block = libc.malloc(4000)
            size = 1 << 26 if sys.platform == "win32" else 4004
            (ctypes.c_char * size).from_address(block).raw = bytes(size)
    """
    project.write("tests/test_buffer.py", source)
    result = project.whydied("investigate", "--yes", "--no-downloads", "--budget", "12", SAMPLES / "windows/bundle.zip")

    conclusion = result.json["conclusion"]
    assert (conclusion["kind"], conclusion["test"]) == ("overflow", "tests/test_buffer.py::test_clears")
    assert any("Windows" in each and "memory checker" in each for each in conclusion["shown"])
