"""Rough treatment of `whydied run`. Usage: shakedown.py [NAME...], with names from PARTS. Exits 1 on any fault.

`pythons` tries the interpreters in SHAKEDOWN_PYTHONS, a list like PATH, each with pytest and pytest-xdist.
"""

import json
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import psutil
from click.testing import CliRunner
from common import ENVIRONMENT, WHYDIED, print_table, python_with

from whydied.cli.group import cli
from whydied.store.run import load_run
from whydied.store.store import KEEP_RUNS

SEED = 1
KILLS = 200
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
Faults = Iterator[str]
Command = Sequence[str | Path]

WITNESSED = """
import ctypes, os, time, pytest
@pytest.mark.parametrize("n", range(40))
def test_it(n, request):
    with open("begun.txt", "a") as file:
        file.write(request.node.nodeid + "\\n")
    time.sleep(0.003)
    if n == 25:
        ctypes.string_at(8)
"""
FILLS = """
import contextlib, ctypes, os, pytest
FILLER = os.path.join(os.environ["SMALL"], "filler")
@pytest.mark.parametrize("n", range(400))
def test_it(n):
    if n == 10:
        with contextlib.suppress(OSError), open(FILLER, "wb") as file:
            file.write(bytes(64 << 20))
    if n == int(os.environ["FREED_AT"]):
        os.unlink(FILLER)
    if n == 300:
        ctypes.string_at(8)
"""
TOGETHER = """
import ctypes, os, time, pytest
@pytest.mark.parametrize("n", range(64))
def test_it(n):
    open(f"ready/{n}", "w").close()
    while len(os.listdir("ready")) < 64:
        time.sleep(0.2)
    ctypes.string_at(8)
"""
GIANT = """
import ctypes, threading, time
def test_it():
    never = threading.Event()
    for _ in range(2000):
        threading.Thread(target=never.wait, daemon=True).start()
    heap = [b"x" * SIZE + b"y" for _ in range((4 << 30) // SIZE)]
    open("died.txt", "w").write(str(time.time()))
    ctypes.string_at(8)
"""
PLUGGED = """
import asyncio, os, time, pytest
@pytest.mark.parametrize("n", range(10))
def test_passes(n):
    if n == 7:
        assert n
def test_fails():
    assert False
@pytest.mark.skip
def test_skipped():
    pass
@pytest.mark.xfail
def test_xfails():
    assert False
"""
PLUGINS = {
    "cov": (["--cov=.", "--cov-report=json"], ""),
    "timeout": (["--timeout=120"], "@pytest.mark.timeout(0.5, func_only=True)\ndef test_slow():\n    time.sleep(30)"),
    "randomly": (["-p", "randomly", "--randomly-seed=1"], ""),
    "rerunfailures": (
        ["--reruns=2"],
        "tries = []\ndef test_flaky():\n    tries.append(1)\n    assert len(tries) == 2",
    ),
    "asyncio": (
        ["--asyncio-mode=auto"],
        "@pytest.fixture\nasync def one():\n    yield 1\n@pytest.mark.parametrize('n', range(6))\n"
        "async def test_async(one, n):\n    await asyncio.sleep(0)\n    assert n != one",
    ),
}
CASES = """
import ctypes, multiprocessing, unittest
class Test(unittest.TestCase):
    def test_a(self): pass
    def test_b(self): pass
    def test_c(self): ctypes.string_at(8)
    def test_d(self): pass
    def test_e(self): pass
    def test_f(self): pass
class Method(unittest.TestCase):
    def test_it(self): self.assertEqual(multiprocessing.get_start_method(), "spawn")
"""


def execute(command: Command, folder: Path, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=900,
    )


def supervised(
    options: Command, command: Command, folder: Path, prefix: Command = (), **variables: str
) -> tuple[subprocess.CompletedProcess[str], Any]:
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    result = execute([*prefix, WHYDIED, "run", "--json", report, *options, "--", *command], folder, **variables)
    return result, json.loads(report.read_text())


def is_explained(death: Any) -> bool:
    """Whether its stack has both the native frames and the test."""
    kinds = {frame["kind"] for frame in death["stack"]}
    return len(kinds) > 1 and any((frame["function"] or "").startswith("test_") for frame in death["stack"])


