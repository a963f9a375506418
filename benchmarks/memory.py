"""What --check-memory costs, beside bare pytest and valgrind, and whether it raises false alarms.

Usage: python benchmarks/memory.py [cost] [alarms]
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ENVIRONMENT, WHYDIED, print_ratios, print_table, python_with, race

PACKAGES = ("pytest==8.3.5", "numpy==2.2.6", "scipy==1.15.3", "pandas==2.3.3", "hypothesis")
CHECK = [WHYDIED, "run", "--check-memory", "--"]
TESTS = ["--pyargs", "numpy.polynomial", "numpy.fft"]
SUITES = {
    "NumPy": "pytest -m 'not slow' --pyargs numpy.lib numpy.linalg numpy.fft numpy.polynomial",
    "scipy.linalg": "pytest -m 'not slow' --pyargs scipy.linalg",
    "scipy.ndimage": "pytest -m 'not slow' --pyargs scipy.ndimage",
    "pandas' parsers": "pytest -m 'not slow and not network' --pyargs pandas.tests.io.parser",
    "CPython's threading": "unittest test.test_threading test.test_thread",
    "CPython's multiprocessing": "unittest multiprocessing_tests",
}
MULTIPROCESSING = """
from test._test_multiprocessing import install_tests_in_module_dict
install_tests_in_module_dict(globals(), "fork")
"""
"""In place of test.test_multiprocessing_fork, a package that some installers leave out."""
PLUGIN = """
import json, resource, time, pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    start = time.perf_counter()
    result = yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with open("phase.json", "w") as file:
        json.dump([time.perf_counter() - start, peak], file)
    return result
"""


def test_phase(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak in MB. A few tests fail under valgrind, whose long doubles have 64 bits."""
    (folder / "phase.json").unlink(missing_ok=True)
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, check="valgrind" not in command)
    seconds, peak = json.loads((folder / "phase.json").read_text())
    return seconds, peak


def cost(python: str, folder: Path) -> None:
    (folder / "phase.py").write_text(PLUGIN)
    bare = [python, "-m", "pytest", "-q", "-p", "phase", *TESTS]
    pairs = {}
    for option in ("--check-light", "--check-memory"):
        checked = [WHYDIED, "run", option, "--", *bare]
        rounds = pairs[option] = [(test_phase(bare, folder), test_phase(checked, folder)) for _ in range(3)]
    if shutil.which("valgrind"):
        pairs["valgrind"] = [
            (rounds[-1][0], test_phase(["env", "PYTHONMALLOC=malloc", "valgrind", "-q", *bare], folder))
        ]
    rows = [
        [name, *(f"{statistics.median(ours[i] / theirs[i] for theirs, ours in each):.1f}" for i in (0, 1)), len(each)]
        for name, each in pairs.items()
    ]
    print("Bare: {:.1f} s and {:.0f} MB\n".format(*rounds[-1][0]))
    print_table(["Test phase", "Time, times bare", "Memory, times bare", "Rounds"], rows)
    imports = [python, "-c", "import numpy, scipy.linalg, scipy.ndimage, scipy.stats, pandas"]
    commands = {"whydied run": [WHYDIED, "run", "--", *imports], "--check-memory": [*CHECK, *imports]}
    print_ratios("Imports", race({"bare": imports, **commands}, folder, 7))


def alarms(python: str, folder: Path) -> None:
    (folder / "multiprocessing_tests.py").write_text(MULTIPROCESSING)
    rows = []
    for name, line in SUITES.items():
        command = f"{WHYDIED} run --check-memory --keep-going --json out.json -- {python} -m {line} -q"
        subprocess.run(command, shell=True, cwd=folder, env=ENVIRONMENT, capture_output=True)
        report = json.loads((folder / "out.json").read_text())
        deaths = [f"{death['test']}: {death['summary']}" for death in report["deaths"]]
        rows.append([name, report["run"]["tests"], "; ".join(deaths) or "none"])
    print_table(["Suite", "Tests", "Deaths"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["cost", "alarms"]:
            {"cost": cost, "alarms": alarms}[part](python_with(*PACKAGES), Path(scratch))
