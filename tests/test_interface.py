"""The Python API, the stored formats, and what every command offers."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

import whydied
from whydied.cli.group import cli

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests/samples"


class TestApi:
    def test_runs(self, project):
        project.run("pytest", "faults.py::test_segfault")
        report = whydied.load_run(1, store=project.store)

        assert isinstance(report, whydied.Report)
        assert report == whydied.load_run(project.store / "runs/1") == whydied.load_run(store=project.store)
        assert "parse_block" in report.deaths[0].stack[1].function + report.deaths[0].stack[0].function

    def test_logs(self, project):
        project.execute("sh", "-c", "pytest -vv faults.py::test_segfault > job.log 2>&1")

        assert [death.signal for death in whydied.read_log(project.path / "job.log").deaths] == ["SIGSEGV"]

    @pytest.mark.parametrize("function", [whydied.load_run, whydied.read_log])
    def test_bad_input(self, tmp_path, function):
        with pytest.raises(whydied.InputError, match="nothing"):
            function(tmp_path / "nothing")


@pytest.mark.parametrize("name", ["1", "bundle.zip"])
def test_format_1_still_opens(project, name):
    shutil.copytree(SAMPLES / "format-1", project.store)
    report = whydied.load_run(name if name == "1" else project.store / name, store=project.store)

    (death,) = report.deaths
    assert (death.test, death.cause, death.worker) == (
        "test_resample.py::test_constant_signal[8]",
        "failed-check",
        "gw0",
    )
    assert "resample::window_mean" in [(frame.function or "").partition("(")[0] for frame in death.stack]
    assert (report.notices, report.run.tests) == ((), {"passed": 3})
    assert [(finding.question, finding.deaths) for finding in report.findings] == [("rate", 2)]


def commands(group, words=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*words, name), command
        yield from commands(command, (name,)) if isinstance(command, click.Group) else ()


def test_every_help_has_an_example():
    assert [words for words, command in commands(cli) if f"whydied {words[0]}" not in command.help] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_documented_commands_options_and_links_exist(page):
    known, text = dict(commands(cli)), page.read_text()
    for line in re.findall(
        r"(?m)(?:^(?:\$ )?|`)whydied (?!\[|--)([a-z][^`\n#|]*)", "".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    ):
        words = shlex.split(
            line.partition(" -- ")[0].replace("<(", "'").replace(")", "'")
            if "<(" in line
            else line.partition(" -- ")[0]
        )
        command = known.get(tuple(words[:2])) or known[words[0],]
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert {word for word in words if re.match(r"--\w", word)} <= flags | {"--help"}, line
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_readme_shows_what_the_example_prints(project, build):
    readme = (ROOT / "README.md").read_text()
    example = ROOT / "examples/resample"
    for file in [*example.glob("*.py"), example / "pytest.ini"]:
        shutil.copy(file, project.path)
    shutil.copy(build("libresample.so", "-shared", "-fPIC", example / "resample.cpp"), project.path)
    result = project.run(*re.search(r"`whydied run -- (.*?)`", readme)[1].split())

    def essence(text):
        """Without the worker, and libc's frame, which differ between runs and machines."""
        return [line.split() for line in re.sub(r", worker gw\d|Where .*", "", text).splitlines() if line.strip()]

    shown = essence(readme.split("```")[1])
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
