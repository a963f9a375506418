"""Deaths as GitHub Actions workflow commands, which it shows at the test's line."""

import os
from collections.abc import Iterator

from whydied.diagnose.frames import test_frame
from whydied.model.death import Death, Report
from whydied.report.death import death_lines, equal_deaths, headline
from whydied.report.text import printable

_MOST = 10
"""It shows no more for one step."""
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = {**_IN_MESSAGE, ord(":"): "%3A", ord(","): "%2C"}


def annotations(report: Report, workspace: str) -> Iterator[str]:
    directory = report.run.directory if report.run else workspace
    for group in equal_deaths(report.deaths)[:_MOST]:
        properties = {**_place(group[0], directory, workspace), "title": headline(group[0])[:250]}
        named = ",".join(f"{name}={printable(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
        message = "\n".join(str(line) for line in death_lines(group, directory))
        yield f"::error {named}::{message[:4000].translate(_IN_MESSAGE)}"


def _place(death: Death, directory: str, workspace: str) -> dict[str, str]:
    """The test's own frame, in whichever thread. Failing that, the project's innermost, or just the test's file."""
    stacks = [death.stack, *(thread.stack for thread in death.threads)]
    frames = [*filter(None, map(test_frame, stacks)), *(f for f in death.stack if f.kind == "python" and not f.package)]
    places = [(frame.path, frame.line) for frame in frames if not frame.path.startswith("<")]
    places += [(death.test.partition("::")[0], None)] if death.test and "::" in death.test else []
    for path, line in places:
        file = os.path.relpath(os.path.join(directory, path), workspace)
        if not file.startswith(".."):
            return {"file": file.replace(os.sep, "/"), **({"line": str(line)} if line else {})}
    return {}
