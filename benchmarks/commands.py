"""The CPU time of each command and API call, on a small and a large suite. Usage: commands.py [TESTS...]"""

import resource
import sys
import tempfile
from pathlib import Path

from common import WHYDIED, activated, print_table, python_with, run

FILES = 20
TESTS = """
import ctypes, pytest
@pytest.fixture
def rows(n):
    return list(range(n % 7))
@pytest.mark.parametrize("n", range({count}), ids=lambda n: f"größe {{n}}, dtype=float{{n % 64}}")
def test_rows(rows, n):
    assert len(rows) == n % 7
"""
VICTIM = "def test_header():\n    ctypes.string_at(8)\n"
PYTEST = ["pytest", "-v", "-p", "no:cacheprovider"]
COMMANDS = [
    *("list", "show 2", "show 2 --full", "show 2 --json -", "show 2 --format markdown", "show 2 --format html"),
    *("pack 2 -o death.zip", "show death.zip", "diff 1 2", "history", "log ci.log", "doctor"),
    *("repro 2 --trials 1 --fresh", "bisect tests 2 --fresh", "investigate 2 --fresh --no-downloads"),
    "shrink 2 --output small.py",
]
CALLS = ["list_runs()", "load_run(2)", "load_run('death.zip')", "read_log('ci.log')", "bisect_tests(2, fresh=True)"]


def measure(tests: int, folder: Path) -> dict[str, float]:
    """The last test dies. Run 1 leaves it out."""
    variables = activated(Path(python_with("pytest")).parents[1])

    def seconds(*command: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run(command, folder, variables)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    for number in range(FILES):
        victim = VICTIM if number == FILES - 1 else ""
        (folder / f"test_{number:02}.py").write_text(TESTS.format(count=tests // FILES) + victim)
    seconds(WHYDIED, "run", "--", *PYTEST, "-k", "not header")
    times = {"plain pytest": seconds(*PYTEST)}
    (folder / "output.txt").rename(folder / "ci.log")
    times["run"] = seconds(WHYDIED, "run", "--", *PYTEST)
    times |= {command: seconds(WHYDIED, *command.split()) for command in COMMANDS}
    return times | {call: seconds(sys.executable, "-c", f"import whydied; whydied.{call}") for call in CALLS}


def main() -> None:
    for tests in map(int, sys.argv[1:] or (100, 40_000)):
        with tempfile.TemporaryDirectory() as folder:
            times = measure(tests, Path(folder))
        rows = ([name, f"{each:.2f} s", f"{each / times['plain pytest']:.2f}"] for name, each in times.items())
        print_table([f"{tests:,} tests", "CPU time", "Ratio"], rows)


if __name__ == "__main__":
    main()
