"""How an experiment tells a run from a command."""

import shlex

import pytest
from click.testing import CliRunner

from whydied.cli import investigate
from whydied.cli.group import cli
from whydied.model import InputError


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Gives the session that a command line would open, or its error."""
    (tmp_path / "bin").mkdir()
    for name in ("bin/pytest", "bin/7", "runtests.sh", "ci.log"):  # on some mounts, every file is executable
        (tmp_path / name).touch(0o755)
    (tmp_path / "pytest").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    sessions = []

    def stop(session, good):
        sessions.append(session)
        raise InputError("far enough")

    def ask(line):
        result = CliRunner().invoke(cli, ["investigate", *shlex.split(line)])
        assert result.exit_code == 2
        return sessions.pop() if sessions else result.stderr

    monkeypatch.setattr(investigate.experiments, "investigate", stop)
    return ask


@pytest.mark.parametrize(
    ("line", "run", "command", "jobs"),
    [
        ("pytest -q", None, "pytest -q", None),
        ("--jobs 2 -y -- pytest -q", None, "pytest -q", 2),
        ("--jobs=2 --fresh pytest --jobs 3 --help", None, "pytest --jobs 3 --help", 2),
        ("--good pytest ./runtests.sh", None, "./runtests.sh", None),
        ("pytest -q -- tests", None, "pytest -q -- tests", None),
        ("A=1 pytest", None, "env A=1 pytest", None),
        ("7 --jobs 2", "7", None, 2),
        ("7:2", "7:2", None, None),
        ("./ci.log --jobs 2 -- pytest", "./ci.log", "pytest", 2),
    ],
)
def test_a_command_needs_no_dashes(ask, line, run, command, jobs):
    session = ask(line)

    assert (session.run, session.command and shlex.join(session.command.spec.command)) == (run, command)
    assert session.jobs == jobs


@pytest.mark.parametrize(
    ("line", "named"),
    [("pytset -q", "pytset"), ("--bugdet 5m pytest", "--bugdet"), ("--jobs 0 pytest", "0 is too small")],
)
def test_the_error_names_the_wrong_word(ask, line, named):
    assert named in ask(line)
