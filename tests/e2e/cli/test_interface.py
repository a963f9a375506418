"""The README's example, completion and colour."""

import re
import shutil

import pytest
from paths import ROOT


def test_the_manual_shows_what_the_example_prints(project, build):
    readme, manual = ((ROOT / name).read_text() for name in ("README.md", "docs/run.md"))
    example = ROOT / "examples/resample"
    for file in [*example.glob("*.py"), example / "pytest.ini", example / "resample.cpp"]:
        shutil.copy(file, project.path)
    shutil.copy(build("libresample.so", "-shared", "-fPIC", project.path / "resample.cpp"), project.path)
    result = project.run(*re.search(r"`whydied run -- (.*?)`", manual)[1].split())

    def essence(text):
        """Without the worker, and libc's frame, which differ between runs and machines."""
        return [line.split() for line in re.sub(r", worker gw\d|Where .*", "", text).splitlines() if line.strip()]

    shown = essence(manual.split("```text")[1].partition("```")[0])
    assert [line for line in shown if line not in essence(result.stderr)] == []
    assert all(f"\n{target}:" in (ROOT / "Makefile").read_text() for target in re.findall(r"(?m)^make (\w+)", readme))


def test_completion(project):
    env = {"_WHYDIED_COMPLETE": "bash_complete", "COMP_WORDS": "whydied run --keep-g", "COMP_CWORD": "2"}

    assert "_WHYDIED_COMPLETE=bash_complete" in project.whydied("completion", "bash", json=False).stdout
    assert project.whydied(json=False, env=env).stdout.split() == ["plain,--keep-going"]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(project, no_color):
    project.run("pytest", "faults.py::test_segfault")
    with project.start("show", json=False, terminal=True, env={"NO_COLOR": no_color}) as show:
        assert ("\x1b[" in show.finish().stdout) == (not no_color)
