"""whydied investigate"""

import os
from pathlib import Path
from typing import Any

import click

from whydied.cli.ci import tell_github_of
from whydied.cli.experiment import TargetCommand, experiment_options, finish, session_from
from whydied.cli.help import statuses
from whydied.experiment import experiments
from whydied.report.findings import investigation_lines


@click.command(
    cls=TargetCommand,
    common=["--budget", "--good", "--hang-timeout", "--jobs", "--json"],
    statuses=statuses("It found the kind of bug, a culprit, a fix or a workaround.", "It found none of those."),
)
@click.argument("run", nargs=-1)
@click.option("--good", metavar="WHEN", help="A run, package list or date from before it died.")
@experiment_options(budget="30m")
def command(good: str | None, json_path: Path | None, **options: Any) -> None:
    """Name the bug behind a death, and verify a fix.

    RUN is a stored run or a bundle, by default the latest with a death. 7:2 is the second death of run 7.

    \b
    Examples:
      whydied investigate
      whydied investigate pytest tests/test_io.py
      whydied investigate --budget 2h --good last-week.txt 7:2
    """
    result = experiments.investigate(session_from(options), good)
    answered = any(
        each.verdict in ("found", "cumulative", "fixed") for each in result.findings if each.question != "provoke"
    )
    answered |= result.conclusion is not None and result.conclusion.kind != "unknown"
    if os.environ.get("GITHUB_ACTIONS") == "true" and result.conclusion:
        tell_github_of(result.conclusion)
    finish(result, json_path, answered=answered, render=investigation_lines)
