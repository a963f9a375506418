"""whydied investigate"""

import os
from pathlib import Path
from typing import Any

import click

from whydied.cli.ci import tell_github_of
from whydied.cli.experiment import TargetCommand, experiment_options, finish, session_from
from whydied.experiment import experiments
from whydied.report.findings import investigation_lines


@click.command(cls=TargetCommand)
@click.argument("run", required=False)
@click.option("--good", metavar="X", help="A run, package list or date from before it died. By default, a stored run.")
@experiment_options(budget="30m")
def command(good: str | None, json_path: Path | None, **options: Any) -> None:
    """Name the bug behind a death, and verify a fix.

    \b
    Examples:
      whydied investigate
      whydied investigate 7:2
      whydied investigate --budget 2h --good requirements-last-week.txt -- pytest -n4
    """
    result = experiments.investigate(session_from(options), good)
    answered = any(
        each.verdict in ("found", "cumulative", "fixed") for each in result.findings if each.question != "provoke"
    )
    answered |= result.conclusion is not None and result.conclusion.kind != "unknown"
    if os.environ.get("GITHUB_ACTIONS") == "true" and result.conclusion:
        tell_github_of(result.conclusion)
    finish(result, json_path, answered=answered, render=investigation_lines)
