"""The tier that starts real processes, and kills them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
import tested
from harness import SUITES, TIMEOUT, Project
from toy_index import Index

from whydied.supervise.limits.cgroups import cgroups_of, memory_file


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """`build(name, *arguments)` runs the C++ compiler and returns the path of what it made."""
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None:
        pytest.skip("needs a C++ compiler")

    def build(name, *arguments):
        output = tmp_path_factory.mktemp("build") / name
        subprocess.run([compiler, "-g", "-O0", "-pthread", "-Wl,--build-id", "-o", output, *arguments], check=True)
        return output

    return build


@pytest.fixture(scope="session")
def library(build):
    return build("libnative.so", "-shared", "-fPIC", SUITES / "native.cpp")


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """A virtual environment with the tested Python, its pytest and xdist, and without whydied."""
    return tested.make_environment(tmp_path_factory.mktemp("venv"))


@pytest.fixture(scope="session")
def extras(tmp_path_factory):
    """`extras(*distributions)` gives the variables under which `python` has these too."""
    root = tmp_path_factory.mktemp("extras")

    def extras(*names):
        for name in names:
            if not tested.has(name):
                pytest.skip(f"needs {name}")
            if not (root / name).exists():
                tested.copy(tested.needed_by(name) - tested.needed_by(*tested.RUNNERS), root / name)
        return {"PYTHONPATH": os.pathsep.join(str(root / name) for name in names)} if names else {}

    return extras


@pytest.fixture
def project(tmp_path, python, library):
    project = Project(tmp_path, python, library)
    yield project
    project.close()


@pytest.fixture
def index(project, tmp_path):
    return Index(project, tmp_path)


@pytest.fixture(params=[(), ("--no-trace",)], ids=["traced", "untraced"])
def mode(request):
    """Options for `run`, for what must hold both with ptrace and without."""
    return request.param


@pytest.fixture(scope="session")
def without_ptrace(build):
    """A prefix under which ptrace is refused."""
    return [build("without_ptrace", "-DREFUSED=SYS_ptrace", SUITES / "refusing.cpp")]


@pytest.fixture(scope="session")
def without_namespaces(build):
    """A prefix under which no namespace can be made, as in Docker."""
    return [build("without_namespaces", "-DREFUSED=SYS_unshare", SUITES / "refusing.cpp")]


@pytest.fixture(scope="session")
def without_landlock(build):
    return [build("without_landlock", "-DREFUSED=444", SUITES / "refusing.cpp")]


@pytest.fixture(scope="session")
def unprivileged():
    """A prefix under which root has no capabilities, and so obeys file modes and ptrace rules like any user."""
    if os.geteuid() != 0:
        return []
    prefix = ["setpriv", "--securebits=+noroot", "--bounding-set=-all", "--inh-caps=-all"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, sys.executable, "-c", ""]).returncode:
        pytest.skip("needs setpriv, and a Python that root can run without capabilities")
    return prefix


@pytest.fixture
def stranger(project, tmp_path):
    """A prefix under which a command is a user with no other process, who can read our files but make no cgroup."""
    uid = 100_000 + os.getpid()
    may_read = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    prefix = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *may_read]
    if os.geteuid() != 0 or not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs root and setpriv")
    for folder in (tmp_path, project.path, project.tmp):
        folder.chmod(0o777)
    return prefix


@pytest.fixture
def small_shm():
    """A prefix under which /dev/shm is private, empty and 60 MiB."""
    prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=60m tmpfs /dev/shm && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount in a namespace of its own")
    return prefix


@pytest.fixture
def cgroup():
    """`cgroup(controller, limit)` makes a group inside our own, and returns a prefix that enters it."""
    made = []

    def make(controller, limit):
        ours = cgroups_of("self").get(controller)
        if ours is None:
            pytest.skip(f"needs the {controller} cgroup")
        try:
            made.append(group := Path(tempfile.mkdtemp(prefix="test-", dir=ours.folder)))
            (group / ("pids.max" if controller == "pids" else memory_file(ours))).write_text(str(limit))
        except OSError as error:
            pytest.skip(f"needs the right to make a {controller} cgroup: {error.strerror}")
        for swap, value in (("memory.memsw.limit_in_bytes", limit), ("memory.swap.max", 0)):
            if (group / swap).exists():
                (group / swap).write_text(str(value))
        return ["sh", "-c", 'echo 0 > "$0" && exec "$@"', group / "cgroup.procs"]

    yield make
    deadline = time.monotonic() + TIMEOUT
    for group in made:
        while group.exists():  # dying processes take a moment to leave
            assert time.monotonic() < deadline, f"{group} is still in use"
            with suppress(OSError):
                group.rmdir()
            time.sleep(0.01)
