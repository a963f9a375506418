"""whydied show"""

import sys
from pathlib import Path

import click

from whydied.cli.help import Command, statuses
from whydied.cli.options import json_option
from whydied.cli.output import STDOUT, is_stdout, save, save_json
from whydied.model.death import Report
from whydied.model.run import Evidence
from whydied.report import terminal
from whydied.report.markdown import to_markdown
from whydied.store.masking import mask_test_ids
from whydied.store.reports import open_report
from whydied.store.store import Store


@click.command(cls=Command, statuses=statuses("The run was shown, whether or not anything died in it."))
@click.argument("run", required=False)
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "markdown", "html"]),
    default="text",
    metavar="FORMAT",
    help="One of text, json, markdown for an issue, or html for a page.",
)
@click.option("--full", is_flag=True, help="Show every frame of every thread, and all the last words.")
@json_option
def command(run: str | None, style: str, full: bool, json_path: Path | None) -> None:
    """Explain a stored run again.

    RUN is its number, its folder or a bundle, by default the latest.

    \b
    Examples:
      whydied show
      whydied show 7 --full
      whydied show death.zip --format html > death.html
    """
    report, evidence = open_report(run, Store())
    save_json(json_path, report)
    if is_stdout(json_path):
        return
    if style == "json":
        save_json(STDOUT, report)
    elif style == "text":
        terminal.write(terminal.stored_lines(report, full=full), sys.stdout)
    else:
        save(STDOUT, _to_share(style, report, evidence).encode(errors="backslashreplace"))


def _to_share(style: str, report: Report, evidence: Evidence) -> str:
    if style == "markdown":
        return to_markdown(report)
    from whydied.report.html import to_html

    mask_test_ids(evidence)
    return to_html(report, evidence)
