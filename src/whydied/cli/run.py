"""whydied run"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from whydied.cli.options import hang_option, imitation_options, json_option, save, save_json, take_imitation
from whydied.cli.survival import survival_options, take_survival
from whydied.model import InputError
from whydied.model.death import Report
from whydied.model.run import Conditions, Evidence, Finished, Notice, Replay, RunSpec
from whydied.read.text import read_text
from whydied.store.store import Store
from whydied.supervise.context import warn
from whydied.supervise.launch import LaunchError
from whydied.supervise.recording import record


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option("--trace/--no-trace", default=True, help="Without ptrace, the report has no native frames.")
@click.option("--keep-core", is_flag=True, help="Keep a core for gdb. It holds the process's secrets.")
@click.option("--keep-status", is_flag=True, help="Exit 0 if COMMAND did, even when a runner or worker died.")
@click.option("--record-env", metavar="NAME", multiple=True, help="Store this variable's value too.")
@click.option(
    "--tests",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run only the test ids in FILE, one a line, in that order and in one process.",
)
@hang_option
@imitation_options
@click.option(
    "--start-method",
    type=click.Choice(["fork", "forkserver", "spawn"]),
    help="Make this the default of multiprocessing.",
)
@click.option("--frequent-gc", is_flag=True, help="Collect garbage early, and after every test.")
@click.option("--contention", is_flag=True, help="Keep every core busy meanwhile.")
@survival_options
@click.option(
    "--junit",
    "junit_path",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="PATH",
    help="Write JUnit XML, even if the runner dies.",
)
@json_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def command(json_path: Path | None, junit_path: Path | None, **options: Any) -> None:
    """Run COMMAND and explain every death in its process tree.

    \b
    Examples:
      whydied run -- pytest -n auto tests
      whydied run --keep-going --recycle --junit junit.xml -- pytest
      whydied run --json deaths.json -- ./runtests.sh
    """
    spec = spec_from(options)
    try:
        evidence = record(spec, Store())
    except LaunchError as error:
        warn(str(error))
        sys.exit(error.status)
    finished = evidence.last(Finished)
    assert finished is not None
    status = finished.status
    try:
        from whydied.diagnose.run import diagnose, exit_status

        report = diagnose(evidence)
        status = exit_status(report, evidence)
    except Exception as error:
        warn(f"could not report on the run: {error!r}")
        sys.exit(status)
    with _reporting():
        _tell(report, evidence, status)
    with _reporting():
        save_json(json_path, report)
    if junit_path is not None:
        with _reporting():
            from whydied.report.junit import to_junit

            save(junit_path, to_junit(report, evidence))
    if os.environ.get("GITHUB_ACTIONS") == "true" and (report.deaths or report.leaks):
        with _reporting():
            from whydied.cli.ci import tell_github

            tell_github(report, evidence)
    sys.exit(status)


@contextmanager
def _reporting() -> Iterator[None]:
    """One output that fails costs neither the others nor the status."""
    try:
        yield
    except InputError as error:
        warn(str(error))
    except Exception as error:
        warn(f"could not report on the run: {error!r}")


def spec_from(options: dict[str, Any]) -> RunSpec:
    for output in ("json_path", "junit_path"):
        options.pop(output, None)
    replay = Replay()
    if file := options.pop("tests"):
        replay = Replay(tests=tuple(filter(None, map(str.strip, read_text(file).split("\n")))))
    conditions = Conditions(**{name: options.pop(name) for name in Conditions.__struct_fields__})
    imitation, survival = take_imitation(options), take_survival(options)
    return RunSpec(imitation=imitation, survival=survival, conditions=conditions, replay=replay, **options)


def _tell(report: Report, evidence: Evidence, status: int) -> None:
    notices = [notice.text for notice in evidence.all(Notice) if not notice.printed]
    if not (report.deaths or report.leaks or report.remarks or (notices and status)):
        return
    from whydied.report import terminal

    if report.run and report.run.status == 0 and status == 1:
        notices.append(f"The command exited 0 in spite of this, so we exit {status}. --keep-status turns that off.")
    lines = [terminal.BLANK, *terminal.report_lines(report), *terminal.closing_lines(report, notices)]
    terminal.write(lines, sys.stderr)
