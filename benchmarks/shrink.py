"""How small `shrink` makes real crashes, beside Shrink Ray; and what `bisect commits` costs, beside git-bayesect.

Usage: python benchmarks/shrink.py scripts [--envs DIR] [--no-peer] [NAME ...]
       python benchmarks/shrink.py commits [--searches N]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from common import ENVIRONMENT, WHYDIED, print_table, python_with
from crashes import CACHE, CRASHES, environment, read_truths
from search import releases

SECONDS = 180
SHRINK_RAY = "shrinkray==26.1.1.0"
"""It needs Python 3.12, which UV_PYTHON may name. The newest release has dependencies that must be compiled."""
COMMITS, RATE = 1000, 0.3
# Its index 0 is the newest commit. It stops as its own command does, at 95%.
BAYESECT = """
import random, sys, numpy
from git_bayesect import Bisector
numpy.seterr(all="ignore")
commits, rate, searches = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
for seed in range(searches):
    chance = random.Random(seed)
    first_bad, trials = chance.randrange(commits - 1), 0
    search = Bisector([1.0] * commits)
    while search.distribution.max() < 0.95 and trials < 5000:
        index, trials = search.select(), trials + 1
        search.record(index, index <= first_bad and chance.random() < rate)
    print(trials, int(search.distribution.argmax() != first_bad))
"""


def code_lines(file: Path) -> int:
    return sum(bool(line.strip()) and not line.lstrip().startswith("#") for line in file.read_text().splitlines())


def timed(command: list[str | Path], folder: Path, variables: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
    return time.perf_counter() - start


def shrink_ray(file: Path, variables: dict[str, str]) -> list[object]:
    """It gets the same time, one core, and a script that asks for the same exit status."""
    status = subprocess.run(
        ["sh", "-c", f"pytest {file.name}; exit $?"], cwd=file.parent, env=variables, capture_output=True
    )
    check = file.with_name("dies")
    check.write_text(f'#!/bin/sh\npytest -x "$1"\ntest $? = {status.returncode}\n')
    check.chmod(0o755)
    program = [shutil.which("uv", path=Path(sys.executable).parent) or "uv", "tool", "run", SHRINK_RAY]
    options = ["--parallelism=1", "--ui=basic", "--timeout=30", "--input-type=arg"]
    subprocess.run([*program, *options, "--help"], check=True, stdout=subprocess.DEVNULL)
    seconds = timed(
        ["timeout", "--signal=INT", "--kill-after=5", str(SECONDS), *program, *options, check, file],
        file.parent,
        variables,
    )
    return [code_lines(file), round(seconds)]


def scripts(names: list[str], envs: Path, *, with_peer: bool) -> None:
    rows = []
    truths = read_truths()
    for name in names or [name for name, truth in truths.items() if truth["set"] == "first"]:
        truth = truths[name]
        venv = environment(name, truth["needs"], envs, truth["python"])
        variables = {**ENVIRONMENT, "PATH": f"{venv / 'bin'}{os.pathsep}{ENVIRONMENT['PATH']}"}
        with tempfile.TemporaryDirectory() as scratch:
            file, script = Path(shutil.copy(CRASHES / name / f"test_{name}.py", scratch)), Path(scratch, "repro.py")
            options = ["--budget", f"{SECONDS}s", "--output", script, *["--hang-timeout", "3"] * truth["hangs"]]
            seconds = timed([WHYDIED, "shrink", *options, "--", "pytest", file.name], file.parent, variables)
            rows.append([name, code_lines(file), code_lines(script) if script.exists() else "none", round(seconds)])
            print(script.read_text() if script.exists() else f"# {name}: no script\n", flush=True)
            script.unlink(missing_ok=True)
            rows[-1] += shrink_ray(file, variables) if with_peer else ["", ""]
    columns = list(zip(*rows, strict=True))[1:]
    medians = [statistics.median([n for n in column if isinstance(n, int)] or [0]) for column in columns]
    print_table(["Crash", "Lines", "whydied", "Seconds", "Shrink Ray", "Seconds"], [*rows, ["Median", *medians]])


def commits(searches: int) -> None:
    ours = [releases(COMMITS, RATE)(Random(seed)) for seed in range(searches)]
    command = [python_with("git-bayesect"), "-c", BAYESECT, str(COMMITS), str(RATE), str(searches)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    results = {
        "whydied": [(each.trials, each.misblamed) for each in ours],
        "git-bayesect": [tuple(map(int, line.split())) for line in lines],
    }
    rows = [
        [name, f"{statistics.fmean(t for t, _ in each):.0f}", sum(w for _, w in each)] for name, each in results.items()
    ]
    print_table([f"{COMMITS:,} commits, p = {RATE}", "Mean trials", f"Wrong of {searches}"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scripts", "commits"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--envs", type=Path, default=CACHE)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--searches", type=int, default=300)
    given = parser.parse_intermixed_args()
    if given.part == "scripts":
        scripts(given.names, given.envs, with_peer=not given.no_peer)
    else:
        commits(given.searches)
