"""Trials leave the user's files as they found them: under a layer, and where the kernel grants none."""

import os
import select
import signal
import socket
import sys

import psutil
import pytest
from harness import TIMEOUT

SUITE = """
    import atexit, ctypes, os, pathlib, shutil, sqlite3, tempfile
    outside = pathlib.Path(os.environ["OUTSIDE"])
    def test_fails():
        assert False
    def test_writes(tmp_path):
        (tmp_path / "data").write_text("x")
        tempfile.mkstemp()
        pathlib.Path("handed-on").write_text("x")
        pathlib.Path("linked.txt").write_text("changed")
        (outside / "table.txt").write_text("changed")
        with open("results.csv", "a") as results:
            results.write("more")
        sqlite3.connect(".coverage").execute("create table lines (n)")
        globals()["held"] = sqlite3.connect("new.db").executescript("pragma journal_mode=wal; create table rows (n)")
        shutil.rmtree("snapshots")
        os.makedirs("snapshots/new")
        os.replace("old.txt", "snapshots/new/old.txt")
    def test_dies():
        if os.path.exists("handed-on"):
            atexit.register(ctypes.string_at, 8)
"""
ASK = "from whydied.experiment.trials.layer import is_available; print(is_available('.'))"


@pytest.fixture(params=["layer", "no layer"])
def prefix(request, project, without_namespaces):
    prefix = [] if request.param == "layer" else without_namespaces
    has_layers = project.execute(*prefix, sys.executable, "-c", ASK).stdout == "True\n"
    if not prefix and not has_layers:
        pytest.skip("needs the right to mount an overlay in a namespace")
    assert has_layers == (not prefix)
    return prefix


def files(*folders):
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in paths
        if not {".whydied", "__pycache__"} & set(path.parts)
    }


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_nothing_that_a_trial_writes_remains(project, tmp_path, prefix, jobs):
    outside = tmp_path / "outside"
    for name in ("old.txt", "results.csv", "snapshots/a/b.ambr", ".pytest_cache/v/cache/lastfailed", "junit.xml"):
        project.write(name, "{}")
    for name in ("table.txt", "original.txt", "report.log"):
        project.write(f"../outside/{name}", "mine")
    os.link(outside / "original.txt", project.path / "linked.txt")
    project.write("test_it.py", SUITE)
    before = files(project.path, project.tmp, outside)
    command = ("pytest", "test_it.py", "--junitxml=junit.xml", f"--log-file={outside}/report.log")
    options = ("--trials", "2", "--jobs", jobs)
    result = project.whydied("repro", *options, "--", *command, prefix=prefix, env={"OUTSIDE": str(outside)})

    assert result.finding["deaths"] == 2
    assert files(project.path, project.tmp, outside) == before
    assert (project.path / "linked.txt").samefile(outside / "original.txt")


def test_a_layer_also_catches_what_is_not_python(project, prefix):
    if prefix:
        pytest.skip("only writes by Python are undone")
    before = files(project.path)
    line = "test -e faults.py && rm faults.py && echo > new && kill -SEGV $$"

    assert project.whydied("repro", "--trials", "2", "--", "sh", "-c", line).finding["deaths"] == 2
    assert files(project.path) == before


def test_bytecode_and_a_new_log_are_kept(project, prefix):
    project.write("helper.py", "")
    project.write("main.py", "import os\nprint(os.path.isdir('__pycache__'), file=open('log', 'a'))\nimport helper")
    project.whydied("repro", "--trials", "2", "--", "python", "main.py", prefix=prefix)

    assert (project.path / "log").read_text() == "False\nTrue\n"


def test_a_log_of_the_users_is_not_taken_for_a_new_one(project, prefix):
    project.write("log", "mine")
    project.write("main.py", "print('more', file=open('log', 'a'))")
    if prefix:
        pytest.skip("only writes by Python are undone")
    project.whydied("repro", "--trials", "1", "--", "sh", "-c", "rm log && python main.py")

    assert (project.path / "log").read_text() == "mine"


