"""The help and the manual speak of commands and options that exist."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner
from paths import ROOT
from surface import commands

from whydied.cli.group import cli


def test_every_help_has_an_example():
    assert [words for words, command in commands() if f"whydied {words[0]}" not in command.help] == []


@pytest.mark.parametrize(("words", "command"), [each for each in commands() if not isinstance(each[1], click.Group)])
def test_help_has_every_option_once_and_the_exit_statuses(words, command):
    text = CliRunner().invoke(cli, [*words, "--help"], catch_exceptions=False).stdout
    listed = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", text)
    options = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]

    assert [len({*each.opts, *each.secondary_opts} & {*listed}) for each in options] == [1] * len(options)
    assert len(listed) == len(options) + 1
    assert all(each.help for each in options)
    assert listed[: len(command.common)] == list(command.common)
    assert len(command.common) <= 5
    assert ("--json" in listed) == ("--brief" in listed)
    assert re.search(r"(?m)^Exit status:\n  \S+  +\w", text)
    assert not re.search("x[<>]=", text), "use Count, whose bounds show only in an error"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_documented_commands_options_and_links_exist(page):
    known, text = dict(commands()), page.read_text()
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
