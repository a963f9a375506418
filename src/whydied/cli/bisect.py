"""whydied bisect"""

from pathlib import Path
from typing import Any

import click

from whydied.cli.experiment import TargetCommand, experiment_options, finish, session_from
from whydied.cli.help import statuses
from whydied.experiment import experiments

_STATUSES = statuses("It has an answer, which may be that nothing here matters.", "It has no answer.")


@click.group(epilog="Each exits 0 with an answer, 1 without one, and 2 on bad options or input.")
def command() -> None:
    """Find what a death depends on.

    \b
    Examples:
      whydied bisect tests
      whydied bisect deps --good 2025-03-01
      whydied bisect python
      whydied bisect env
      whydied bisect commits --good v1.4
    """


@command.command(cls=TargetCommand, common=["--budget", "--jobs", "--json"], statuses=_STATUSES)
@click.argument("run", nargs=-1)
@experiment_options()
def tests(json_path: Path | None, **options: Any) -> None:
    """Find which earlier tests the death needs.

    A CI log before -- COMMAND gives the order of the tests.

    \b
    Examples:
      whydied bisect tests
      whydied bisect tests --budget 1h -- python runtests.py
      whydied bisect tests ci.log -- pytest
    """
    finish(experiments.bisect_tests(session_from(options)), json_path)


@command.command(cls=TargetCommand, common=["--good", "--newer", "--bad", "--budget", "--json"], statuses=_STATUSES)
@click.argument("run", nargs=-1)
@click.option("--good", metavar="WHEN", help="A run, package list, lock file or date from before it died.")
@click.option("--newer", is_flag=True, help="Find the first newer release that fixes it.")
@click.option("--bad", metavar="WHEN", help="A run or list with which it dies. By default, what is installed.")
@experiment_options()
def deps(good: str | None, newer: bool, bad: str | None, json_path: Path | None, **options: Any) -> None:
    """Find which package release brought the death, or fixes it.

    \b
    Examples:
      whydied bisect deps --newer
      whydied bisect deps --good requirements-last-week.txt
      whydied bisect deps --good 2025-03-01 -- pytest tests/test_io.py
    """
    if newer == (good is not None) or (newer and bad):
        raise click.UsageError("Give either --good, to look back, or --newer alone, to look ahead.")
    session = session_from(options)
    finish(experiments.bisect_deps(session, good, bad) if good else experiments.bisect_newer(session), json_path)


@command.command(cls=TargetCommand, common=["--python", "--budget", "--jobs", "--json"], statuses=_STATUSES)
@click.argument("run", nargs=-1)
@click.option("--python", "pythons", metavar="PATH", multiple=True, help="Try this one, in place of the usual ones.")
@experiment_options()
def python(pythons: tuple[str, ...], json_path: Path | None, **options: Any) -> None:
    """Find which release or build of Python survives.

    Each is tried with the same packages.

    \b
    Examples:
      whydied bisect python
      whydied bisect python --python ~/cpython/python --python python3.13 -- pytest tests/test_io.py
    """
    finish(experiments.bisect_python(session_from(options), pythons), json_path)


@command.command(cls=TargetCommand, common=["--good", "--budget", "--jobs", "--json"], statuses=_STATUSES)
@click.argument("run", nargs=-1)
@click.option("--good", metavar="RUN", help="Search what differs from this run, in place of the usual suspects.")
@experiment_options()
def env(good: str | None, json_path: Path | None, **options: Any) -> None:
    """Find which setting decides the death.

    \b
    Examples:
      whydied bisect env
      whydied bisect env --good 12 14
    """
    finish(experiments.bisect_env(session_from(options), good), json_path)


@command.command(cls=TargetCommand, common=["--good", "--bad", "--build", "--budget", "--json"], statuses=_STATUSES)
@click.argument("run", nargs=-1)
@click.option("--good", metavar="REF", help="A commit from before it died. By default, that of the last good run.")
@click.option("--bad", metavar="REF", help="By default, the commit of the run, or HEAD.")
@click.option("--build", metavar="COMMAND", help="A shell line that builds or installs a commit, at its root.")
@experiment_options()
def commits(good: str | None, bad: str | None, build: str | None, json_path: Path | None, **options: Any) -> None:
    """Find which commit brought the death.

    \b
    Examples:
      whydied bisect commits --good v1.4
      whydied bisect commits --good main~50 --build 'python setup.py build_ext -i' -- pytest tests/test_io.py
    """
    finish(experiments.bisect_commits(session_from(options), good, bad, build), json_path)
