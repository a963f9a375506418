"""What has changed since the run that died, and so may be why it dies no more."""

import os
from collections.abc import Iterator
from contextlib import suppress

from whydied.diagnose.changes import changes, side_of
from whydied.experiment.checkout import builds, interpreter, sources
from whydied.experiment.target import Target
from whydied.model.facts import Since
from whydied.model.side import Side
from whydied.supervise.host.packages import list_packages


def since(target: Target) -> Since | None:
    report = target.report
    if report is None or report.run is None:
        return None
    version, path = interpreter(target.python)
    packages = {package.name: package.version for package in list_packages(path, with_roots=False)}
    now = Side(name="", packages=packages, facts={"interpreter": {"python": version}}) if version else Side(name="")
    # The tests may have added folders to the path, so a package that only one side lists proves nothing.
    found = tuple(change for change in changes(side_of(report), now) if change.good and change.bad)
    files = () if target.foreign else tuple(_edited(target, report.run.start + (report.run.seconds or 0)))
    return Since(changes=found, files=files) if found or files else None


def _edited(target: Target, after: float) -> Iterator[str]:
    directory = target.directory
    built = (os.path.relpath(path, directory) for path in builds(directory, None) if not path.endswith("RECORD"))
    for name in sorted({*sources(directory), *built}):
        with suppress(OSError):
            if os.path.getmtime(os.path.join(directory, name)) > after:
                yield name
