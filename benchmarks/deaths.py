"""What deaths cost, and how that grows with the job. Usage: deaths.py [NAME...], with names from BENCHMARKS.

BASELINE may name the `whydied` of another release, to be measured beside this one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from common import ENVIRONMENT, installed_whydied, print_table, python_with

WHYDIED = installed_whydied()
RELEASES = {"whydied": WHYDIED} | ({"baseline": os.environ["BASELINE"]} if "BASELINE" in os.environ else {})
PYTEST = [python_with("pytest", "pytest-xdist"), "-m", "pytest", "-q", "-p", "no:cacheprovider"]
TESTS = "import ctypes, pytest\n@pytest.mark.parametrize('n', range({}))\ndef test_it(n):\n    {}\n"
TOGETHER = """
import ctypes, os, time
def test_it():
    open(f"ready/{os.getpid()}", "w").close()
    while len(os.listdir("ready")) < 64:
        time.sleep(0.2)
    open("go", "a").close()
    ctypes.string_at(8)
"""
POLLUTED = """
import ctypes, time, pytest
while time.process_time() < 1.5:  # stands for heavy imports
    pass
seen = set()
@pytest.mark.parametrize("n", range(200))
def test_earlier(n):
    seen.add(n)
def test_victim():
    137 in seen and __import__("os").urandom(1)[0] < 256 * {} and ctypes.string_at(8)
"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    """The peak of the largest process."""


def cost(command: Sequence[str], folder: Path, **variables: str) -> Cost:
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | variables, stdout=quiet, stderr=quiet)
    usage = os.wait4(process.pid, 0)[2]
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def result(folder: Path) -> dict:
    return json.loads((folder / "out.json").read_text())


def keep_going(folder: Path, tests: int, body: str, *, whydied: str = WHYDIED) -> Cost:
    (folder / "test_it.py").write_text(TESTS.format(tests, body))
    return cost([whydied, "run", "--json", "out.json", "--keep-going", "--", *PYTEST], folder)


def each(folder: Path) -> None:
    rows, passing = [], keep_going(folder, 200, "pass")
    for name, whydied in RELEASES.items():
        dying = keep_going(folder, 200, "ctypes.string_at(8)", whydied=whydied)
        assert sum(bool(death["stack"]) for death in result(folder)["deaths"]) == 200
        rows.append([name, f"{(dying.cpu - passing.cpu) / 200:.3f} s"])
    print_table(["200 deaths under --keep-going", "CPU for each"], rows)


def together(folder: Path) -> None:
    (folder / "test_it.py").write_text(TOGETHER)
    pytest, rows = [*PYTEST, "-n64", "--dist=each", "--max-worker-restart=0"], []
    watchers = {name: [whydied, "run", "--json", "out.json", "--"] for name, whydied in RELEASES.items()}
    for name, watcher in {"bare": [], **watchers}.items():
        shutil.rmtree(folder / "ready", ignore_errors=True)
        (folder / "ready").mkdir()
        (folder / "go").unlink(missing_ok=True)
        whole = cost([*watcher, *pytest], folder).seconds
        rows.append([name, f"{time.time() - (folder / 'go').stat().st_mtime:.1f} s", f"{whole:.1f} s"])
        assert not watcher or sum(death["stack"][0]["kind"] == "native" for death in result(folder)["deaths"]) == 64
    print_table(["64 workers dying together", "From the first fault to the exit", "Whole run"], rows)


def bisect(folder: Path) -> None:
    ways = {"Fresh processes only": ("never", "1"), "With forks": ("", "1"), "With forks and --jobs 2": ("", "2")}
    for rate in (1, 0.3):
        (folder / "test_it.py").write_text(POLLUTED.format(rate))
        while subprocess.run([WHYDIED, "run", "--", *PYTEST], cwd=folder, capture_output=True).returncode == 0:
            pass
        rows: list[list] = []
        for name, (forks, jobs) in ways.items():
            command = [WHYDIED, "bisect", "tests", "--fresh", "--jobs", jobs, "--json", "out.json"]
            seconds = cost(command, folder, WHYDIED_FORKS=forks).seconds
            assert [each["name"][-5:] for each in result(folder)["findings"][0]["culprits"]] == ["[137]"]
            rows.append([name, result(folder)["trials"], round(seconds, 1)])
            rows[-1].append(f"{rows[0][2] / seconds:.1f}")
        print_table([f"1 of 200 tests, p = {rate}", "Fresh trials", "Seconds", "Times as fast"], rows)


def growth(folder: Path) -> None:
    def stored(runs: int) -> Cost:
        shutil.rmtree(folder / ".whydied")
        keep_going(folder, 200, "n == 100 and ctypes.string_at(8)")
        for number in range(2, runs + 1):
            shutil.copytree(folder / ".whydied/runs/1", folder / f".whydied/runs/{number}")
        return cost([WHYDIED, "history"], folder)

    jobs = {
        "10,000 and 100,000 tests": (10_000, lambda size: keep_going(folder, size, "pass")),
        "200 and 2,000 deaths": (200, lambda size: keep_going(folder, size, "ctypes.string_at(8)")),
        "`history` of 50 and 500 runs": (50, stored),
    }
    rows = []
    for name, (size, job) in jobs.items():
        usual, large = job(size), job(10 * size)
        rows.append([name, *(f"{b / a:.1f} ({a:.1f} to {b:.1f})" for a, b in zip(usual, large, strict=True))])
    print_table(["Ten times the job", "Times the seconds", "Times the CPU", "Times the megabytes"], rows)


BENCHMARKS = {function.__name__: function for function in (each, together, bisect, growth)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[chosen](Path(scratch))
