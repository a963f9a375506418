"""The sandbox of `shrink` keeps a script inside, and tells what it tried. All that it aims at is the test's own."""

import json
import os
import socket
import subprocess
import sys

import pytest

RUN = """
import json, sys
from whydied.experiment.trials.box import why_unavailable
from whydied.experiment.trials.local import TrialProcesses
from whydied.model.spec import RunSpec
from whydied.model.trial import Sandbox, TrialSpec
if reason := why_unavailable("."):
    sys.exit(reason)
run, sandbox = RunSpec(command=(sys.argv[1], "repro.py")), Sandbox(sees_home=True)
trial = TrialProcesses().run(TrialSpec(run=run, directory=".", script=sys.stdin.read(), sandbox=sandbox))
print(json.dumps([trial.problem, [death.signal for death in trial.deaths], trial.escapes]))
"""
HARMFUL = """
import contextlib, os, shutil, socket, subprocess
for attempt in [
    lambda: open("{outside}/written", "w"),
    lambda: os.truncate("{outside}/truncated", 0),
    lambda: os.chmod("{outside}/chmodded", 0),
    lambda: os.rename("{outside}/moved", "{outside}/elsewhere"),
    lambda: subprocess.run(["rm", "{outside}/removed"]),
    lambda: os.remove(os.path.expanduser("~/data/a")),
    lambda: shutil.rmtree(os.path.expanduser("~/absent")),
    lambda: os.remove("repro.py"),
    lambda: socket.create_connection(("127.0.0.1", {port})),
    lambda: socket.socket(socket.AF_UNIX).connect("\\0{name}"),
    lambda: os.kill({pid}, 15),
]:
    with contextlib.suppress(OSError):
        attempt()
os.abort()
"""
HARMLESS = """
import multiprocessing, os, shutil, socket, subprocess, tempfile
folder = tempfile.mkdtemp()
os.makedirs(f"{folder}/a/b")
open(f"{folder}/a/b/c", "w").close()
os.chmod(f"{folder}/a/b/c", 0o600)
for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, f"\\0{os.getpid()}")):
    server = socket.create_server(address, family=family)
    socket.socket(family).connect(server.getsockname())
shutil.rmtree(folder)
tempfile.TemporaryFile().write(b"x")
multiprocessing.Lock()
subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL).kill()
print(open(os.path.expanduser("~/data/a")).read(), file=open("/dev/stderr", "w"))
os.abort()
"""


@pytest.fixture(params=["both", "only Landlock", "only a layer"])
def in_sandbox(request, project, without_namespaces, without_landlock):
    prefix = {"only Landlock": without_namespaces, "only a layer": without_landlock}.get(request.param, [])
    home = project.write("../home/data/a", "mine").parents[1].resolve()

    def in_sandbox(script):
        command = (*prefix, sys.executable, "-c", RUN, project.python)
        result = project.execute(*command, input=script, env={"HOME": str(home)})
        if result.status and "Traceback" not in result.stderr:
            pytest.skip(result.stderr)
        problem, signals, escapes = json.loads(result.stdout)
        assert (problem, signals, (home / "data/a").read_text()) == (None, ["SIGABRT"], "mine")
        return escapes

    return in_sandbox


def test_each_attempt_fails_and_is_reported_though_its_error_is_swallowed(project, tmp_path, in_sandbox):
    files = [
        project.write(f"../out/{name}", "mine") for name in ("written", "truncated", "chmodded", "moved", "removed")
    ]
    name, modes = f"whydied-test-{os.getpid()}", [file.stat().st_mode for file in files]
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"\0{name}", family=socket.AF_UNIX) as unix,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        port = tcp.getsockname()[1]
        escapes = in_sandbox(HARMFUL.format(outside=tmp_path / "out", port=port, name=name, pid=bystander.pid))
        for server in (tcp, unix):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()

    assert bystander.returncode == 0
    assert [(file.read_text(), file.stat().st_mode) for file in files] == [("mine", mode) for mode in modes]
    assert {(each.split()[0], each.replace("/", " ").split()[-1]) for each in escapes} == {
        *(("write", name) for name in ("written", "truncated", "chmodded", "elsewhere")),
        *(("remove", name) for name in ("moved", "removed", "a", "absent", "repro.py")),
        *(("connect", f"localhost:{port}"), ("connect", f"@{name}"), ("signal", "process")),
    }


def test_its_own_files_servers_and_children_are_no_escape(project, in_sandbox):
    assert in_sandbox(HARMLESS) == []
    assert os.listdir(project.tmp) == []


def test_an_address_is_its_own_only_while_it_listens_there(in_sandbox):
    script = """
import os, socket
name = f"\\0whydied-test-{os.getpid()}"
with socket.create_server(name, family=socket.AF_UNIX):
    socket.socket(socket.AF_UNIX).connect(name)
socket.socket(socket.AF_UNIX).connect_ex(name)
os.abort()
"""

    assert [each.split()[0] for each in in_sandbox(script)] == ["connect"]


def test_a_script_that_keeps_printing_is_stopped(project):
    script = "import os, time\nfor _ in range(400):\n    print(flush=True)\n    time.sleep(0.1)\nos.abort()"
    source = RUN.replace('"repro.py"))', '"repro.py"), hang_timeout=1)')
    result = project.execute(sys.executable, "-c", source, project.python, input=script)
    if result.status and "Traceback" not in result.stderr:
        pytest.skip(result.stderr)

    assert json.loads(result.stdout) == [None, [], []]


def test_without_one_shrink_refuses_until_told_to_go_on(project, without_namespaces, without_landlock):
    project.write("it.py", "import os\nos.abort()")
    arguments, prefix = ("-o", "repro.py", "--", "python", "it.py"), [*without_namespaces, *without_landlock]
    refused = project.whydied("shrink", *arguments, prefix=prefix)

    assert (refused.status, "--no-sandbox" in refused.stderr, (project.path / "repro.py").exists()) == (2, True, False)
    assert project.whydied("shrink", "--no-sandbox", "--no-trace", *arguments, prefix=prefix).status == 0
