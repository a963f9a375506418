"""Deaths as GitHub Actions workflow commands, which it shows at the test's line."""

import os
from collections.abc import Iterator

from whydied.diagnose.frames import test_frame
from whydied.model.conclusion import Conclusion
from whydied.model.death import Death, Report
from whydied.model.wording import count
from whydied.report.conclusion import conclusion_lines
from whydied.report.death import brief_lines, death_lines, equal_deaths, headline
from whydied.report.text import printable

_MOST = 10
"""It shows no more for one step."""
_LONGEST_MESSAGE = 4000
_LAST_LINE = 100
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = {**_IN_MESSAGE, ord(":"): "%3A", ord(","): "%2C"}


def annotations(report: Report, workspace: str) -> Iterator[str]:
    directory = report.run.directory if report.run else workspace
    yield from (conclusion_annotation(each, directory, workspace) for each in report.conclusions[:_MOST])
    for group in equal_deaths(report.deaths)[: max(0, _MOST - len(report.conclusions))]:
        yield _error(_place(group[0], directory, workspace), headline(group[0]), _message(group, directory))


def conclusion_annotation(conclusion: Conclusion, directory: str, workspace: str) -> str:
    place = _first_inside([(line.source, line.line) for line in conclusion.lines], directory, workspace)
    message = "\n".join(map(str, conclusion_lines(conclusion, directory)))[:_LONGEST_MESSAGE]
    return _error(place, conclusion.summary, message)


def _error(place: dict[str, str], title: str, message: str) -> str:
    properties = {**place, "title": title[:250]}
    named = ",".join(f"{name}={printable(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    return f"::error {named}::{message.translate(_IN_MESSAGE)}"


def _message(group: list[Death], directory: str) -> str:
    """The first death, then the test and the words of as many others as fit."""
    room = _LONGEST_MESSAGE - _LAST_LINE
    message = "\n".join(map(str, death_lines(group, directory)))[:room]
    for shown, other in enumerate(group[1:], start=1):
        longer = "\n".join([message, *map(str, brief_lines(other, other.said))])
        if len(longer) > room:
            return f"{message}\nFor {count(len(group) - shown, 'more death')} of this kind, see the job's summary."
        message = longer
    return message


def _place(death: Death, directory: str, workspace: str) -> dict[str, str]:
    """The test's own frame, in whichever thread. Failing that, the project's innermost, or just the test's file."""
    stacks = [death.stack, *(thread.stack for thread in death.threads)]
    frames = [*filter(None, map(test_frame, stacks)), *(f for f in death.stack if f.kind == "python" and not f.package)]
    places = [(frame.path, frame.line) for frame in frames if not frame.path.startswith("<")]
    places += [(death.test.partition("::")[0], None)] if death.test and "::" in death.test else []
    return _first_inside(places, directory, workspace)


def _first_inside(places: list[tuple[str, int | None]], directory: str, workspace: str) -> dict[str, str]:
    for path, line in places:
        file = os.path.relpath(os.path.join(directory, path), workspace)
        if not file.startswith(".."):
            return {"file": file.replace(os.sep, "/"), **({"line": str(line)} if line else {})}
    return {}
