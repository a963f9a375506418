"""How long does `whydied investigate` take on a long suite, in bare runs of that suite?

SciPy 1.15.2's median filter overruns an array of a session fixture, and a test in another folder frees it. Around them
are 5,000 tests that each call NumPy and then wait, so that the suite can be given any length.
"""

import argparse
import json
import subprocess
import tempfile
import time
from itertools import product
from pathlib import Path
from textwrap import dedent

from common import WHYDIED, activated
from crashes import CACHE, environment

NEEDS = ["scipy==1.15.2", "numpy==2.2.4", "pytest"]
FOLDERS, FILES, TESTS = 10, 5, 100
LAST_STEP = "Running the whole command"

FILLER = """
    import time

    import numpy as np
    import pytest

    @pytest.mark.parametrize("size", range({tests}))
    def test_sum(size):
        time.sleep({wait})
        assert np.ones(size).sum() == size
"""
CONFTEST = """
    import random

    import numpy as np
    import pytest

    class Pool:
        edge = "mirror" if random.SystemRandom().random() < {rate} else "wrap"

        def fill(self):
            self.arrays = [np.zeros(1001) for _ in range(64)]

    @pytest.fixture(scope="session")
    def pool():
        pool = Pool()
        pool.fill()
        return pool
"""
CULPRIT = """
    import numpy as np
    from scipy import ndimage

    def test_smooth(pool):
        for out in pool.arrays[30:34]:
            ndimage.median_filter(np.random.default_rng(0).normal(size=1001), size=7, mode=pool.edge, output=out)
"""
VICTIM = """
    def test_refill(pool):
        pool.fill()
"""


def write_suite(root: Path, seconds: float, rate: float) -> None:
    filler = FILLER.format(tests=TESTS, wait=seconds / (FOLDERS * FILES * TESTS))
    files = {f"part{a}/test_sums_{a}_{b}.py": filler for a, b in product(range(FOLDERS), range(FILES))}
    files["conftest.py"] = CONFTEST.format(rate=rate)
    files |= {"part2/test_smooth.py": CULPRIT, f"part{FOLDERS - 1}/test_refill.py": VICTIM}
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(dedent(text))


def measure(root: Path, seconds: float, rate: float, variables: dict[str, str]) -> list[str]:
    """The investigation starts from a stored death, as it does after a red job."""

    def run(*command: object) -> float:
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), cwd=root, env=variables, capture_output=True)
        return time.perf_counter() - start

    write_suite(root, seconds, 0)
    bare = run("pytest", "-q")
    write_suite(root, seconds, 1)  # which saves waiting for a rare death to come
    run(WHYDIED, "run", "--", "pytest", "-q")
    write_suite(root, seconds, rate)
    start, verified = time.perf_counter(), None
    command = [WHYDIED, "investigate", "--budget", f"{6 * bare + 120:.0f}s", "--json", "out.json"]
    with subprocess.Popen(
        command, cwd=root, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            if LAST_STEP in line and verified is None:
                verified = time.perf_counter() - start
    total = time.perf_counter() - start
    found = json.loads((root / "out.json").read_text())["conclusion"]
    is_right = (found.get("kind"), found.get("fixed_in")) == ("overflow", "1.15.3")
    times = [f"{each:.0f} s, {each / bare:.1f} runs" for each in (verified or total, total)]
    return [f"{bare:.0f} s", f"{rate:g}", *times, "yes" if is_right else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, nargs="+", default=[10, 180], help="for which the tests wait in all")
    parser.add_argument("--rates", type=float, nargs="+", default=[1, 0.2], help="the share of runs that die")
    options = parser.parse_args()
    venv = environment("suites", NEEDS, CACHE)
    variables = activated(venv)
    print("| A bare run | Death rate | To the bug and a verified fix | With the whole suite on that fix | Right |")
    print("|--:|--:|--:|--:|---|", flush=True)
    for seconds, rate in product(options.seconds, options.rates):
        with tempfile.TemporaryDirectory(prefix="whydied-suite-") as scratch:
            print("|", " | ".join(measure(Path(scratch), seconds, rate, variables)), "|", flush=True)


if __name__ == "__main__":
    main()
