"""whydied doctor"""

from pathlib import Path

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option
from whydied.cli.output import is_stdout, save_json
from whydied.model import FORMAT
from whydied.report.text import printable
from whydied.supervise.host.doctor import check_machine


@click.command(cls=Command, statuses=statuses("The checks were made, whatever they found."))
@json_option
def command(json_path: Path | None) -> None:
    """Say what this machine lets us see, and how to see more.

    \b
    Example:
      docker run IMAGE whydied doctor
    """
    checks = check_machine()
    save_json(json_path, {"format": FORMAT, "checks": checks})
    for check in () if is_stdout(json_path) else checks:
        click.echo(printable(f"{'ok' if check.ok else 'NO':<4}{check.name:<15}{check.detail}"))
