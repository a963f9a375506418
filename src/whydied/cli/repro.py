"""whydied repro"""

from typing import Any

import click

from whydied.cli.experiment import Experiment, TargetCommand, experiment_options
from whydied.experiment.rate import find_rate


@click.command(cls=TargetCommand)
@click.argument("run", required=False)
@click.option("--trials", type=click.IntRange(1, 10**6), metavar="N", help="Run the whole command exactly N times.")
@experiment_options()
def command(run: str | None, trials: int | None, **options: Any) -> None:
    """Measure how often it dies.

    For a stored run, by default the latest with a death, this replays the victim alone, then the tests of its
    process, then the whole command, and stops at the first that dies.

    \b
    Examples:
      whydied repro
      whydied repro --trials 100 --jobs 4 -- pytest tests/test_io.py
    """
    experiment = Experiment.from_options(options)
    target = experiment.target(run)
    experiment.finish(experiment.conduct(target, trials, lambda lab: (target, [find_rate(lab, target, trials)])))
