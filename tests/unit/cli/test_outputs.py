"""An option that names a file to write spares a file of another kind."""

import json

import pytest
from click.testing import CliRunner

from whydied.cli.group import cli


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "content"),
    [("show --json death.zip", b"PK\3\4"), ("list --json test_it.py", b"pass"), ("pack --output ci.log", b"log")],
)
def test_another_kind_of_file_is_refused_and_kept(tmp_path, words, content):
    path = tmp_path / words.split()[-1]
    path.write_bytes(content)
    result = CliRunner().invoke(cli, words.split())

    assert (result.exit_code, path.read_bytes()) == (2, content)
    assert f"{path.name} exists" in result.output


@pytest.mark.parametrize(("name", "content"), [("out", ""), ("out.txt", '{"format": 1}'), ("out.json", "cut sh")])
def test_an_empty_file_or_an_earlier_result_is_replaced(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    CliRunner().invoke(cli, ["list", "--json", name])

    assert json.loads((tmp_path / name).read_text())["runs"] == []
