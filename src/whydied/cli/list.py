"""whydied list"""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option
from whydied.cli.output import is_stdout, save_json
from whydied.diagnose.run import diagnose
from whydied.model import FORMAT, InputError
from whydied.model.shell import join, on_one_line
from whydied.report.text import printable
from whydied.store.masking import masked
from whydied.store.run import load_run
from whydied.store.store import Store


@click.command(cls=Command, statuses=statuses("The runs were listed."))
@json_option
def command(json_path: Path | None) -> None:
    """List the stored runs, oldest first.

    \b
    Example:
      whydied list --json -
    """
    store = Store()
    summaries = {folder: _summary(folder) for folder in store.runs()}
    runs = [run for folder, run in summaries.items() if not run["problem"] or folder.exists()]  # else just pruned
    save_json(json_path, {"format": FORMAT, "runs": runs})
    if is_stdout(json_path):
        return
    if not runs:
        click.echo(printable(f'No runs are stored in {store.root}. Record one with "whydied run -- COMMAND".'))
        return
    click.echo(f"{'Run':>4}  {'Started':<16}  {'Exit':<9}  {'Tests':>6}  {'Deaths':>6}  Command")
    for run in runs:
        click.echo(printable(f"{run['name']:>4}  {run['problem'] or _row(run)}"))


def _summary(folder: Path) -> dict[str, Any]:
    try:
        evidence = load_run(folder)
        report = diagnose(evidence)
    except InputError as error:
        unknown = dict.fromkeys(["start", "status", "live", "command", "tests", "deaths", "causes"])
        return {"name": folder.name, **unknown, "problem": str(error)}
    assert report.run is not None
    return {
        "name": folder.name,
        "start": report.run.start,
        "status": report.run.status,
        "live": report.run.live,
        "command": masked(report.run.command, evidence),
        "tests": sum(report.run.tests.values()),
        "deaths": len(report.deaths),
        "causes": sorted({death.cause for death in report.deaths}),
        "problem": None,
    }


def _row(run: dict[str, Any]) -> str:
    status = run["status"] if run["status"] is not None else "running" if run["live"] else "cut short"
    causes = f"  [{', '.join(run['causes'])}]" if run["causes"] else ""
    started = f"{datetime.fromtimestamp(run['start']):%Y-%m-%d %H:%M}"
    return f"{started}  {status:<9}  {run['tests']:>6}  {run['deaths']:>6}  {on_one_line(join(run['command']))}{causes}"