def kills(folder: Path) -> Faults:
    pytest = [python_with("pytest", "pytest-xdist"), *PYTEST]
    modes = {
        "plain": ["--", *pytest],
        "--no-trace": ["--no-trace", "--", *pytest],
        "--keep-going": ["--keep-going", "--", *pytest],
        "xdist": ["--", *pytest, "-n2"],
        "--keep-going, xdist": ["--keep-going", "--", *pytest, "-n2"],
    }
    chance, tally = random.Random(SEED), Counter[str]()
    moments = ["start", "any", "tests", "death"]
    plans = [
        (folder / str(number), list(modes)[number % 5], chance.choice(moments), chance.random() < 0.5, chance.random())
        for number in range(KILLS)
    ]
    with ThreadPoolExecutor(4) as pool:
        kills = [pool.submit(_kill, [WHYDIED, "run", *modes[mode]], place, *how) for place, mode, *how in plans]
        for (place, mode, moment, whole, _), kill in zip(plans, kills, strict=True):
            kill.result()
            state, faults = _inspect(place)
            tally.update([state, f"at {moment}", "whole tree" if whole else "supervisor"])
            yield from (f"kill {place.name} ({mode}, {moment}, {whole=}): {fault}" for fault in faults)
    print_table(["Kills", "Count"], sorted(tally.items()))


