"""What the benchmarks share: throwaway environments, interleaved timing, and tables."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from pathlib import Path

WHYDIED = str(Path(sys.executable).with_name("whydied"))
CACHE = Path(tempfile.gettempdir(), f"whydied-benchmarks-{os.getuid()}")
# Users have compiled bytecode and buffered output.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")}


def activated(venv: Path) -> dict[str, str]:
    """The variables of a shell in which that environment is active."""
    return {**ENVIRONMENT, "VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}{os.pathsep}{ENVIRONMENT['PATH']}"}


def python_with(*requirements: str) -> str:
    """A Python that has these packages and no others, so that no baseline pays for a peer's plugin."""
    folder = CACHE / "+".join(requirements)
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *requirements], check=True, capture_output=True)
        (folder / "ready").touch()
    return str(folder / "bin/python")


def installed_whydied() -> str:
    """This checkout as pipx would install it. A developer's environment loads more at every start."""
    python = Path(python_with("pip"))
    install = [python, "-m", "pip", "install", "-q", Path(__file__).parents[1]]
    subprocess.run(install, check=True, capture_output=True)
    return str(python.with_name("whydied"))


def run(command: Sequence[str], folder: Path, variables: Mapping[str, str] = ENVIRONMENT) -> float:
    """Seconds of wall time, with the output going to a file as it does in CI."""
    with open(folder / "output.txt", "wb") as output:
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        return time.perf_counter() - start


def race(commands: Mapping[str, Sequence[str]], folder: Path, rounds: int) -> dict[str, list[float]]:
    """Each round runs every command once, in alternating order, so that drift hits them all alike."""
    for command in list(commands.values())[:2]:
        run(command, folder)
    times: dict[str, list[float]] = {name: [] for name in commands}
    for number in range(rounds):
        for name in list(commands)[:: -1 if number % 2 else 1]:
            times[name].append(run(commands[name], folder))
    return times


def print_ratios(title: str, times: Mapping[str, list[float]]) -> None:
    """Against the first entry, round by round."""
    baseline = next(iter(times.values()))
    rows = []
    for name, seconds in times.items():
        ratios = [ours / theirs for ours, theirs in zip(seconds, baseline, strict=True)]
        spread = "{:.2f} to {:.2f}".format(*median_interval(ratios))
        rows.append([name, f"{statistics.median(seconds):.3f} s", f"{statistics.median(ratios):.2f}", spread])
    print_table([title, "Median", "Ratio", "95% interval"], rows)


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """By the sign test. Fewer than six values allow no such interval, and give their range."""
    ordered, size = sorted(values), len(values)
    tails = accumulate(math.comb(size, below) / 2**size for below in range(size))
    outside = max(0, sum(tail <= 0.025 for tail in tails) - 1)
    return ordered[outside], ordered[-1 - outside]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print(flush=True)
