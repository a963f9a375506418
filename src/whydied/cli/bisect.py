"""whydied bisect"""

from collections.abc import Callable
from typing import Any

import click

from whydied.cli.experiment import Experiment, TargetCommand, experiment_options
from whydied.experiment.catch import catch, nothing_died
from whydied.experiment.lab import Lab
from whydied.experiment.order import find_tests
from whydied.experiment.target import Target
from whydied.model.finding import Finding, Question


@click.group()
def command() -> None:
    """Find what a death depends on."""


def _bisect(
    experiment: Experiment, target: Target, question: Question, topic: object, ask: Callable[[Lab, Target], Finding]
) -> None:
    def catch_and_ask(lab: Lab) -> tuple[Target, list[Finding]]:
        caught = catch(lab, target, experiment.store)
        return caught, [ask(lab, caught) if caught.death else nothing_died(lab, question)]

    experiment.finish(experiment.conduct(target, topic, catch_and_ask))


@command.command(cls=TargetCommand)
@click.argument("run", required=False)
@experiment_options()
def tests(run: str | None, **options: Any) -> None:
    """Find which earlier tests the death needs.

    \b
    Examples:
      whydied bisect tests
      whydied bisect tests --budget 1h -- python runtests.py
    """
    experiment = Experiment.from_options(options)
    _bisect(experiment, experiment.target(run), "tests", None, lambda lab, target: find_tests(lab, target).finding)
