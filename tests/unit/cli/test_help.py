"""The help has an example, every option and the exit statuses."""

import re

import click
import pytest
from click.testing import CliRunner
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
