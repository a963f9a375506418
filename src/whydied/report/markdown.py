"""A run as a bug report for the upstream tracker. Users' text appears only inside code spans and fences."""

import re
from collections.abc import Iterable, Iterator, Sequence

from whydied.model.conclusion import Conclusion
from whydied.model.death import Death, Report, RunFacts
from whydied.model.finding import Finding
from whydied.model.shell import join, on_one_line, runnable
from whydied.model.wording import count
from whydied.report.conclusion import conclusion_lines
from whydied.report.death import LABEL_WIDTH, brief_lines, death_lines, equal_deaths, headline, labelled, table
from whydied.report.findings import describe_tally, finding_lines, script_lines, with_script
from whydied.report.leaks import leak_lines
from whydied.report.stack import Row, folded_rows, own_rows
from whydied.report.text import printable
from whydied.version import __version__

MOST_CHARACTERS = 65_000
"""GitHub takes 65,536 in an issue or a comment."""
_LONGEST_LINE = 400
_MOST_LINES = (400, 100, 30, 10)
_MOST_GROUPS = 5
_LARGEST_SCRIPT = 30_000


def to_markdown(report: Report) -> str:
    """Blocks get shorter until it fits. If that is not enough, whole sections go, from the end."""
    for most in _MOST_LINES:
        sections = list(_sections(report, most))
        if _length(sections) <= MOST_CHARACTERS:
            break
    while _length(sections) > MOST_CHARACTERS:
        del sections[-2]
    return "\n\n".join(sections) + "\n"


def conclusion_markdown(conclusion: Conclusion, directory: str) -> str:
    return f"### {_code(conclusion.summary)}\n\n{_fence(conclusion_lines(conclusion, directory), 40)}"


def _length(sections: list[str]) -> int:
    return sum(len(section.encode(errors="replace")) + 2 for section in sections)


def _sections(report: Report, most: int) -> Iterator[str]:
    run, groups = report.run, equal_deaths(report.deaths)
    directory = run.directory if run else ""
    if not groups:
        yield "### No death was recorded"
    if run and run.status is None:
        yield "This run is still going." if run.live else "This run was cut short: its end was not recorded."
        if run.in_flight:
            yield _fence((f"In flight: {test}" for test in run.in_flight), most)
    story = [conclusion_markdown(each, directory) for each in report.conclusions[:_MOST_GROUPS]]
    lead = len(story) or 1  # with no conclusion, the death's explanation stands for one
    story += _death(groups[0], directory, most) if groups else ()
    if shrunk := with_script(report.findings):
        story.insert(lead, _script(shrunk, most))
    yield from story
    if run:
        yield from _reproducer(run, report.findings, most) if groups else ()
        yield from _versions(run, report.deaths, most)
    for trend in report.trends[:3]:
        yield f"#### Leak\n\n{_fence(leak_lines(trend, report, full=False), most)}"
    for group in groups[1:_MOST_GROUPS]:
        yield from _death(group, directory, most)
    if rest := groups[_MOST_GROUPS:]:
        title = count(len(rest), "other kind of death", "other kinds of death")
        yield _in_brief(title, [death for group in rest for death in group], most)
    if report.remarks:
        yield _fence(report.remarks, most)
    yield f"<sub>Recorded by whydied {__version__}.</sub>"


def _death(group: list[Death], directory: str, most: int) -> Iterator[str]:
    death = group[0]
    yield f"### {_code(headline(death))}\n\n{_fence(death_lines(group, directory), max(most, 30))}"
    rows = own_rows(death.stack, directory)
    if rows and rows != folded_rows(death.stack, directory):
        yield _details("The stack in full, without the test runner", _table(rows), most)
    if words := death.last_words.splitlines():
        yield _details("Its last words", words[-most:], most)
    if others := group[1:]:
        yield _in_brief(f"{count(len(others), 'more death')} of this kind", others, most)


