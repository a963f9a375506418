"""What `whydied run` costs. Usage: overhead.py [NAME...], with names from BENCHMARKS."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import ENVIRONMENT, installed_whydied, print_ratios, python_with, race, run

WHYDIED = installed_whydied()
RUN = [WHYDIED, "run", "--"]
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
EMPTY = "import pytest\n@pytest.mark.parametrize('n', range({}))\ndef test_empty(n):\n    pass\n"
CRASHES = EMPTY.format(1000).replace("pass", "n % 200 == 100 and __import__('ctypes').string_at(8)")
THREADS = """
import threading
def test_threads():
    for _ in range(20_000):
        thread = threading.Thread(target=int)
        thread.start()
        thread.join()
"""
COMPILATIONS = """
import jax, pytest
@pytest.mark.parametrize("n", range(450))
def test_compile(n):
    assert jax.jit(lambda x: jax.numpy.sin(x).sum() * 0 + n)(jax.numpy.ones(3)) == n
"""
JAX = ("jax==0.4.25", "jaxlib==0.4.25", "numpy==1.26.4", "scipy==1.12.0", "ml-dtypes==0.3.2")
"""A release that starts two threads for each compilation."""


def pair(command: list[str]) -> dict[str, list[str]]:
    return {"bare": command, "whydied": [*RUN, *command]}


def fixed(folder: Path) -> None:
    times = race(pair([python_with("pytest"), "-c", "pass"]), folder, 30)
    print_ratios("python -c pass", times)
    bare, ours = map(statistics.median, times.values())
    print(f"Fixed cost: {(ours - bare) * 1000:.0f} ms, or {(ours - bare) / bare:.1f} times bare\n")


def empty(folder: Path) -> None:
    (folder / "test_empty.py").write_text(EMPTY.format(5000))
    pytest = [python_with("pytest"), *PYTEST]
    kept = [WHYDIED, "run", "--keep-going", "--recycle", "--", *pytest]
    print_ratios("5,000 empty tests", race(pair(pytest) | {"whydied --keep-going --recycle": kept}, folder, 31))


def peers(folder: Path) -> None:
    (folder / "test_empty.py").write_text(EMPTY.format(5000))
    instrumented = python_with("pytest", "pytest-failure-instrumentation")
    commands = pair([python_with("pytest"), *PYTEST]) | {
        "pytest-failure-instrumentation": [instrumented, *PYTEST, "--failure-instrumentation"],
        "pytest-forked": [python_with("pytest", "pytest-forked"), *PYTEST, "--forked"],
    }
    print_ratios("5,000 empty tests", race(commands, folder, 1))


def numpy(folder: Path) -> None:
    python = python_with("pytest", "numpy", "hypothesis")
    print_ratios("numpy.lib", race(pair([python, *PYTEST, "--pyargs", "numpy.lib", "-m", "not slow"]), folder, 4))


def jax(folder: Path) -> None:
    (folder / "test_jax.py").write_text(COMPILATIONS)
    print_ratios("450 JAX compilations", race(pair([python_with("pytest", *JAX), *PYTEST]), folder, 7))


def threads(folder: Path) -> None:
    (folder / "test_threads.py").write_text(THREADS)
    commands = pair([python_with("pytest"), *PYTEST])
    print_ratios("20,000 threads, idle machine", race(commands, folder, 3))
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        print_ratios("20,000 threads, every core busy", race(commands, folder, 2))
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def crowd(folder: Path) -> None:
    """Accounting must cost the same for each test however many threads are alive."""
    for live in (1, 2000):
        (folder / "test_empty.py").write_text(EMPTY.format(5000))
        (folder / "conftest.py").write_text(
            f"import threading\nfor _ in range({live} - 1):\n"
            "    threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
            "import time\ndef pytest_collection_finish():\n    global START; START = time.perf_counter()\n"
            "def pytest_sessionfinish():\n    print(time.perf_counter() - START, file=open('spent', 'w'))\n"
        )
        times: dict[str, list[float]] = {"bare": [], "whydied": []}
        for _ in range(5):
            for name, command in pair([python_with("pytest"), *PYTEST]).items():
                run(command, folder)
                times[name].append(float((folder / "spent").read_text()))
        print_ratios(f"5,000 empty tests beside {live:,} live threads, tests alone", times)


def latency(folder: Path) -> None:
    (folder / "test_crash.py").write_text(
        "import ctypes, time\ndef test_crash():\n"
        "    print(time.time(), file=open('died', 'w'), flush=True)\n    ctypes.string_at(8)\n"
    )
    delays = []
    for _ in range(10):
        run([WHYDIED, "run", "--json", "out.json", "--", python_with("pytest"), *PYTEST], folder)
        delays.append(time.time() - float((folder / "died").read_text()))
        assert json.loads((folder / "out.json").read_text())["deaths"][0]["stack"]
    print(f"From the fault to our exit: median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s\n")


def memory(folder: Path) -> None:
    (folder / "test_loud.py").write_text(
        "import os, pytest\n@pytest.mark.parametrize('n', range(50_000))\n"
        "def test_a_name_of_ordinary_length(n):\n    os.write(2, b'x' * 21_474 + b'\\n')\n"
    )
    command = [*RUN, python_with("pytest"), *PYTEST, "-s"]
    quiet = subprocess.DEVNULL
    supervisor = psutil.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=quiet, stderr=quiet)
    peak = relay = 0
    while supervisor.poll() is None:
        with contextlib.suppress(psutil.Error, IndexError, ValueError, OSError):
            status = Path(f"/proc/{supervisor.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
            first_child = min(supervisor.children(), key=lambda child: child.pid)
            relay = max(relay, first_child.memory_full_info().uss)
        time.sleep(0.01)
    print(f"50,000 tests and 1 GiB of output: supervisor {peak / 1e6:.0f} MB, and {relay / 1e6:.0f} MB for the relay\n")


def survive(folder: Path) -> None:
    pytest = [python_with("pytest"), *PYTEST]
    kept = [WHYDIED, "run", "--keep-going", "--", *pytest]
    (folder / "test_empty.py").write_text(CRASHES)
    forked = [python_with("pytest", "pytest-forked"), *PYTEST, "--forked"]
    times = race({"whydied --keep-going": kept, "pytest-forked": forked}, folder, 3)
    print_ratios("1,000 tests, of which 5 crash", times)


BENCHMARKS = {
    each.__name__: each for each in (fixed, empty, peers, numpy, jax, threads, crowd, latency, memory, survive)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[name](Path(scratch))
