"""What `whydied run` does, once its options are known."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NoReturn

from whydied.cli.output import is_stdout, save, save_json, stdout_reserved
from whydied.model import InputError
from whydied.model.death import Report
from whydied.model.run import Ending, Evidence, Finished, Notice
from whydied.model.spec import RunSpec
from whydied.probe.protocol import as_c_int
from whydied.store.masking import masked, masked_xml
from whydied.store.store import Store
from whydied.supervise.context import warn
from whydied.supervise.launch.launcher import LaunchError
from whydied.supervise.recording import record


def run(spec: RunSpec, json_path: Path | None, junit_path: Path | None) -> NoReturn:
    try:
        with stdout_reserved() if is_stdout(json_path) else nullcontext():
            evidence = record(spec, store := Store())
    except LaunchError as error:
        warn(str(error))
        sys.exit(error.status)
    finished = evidence.last(Finished)
    assert finished is not None
    status = finished.status
    try:
        from whydied.diagnose.run import diagnose, exit_status

        report = diagnose(evidence, leads=True)
        status = exit_status(report, evidence)
        if evidence.name and evidence.last(Ending) and not report.deaths:
            store.note_no_death(evidence.name)
        shown = masked(report, evidence) if _has_news(report) else report
    except Exception as error:
        warn(f"could not report on the run: {error!r}")
        sys.exit(as_c_int(status))
    with _reporting():
        _tell(shown, evidence, status)
    with _reporting():
        save_json(json_path, shown)
    if junit_path is not None:
        with _reporting():
            from whydied.report.junit import to_junit

            save(junit_path, masked_xml(to_junit(report, evidence), evidence))
    if os.environ.get("GITHUB_ACTIONS") == "true" and (report.deaths or report.leaks):
        with _reporting():
            from whydied.cli.ci import tell_github

            tell_github(shown)
    sys.exit(as_c_int(status))


@contextmanager
def _reporting() -> Iterator[None]:
    """One output that fails costs neither the others nor the status."""
    try:
        yield
    except InputError as error:
        warn(str(error))
    except Exception as error:
        warn(f"could not report on the run: {error!r}")


def _has_news(report: Report) -> bool:
    return bool(report.deaths or report.leaks or report.remarks)


def _tell(report: Report, evidence: Evidence, status: int) -> None:
    notices = [notice.text for notice in evidence.all(Notice) if not notice.printed]
    if not (_has_news(report) or (notices and status)):
        return
    from whydied.report import terminal

    if report.run and report.run.status == 0 and status == 1:
        notices.append(f"The command exited 0 in spite of this, so we exit {status}. --keep-status turns that off.")
    lines = [terminal.BLANK, *terminal.report_lines(report), *terminal.closing_lines(report, notices)]
    terminal.write(lines, sys.stderr)
