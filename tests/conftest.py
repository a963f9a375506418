import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")

from harness import SUITES, Project  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

RUNNER_DISTRIBUTIONS = ("pytest", "iniconfig", "packaging", "pluggy", "pygments", "pytest-xdist", "execnet")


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
    """A virtual environment with copies of our pytest and xdist, and without whydied."""
    root = tmp_path_factory.mktemp("venv")
    venv.create(root, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    for distribution in map(importlib.metadata.distribution, RUNNER_DISTRIBUTIONS):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            source = Path(distribution.locate_file(name))
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, packages / name)
    script = root / "bin" / "pytest"
    script.write_text(f"#!{root}/bin/python\nimport pytest\nif __name__ == '__main__': raise SystemExit(pytest.main())")
    script.chmod(0o755)
    return root / "bin" / "python"


@pytest.fixture
def project(tmp_path, python, library):
    project = Project(tmp_path, python, library)
    yield project
    project.close()


@pytest.fixture(params=[(), ("--no-trace",)], ids=["traced", "untraced"])
def mode(request):
    """Options for `run`, for what must hold both with ptrace and without."""
    return request.param


@pytest.fixture(scope="session")
def without_ptrace(build):
    """A prefix under which ptrace is refused."""
    return [build("without_ptrace", SUITES / "without_ptrace.cpp")]


@pytest.fixture(scope="session")
def unprivileged():
    """A prefix under which root has no capabilities, and so obeys file modes and ptrace rules like any user."""
    if os.geteuid() != 0:
        return []
    prefix = ["setpriv", "--securebits=+noroot", "--bounding-set=-all", "--inh-caps=-all"]
    if not shutil.which("setpriv") or subprocess.run([*prefix, sys.executable, "-c", ""]).returncode:
        pytest.skip("needs setpriv, and a Python that root can run without capabilities")
    return prefix
