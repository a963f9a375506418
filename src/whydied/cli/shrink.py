"""whydied shrink"""

from pathlib import Path
from typing import Any

import click

from whydied.cli.experiment import TargetCommand, experiment_options, finish, session_from
from whydied.cli.help import statuses
from whydied.experiment import experiments


@click.command(
    cls=TargetCommand,
    common=["--output", "--budget", "--jobs", "--json"],
    statuses=statuses("It wrote a script that dies the same way.", "It found none."),
)
@click.argument("run", required=False)
@click.option(
    "--output", "-o", required=True, type=click.Path(path_type=Path), metavar="FILE", help="The script to write."
)
@click.option("--sandbox/--no-sandbox", default=True, help="Try scripts without having the kernel confine them.")
@click.option("--record-text", is_flag=True, help="Let the script quote text that the tests read. It may be secret.")
@experiment_options(budget="30m")
def command(output: Path, json_path: Path | None, sandbox: bool, record_text: bool, **options: Any) -> None:
    """Write the smallest script that dies the same way.

    \b
    Examples:
      whydied shrink --output repro.py
      whydied shrink --output repro.py -- pytest tests/test_io.py
    """
    finish(experiments.shrink(session_from(options), output, sandbox=sandbox, record_text=record_text), json_path)
