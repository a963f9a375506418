"""whydied debug"""

import os
import shutil

import click

from whydied.cli.help import Command
from whydied.diagnose.run import diagnose
from whydied.model import InputError
from whydied.store.run import load_run, run_and_death
from whydied.store.store import Store


@click.command(
    cls=Command,
    statuses={"gdb's": "Once gdb has started.", "2": "There is no such core, or no gdb."},
    context_settings={"allow_interspersed_args": False},
)
@click.argument("run", required=False)
@click.argument("arguments", nargs=-1, metavar="[GDB OPTION]...")
def command(run: str | None, arguments: tuple[str, ...]) -> None:
    """Open the core of a death in gdb.

    RUN is by default the latest, and 7:2 is the second death of run 7. --keep-core must have kept its core.

    \b
    Examples:
      whydied debug
      whydied debug 7 -batch -ex 'thread apply all bt'
    """
    name, number = run_and_death(run)
    evidence = load_run(Store().find(name))
    death = next(iter(diagnose(evidence).deaths[number - 1 : number]), None)
    if evidence.foreign:
        raise InputError(f"{name} is a bundle. Its core can be read only beside the very libraries that made it.")
    if death is None:
        raise InputError(f"Run {evidence.name} has no such death.")
    if not (death.core and death.executable and os.path.isfile(death.core)):
        again = f"whydied repro --keep-core {run or evidence.name}"
        raise InputError(f'Run {evidence.name} has no core of that death. "{again}" makes one.')
    if (gdb := shutil.which("gdb")) is None:
        raise InputError(f"gdb is not installed. The core is {death.core}, from {death.executable}.")
    os.execv(gdb, ["gdb", "-q", *arguments, death.executable, death.core])
