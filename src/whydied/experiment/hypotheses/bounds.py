"""Do a package's own bounds checks raise an exception in place of the death?"""

from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.diagnose.frames import is_installed
from whydied.experiment.fixes.switches import switches
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import OutOfBounds
from whydied.model.facts import Change, Fact, Reproducer
from whydied.model.signals import CRASHES
from whydied.model.stack import Frame


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best = inquiry.known.reproducer
    if best and inquiry.death.signal in CRASHES:
        for package, change in switches(inquiry, "bounds"):
            run, name = partial(_check, inquiry, best, package, change), change.culprits[0].name
            yield Step("bounds", run, 1, inquiry.seconds_to_compare(best), f"Running it with {name} set.", name)


def _check(inquiry: Inquiry, best: Reproducer, package: Frame, change: Change) -> Iterator[Fact]:
    yield (result := inquiry.compare(change, best))
    if result.verdict == "cured" and result.flaw and (result.flaw.detail or "").startswith("IndexError"):
        death, found = best.death, inquiry.known.explanation
        lines = found.lines if found else attribution.with_roles(("used", attribution.dying_lines(death)))
        # The package only compiles the function. Unless another package's Python called that, it is the project's.
        others = [
            each for each in attribution.called(death.stack) if each.distribution not in (None, package.distribution)
        ]
        is_projects = not any(each.kind == "python" and is_installed(each) for each in others)
        yield OutOfBounds(
            kind="overflow",
            proof=result,
            owner=None if is_projects else others[-1],
            where="project" if is_projects else None,
            test=result.flaw.subject,
            lines=lines,
        )
