"""How does `whydied investigate` do on real projects whose own test suites crash, and in how many bare runs?

Each project's tests come from its sdist, and run against the pinned packages. The truths are model-labelled, from the
public threads, the fixes and runs of bare pytest.
This needs uv, a C compiler, Linux on x86-64, and CPython 3.10, 3.11 and 3.12.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import unearth
from common import WHYDIED, activated, print_table
from crashes import CACHE
from packaging.utils import canonicalize_name


class Project(NamedTuple):
    source: str
    truth: str
    python: str
    sdist: str
    needs: str
    command: str
    kind: str
    package: str
    test: str | None
    line: str
    fixed_in: str
    remove: str | None = None  # Sources that would hide the installed build.
    create: str | None = None  # A module that the tests import and the sdist lacks. It may be empty.


PROJECTS = {
    "chainladder": Project(
        source="https://github.com/casact/chainladder-python/pull/1172",
        truth="With NumPy before 2.5, pandas 3.0.4 crashes on making a Timedelta, as importing the project does.",
        python="3.12",
        sdist="chainladder==0.10.0",
        needs="pandas==3.0.4 numpy==2.4.6 scikit-learn==1.10.0 scipy==1.18.1 sparse==0.19.3 numba==0.68.1"
        " matplotlib==3.11.2 dill==0.4.1 patsy==1.0.3 pytest==8.3.5",
        command="python -m pytest -q -x chainladder/core",
        kind="abi-mismatch",
        package="pandas",
        test=None,
        line="pd.Timedelta(",
        fixed_in="3.0.5",
    ),
    "frozendict": Project(
        source="https://github.com/Marco-Sulla/python-frozendict/issues/35",
        truth="copy() of a subclass leaks a tuple with a borrowed reference, which a later garbage collection follows.",
        python="3.10",
        sdist="frozendict==2.0.7",
        needs="frozendict==2.0.7 --no-binary frozendict pytest==8.3.5",
        command="pytest -q test",
        kind="refcount",
        package="frozendict",
        test="test_copy_sub",
        line="fd.copy()",
        fixed_in="2.1.0",
        remove="frozendict",
    ),
    "multidict": Project(
        source="https://github.com/aio-libs/multidict/issues/868",
        truth="It parses keyword arguments with a private structure of CPython's, which changed in 3.12.",
        python="3.12",
        sdist="multidict==6.0.4",
        needs="multidict==6.0.4 pytest==8.3.5 pytest-cov==5.0.0",
        command="pytest -q tests --no-cov",
        kind="abi-mismatch",
        package="multidict",
        test="TestCIMutableMultiDict::test_add[multidict._multidict]",
        line="d.add(key=",
        fixed_in="6.0.5",
        remove="multidict",
    ),
    "questdb": Project(
        source="https://github.com/questdb/py-questdb-client/issues/62",
        truth="pandas 2.2 gives Arrow strings 64-bit offsets. questdb takes them for 32-bit, and reads past the end.",
        python="3.11",
        sdist="questdb==1.2.0",
        needs="questdb==1.2.0 pandas==2.2.0 numpy==1.26.4 pyarrow==15.0.0 fastparquet==2024.2.0 pytest==8.3.5",
        command="pytest -q test/test_dataframe.py",
        kind="overflow",
        package="questdb",
        test="TestPandas::test_str_arrow_col",
        line="buf.dataframe(",
        fixed_in="2.0.0",
        create="test/patch_path.py",
    ),
}


def prepare(project: Project, folder: Path) -> None:
    """Put an environment and the unpacked sdist in the folder, again when the pins change."""
    ready, pins = folder / "ready", repr((project.python, project.sdist, project.needs))
    if ready.exists() and ready.read_text() == pins:
        return
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    venv, tree = folder / "venv", folder / "sdist"
    subprocess.run([uv, "venv", "--quiet", "--no-project", "--clear", "--python", project.python, venv], check=True)
    install = [uv, "pip", "install", "--quiet", "--python", venv, "--compile-bytecode"]
    subprocess.run([*install, *project.needs.split()], check=True)
    finder = unearth.PackageFinder(no_binary=[project.sdist.partition("==")[0]])
    if not (sdist := finder.find_best_match(project.sdist).best):
        sys.exit(f"The index has no sdist of {project.sdist}.")
    shutil.rmtree(tree, ignore_errors=True)
    with tempfile.TemporaryDirectory() as downloads:
        finder.download_and_unpack(sdist.link, tree, downloads)
    if project.remove:
        shutil.rmtree(tree / project.remove)
    if project.create:
        (tree / project.create).touch()
    ready.write_text(pins)


def timed(command: Sequence[str], folder: Path, output: Path) -> tuple[int, float]:
    """The exit status and the seconds, in a fresh copy of the sdist, so that no run resumes an earlier one."""
    venv = folder / "venv"
    variables = activated(venv)
    with tempfile.TemporaryDirectory(prefix="whydied-project-") as scratch, open(output, "wb") as file:
        tree = shutil.copytree(folder / "sdist", Path(scratch, folder.name))
        start = time.perf_counter()
        done = subprocess.run(command, cwd=tree, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        return done.returncode, time.perf_counter() - start


def score(report: Mapping[str, Any], project: Project) -> tuple[str, list[str]]:
    """The verdict, and what kept it from being full. A full answer has the verified fix too."""
    conclusion = report.get("conclusion") or {}
    kind, package, test = (conclusion.get(key) for key in ("kind", "package", "test"))
    parts = {
        "kind": (None if kind == "unknown" else kind, project.kind),
        "package": (package and canonicalize_name(package), project.package),
        "test": (test and test.split("::", 1)[-1], project.test),
        "fix": (conclusion.get("fixed_in"), project.fixed_in),
    }
    wrong = [f"{part} is not {said}" for part, (said, right) in parts.items() if said and said != right]
    if project.kind == "overflow" and any("overflow" in item for item in report.get("ruled_out") or []):
        wrong.append("rules out the overflow")
    missing = [f"no {part}" for part, (said, right) in parts.items() if right and not said]
    if not any(project.line in (line.get("code") or "") for line in conclusion.get("lines") or []):
        missing.append("no line")
    return "wrong" if wrong else "partial" if missing else "full", wrong + missing


def measure(project: Project, folder: Path, budget: str) -> list[str]:
    command, answer = shlex.split(project.command), folder / "answer.json"
    status, bare = timed(command, folder, folder / "bare.txt")
    if status >= 0:
        return ["did not die", f"{bare:.1f}", "-", "-", f"status {status}"]
    answer.unlink(missing_ok=True)
    investigate = [WHYDIED, "investigate", "--budget", budget, "--json", str(answer), "--", *command]
    status, seconds = timed(investigate, folder, folder / "investigate.txt")
    verdict, remarks = "no answer", [f"no JSON, status {status}"]
    if answer.exists():
        verdict, remarks = score(json.loads(answer.read_text()), project)
    return [verdict, f"{bare:.1f}", f"{seconds:.0f}", f"{seconds / bare:.0f}", "; ".join(remarks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(PROJECTS)}")
    parser.add_argument(
        "--envs",
        type=Path,
        default=CACHE.with_name("projects"),
        metavar="DIR",
        help="for the environments, the sdists and the latest outputs (%(default)s)",
    )
    parser.add_argument("--budget", default="3m", help="for each investigation (%(default)s)")
    parser.add_argument("--prepare", action="store_true", help="make the environments, and stop")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(PROJECTS)):
        parser.error(f"no such project: {', '.join(unknown)}")

    folders = {name: options.envs.resolve() / name for name in options.names or PROJECTS}
    for name, folder in folders.items():
        prepare(PROJECTS[name], folder)
    if not options.prepare:
        rows = ([name, *measure(PROJECTS[name], folder, options.budget)] for name, folder in folders.items())
        print_table(["Project", "Verdict", "Bare seconds", "Seconds", "Bare runs", "Remarks"], rows)


if __name__ == "__main__":
    main()
