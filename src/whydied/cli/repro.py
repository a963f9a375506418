"""whydied repro"""

from pathlib import Path
from typing import Any

import click

from whydied.cli.experiment import TargetCommand, experiment_options, finish, session_from
from whydied.cli.help import statuses
from whydied.cli.options import Count
from whydied.experiment import experiments


@click.command(
    cls=TargetCommand,
    common=["--trials", "--amplify", "--budget", "--jobs", "--json"],
    statuses=statuses("It died.", "It did not die, or the budget ran out first."),
)
@click.argument("run", nargs=-1)
@click.option("--trials", type=Count(1, 10**6), help="Run the whole command exactly N times.")
@click.option("--amplify", "amplified", is_flag=True, help="Try what makes a rare death common, and say what helped.")
@experiment_options()
def command(trials: int | None, amplified: bool, json_path: Path | None, **options: Any) -> None:
    """Measure how often a death comes.

    For a stored run, by default the latest with a death, this replays the victim alone, then the tests of its
    process, then the whole command, and stops at the first that dies.

    \b
    Examples:
      whydied repro
      whydied repro --trials 100 --jobs 4 -- pytest tests/test_io.py
    """
    if amplified and trials:
        raise click.UsageError("--amplify chooses its own number of trials. Limit it with --budget.")
    finish(experiments.repro(session_from(options), trials, amplified), json_path)
