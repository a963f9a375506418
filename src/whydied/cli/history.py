"""whydied history"""

import sys
from pathlib import Path

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option
from whydied.cli.output import complain, is_stdout, save_json
from whydied.history.groups import study
from whydied.model import InputError
from whydied.report import terminal
from whydied.report.history import history_lines
from whydied.store.masking import masked
from whydied.store.records import read_records
from whydied.store.store import NoSuchRunError, Store


@click.command(cls=Command, statuses=statuses("Every run and file was read."))
@click.argument("sources", metavar="[RUN|FILE]...", nargs=-1)
@click.option("--stored", is_flag=True, help="Add every stored run to those that are named.")
@json_option
def command(sources: tuple[str, ...], stored: bool, json_path: Path | None) -> None:
    """Group the deaths of many runs and logs, and rank leads.

    By default it reads every stored run.

    \b
    Examples:
      whydied history
      whydied history --stored ci-logs/
    """
    store, errors = Store(), []

    def note(error: InputError) -> None:
        if isinstance(error, NoSuchRunError) and not sources:
            return  # another run has just pruned it
        errors.append(error)
        complain(error)

    names = [*sources, *(folder.name for folder in store.runs() if stored or not sources)]
    history = masked(study(read_records(list(dict.fromkeys(names)), store, note)))
    save_json(json_path, history)
    if not is_stdout(json_path):
        terminal.write(history_lines(history), sys.stdout)
    sys.exit(2 if errors else 0)