def _kill(command: Command, place: Path, moment: str, whole: bool, fraction: float) -> None:
    """Returns once whatever lived on has ended too."""
    place.mkdir()
    (place / "test_it.py").write_text(WITNESSED)
    begun = place / "begun.txt"
    has_come, span = {
        "start": ((place / ".whydied/runs").exists, 0.006),
        "any": (lambda: True, 0.8),
        "tests": (begun.exists, 0.1),
        "death": (lambda: begun.exists() and "[25]" in begun.read_text(), 0.06),
    }[moment]
    process = psutil.Popen(
        command,
        cwd=place,
        env=ENVIRONMENT | {"TMPDIR": str(place)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    while not has_come() and process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.001 if moment == "start" else 0.005)
    time.sleep(span * fraction)
    if whole:
        descendants = process.children(recursive=True) if moment != "start" else []
        os.killpg(process.pid, signal.SIGKILL)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
    else:
        process.kill()
    process.communicate(timeout=120)


def _inspect(place: Path) -> tuple[str, list[str]]:
    def ask(*words: str) -> str:
        result = CliRunner().invoke(cli, words, env={"WHYDIED_DIR": str(place / ".whydied")})
        faults.extend([f"{words}: {result.output[:200]}"] if result.exit_code else [])
        return result.stdout

    faults: list[str] = []
    begun = set((place / "begun.txt").read_text().split()) if (place / "begun.txt").exists() else set()
    listed = json.loads(ask("list", "--json", "-"))["runs"]
    if not listed:
        return "no run yet", ["tests ran, and no run is listed"] if begun else []
    if listed[0]["problem"]:
        return "unreadable", [listed[0]["problem"]]
    bundle = str(place / "run.zip")
    ask("pack", "-o", bundle)
    pages = [ask("show", "--format", style) for style in ("text", "markdown", "html")] + [ask("show", bundle)]
    run = json.loads(ask("show", "--json", "-"))["run"]
    finished = {test.id for j in load_run(place / ".whydied/runs/1").journals for test in j.tests if test.outcome}
    if missing := begun - finished - set(run["in_flight"]):
        faults.append(f"neither finished nor in flight: {missing}")
    if finished - begun:
        faults.append(f"finished without having run: {finished - begun}")
    if run["status"] is not None:
        return "had ended", faults
    for style, page in zip(("text", "markdown", "html", "bundle"), pages, strict=True):
        faults += [] if "cut short" in page.lower() else [f"the {style} does not say that it was cut short"]
    faults += [f"the text leaves out {test}" for test in run["in_flight"] if test not in pages[0]]
    return "cut short", faults


def store(folder: Path) -> Faults:
    (folder / "test_it.py").write_text(WITNESSED)
    command = [python_with("pytest", "pytest-xdist"), *PYTEST]
    reads, keys = 0, set()

    def one(_: int) -> Any:
        result = execute([WHYDIED, "run", "--json", "-", "--", *command], folder, A_TOKEN="made-up")
        return json.JSONDecoder().raw_decode(result.stdout[result.stdout.index('{\n  "') :])[0]

    with ThreadPoolExecutor(20) as pool:
        runs = [pool.submit(one, number) for number in range(80)]
        while not all(run.done() for run in runs):
            for words in (["list"], ["show"], ["history"]):
                reads += 1
                result = execute([WHYDIED, *words], folder)
                is_wrong = result.returncode or re.search("cut short|damaged|not a recorded", result.stdout)
                if is_wrong and "No runs are stored" not in result.stdout:
                    yield f"{words[0]}: {result.stdout[:300]}"
    reports = [run.result() for run in runs]
    keys = {report["run"]["environment"]["digests"]["A_TOKEN"] for report in reports}
    names = {report["run"]["name"] for report in reports}
    explained = sum(len(report["deaths"]) == 1 and is_explained(report["deaths"][0]) for report in reports)
    left = [name for name in os.listdir(folder / ".whydied/runs") if name not in (".key", ".gitignore")]
    row = [len(names), explained, len(keys), len(left), reads]
    print_table(["Distinct runs", "Explained", "Keys", "Left in the store", "Reads meanwhile"], [row])
    if row[:4] != [80, 80, 1, KEEP_RUNS]:
        yield f"twenty at once: {row}"


def disk(folder: Path) -> Faults:
    (folder / "test_it.py").write_text(FILLS)
    (small := folder / "small").mkdir()
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=48m none small && "$@"', "sh"]
    command = [python_with("pytest", "pytest-xdist"), *PYTEST, "--capture=sys"]
    rows = []
    for variable in ("WHYDIED_DIR", "TMPDIR"):
        for options in ([], ["--keep-going"]):
            for freed in ("-1", "250"):
                variables = {variable: str(small), "SMALL": str(small), "FREED_AT": freed}
                result, report = supervised(options, command, folder, mount, **variables)
                deaths = report["deaths"]
                case = [variable, " ".join(options), "stays full" if freed == "-1" else "is freed"]
                explained = len(deaths) == 1 and is_explained(deaths[0])
                summary = re.findall(r"(?m)^(\d+ \w+.*) in [\d.]+s", result.stdout)
                rows.append([*case, result.returncode, explained, "".join(summary), "cannot go on" in result.stdout])
                gave_up = options and summary != ["1 failed, 399 passed"]
                if not explained or not result.returncode or (gave_up and "cannot go on" not in result.stdout):
                    yield f"full disk: {case}"
    print_table(["Disk", "Options", "Then", "Exit", "Explained", "Summary", "Said that it stops"], rows)


def workers(folder: Path) -> Faults:
    (folder / "test_it.py").write_text(TOGETHER)
    (folder / "ready").mkdir()
    command = [python_with("pytest", "pytest-xdist"), *PYTEST, "-n64", "--max-worker-restart=0"]
    _, report = supervised([], command, folder)
    seconds = time.time() - max(file.stat().st_mtime for file in (folder / "ready").iterdir())
    deaths = report["deaths"]
    row = [len(deaths), len({death["test"] for death in deaths}), sum(map(is_explained, deaths))]
    print_table(["Deaths", "Victims", "With both stacks", "Last death to report"], [[*row, f"{seconds:.1f} s"]])
    if row != [64] * 3:
        yield f"64 workers: {row}"


def giant(folder: Path) -> Faults:
    rows = []
    for size in (64 << 20, 4000, 400):  # mapped one by one, on the C heap, and in Python's arenas
        (folder / "test_it.py").write_text(GIANT.replace("SIZE", str(size)))
        _, report = supervised([], [python_with("pytest", "pytest-xdist"), *PYTEST], folder)
        seconds = time.time() - float((folder / "died.txt").read_text())
        (death,) = report["deaths"]
        rows.append([size, len(death["threads"]), is_explained(death), f"{seconds:.1f} s"])
        if rows[-1][1:3] != [2000, True]:
            yield f"2,000 threads: {rows[-1]} {death['evidence']}"
    print_table(["Bytes an object", "Other threads", "Both stacks", "Death to report"], rows)


def _outcomes(options: Command | None, command: Command, place: Path, **files: str) -> list[tuple[str, str]]:
    """Each test's outcome in order, then the exit status, the coverage if measured, and any death."""
    place.mkdir()
    for name, source in files.items():
        (place / f"{name}.py").write_text(source)
    result, report = (execute(command, place), None) if options is None else supervised(options, command, place)
    if (place / "junit.xml").exists():
        cases = ElementTree.parse(place / "junit.xml").iter("testcase")
        verdicts = ("failure", "error", "skipped")
        found = [
            (f"{case.get('classname')} {case.get('name')}", " ".join(v.tag for v in case if v.tag in verdicts))
            for case in cases
        ]
    else:
        found = re.findall(r"(?m)^(.*) \.\.\. (ok|FAIL|ERROR|skipped|expected failure)", result.stdout)
    found = [(re.sub(r"0x[0-9a-f]+", "", name), outcome) for name, outcome in found]
    extras = [("exit", str(result.returncode)), *(("died", str(d["test"])) for d in (report or {}).get("deaths", ()))]
    if (place / "coverage.json").exists():
        extras.append(("coverage", str(json.loads((place / "coverage.json").read_text())["totals"])))
    return [*found, ("", f"{len(found):,} tests"), *extras]


def _compare(name: str, ways: Sequence[Command], command: Command, folder: Path, **files: str) -> Faults:
    def outcomes(options: Command | None) -> list[tuple[str, str]]:
        return _outcomes(options, command, Path(tempfile.mkdtemp(dir=folder), "suite"), **files)

    with ThreadPoolExecutor() as pool:
        bare, *others = pool.map(outcomes, [None, *ways])
    for options, ours in zip(ways, others, strict=True):
        verdict = "same" if ours == bare else "DIFFERENT"
        print(f"{name}, {dict(bare)['']}, exit {dict(bare)['exit']}: {verdict} under run", *options, flush=True)
        if ours != bare:
            yield f"{name} {options}: {sorted(set(ours) ^ set(bare))[:10] or 'the order differs'}"


def upstream(folder: Path) -> Faults:
    numpy = [python_with("pytest", "numpy", "hypothesis"), *PYTEST, "--junit-xml=junit.xml", "--pyargs", "numpy.ma"]
    regrtest = [sys.executable, "-m", "test", "--junit-xml", "junit.xml"]
    unittest = [sys.executable, "-m", "unittest", "-v", "test.test_json", "test.test_ctypes", "test.test_sqlite3"]
    kept = ["--keep-going", "--recycle-every", "1000"]
    suites: list[tuple[str, list[Command], Command]] = [
        ("test_signal", [[]], [*regrtest, "test_signal"]),
        ("test_subprocess", [[]], [*regrtest, "test_subprocess"]),
        ("numpy.ma", [[], kept], numpy),
        ("unittest", [[]], unittest),
    ]
    with ThreadPoolExecutor(3) as pool:  # CPython's suites mostly sleep
        for faults in pool.map(lambda suite: list(_compare(*suite, folder)), suites):
            yield from faults


def plugins(folder: Path) -> Faults:
    python = python_with("pytest", *(f"pytest-{name}" for name in PLUGINS))
    for name, (options, source) in PLUGINS.items():
        unshuffled = [] if name == "randomly" else ["-p", "no:randomly"]
        command = [python, *PYTEST, "--junit-xml=junit.xml", *unshuffled, *options]
        ways = [[], ["--keep-going", "--recycle-every", "4"]]
        yield from _compare(f"pytest-{name}", ways, command, folder, test_it=PLUGGED + source)


def pythons(folder: Path) -> Faults:
    (folder / "test_it.py").write_text(CASES)
    pytest, unittest = [*PYTEST, "test_it.py::Test"], ["-m", "unittest", "test_it.Test"]
    recycle, everything = ["--keep-going", "--recycle-every", "2"], ["--frequent-gc", "--threads", "1"]
    cases = [
        *(([], runner, 2) for runner in (pytest, unittest)),
        *((options, runner, 5) for options in (["--keep-going"], recycle) for runner in (pytest, unittest)),
        (["--recycle-every", "1"], pytest, 2),
        (recycle, [*pytest, "-n2"], 5),
        (["--no-trace", "--keep-going"], pytest, 5),
        (["--keep-going", "--recycle", *everything, "--start-method", "spawn"], PYTEST, 6),
    ]
    for python in os.environ.get("SHAKEDOWN_PYTHONS", python_with("pytest", "pytest-xdist")).split(os.pathsep):
        right = both = 0
        for options, runner, passes in cases:
            result, report = supervised(options, [python, *runner], folder)
            deaths = report["deaths"]
            victims = [(death["test"] or "")[-6:] for death in deaths]
            if victims == ["test_c"] and report["run"]["tests"].get("passed") == passes and result.returncode:
                right, both = right + 1, both + is_explained(deaths[0])
            else:
                yield f"{report['run']['python']} {options} {runner}: {result.stdout[-1500:]}"
        print(f"Python {report['run']['python']}: {right} of {len(cases)} right, {both} with both stacks", flush=True)


PARTS = {each.__name__: each for each in (kills, store, disk, workers, giant, upstream, plugins, pythons)}


def main() -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # test_signal fails where a shell has left it ignored
    faults = 0
    for name in sys.argv[1:] or PARTS:
        scratch = tempfile.mkdtemp()
        try:
            for fault in PARTS[name](Path(scratch)):
                faults += 1
                print("FAULT", fault, flush=True)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
