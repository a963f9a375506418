"""Folders, files, arguments, settings and test ids need not be UTF-8."""

import os
import sys
import xml.etree.ElementTree as ET

import msgspec
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are Unicode")
NAME = os.fsdecode(b"caf\xe9")
SHOWN = "caf\\udce9"
TESTS = """
    import os, pytest
    from native import lib
    state = []
    def test_harmless(): pass
    def test_spoils(): state.append(os.environb[b"PYTHON_PLACE"])
    @pytest.mark.parametrize("text", ["\\udce9"])
    def test_dies(text, request):
        if state == [b"caf\\xe9"] and request.config.option.junitprefix == "caf\\udce9":
            lib.parse_block(8)
"""
COMMAND = ["pytest", "-p", "no:cacheprovider", "--assert=plain", f"--junit-prefix={NAME}", f"test_{NAME}.py"]
SETTING = {"PYTHON_PLACE": NAME}


@pytest.fixture
def project(project):
    project.path = project.path.rename(project.path.with_name(NAME))
    project.write(f"test_{NAME}.py", TESTS)
    return project


def test_every_report_can_be_written_and_read(project):
    ran = project.run(*COMMAND, options=["--junit=ours.xml"], env=SETTING)

    assert ran.death["test"].startswith(f"test_{SHOWN}.py::test_dies")
    assert ran.death["stack"][0]["function"] == "read_header"
    assert "lib.parse_block(8)" in [frame["code"] for frame in ran.death["stack"]]
    assert len(ET.parse(project.path / "ours.xml").findall(".//testcase")) == 3
    assert "whydied:" not in ran.stderr

    bundle = f"{NAME}.zip"
    commands = [["pack", "--output", bundle], ["list"], ["history"], ["diff", "1", bundle], ["show", bundle]]
    commands += [["show", "--format", kind] for kind in ("markdown", "html")]
    for command in commands:
        result = project.whydied(*command, json=False)
        assert (result.status in (0, 1), "whydied:" in result.stderr, "\ufffd" in result.stdout) == (True, False, False)
    shown = project.whydied("show", "--json", "-", json=False).stdout
    assert msgspec.json.decode(shown)["deaths"][0]["test"] == ran.death["test"]


def test_an_experiment_repeats_the_very_bytes_and_prints_a_line_that_does(project):
    project.run(*COMMAND, options=["--no-trace"], env=SETTING)

    finding = project.whydied("bisect", "tests", "--confidence=0.8").finding

    assert f"test_{SHOWN}.py::test_spoils" in str(finding).replace("\\\\", "\\")
    assert project.execute("sh", "-c", finding["command"]).status in (139, -11)


def test_a_suite_is_kept_alive(project):
    result = project.run(*COMMAND, "healthy.py", options=["--keep-going"], env=SETTING)

    assert (result.status, len(result.deaths), "1 failed" in result.stdout) == (1, 1, True)
    assert "whydied:" not in result.stderr
