"""What has changed since the run that died, and so may be why it dies no more."""

import os
from collections.abc import Iterator
from contextlib import suppress

from whydied.diagnose.changes import changes, side_of
from whydied.experiment.target import Target
from whydied.model.death import Report, RunFacts
from whydied.model.facts import Since
from whydied.model.run import Environment
from whydied.model.side import Side
from whydied.supervise.host.machine import describe_machine


def since(target: Target) -> Since | None:
    report = target.report
    if report is None or report.run is None:
        return None
    # The tests may have added folders to the path, so a package that only one side lists proves nothing.
    found = tuple(
        change
        for change in changes(side_of(report), side_here(target))
        if change.kind in ("package", "interpreter") and change.good and change.bad
    )
    files = () if target.foreign else tuple(_edited(target, report.run.start + (report.run.seconds or 0)))
    return Since(changes=found, files=files) if found or files else None


def side_here(target: Target, environment: Environment = Environment()) -> Side:  # noqa: B008
    """This machine and the target's Python, as a run would record them now."""
    run = RunFacts(
        name=None,
        command=(),
        directory=target.directory,
        start=0,
        seconds=None,
        status=None,
        traced=False,
        tests={},
        in_flight=(),
        python=target.checkout.python,
        executable=target.python,
        packages=target.checkout.packages,
        machine=describe_machine(),
        environment=environment,
    )
    return side_of(Report(run=run))


def _edited(target: Target, after: float) -> Iterator[str]:
    directory, checkout = target.directory, target.checkout
    built = (os.path.relpath(path, directory) for path in checkout.builds if not path.endswith("RECORD"))
    for name in sorted({*(checkout.files or ()), *built}):
        with suppress(OSError):
            if os.path.getmtime(os.path.join(directory, name)) > after:
                yield name