def test_shared_memory_that_a_death_leaves_is_gone_for_the_next_trial(project, prefix, small_shm):
    if prefix:
        pytest.skip("needs a layer")
    project.write(
        "main.py", "import multiprocessing, os\nwith multiprocessing.Lock(): open('/dev/shm/a', 'x'), os.abort()"
    )
    then_list = ("sh", "-c", '"$@" >&2; ls -A /dev/shm', "sh")
    result = project.whydied("repro", "--trials", "2", "--", "python", "main.py", prefix=[*small_shm, *then_list])

    assert (result.finding["deaths"], result.stdout) == (2, "")


def test_trials_that_need_the_same_port_do_not_pass_for_survivals(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
    source = f"""
        import ctypes, socket, time
        def test_dies():
            with socket.create_server({address}):
                time.sleep(1)  # as long as it takes for another trial to get here
                ctypes.string_at(8)
    """
    project.write("test_it.py", source)
    project.run("pytest", "test_it.py")

    assert project.whydied("repro", "--trials", "2").finding["deaths"] == 2


def test_a_server_in_the_temporary_folder_is_reached(project, prefix):
    project.write("main.py", "import os, socket\nsocket.socket(socket.AF_UNIX).connect('../tmp/s')\nos.abort()")
    if len(path := str(project.tmp / "s")) > 100:
        pytest.skip("needs a shorter temporary folder")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()

        assert project.whydied("repro", "--trials", "1", "--", "python", "main.py", prefix=prefix).finding["deaths"]


def test_a_small_temporary_folder_still_fills_up(project, prefix, small_shm):
    source = """
        import mmap, tempfile
        file = tempfile.NamedTemporaryFile()
        file.truncate(80 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(80 << 20))
    """
    project.write("main.py", source)
    then_list = ("sh", "-c", '"$@" >&2; ls -A /dev/shm', "sh")
    how = {"prefix": [*small_shm, *then_list, *prefix], "env": {"TMPDIR": "/dev/shm"}}
    result = project.whydied("repro", "--trials", "1", "--", "python", "main.py", **how)

    assert (result.finding["deaths"], result.stdout) == (1, "")


def test_a_death_is_recorded_whole_while_the_temporary_folder_is_full(project, prefix, small_shm):
    source = """
        import mmap, tempfile
        file = open(tempfile.gettempdir() + "/left", "w+b")
        file.truncate(80 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(80 << 20))
    """
    project.write("main.py", source)
    how = {"prefix": [*small_shm, *prefix], "env": {"TMPDIR": "/dev/shm"}}
    project.whydied("investigate", "--no-downloads", "--budget", "10", "--", "python", "main.py", **how)

    assert project.whydied("show", "1").death["signal"] == "SIGBUS"


def test_a_killed_experiment_leaves_nothing(project, prefix):
    project.write("mine.txt", "mine")
    project.write("main.py", "import signal\nopen('mine.txt', 'w')\nopen('ready', 'w').close()\nsignal.pause()")
    os.mkfifo(project.path / "ready")
    how = {"prefix": prefix, "env": {"WHYDIED_SHARED": "ready"}}
    with project.start("repro", "--", "python", "main.py", **how) as experiment:
        (project.path / "ready").read_text()
        (worker,) = psutil.Process(experiment.process.pid).children()
        (trial,) = worker.children()
        ended = os.pidfd_open(trial.pid)
        experiment.process.send_signal(signal.SIGKILL)
        select.select([ended], [], [], TIMEOUT)
        os.close(ended)

    assert ((project.path / "mine.txt").read_text(), os.listdir(project.tmp)) == ("mine", [])


def test_an_ordinary_user_gets_a_layer_and_keeps_the_uid(project, tmp_path):
    if os.geteuid() == 0:  # a folder on the way may be somebody else's
        os.chown(tmp_path, 4321, 4321)
        tmp_path.chmod(0o777)
    project.write(
        "main.py", "import os\nos.system('touch new')\nos.getuid() == os.stat('new').st_uid > 0 and os.abort()"
    )
    prefix = ["unshare", "--user", "--map-user=1234", "--map-group=1234"]
    if project.execute(*prefix, "unshare", "--map-root-user", "--mount", "true").status:
        pytest.skip("needs user namespaces")
    result = project.whydied("repro", "--trials", "1", "--", "python", "main.py", prefix=prefix)

    assert result.finding["deaths"] == 1
    assert (os.listdir(project.tmp), (project.path / "new").exists()) == ([], False)
