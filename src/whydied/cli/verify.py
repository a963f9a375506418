"""whydied verify"""

import re
from pathlib import Path
from typing import Any

import click

from whydied.cli.experiment import experiment_options, finish, session_from
from whydied.cli.help import Command, statuses
from whydied.cli.options import under
from whydied.cli.shell import target_from_line
from whydied.experiment import experiments
from whydied.experiment.verify import MOST_RARER, RARER, RARER_BY_COUNTS

MOST_RUNS = 10**7
_counts_option = under("Judge counts from CI, and run nothing")


def _counts(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,12})\s*/\s*(\d{1,12})\s*", text)
    if match is None:
        raise click.BadParameter(f"{text!r} is not deaths/runs, such as 15/36.")
    deaths, runs = int(match[1]), int(match[2])
    if deaths > runs or not 0 < runs <= MOST_RUNS:
        raise click.BadParameter(f"{text} is impossible: give 1 to {MOST_RUNS:,} runs, and no more deaths than runs.")
    return deaths, runs


def _factor(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 1 <= value <= MOST_RARER:
        raise click.BadParameter(f"{value:g} is not from 1 to {MOST_RARER:,}, such as 10.")
    return value


@click.command(
    cls=Command,
    common=["--before", "--after", "--budget", "--jobs", "--json"],
    statuses=statuses("The death is fixed.", "It is not, or the trials could not tell."),
)
@click.argument("run", nargs=-1)
@click.option("--before", metavar="CMD", help="A shell line that dies.")
@click.option("--after", metavar="CMD", help="The same with the fix.")
@_counts_option("--before-counts", metavar="K/N", callback=_counts, help="K deaths in N runs before the fix.")
@_counts_option("--after-counts", metavar="K/N", callback=_counts, help="K deaths in N runs after it.")
@click.option(
    "--rarer",
    type=float,
    metavar="N",
    callback=_factor,
    help=f"Call it fixed once it is at least N times rarer.  [default: {RARER:g}, or {RARER_BY_COUNTS:g} with counts]",
)
@experiment_options()
def command(
    before: str | None,
    after: str | None,
    before_counts: tuple[int, int] | None,
    after_counts: tuple[int, int] | None,
    rarer: float | None,
    json_path: Path | None,
    **options: Any,
) -> None:
    """Test whether a change fixed a death.

    With RUN, by default the latest with a death, this runs its known reproducer on today's code.

    \b
    Examples:
      whydied verify 7
      whydied verify --before 'pytest tests' --after 'OMP_NUM_THREADS=4 pytest tests'
      whydied verify --before-counts 15/36 --after-counts 0/6
    """
    session = session_from(options)
    if not (before or after or before_counts or after_counts):
        finish(experiments.verify_run(session, rarer), json_path)
    if session.run is not None:
        raise click.UsageError("Give a run, or else the two commands or counts to compare.")
    if before_counts and after_counts and before is after is None:
        if session.output:
            raise click.UsageError("Counts run no trials, so there is nothing for --output.")
        finish(experiments.verify_counts(before_counts, after_counts, session.confidence, rarer), json_path)
    if not (before and after) or before_counts or after_counts:
        raise click.UsageError("Give --before and --after, or else --before-counts and --after-counts.")
    old, new = target_from_line(before, session.wishes), target_from_line(after, session.wishes)
    finish(experiments.verify(session, old, new, after, rarer), json_path)
