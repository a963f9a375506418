"""whydied run"""

import sys
from pathlib import Path
from typing import Any

import click

from whydied.cli.options import hang_option, imitation_options, json_option, save_json, take_imitation
from whydied.diagnose.run import diagnose, exit_status
from whydied.model import InputError
from whydied.model.death import Report
from whydied.model.run import Evidence, Finished, Notice, RunSpec
from whydied.store.store import Store
from whydied.supervise.context import warn
from whydied.supervise.launch import LaunchError
from whydied.supervise.recording import record


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option("--trace/--no-trace", default=True, help="Without ptrace, the report has no native frames.")
@click.option("--keep-core", is_flag=True, help="Keep a core for gdb. It holds the process's secrets.")
@click.option("--keep-status", is_flag=True, help="Exit 0 if COMMAND did, even when a runner or worker died.")
@click.option("--record-env", metavar="NAME", multiple=True, help="Store this variable's value too.")
@hang_option
@imitation_options
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(json_path: Path | None, **options: Any) -> None:
    """Run COMMAND and explain every death in its process tree.

    \b
    Examples:
      whydied run -- pytest -n auto tests
      whydied run --json deaths.json -- ./runtests.sh
    """
    spec = RunSpec(imitation=take_imitation(options), **options)
    try:
        evidence = record(spec, Store())
    except LaunchError as error:
        warn(str(error))
        sys.exit(error.status)
    finished = evidence.last(Finished)
    assert finished is not None
    status = finished.status
    try:
        report = diagnose(evidence)
        status = exit_status(report, evidence)
        try:
            _tell(report, evidence, status)
        finally:
            save_json(json_path, report)
    except InputError as error:
        warn(str(error))
    except Exception as error:
        warn(f"could not report on the run: {error!r}")
    sys.exit(status)


def _tell(report: Report, evidence: Evidence, status: int) -> None:
    notices = [notice.text for notice in evidence.all(Notice) if not notice.printed]
    if not (report.deaths or report.leaks or (notices and status)):
        return
    from whydied.report import terminal

    if report.run and report.run.status == 0 and status == 1:
        notices.append(f"The command exited 0 in spite of this, so we exit {status}. --keep-status turns that off.")
    lines = [terminal.BLANK, *terminal.report_lines(report), *terminal.closing_lines(report, notices)]
    terminal.write(lines, sys.stderr)
