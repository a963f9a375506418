"""A frame of a notebook's cell has its source, and says which cell it is."""

import json

import pytest

CELLS = ["import ctypes", "def read(at):\n    return ctypes.string_at(at)", "at = 8\nread(at)"]
RUNS_CELLS = f"""
    from IPython import InteractiveShell
    for cell in {CELLS!r}: InteractiveShell.instance().run_cell(cell)
"""


def notebook(cells):
    return json.dumps({"cells": [{"source": cell.splitlines(keepends=True)} for cell in cells]})


@pytest.fixture
def die(project, extras, mode):
    project.write("main.py", RUNS_CELLS)
    variables = {**extras("ipython"), "IPYTHONDIR": str(project.tmp)}
    return lambda: project.run("python", "main.py", options=mode, env=variables)


def test_the_cell_and_its_notebook_are_named(project, die):
    project.write("tour.ipynb", notebook(["# A title", *CELLS]))
    project.write("other.ipynb", notebook(CELLS[:1]))
    result = die()
    inner, outer = (frame for frame in result.death["stack"] if frame["cell"])

    assert (inner["code"], inner["cell"]["number"]) == ("return ctypes.string_at(at)", 3)
    assert outer["cell"] == {"source": CELLS[2], "notebook": str(project.path / "tour.ipynb"), "number": 4}
    assert "tour.ipynb:cell 4:2" in result.stderr
    assert "interactiveshell" not in result.stderr.partition("DIED")[2]


def test_of_two_notebooks_with_that_cell_neither_is_named(project, die):
    for name in ("tour.ipynb", "copy.ipynb"):
        project.write(name, notebook(CELLS))

    assert {frame["cell"]["notebook"] for frame in die().death["stack"] if frame["cell"]} == {None}
