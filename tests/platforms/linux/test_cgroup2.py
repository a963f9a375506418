"""A machine with only cgroup v2, and with Yama. `make test-cgroup2` boots one."""

import os
import subprocess
import time
from pathlib import Path

import pytest

JOB = Path("/sys/fs/cgroup/system.slice/job.service")
IN_A_NAMESPACE = [
    *("unshare", "--cgroup", "--mount", "sh", "-c"),
    *('umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec "$@"', "sh"),
]
GLUTTON = ("python", "hog.py", "test_memory")


def enter(group):
    return ["sh", "-c", 'echo 0 > "$0" && exec "$@"', group / "cgroup.procs"]


def under_a_shell(group):
    return [*enter(group), "sh", "-c", 'SHELL_PID=$$ "$@"; exit', "sh"]


def state(group):
    files = ("cgroup.type", "cgroup.subtree_control", "cgroup.procs", "memory.max", "pids.max")
    return [(group / name).read_text() for name in files], sorted(path for path in group.iterdir() if path.is_dir())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def container():
    """An empty group inside a pod, inside the group that we were started in."""
    (JOB / "runner").mkdir(exist_ok=True)
    for pid in (JOB / "cgroup.procs").read_text().split():
        (JOB / "runner/cgroup.procs").write_text(pid)
    (group := JOB / "pod/container").mkdir(parents=True)
    for parent in (JOB, group.parent):
        (parent / "cgroup.subtree_control").write_text("+memory +pids")
    yield group
    (group / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
    for folder, _, _ in os.walk(group.parent, topdown=False):
        os.rmdir(folder)


@pytest.mark.parametrize(
    ("test", "cause", "limit"),
    [
        ("test_memory", "out-of-memory", ("cgroup memory.max", 60 << 20)),
        ("test_threads", "thread-exhaustion", ("cgroup pids.max", 20)),
    ],
)
def test_limits_are_real_and_leave_our_group_as_it_was(whydied, container, test, cause, limit):
    (container / "someone-elses").mkdir()
    before = state(container)

    ran = whydied(
        "run", "--max-memory=60M", "--max-threads=20", "--", "python", "hog.py", test, prefix=under_a_shell(container)
    )

    (death,) = ran.report["deaths"]
    assert (death["cause"], (death["limit"]["source"], death["limit"]["value"])) == (cause, limit)
    assert "approximation" not in ran.stderr
    assert state(container) == before
    assert (container / "someone-elses/cgroup.type").read_text() == "domain\n"


def test_an_experiment_leaves_the_shell_in_its_group(whydied, container):
    dies_if_moved = "grep -q aside /proc/$SHELL_PID/cgroup && kill -SEGV $$; exit 0"

    def from_a_shell(*arguments):
        return whydied(
            *arguments, "--max-memory=500M", "--", "sh", "-c", dies_if_moved, prefix=under_a_shell(container)
        )

    experiment = from_a_shell("repro", "--trials=1")

    assert (experiment.report["findings"][0]["trials"], experiment.report["findings"][0]["deaths"]) == (1, 0)
    assert from_a_shell("run").report["deaths"]
    assert state(container)[1] == []


def test_an_experiment_that_is_alone_in_its_group_has_real_limits(whydied, container):
    ran = whydied("repro", "--max-memory=60M", "--budget=1", "--", *GLUTTON, prefix=enter(container))

    assert ran.report["findings"][0]["deaths"] == 1
    assert "approximation" not in ran.stderr + str(ran.report)


def test_the_last_of_two_runs_restores_the_group_even_when_it_is_killed(container, tmp_path):
    def start(*prefix):
        command = [*prefix, "whydied", "run", "--max-memory=50M", "--", "sh", "-c", "echo; read line"]
        run = subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        run.stdout.readline()
        return run

    before = state(container)
    with start(*enter(container)) as first, start(*enter(container / "whydied-aside")) as second:
        first.communicate(b"\n")
        assert [path.read_text() for path in container.glob("whydied-[0-9]*/memory.max")] == [f"{50 << 20}\n"]
        second.kill()
        second.wait()
        wait_until(lambda: state(container)[1] == [])

    wait_until(lambda: state(container) == before)


def test_a_pods_limit_is_named_where_it_can_be_seen(whydied, container):
    (container.parent / "memory.max").write_text("150M")
    (container / "memory.max").write_text("1G")

    (death,) = whydied("run", "--", *GLUTTON, prefix=enter(container)).report["deaths"]

    assert (death["cause"], death["limit"]["value"]) == ("out-of-memory", 150 << 20)


def test_a_hidden_limit_gets_no_figure(whydied, container):
    (container.parent / "memory.max").write_text("150M")
    (container / "memory.max").write_text("1G")

    (death,) = whydied("run", "--", *GLUTTON, prefix=[*enter(container), *IN_A_NAMESPACE]).report["deaths"]

    assert (death["cause"], death["limit"]) == ("out-of-memory", None)
    assert "cannot be seen" in death["summary"]


def test_a_kill_of_the_whole_container_is_foretold_and_explained(whydied, container):
    (container / "memory.max").write_text("250M")
    (container / "memory.oom.group").write_text("1")

    ran = whydied("run", "--", "pytest", "hog.py::test_memory", prefix=[*enter(container), *IN_A_NAMESPACE])

    assert ran.returncode == -9
    assert "of 250 MiB while running hog.py::test_memory" in ran.stderr
    (death,) = whydied("show").report["deaths"]
    assert (death["cause"], death["test"]) == ("out-of-memory", "hog.py::test_memory")
    assert death["summary"].startswith("Probably")


def test_a_user_gets_stacks_under_yama_and_an_approximation(whydied):
    crash = "import ctypes; ctypes.string_at(8)"

    ran = whydied("run", "--max-memory=500M", "--", "python", "-c", crash, prefix=["as-user"])

    assert {frame["kind"] for frame in ran.report["deaths"][0]["stack"]} == {"native", "python"}
    assert "approximation by ulimit -d" in ran.stderr


def test_the_root_of_a_user_namespace_is_not_exempt_from_ulimit_u(whydied):
    prefix = ["as-user", "unshare", "--map-root-user"]

    ran = whydied("run", "--max-threads=10", "--", "python", "hog.py", "test_threads", prefix=prefix)

    (death,) = ran.report["deaths"]
    assert (death["cause"], death["limit"]["source"]) == ("thread-exhaustion", "ulimit -u")
    assert death["limit"]["used"] == death["limit"]["value"]
