"""How often do the leads of one recorded death name the test that did the damage?

Each crash of crashes/ and native/ runs under `whydied run` until it has died once. Those whose culprit is not their
victim then run again with their tests spread among NumPy's own, since five leads out of six tests would prove little.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import native
from common import WHYDIED, activated, print_table, run
from crashes import CACHE, CRASHES, environment, read_truths

from whydied.diagnose.leads import MOST_LEADS, function_of
from whydied.store.run import load_run

ATTEMPTS = 6
NUMPY = "numpy==1.24.4"  # the last for Python 3.8
FILLER = ("polynomial", "fft", "matrixlib")
SPREAD = """
import pytest

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    ours = [item for item in items if not item.nodeid.startswith("filler/")]
    items[:] = [item for item in items if item not in ours]
    step = len(items) // (len(ours) + 1) + 1
    for place, item in enumerate(ours, 1):
        items.insert(place * step, item)
"""


class Result(NamedTuple):
    is_victim: bool
    leads: int
    place: int | None
    """The culprit's among the leads, from 1."""
    distance: int | None
    """Its place if the tests were simply ranked from the last to run."""
    earlier: int


def record(folder: Path, variables: Mapping[str, str], truth: Mapping[str, Any], *arguments: str) -> Result | None:
    options = [*truth["options"], *["--hang-timeout", "10"] * truth.get("hangs", False)]
    for _ in range(ATTEMPTS):
        with tempfile.TemporaryDirectory(prefix="whydied-leads-") as store:
            answer = Path(store, "out.json")
            command = [WHYDIED, "run", *options, "--json", str(answer), "--", "pytest", *arguments]
            run(command, folder, {**variables, "WHYDIED_DIR": store})
            if deaths := json.loads(answer.read_text())["deaths"]:
                journals = load_run(Path(store, "runs", "1")).journals
                tests = [test.id for test in max(journals, key=lambda journal: len(journal.tests)).tests]
                return judge(deaths[0], tests, truth["test"])
    return None


def judge(death: Mapping[str, Any], tests: list[str], culprit: str) -> Result:
    """A parametrised test counts as one, as it does among the leads."""

    def place_in(ids: list[str]) -> int | None:
        names = [function_of(each).split("::", 1)[-1] for each in ids]
        return names.index(name) + 1 if (name := culprit.partition("[")[0]) in names else None

    before = tests[: tests.index(death["test"])] if death["test"] in tests else tests
    earlier = list(dict.fromkeys(map(function_of, reversed(before))))
    leads = [suspect["test"] for suspect in death["suspects"]][:MOST_LEADS]
    is_victim = (death["test"] or "").endswith(f"::{culprit}")
    return Result(is_victim, len(leads), place_in(leads), place_in(earlier), len(earlier))


def with_filler(folder: Path, venv: Path, truth: Mapping[str, Any]) -> dict[str, str]:
    """Copies NumPy's tests in, and returns the variables to run them with. NumPy is lent where it is missing."""
    variables = activated(venv)
    if not any(need.startswith("numpy==") for need in truth["needs"]):
        lent = environment(f"numpy-{truth['python']}", [NUMPY], CACHE, truth["python"])
        variables["PYTHONPATH"] = str(next(lent.glob("lib/*/site-packages")))
    ask = [venv / "bin/python", "-c", "import numpy; print(numpy.__path__[0])"]
    numpy = Path(subprocess.check_output(ask, env=variables, text=True).strip())
    for part in FILLER:
        shutil.copytree(numpy / part / "tests", folder / "filler" / part, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "filler" / "__init__.py").touch()
    (folder / "conftest.py").write_text(SPREAD)
    return variables


def measure(name: str, truth: Mapping[str, Any]) -> Iterator[Result | None]:
    """As it is, and then among other tests."""
    with tempfile.TemporaryDirectory(prefix="whydied-leads-") as scratch:
        folder = Path(scratch)
        if (CRASHES / name).exists():
            venv = environment(name, truth["needs"], CACHE, truth["python"])
            shutil.copy(CRASHES / name / f"test_{name}.py", folder)
        else:
            checkout, venv = native.prepare(name, truth)
            shutil.copytree(checkout / "tests", folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
        yield (plain := record(folder, activated(venv), truth))
        if plain and not plain.is_victim:
            yield record(folder, with_filler(folder, venv, truth), truth, "-m", "not slow")


def cell(result: Result | None) -> str:
    if result is None:
        return "no death"
    if result.is_victim:
        return f"the victim; {result.leads} leads"
    return f"{result.place or 'none'} of {result.leads} leads, from {result.earlier} tests"


def summary(title: str, results: list[Result]) -> list[object]:
    def within(places: list[int | None], most: int) -> int:
        return sum(place is not None and place <= most for place in places)

    ours, latest = [each.place for each in results], [each.distance for each in results]
    counts = [within(places, most) for places in (ours, latest) for most in (1, MOST_LEADS)]
    return [title, len(results), *counts, sum(not each.leads for each in results)]


def main() -> None:
    known = read_truths() | read_truths(native.PROJECTS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(known)}")
    names = parser.parse_args().names or list(known)
    if unknown := sorted(set(names) - set(known)):
        parser.error(f"no such crash: {', '.join(unknown)}")
    table: list[list[Result | None]] = []

    def row(name: str) -> list[str]:
        table.append(list(measure(name, known[name])))
        return [name, *map(cell, table[-1]), "-"][:3]

    print_table(["Crash", "The culprit is", "Among NumPy's tests"], map(row, names))
    plain, spread = ([each for results in table for each in results[at : at + 1] if each] for at in (0, 1))
    rows = [
        summary(title, [each for each in results if not each.is_victim])
        for title, results in (("Alone", plain), ("Among NumPy's tests", spread))
    ]
    print_table(["Suite", "Deaths", "First", "In five", "Ran last", "In the last five", "No lead"], rows)
    own = [each for each in plain if each.is_victim]
    print(f"The victim was the culprit in {len(own)}, of which {sum(each.leads > 0 for each in own)} had leads too.")


if __name__ == "__main__":
    main()
