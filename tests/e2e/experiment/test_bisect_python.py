"""Other interpreters of this machine, with the packages of the tested one."""

import os
import subprocess
import zipfile
from functools import cache
from pathlib import Path

import pytest
import tested
from harness import pick
from toy_index import QUICK, culprits

OWN = "{}.{}.{}".format(*tested.VERSION)
DIES_ON_OWN = f"import faulthandler, platform; platform.python_version() == {OWN!r} and faulthandler._sigsegv()"


@cache
def machines_pythons():
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    paths = [*Path("/usr/bin").glob("python3"), *sorted(pyenv.glob("versions/3.1?.*/bin/python"), reverse=True)]
    return {subprocess.check_output([path, "-V"], text=True).split()[1]: path for path in paths}


def other_python(*, is_same_minor):
    for version, path in machines_pythons().items():
        if version != OWN and (version.split(".")[:2] == OWN.split(".")[:2]) == is_same_minor:
            return version, path
    pytest.skip(f"needs another {'patch' if is_same_minor else 'minor'} release of Python")


def publish_compiled(index, version, work):
    """A wheel of `engine` 1.0 for that Python alone."""
    tag = "cp{0}{1}-cp{0}{1}-linux_".format(*version.split(".")) + os.uname().machine
    files = {
        "engine.py": f"def work():\n    {work}\n",
        "_engine.so": "",
        "engine-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: engine\nVersion: 1.0\n",
        "engine-1.0.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    files["engine-1.0.dist-info/RECORD"] = "".join(f"{name},,\n" for name in [*files, "engine-1.0.dist-info/RECORD"])
    with zipfile.ZipFile(path := index.folder / f"engine-1.0-{tag}.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


def bisect(project, *options):
    return project.whydied("bisect", "python", *options, *QUICK, "--", "pytest", "test_it.py")


def test_a_patch_release_runs_the_users_own_files_and_needs_no_download(project, index):
    version, path = other_python(is_same_minor=True)
    index.publish("engine", "1.0", DIES_ON_OWN)
    index.install("engine==1.0")
    (index.folder / "engine-1.0-py3-none-any.whl").unlink()

    result = bisect(project, "--python", path, "--no-downloads")

    assert pick(result.finding, "question", "verdict") == ("python", "found")
    assert culprits(result.finding) == [("python", version, OWN)]
    assert result.finding["command"].startswith(f"{path} -m venv ")


def test_another_minor_release_gets_its_own_build_of_a_package_and_is_not_blamed(project, index):
    version, path = other_python(is_same_minor=False)
    index.install()
    with zipfile.ZipFile(publish_compiled(index, OWN, "import faulthandler; faulthandler._sigsegv()")) as wheel:
        wheel.extractall(next(index.folder.with_name("env").glob("lib/*/site-packages")))

    forbidden, missing = bisect(project, "--python", path, "--no-downloads"), bisect(project, "--python", path)
    publish_compiled(index, version, "pass")
    found = bisect(project, "--python", path)

    assert [each.finding["verdict"] for each in (forbidden, missing, found)] == ["inconclusive"] * 2 + ["found"]
    assert "--no-downloads" in forbidden.finding["notes"][0]
    assert "engine 1.0 cannot be installed" in missing.finding["notes"][0]
    assert "does not show the bug to be Python's" in found.finding["notes"][0]


def test_a_death_that_comes_all_the_same_clears_that_python(project, index):
    index.publish("engine", "1.0", DIES_ON_OWN)
    index.install("engine==1.0")

    assert bisect(project, "--python", tested.EXECUTABLE).finding["verdict"] == "no-effect"


def test_a_failed_download_is_told_and_the_rest_go_on(project, index, tmp_path):
    index.publish("engine", "1.0", "import faulthandler; faulthandler._sigsegv()")
    index.install("engine==1.0")
    if Path(os.path.realpath(tested.EXECUTABLE)).parents[1].joinpath("conda-meta").exists():
        pytest.skip("needs a Python that is not conda's")
    project.env |= {"UV_PYTHON_DOWNLOADS": "automatic", "UV_PYTHON_INSTALL_MIRROR": (tmp_path / "empty").as_uri()}

    notes = bisect(project).finding["notes"]

    assert sum("uv could not download Python" in note for note in notes) >= 2


@pytest.mark.parametrize("path", ["/no/such/python", "true"])
def test_what_is_no_python_is_refused_before_any_trial(project, path):
    result = project.whydied("bisect", "python", "--python", path, "--", "python", "-c", "")

    assert result.status == 2
    assert path in result.stderr
    assert "Traceback" not in result.stderr
