"""How soon does `whydied investigate` name the guilty line of a project's own native code, beside valgrind and ASan?

Each folder of native/ holds a small project with one planted bug, and its truth.toml. See native/README.md.
"""

import argparse
import hashlib
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from common import WHYDIED, activated, print_table, run
from crashes import CACHE, VERDICTS, environment, median, read_truths, score

PROJECTS = Path(__file__).with_suffix("")
ENVIRONMENTS = CACHE.with_name("native")
UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
TOOLS = ("whydied", "valgrind", "asan")
SOURCES = (".c", ".cpp", ".h", ".pyx", ".rs")
IGNORED = "build/ target/ Cargo.lock *.so *.egg-info/ __pycache__/ _core.c output.txt"
# pytest's capture would swallow a checker's report, and its faulthandler would take the signal first.
PYTEST = ["pytest", "--capture=no", "-p", "no:faulthandler"]
VALGRIND = ["valgrind", "--error-exitcode=99", "--num-callers=30"]
ASAN_OPTIONS = "detect_leaks=0:detect_stack_use_after_return=1:handle_abort=1"


class Result(NamedTuple):
    seconds: float
    found: bool
    """Whether the tool named a guilty line."""
    verdict: str = "-"
    remarks: tuple[str, ...] = ()


def install(name: str, folder: Path, venv: Path, variables: Mapping[str, str]) -> None:
    """Makes `folder` a git checkout of the project, without its truth, and installs it as its maintainer would."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(PROJECTS / name, folder, ignore=shutil.ignore_patterns("truth.toml", "__pycache__"))
    (folder / ".gitignore").write_text("\n".join(IGNORED.split()))
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for command in (
        [*git, "init", "--quiet"],
        [*git, "add", "."],
        [*git, "commit", "--quiet", "--no-gpg-sign", "--message", "First release"],
        [UV, "pip", "install", "--quiet", "--no-build-isolation", "--no-deps", "--reinstall", "--editable", "."],
    ):
        subprocess.run(command, cwd=folder, env={**activated(venv), **variables}, check=True)


def prepare(name: str, truth: Mapping[str, Any]) -> tuple[Path, Path]:
    """The checkout and the environment that it is installed in, built again when a file of the project changes."""
    folder, venv = ENVIRONMENTS / name / name, environment("venv", truth["needs"], ENVIRONMENTS / name)
    files = sorted(path for path in (PROJECTS / name).rglob("*") if path.is_file() and path.name != "truth.toml")
    variables = truth.get("variables", {})
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files)) + repr(variables).encode()).hexdigest()
    built = venv / "built"
    if not built.exists() or built.read_text() != digest:
        built.unlink(missing_ok=True)
        install(name, folder, venv, variables)
        built.write_text(digest)
    return folder, venv


def debug_build(flags: str = "") -> dict[str, str]:
    """The variables that make each of the build backends keep debug information and compile with these flags."""
    return dict.fromkeys(("CFLAGS", "CXXFLAGS", "LDFLAGS"), f"-g {flags}") | {
        "SKBUILD_CMAKE_BUILD_TYPE": "Debug",
        "SKBUILD_INSTALL_STRIP": "false",
        "CARGO_PROFILE_RELEASE_DEBUG": "true",
    }


def guilty_places(folder: Path, fragments: list[str]) -> Iterator[str]:
    """Each guilty line as FILE:LINE. The C that Cython made of such a line counts too."""
    for path in folder.glob("src/**/*"):
        if path.suffix not in SOURCES:
            continue
        lines = path.read_text().splitlines()
        generated, guilty = path.suffix == ".c" and path.with_suffix(".pyx").exists(), False
        for number, line in enumerate(lines, 1):
            # Cython quotes the source line, with this mark, above the C that it makes of it.
            if not generated or line.endswith("# <<<<<<<<<<<<<<"):
                guilty = any(fragment in line for fragment in fragments)
            if guilty:
                yield f"{path.name}:{number}"


def save(file: Path, keep: Path | None, name: str) -> None:
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        (keep / name).unlink(missing_ok=True)
        if file.exists():
            shutil.copy(file, keep / name)


def investigate(name: str, truth: Mapping[str, Any], budget: str, keep: Path | None) -> Result:
    folder, venv = prepare(name, truth)
    shutil.rmtree(folder / ".whydied", ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="whydied-native-") as scratch:
        answer = Path(scratch, "out.json")
        command = [WHYDIED, "investigate", "--budget", budget, "--json", str(answer), "--", "pytest"]
        seconds = run(command, folder, activated(venv))
        save(folder / "output.txt", keep, f"{name}.whydied.txt")
        save(answer, keep, f"{name}.whydied.json")
        if not answer.exists():
            return Result(seconds, False, "no answer", ("no JSON",))
        return judge(json.loads(answer.read_text()).get("conclusion") or {}, truth, seconds)


def judge(conclusion: Mapping[str, Any], truth: Mapping[str, Any], seconds: float) -> Result:
    """Scores as crashes.py does, but the package is not scored, only native lines count, and `where_to_fix` is due."""
    native = [line for line in conclusion.get("lines") or [] if line["kind"] == "native"]
    verdict, remarks = score(
        {**conclusion, "package": None, "lines": native}, {**truth, "packages": ["none"], "where": ["project"]}
    )
    if not conclusion.get("where_to_fix"):
        verdict, remarks = "partial" if verdict == "full" else verdict, [*remarks, "no where to fix"]
    return Result(seconds, not {"no line", "other lines"} & set(remarks), verdict, tuple(remarks))


def by_hand(tool: str, name: str, truth: Mapping[str, Any], keep: Path | None) -> Result:
    """Times the rebuild, if the tool needs one, and one run of the suite."""
    folder, venv = prepare(name, truth)
    command, variables, seconds = PYTEST, {"PYTHONMALLOC": "malloc"}, 0.0
    if tool == "valgrind":
        command = [*VALGRIND, *PYTEST]
        build = None if truth["debug"] else debug_build()
    else:
        # Without libstdc++ at the start, the runtime cannot intercept a C++ throw.
        asks = [["gcc", f"-print-file-name={library}"] for library in ("libasan.so", "libstdc++.so")]
        preload = " ".join(subprocess.check_output(ask, text=True).strip() for ask in asks)
        variables |= {"LD_PRELOAD": preload, "ASAN_OPTIONS": ASAN_OPTIONS}
        build = debug_build("-fsanitize=address -fno-omit-frame-pointer")
    with tempfile.TemporaryDirectory(prefix="whydied-native-") as scratch:
        if build:
            folder, venv = Path(scratch, name), environment("by-hand", truth["needs"], ENVIRONMENTS / name)
            start = time.perf_counter()
            install(name, folder, venv, build)
            seconds = time.perf_counter() - start
        seconds += run(command, folder, activated(venv) | variables)
        output = folder / "output.txt"
        save(output, keep, f"{name}.{tool}.txt")
        named = set(re.findall(r"[\w.]+:\d+", output.read_text(errors="replace")))
        return Result(seconds, not named.isdisjoint(guilty_places(folder, truth["lines"])))


def ratio(results: Mapping[str, Result]) -> float | None:
    """whydied's time over that of the faster tool that found the line. It is infinite if whydied did not find it."""
    others = [result.seconds for tool, result in results.items() if tool != "whydied" and result.found]
    if "whydied" not in results or not others:
        return None
    return results["whydied"].seconds / min(others) if results["whydied"].found else math.inf


