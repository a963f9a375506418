"""A report for a person at a terminal, or reading a CI log."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TextIO

from whydied.model.death import Death, Report, RunFacts
from whydied.model.shell import join, on_one_line
from whydied.model.wording import amount, count, duration
from whydied.report.conclusion import conclusion_lines
from whydied.report.death import (
    LABEL_WIDTH,
    StyledLine,
    death_lines,
    equal_deaths,
    headline,
    labelled,
    step_lines,
    times,
    tolerated_line,
    where_to_read,
)
from whydied.report.findings import LABELS, finding_lines
from whydied.report.leaks import BARS, leak_lines
from whydied.report.text import printable

BLANK = StyledLine("", "")
_MOST_GROUPS, _MOST_TRENDS = 5, 3
_PLAIN = str.maketrans({**dict(zip(BARS, "_.:-=+*#", strict=True)), "→": "->"})
_WORKFLOW_COMMAND = re.compile(r"(?<!\S)::(?=[a-z-]+[ :])|(?<=##)\[")
"""GitHub Actions would obey these in users' text."""
_STYLES = {
    "BUG": "bold red",
    "Fix": "bold green",
    "Workaround": "bold yellow",
    "Lead": "bold yellow",
    "DIED": "bold red",
    "LEAK": "bold yellow",
    "Next": "bold green",
}
_STYLES |= dict.fromkeys(LABELS.values(), "bold cyan")
_MOST_NOTES = 5


def report_lines(report: Report, *, full: bool = False) -> Iterator[StyledLine]:
    """What went wrong. Nothing, if nothing did."""
    directory = report.run.directory if report.run else ""
    groups = equal_deaths(report.deaths)
    for group in groups if full else groups[:_MOST_GROUPS]:
        yield from death_lines(group, directory, full=full)
        yield BLANK
    for group in () if full else groups[_MOST_GROUPS:]:
        yield StyledLine("DIED", headline(group[0]), f"{times(group)}  [{group[0].cause}]")
    if not full and groups[_MOST_GROUPS:]:
        yield StyledLine("", "", where_to_read(report.deaths))
    for trend in report.trends if full else report.trends[:_MOST_TRENDS]:
        yield from leak_lines(trend, report, full=full)
        yield BLANK
    if not full and (rest := report.trends[_MOST_TRENDS:]):
        yield StyledLine("LEAK", f"Also {', '.join(amount(each.resource, each.total, each.subject) for each in rest)}")


def stored_lines(report: Report, *, full: bool) -> Iterator[StyledLine]:
    """The same for `show`, which also says what the run was and what it tolerated."""
    for conclusion in report.conclusions:
        yield from conclusion_lines(conclusion, report.run.directory if report.run else "")
        yield BLANK
    if report.run:
        yield from _run_lines(report.run, report.deaths)
        yield BLANK
    yield from report_lines(report, full=full)
    yield from _tolerated_lines(report, full)
    if not report.deaths:
        yield StyledLine("", "No death was recorded.")
    for finding in report.findings:
        yield from finding_lines(finding)
        yield BLANK
    yield from closing_lines(report, report.notices)


def _tolerated_lines(report: Report, full: bool) -> Iterator[StyledLine]:
    for group in equal_deaths(report.tolerated):
        if full:
            yield from death_lines(group, report.run.directory if report.run else "", full=True, is_tolerated=True)
            yield BLANK
        else:
            first = min((low for low, _ in group[0].lines.values()), default=None)
            yield tolerated_line(group, f"  {group[0].source}, line {first}" if first else "")


def closing_lines(report: Report, notices: Iterable[str]) -> Iterator[StyledLine]:
    yield from labelled("Note", [*report.remarks, *notices])
    firsts = [group[0] for group in equal_deaths(report.deaths)]
    yield from step_lines(step for death in firsts[:_MOST_GROUPS] for step in death.next)


def outcomes(run: RunFacts, deaths: Iterable[Death]) -> list[str]:
    """How many tests ended in each way, with those that never did."""
    victims = {death.test for death in deaths}
    unended = Counter("died" if test in victims else "unfinished" for test in dict.fromkeys(run.in_flight))
    return [f"{number:,} {outcome}" for outcome, number in (unended + Counter(run.tests)).items()]


def _run_lines(run: RunFacts, deaths: Iterable[Death]) -> Iterator[StyledLine]:
    yield StyledLine("RUN", f"{run.name}: {on_one_line(join(run.command))}")
    facts = [f"{datetime.fromtimestamp(run.start):%Y-%m-%d %H:%M}"]
    if run.seconds is not None:
        facts.append(f"exit {run.status} after {duration(run.seconds)}")
    facts += outcomes(run, deaths)
    yield StyledLine("", "", ", ".join(facts))
    machine = run.machine
    setting: list[object] = [run.python and f"Python {run.python}", f"{machine.system} {machine.architecture}"]
    setting += [machine.cores and count(machine.cores, "core"), machine.image, not run.traced and "untraced"]
    yield StyledLine("", "", ", ".join(str(part) for part in setting if part))
    if run.status is None:
        yield StyledLine(
            "Note",
            "This run is still going." if run.live else "This run was cut short: its end was not recorded.",
        )
        yield from labelled("", [f"In flight: {test}" for test in run.in_flight])


def write(lines: Iterable[StyledLine], stream: TextIO) -> None:
    from rich.console import Console
    from rich.text import Text

    encoding = stream.encoding or "utf-8"

    def safe(text: str) -> str:
        text = text if encoding.lower().startswith("utf") else text.translate(_PLAIN)
        text = _WORKFLOW_COMMAND.sub(r"\\\g<0>", text) if "GITHUB_ACTIONS" in os.environ else text
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)

    console = Console(
        file=stream, soft_wrap=True, highlight=False, color_system=None if os.environ.get("NO_COLOR") else "auto"
    )
    rendered = [
        Text.assemble(
            (line.label.ljust(LABEL_WIDTH if line.text or line.aside else 0), _STYLES.get(line.label, "bold")),
            (safe(line.text), "bold" if line.label in ("DIED", "BUG") else ""),
            (safe(line.aside), "dim"),
        )
        for line in lines
    ]
    console.print(Text("\n").join(rendered))


def log_lines(report: Report, logs: int, *, full: bool) -> Iterator[StyledLine]:
    yield from report_lines(report, full=full)
    yield from _tolerated_lines(report, full)
    if not report.deaths:
        yield StyledLine("", f"No death was found in {count(logs, 'log')}.")
    yield from closing_lines(report, report.notices if full else report.notices[:_MOST_NOTES])
