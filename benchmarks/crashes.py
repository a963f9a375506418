"""How often does `whydied investigate` name the bug behind a real crash, and at what cost?

Each folder of crashes/ holds a test file that dies or hangs as a public report describes, and its truth.toml.
See crashes/README.md.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from common import WHYDIED, activated, print_table
from packaging.utils import canonicalize_name

CRASHES = Path(__file__).with_suffix("")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "whydied-benchmarks", "crashes")
PYTHON = "3.11"  # The pins have wheels for it, and the crashes were confirmed on it.
DEFAULTS = {"set": "first", "python": PYTHON, "options": []}
VERDICTS = ("full", "partial", "wrong", "no answer")


class Result(NamedTuple):
    verdict: str
    remarks: list[str]
    trials: int | None
    seconds: float


def read_truths(folder: Path = CRASHES) -> dict[str, dict[str, Any]]:
    paths = sorted(folder.glob("*/truth.toml"))
    return {path.parent.name: DEFAULTS | tomllib.loads(path.read_text()) for path in paths}


def environment(name: str, needs: list[str], cache: Path, python: str = PYTHON) -> Path:
    """A virtual environment with these wheels, made again when the pins change."""
    folder, pins = cache / name, "\n".join(needs if python == PYTHON else [python, *needs])
    ready = folder / "ready"
    if not ready.exists() or ready.read_text() != pins:
        uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
        create = [uv, "venv", "--quiet", "--no-project", "--clear", "--python", python, folder]
        # A shim of pyenv runs only the version that is selected.
        subprocess.run(create, env=os.environ | {"PYENV_VERSION": python}, check=True)
        install = [uv, "pip", "install", "--quiet", "--python", folder, "--only-binary", ":all:", "--compile-bytecode"]
        subprocess.run([*install, *needs], check=True)
        ready.write_text(pins)
    return folder


def score(conclusion: Mapping[str, Any], truth: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The verdict, and what kept it from being full. `fixed_in` is remarked on, but not scored."""
    kind, package, test = (conclusion.get(key) for key in ("kind", "package", "test"))
    parts = {
        "kind": (None if kind == "unknown" else kind, truth["kinds"]),
        "package": (package and canonicalize_name(package), [canonicalize_name(name) for name in truth["packages"]]),
        "test": (test and test.split("::", 1)[-1], [truth["test"]]),
    }
    wrong = [f"{part} is not {said}" for part, (said, right) in parts.items() if said and said not in right]
    if (where := conclusion.get("where_to_fix")) and where not in truth.get("where", [where]):
        wrong.append(f"where to fix is not {where}")
    missing = [f"no {part}" for part, (said, right) in parts.items() if not said and "none" not in right]
    code = [line.get("code") or "" for line in conclusion.get("lines") or []]
    if not any(fragment in line for fragment in truth["lines"] for line in code):
        missing.append("other lines" if code else "no line")
    remarks = wrong + missing
    if "fixed_in" in truth and conclusion.get("fixed_in") != truth["fixed_in"]:
        remarks.append(f"fix: {conclusion.get('fixed_in') or 'none'} for {truth['fixed_in']}")
    return "wrong" if wrong else "partial" if missing else "full", remarks


def investigate(name: str, truth: Mapping[str, Any], venv: Path, budget: str, keep: Path | None) -> Result:
    file = CRASHES / name / f"test_{name}.py"
    options = ["--budget", budget, *truth["options"], *["--hang-timeout", "5"] * truth["hangs"]]
    command = [WHYDIED, "investigate", *options, "--json", "out.json", "--", "pytest", file.name]
    variables = activated(venv)
    with tempfile.TemporaryDirectory(prefix="whydied-crash-") as scratch:
        shutil.copy(file, scratch)
        text, answer = Path(scratch, "output.txt"), Path(scratch, "out.json")
        with open(text, "wb") as output:
            start = time.perf_counter()
            status = subprocess.run(
                command, cwd=scratch, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            ).returncode
            seconds = time.perf_counter() - start
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
            for made in (text, answer):
                kept = keep / f"{name}{made.suffix}"
                kept.unlink(missing_ok=True)
                if made.exists():
                    shutil.copy(made, kept)
        if not answer.exists():
            return Result("no answer", [f"no JSON, status {status}"], None, seconds)
        report = json.loads(answer.read_text())
    return Result(*score(report.get("conclusion") or {}, truth), report.get("trials"), seconds)


def median(values: list[float], digits: int = 1) -> str:
    return f"{round(statistics.median(values), digits):g}" if values else "-"


def main() -> None:
    known = read_truths()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--set", choices=sorted({truth["set"] for truth in known.values()}), help="only this set")
    parser.add_argument("--budget", default="5m", metavar="TIME", help="for each investigation (%(default)s)")
    parser.add_argument("--envs", type=Path, default=CACHE, metavar="DIR", help="for the environments (%(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each output and JSON here")
    parser.add_argument("--prepare", action="store_true", help="make the environments, and stop")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no such crash: {', '.join(unknown)}")

    truths = {name: known[name] for name in options.names or known if options.set in (None, known[name]["set"])}
    if not truths:
        parser.error(f"none of these crashes is in the set {options.set}")
    envs = options.envs.resolve()
    venvs = {name: environment(name, truth["needs"], envs, truth["python"]) for name, truth in truths.items()}
    if options.prepare:
        return

    print("| Crash | Verdict | Trials | Seconds | Remarks |\n| --- | --- | --- | --- | --- |", flush=True)
    results = []
    for name, truth in truths.items():
        result = investigate(name, truth, venvs[name], options.budget, options.keep)
        results.append(result)
        trials = "-" if result.trials is None else result.trials
        print(
            f"| {name} | {result.verdict} | {trials} | {result.seconds:.0f} | {'; '.join(result.remarks)} |", flush=True
        )
    print()
    counts = [sum(result.verdict == verdict for result in results) for verdict in VERDICTS]
    medians = [
        median([result.trials for result in results if result.trials is not None]),
        median([result.seconds for result in results]),
    ]
    header = ["Crashes", *(verdict.capitalize() for verdict in VERDICTS), "Median trials", "Median seconds"]
    print_table(header, [[len(results), *counts, *medians]])


if __name__ == "__main__":
    main()
