"""whydied investigate"""

from typing import Any

import click
from msgspec.structs import replace

from whydied.cli.bisect import good_side
from whydied.cli.experiment import Experiment, TargetCommand, experiment_options
from whydied.experiment.investigation import Good, Investigation
from whydied.experiment.lab import Lab
from whydied.experiment.target import Target
from whydied.model import InputError
from whydied.model.finding import Finding
from whydied.report.findings import investigation_lines
from whydied.store.run import load_run
from whydied.store.store import Store


@click.command(cls=TargetCommand)
@click.argument("run", required=False)
@click.option("--good", metavar="X", help="A run, package list or date from before it died. By default, a stored run.")
@experiment_options(budget="30m")
def command(run: str | None, good: str | None, **options: Any) -> None:
    """Find what a death depends on, and verify a workaround.

    \b
    Examples:
      whydied investigate
      whydied investigate --budget 2h --good requirements-last-week.txt -- pytest -n4
    """
    experiment = Experiment.from_options(options)
    experiment.vet(good)
    target, before = experiment.target(run), _good(good, experiment.store) if good else None
    inquiries: list[Investigation] = []

    def ask(lab: Lab) -> tuple[Target, list[Finding]]:
        inquiries.append(inquiry := Investigation(lab, target, before, experiment.store))
        inquiry.run()
        return inquiry.target, inquiry.findings

    result = experiment.conduct(target, before and before.side, ask)
    result = replace(result, ruled_out=tuple(inquiries[0].ruled_out), open=tuple(inquiries[0].open_questions()))
    answered = any(finding.verdict in ("found", "cumulative", "fixed") for finding in result.findings)
    experiment.finish(result, answered=answered, render=investigation_lines)


def _good(name: str, store: Store) -> Good:
    side = good_side(name, store)
    try:
        return Good(side, load_run(store.find(name)))
    except InputError:
        return Good(side)
