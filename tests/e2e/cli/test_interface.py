"""Completion and colour."""

import pytest


def test_completion(project):
    env = {"_WHYDIED_COMPLETE": "bash_complete", "COMP_WORDS": "whydied run --keep-g", "COMP_CWORD": "2"}

    assert "_WHYDIED_COMPLETE=bash_complete" in project.whydied("completion", "bash", json=False).stdout
    assert project.whydied(json=False, env=env).stdout.split() == ["plain,--keep-going"]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(project, no_color):
    project.run("pytest", "faults.py::test_segfault")
    with project.start("show", json=False, terminal=True, env={"NO_COLOR": no_color}) as show:
        assert ("\x1b[" in show.finish().stdout) == (not no_color)
