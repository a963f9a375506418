"""whydied diff"""

import sys
from pathlib import Path

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option
from whydied.cli.output import is_stdout, save_json
from whydied.diagnose.changes import caveats, changes
from whydied.model.side import Changes
from whydied.report import terminal
from whydied.report.changes import change_lines
from whydied.store.masking import Masker
from whydied.store.sides import load_side
from whydied.store.store import Store


@click.command(cls=Command, statuses=statuses("Both sides were read, whether or not they differ."))
@click.argument("good")
@click.argument("bad")
@json_option
def command(good: str, bad: str, json_path: Path | None) -> None:
    """Show what changed from GOOD to BAD, most suspicious first.

    Each is a stored run, the output of pip list, pip freeze, conda list or conda env export, a
    requirements file or a lock file.

    \b
    Examples:
      whydied diff 6 7
      whydied diff passed.txt failed.txt
      whydied diff <(git show main:uv.lock) uv.lock
    """
    store = Store()
    sides = load_side(good, store), load_side(bad, store)
    masker = Masker.of()
    for side in sides:  # --record-env keeps a value even if it is a secret
        masker.secrets.learn(side.environment.values if side.environment else {})
    result = masker.value(Changes(changes=tuple(changes(*sides)), notes=tuple(caveats(*sides))))
    save_json(json_path, result)
    if not is_stdout(json_path):
        terminal.write(change_lines(result, *sides), sys.stdout)
