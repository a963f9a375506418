"""The tutorial's commands, run as they are written."""

import re
import shutil
from xml.etree import ElementTree

from harness import needs
from paths import ROOT

LABEL = r"(?m)^(?:[A-Z]{3,}|[A-Z][a-z]+(?=  ))"
FACT = re.compile(rf"{LABEL}|SIG[A-Z]+|\[[a-z-]+\]$|\w+\.py::\w+\[\d+\]|resample\.\w+:\d+|\d+ (?:passed|failed)")


def transcript():
    """Each command, with the output that the tutorial shows for it."""
    blocks = re.findall(r"(?s)```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())
    return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", "".join(blocks))[1:]]


@needs("c++")
def test_the_tutorial(project):
    project.path = project.path.with_name("resample")
    shutil.copytree(ROOT / "examples/resample", project.path, ignore=shutil.ignore_patterns(".*", "*.so", "__*"))
    for command, shown in transcript():
        # With the shell's own $@ as whydied, the tested environment needs none.
        result = project.execute("sh", "-c", re.sub("^whydied", '"$@"', command), "sh", *project.command)

        assert (result.status != 0) == ("pytest" in command), command
        assert set(FACT.findall(shown)) <= set(FACT.findall(result.stdout + result.stderr)), command
        if "shrink" in command:
            assert project.execute("python", "repro.py").status == -6

    assert len(ElementTree.parse(project.path / "junit.xml").findall(".//testcase")) == 4
    assert project.execute("pytest").status == 0