def _in_brief(title: str, deaths: list[Death], most: int) -> str:
    """The deaths share the room, so that one long last word does not push the others out."""
    share = max(1, most // len(deaths) - 1)
    lines = (line for death in deaths for line in brief_lines(death, _last_lines(death, share), "DIED"))
    return _details(title, lines, max(most, 30))


def _last_lines(death: Death, most: int) -> Sequence[str]:
    """When not all fit, those that matter are worth more than the end of a backtrace."""
    lines = death.last_words.splitlines()
    return lines if len(lines) <= most else (death.said or lines)[-most:]


def _table(rows: list[Row]) -> Iterator[str]:
    return (str(line)[LABEL_WIDTH:] for line in labelled("", table(rows)))


def _script(finding: Finding, most: int) -> str:
    """Whole or not at all, since part of a script does not run."""
    script = _fenced("\n".join(map(printable, script_lines(finding))), "python")
    if _length([script]) > _LARGEST_SCRIPT:
        script = "The script is too long to show here. Attach its file."
    return f"#### To reproduce\n\n{script}\n\n{_measured_command(finding, most)}"


def _measured_command(finding: Finding, most: int) -> str:
    sureness = "" if finding.rate.is_vague else f", at {100 * finding.confidence:.4g}% confidence"
    rate = f"{describe_tally(finding)}{sureness}."
    return f"{_fence([on_one_line(finding.command or '')], most, whole=True)}\n\n{rate}"


def _reproducer(run: RunFacts, findings: tuple[Finding, ...], most: int) -> Iterator[str]:
    measured = [each for each in findings if each.question in ("tests", "rate") and each.command and each.deaths]
    title = "#### The original command" if with_script(findings) else "#### To reproduce"
    if best := min(measured, key=lambda each: each.question != "tests", default=None):
        yield f"{title}\n\n{_measured_command(best, most)}"
    else:
        command = _fence([on_one_line(runnable(join(run.command)))], most, whole=True)
        yield f"{title}\n\n{command}\n\nIt died in this one run. Its rate has not been measured."
    if findings:
        lines = (line for each in findings for line in finding_lines(each))
        yield f"#### Experiments\n\n{_fence(lines, max(most, 30))}"


def _versions(run: RunFacts, deaths: tuple[Death, ...], most: int) -> Iterator[str]:
    machine = run.machine
    facts = {
        **{frame.distribution: frame.version for death in deaths for frame in death.stack if frame.distribution},
        "Python": run.python,
        "Platform": f"{machine.system} {machine.release} {machine.architecture}",
        "Distribution": ", ".join(filter(None, [machine.distribution, machine.libc])),
        "CPU": ", ".join(filter(None, [machine.cpu, count(machine.cores, "core") if machine.cores else None])),
        "Image": machine.image,
        "GPU driver": machine.gpu_driver,
    }
    width = max(map(len, facts))
    yield f"#### Versions\n\n{_fence((f'{name:<{width}}  {value}' for name, value in facts.items() if value), 40)}"
    if run.packages:
        yield _details("All packages", (f"{name}=={version}" for name, version in run.packages.items()), most)
    if run.environment.values:
        yield _details("Settings", (f"{name}={value}" for name, value in run.environment.values.items()), most)


def _details(title: str, lines: Iterable[object], most: int) -> str:
    return f"<details><summary>{title}</summary>\n\n{_fence(lines, most)}\n\n</details>"


def _fence(lines: Iterable[object], most: int, *, whole: bool = False) -> str:
    shown = [_shortened(printable(str(line)), _LONGEST_LINE * (10 if whole else 1)) for line in lines]
    if len(shown) > most:
        shown[most:] = [f"... {count(len(shown) - most, 'more line')}"]
    return _fenced("\n".join(shown), "text")


def _fenced(text: str, language: str) -> str:
    ticks = "`" * max(3, _longest_ticks(text) + 1)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _code(text: str) -> str:
    text = _shortened(printable(text), _LONGEST_LINE)
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if len(ticks) > 1 else f"`{text}`"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
