"""whydied pack"""

from pathlib import Path

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option, spare_other_files
from whydied.cli.output import is_stdout, save_json
from whydied.model import FORMAT, InputError
from whydied.model.wording import size
from whydied.report.text import printable
from whydied.store.reports import pack
from whydied.store.run import load_run
from whydied.store.store import Store


@click.command(cls=Command, statuses=statuses("The bundle was written."))
@click.argument("run", required=False)
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The bundle to write.",
)
@click.option("--core", "with_cores", is_flag=True, help="Add the cores that --keep-core kept. They hold secrets.")
@json_option
def command(run: str | None, output: Path, with_cores: bool, json_path: Path | None) -> None:
    """Put a run, its trials and its findings in one file to share.

    \b
    Examples:
      whydied pack --output death.zip
      whydied show death.zip
    """
    spare_other_files(output, ".zip", b"PK")
    store = Store()
    folder = store.find(run)
    evidence = load_run(folder, journals=False)
    if evidence.foreign:
        raise InputError(f"{run} is a bundle already.")
    if with_cores and not any(folder.glob("core.*")):
        raise InputError(f'Run {evidence.name} has no core. Record one with "whydied run --keep-core".')
    pack(folder, store, output, with_cores=with_cores)
    written = output.stat().st_size
    save_json(json_path, {"format": FORMAT, "run": evidence.name, "bundle": str(output), "bytes": written})
    if not is_stdout(json_path):
        warning = "Its cores are not masked." if with_cores else "Known secrets are masked."
        click.echo(printable(f"Packed run {evidence.name} into {output} ({size(written)}). {warning}"))