def row(name: str, results: Mapping[str, Result]) -> list[str]:
    times = {tool: f"{result.seconds:.1f} s{'' if result.found else ', no line'}" for tool, result in results.items()}
    ours, share = results.get("whydied", Result(0, False)), ratio(results)
    cells = [times.get(tool, "-") for tool in TOOLS]
    return [name, ours.verdict, *cells, "-" if share is None else f"{share:.2f}", "; ".join(ours.remarks)]


def print_summary(table: Mapping[str, Mapping[str, Result]], tools: list[str]) -> None:
    rows = []
    for tool in tools:
        found = [results[tool].seconds for results in table.values() if results[tool].found]
        rows.append([tool, f"{len(found)} of {len(table)}", median(found)])
    print_table(["Tool", "Named a guilty line", "Median seconds of those"], rows)
    if "whydied" in tools:
        verdicts = [results["whydied"].verdict for results in table.values()]
        ratios = [share for results in table.values() if (share := ratio(results)) is not None]
        header = [*map(str.capitalize, VERDICTS), "Median ratio"]
        print_table(header, [[*map(verdicts.count, VERDICTS), median(ratios, digits=2)]])


def main() -> None:
    known = read_truths(PROJECTS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--only", choices=TOOLS, help="measure only this tool")
    parser.add_argument("--budget", default="2m", metavar="TIME", help="for each investigation (%(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each output and JSON here")
    parser.add_argument("--prepare", action="store_true", help="make the environments, and stop")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no such project: {', '.join(unknown)}")
    tools = [options.only] if options.only else list(TOOLS)
    if "valgrind" in tools and not options.prepare and not shutil.which("valgrind"):
        parser.error("valgrind is not installed")

    truths = {name: known[name] for name in options.names or known}
    for name, truth in truths.items():
        prepare(name, truth)
    if options.prepare:
        return

    table: dict[str, dict[str, Result]] = {}

    def measure(name: str, truth: Mapping[str, Any]) -> list[str]:
        table[name] = {
            tool: investigate(name, truth, options.budget, options.keep)
            if tool == "whydied"
            else by_hand(tool, name, truth, options.keep)
            for tool in tools
        }
        return row(name, table[name])

    header = ["Project", "Verdict", "whydied", "valgrind", "AddressSanitizer", "Ratio", "Remarks"]
    print_table(header, (measure(name, truth) for name, truth in truths.items()))
    print_summary(table, tools)


if __name__ == "__main__":
    main()
