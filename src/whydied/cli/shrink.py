"""whydied shrink"""

from pathlib import Path
from typing import Any

import click

from whydied.cli.experiment import TargetCommand, experiment_options, finish, is_bundle_name, session_from
from whydied.cli.help import statuses
from whydied.experiment import experiments


@click.command(
    cls=TargetCommand,
    common=["--output", "--budget", "--jobs", "--json"],
    statuses=statuses("It wrote a script that dies the same way.", "It found none."),
)
@click.argument("run", nargs=-1)
@click.option(
    "--output",
    "-o",
    "outputs",
    required=True,
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The script to write. Given again with FILE.zip, a bundle with every trial so far.",
)
@click.option("--sandbox/--no-sandbox", default=True, help="Try scripts without having the kernel confine them.")
@click.option("--record-text", is_flag=True, help="Let the script quote text that the tests read. It may be secret.")
@experiment_options(budget="30m", has_output=True)
def command(
    outputs: tuple[Path, ...], json_path: Path | None, sandbox: bool, record_text: bool, **options: Any
) -> None:
    """Write the smallest script that dies the same way.

    \b
    Examples:
      whydied shrink --output repro.py
      whydied shrink --output repro.py -- pytest tests/test_io.py
    """
    last = {is_bundle_name(path): path for path in outputs}
    script, session = last.get(False), session_from(options | {"output": last.get(True)})
    if script is None:
        raise click.UsageError("Name the script too, as with --output repro.py.")
    finish(experiments.shrink(session, script, sandbox=sandbox, record_text=record_text), json_path)
