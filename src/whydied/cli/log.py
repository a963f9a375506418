"""whydied log"""

import sys
from pathlib import Path

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option
from whydied.cli.output import complain, is_stdout, save_json
from whydied.model import InputError
from whydied.report import terminal
from whydied.report.terminal import log_lines
from whydied.store.logs import read_logs, report_on


@click.command(cls=Command, statuses=statuses("Every file was read, whether or not it shows a death."))
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--full", is_flag=True, help="Show every frame of every thread, and all the last words.")
@json_option
def command(files: tuple[str, ...], full: bool, json_path: Path | None) -> None:
    """Explain the deaths in CI logs.

    Each FILE is text, gzip, zip, tar, a folder, or - for stdin.

    \b
    Examples:
      whydied log job.log
      gh run view --log-failed | whydied log -
    """
    errors: list[InputError] = []

    def note(error: InputError) -> None:
        errors.append(error)
        complain(error)

    report, logs = report_on(read_logs(files, note))
    save_json(json_path, report)
    if logs and not is_stdout(json_path):
        terminal.write(log_lines(report, logs, full=full), sys.stdout)
    if errors:
        sys.exit(2)
