"""whydied verify"""

import os
import re
import shlex
from typing import Any

import click
from msgspec.structs import replace

from whydied.cli import run
from whydied.cli.experiment import Experiment, experiment_options
from whydied.experiment.fix import verify, verify_counts
from whydied.experiment.target import Target
from whydied.model.run import Imitation, RunSpec
from whydied.model.trial import Findings
from whydied.probe.secrets import Secrets

MOST_RUNS = 10**7
_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*(\w+=|cd |source |\. )")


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


@click.command()
@click.option("--before", metavar="CMD", help="A shell line that dies.")
@click.option("--after", metavar="CMD", help="The same with the fix.")
@click.option("--before-counts", metavar="K/N", callback=_counts, help="Instead: K deaths in N runs before the fix.")
@click.option("--after-counts", metavar="K/N", callback=_counts, help="And after it.")
@experiment_options()
def command(
    before: str | None,
    after: str | None,
    before_counts: tuple[int, int] | None,
    after_counts: tuple[int, int] | None,
    **options: Any,
) -> None:
    """Test whether a change fixed a death.

    \b
    Examples:
      whydied verify --before 'pytest tests' --after 'OMP_NUM_THREADS=4 pytest tests'
      whydied verify --before-counts 15/36 --after-counts 0/6
    """
    experiment = Experiment.from_options(options)
    if before_counts and after_counts and before is after is None:
        experiment.finish(Findings(findings=(verify_counts(before_counts, after_counts, experiment.confidence),)))
    if not (before and after) or before_counts or after_counts:
        raise click.UsageError("Give --before and --after, or else --before-counts and --after-counts.")
    old, new = _arm(before, experiment.wishes), _arm(after, experiment.wishes)
    line = Secrets(os.environ).mask(after)
    experiment.finish(
        experiment.conduct(old, new.trial(), lambda lab: (old, [verify(lab, old.trial(), new.trial(), line)]))
    )


def _arm(line: str, wishes: RunSpec) -> Target:
    """A line that goes through `whydied run` is taken apart, since one supervisor cannot see inside another."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise click.UsageError(f"Cannot read {line!r} as a shell line: {error}.") from None
    if not words:
        raise click.UsageError("A command is empty.")
    start = next((i for i, word in enumerate(words) if word != "env" and not re.match(r"\w+=", word)), 0)
    if os.path.basename(words[start]) != "whydied" or words[start + 1 : start + 2] != ["run"]:
        in_shell = _NEEDS_A_SHELL.search(line)
        return Target(replace(wishes, command=("sh", "-c", line) if in_shell else tuple(words)), os.getcwd())
    options = run.command.make_context("whydied run", words[start + 2 :]).params
    spec = run.spec_from(options)
    imitation = spec.imitation if spec.imitation != Imitation() else wishes.imitation
    spec = replace(spec, imitation=imitation, hang_timeout=spec.hang_timeout or wishes.hang_timeout)
    assignments = (word.partition("=") for word in words[:start] if word != "env")
    return Target(spec, os.getcwd(), {name: value for name, _, value in assignments})
