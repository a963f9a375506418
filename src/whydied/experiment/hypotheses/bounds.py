"""Does Numba's code raise an IndexError in place of the death, when its indexes are checked?"""

import re
from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.diagnose.frames import is_installed
from whydied.diagnose.identity import may_be_damage
from whydied.experiment.candidates import candidates
from whydied.experiment.commands import with_variables
from whydied.experiment.hypotheses.compiled import UNCOMPILED, uncompiled
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import OutOfBounds
from whydied.model.facts import Change, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.signals import CRASHES

_CHECKED = {"NUMBA_BOUNDSCHECK": "1"}
_IF_INSIDE = 40
"""It then goes before the memory checker, under which compiling is very slow."""
_OUT_OF_BOUNDS = re.compile(r"IndexError\b.*out of (bounds|range)")


def steps(inquiry: Inquiry) -> Iterator[Step]:
    """Numba's own checks miss a function that comes from its cache, or a parallel one. Python's miss nothing."""
    known, death, best = inquiry.known, inquiry.death, inquiry.known.reproducer
    if best is None or death.signal not in CRASHES or death.cause == "stack-overflow" or known.all(OutOfBounds):
        return
    is_loaded = any(each.distribution == "numba" for each in inquiry.target.libraries)
    is_inside = attribution.is_in_generated_code(death.stack)
    is_suspect = is_loaded and (is_inside or may_be_damage(death))
    if not is_suspect and all(each.distribution != "numba" for each in candidates(inquiry.target, known)):
        return
    ways = [(1.0, _CHECKED, partial(with_variables, variables=_CHECKED))]
    ways += [(0.5, UNCOMPILED, partial(uncompiled, inquiry))] if is_suspect else []
    for worth, variables, apply in ways:
        worth *= _IF_INSIDE if is_inside else 1
        ((name, value),) = variables.items()
        run = partial(_check, inquiry, best, Change("bounds", (Culprit(name, value),), apply))
        yield Step("bounds", run, worth, inquiry.seconds_to_compare(best), f"Running it with {name} set.", name)


def _check(inquiry: Inquiry, best: Reproducer, change: Change) -> Iterator[Fact]:
    """A survival with no IndexError would show nothing, so it is not followed up."""
    flaw = inquiry.compare(change, best, screen_only=True).flaw
    if not (flaw and _OUT_OF_BOUNDS.match(flaw.detail or "")):
        return
    yield (result := inquiry.compare(change, best))
    if result.verdict == "cured":
        death, found = best.death, inquiry.known.explanation
        lines = found.lines if found else attribution.with_roles(("used", attribution.dying_lines(death)))
        # Numba only compiles the function. Unless another package's Python called that, it is the project's.
        others = [each for each in attribution.called(death.stack) if each.distribution not in (None, "numba")]
        is_projects = not any(each.kind == "python" and is_installed(each) for each in others)
        yield OutOfBounds(
            kind="overflow",
            proof=result,
            owner=None if is_projects else others[-1],
            where="project" if is_projects else None,
            test=flaw.subject,
            lines=lines,
        )
