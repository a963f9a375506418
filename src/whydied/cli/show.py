"""whydied show"""

import sys
from pathlib import Path

import click
from msgspec.structs import replace

from whydied.cli.options import is_stdout, json_option, save_json
from whydied.diagnose.run import diagnose
from whydied.report import terminal
from whydied.store.notebook import findings_about
from whydied.store.run import load_run
from whydied.store.store import Store


@click.command()
@click.argument("run", required=False)
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--full", is_flag=True, help="Show every frame of every thread, and all the last words.")
@json_option
def command(run: str | None, style: str, full: bool, json_path: Path | None) -> None:
    """Explain a stored run again: RUN is its number or its folder, by default the latest.

    \b
    Examples:
      whydied show
      whydied show 7 --full
    """
    store = Store()
    evidence = load_run(store.find(run))
    report = replace(diagnose(evidence), findings=tuple(findings_about(store, evidence.started.time)))
    save_json(json_path, report)
    if is_stdout(json_path):
        return
    if style == "json":
        save_json(Path("-"), report)
    else:
        terminal.write(terminal.stored_lines(report, full=full), sys.stdout)
