"""On a free-threaded Python: does the death go when the GIL is back? One death with it is enough to say no."""

from collections.abc import Iterator
from functools import partial

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import racing_lines, strikes_anyone
from whydied.experiment.commands import with_variables
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.settings import value_in
from whydied.model.explanations import Race
from whydied.model.facts import Change, Fact, Reproducer
from whydied.model.finding import Culprit


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best, death, target = inquiry.known.plain_reproducer, inquiry.death, inquiry.target
    if not (best and target.is_free_threaded) or death.cause in (*BYSTANDER_CAUSES, "killed"):
        return
    is_overruled = any(word.removeprefix("-X").startswith("gil=") for word in target.spec.command)
    if value_in(target.given, "PYTHON_GIL") != "1" and not is_overruled:
        says, worth = "Python is free-threaded, so: does it die with the GIL?", 8 if racing_lines(death) else 1
        yield Step("race", partial(_with_gil, inquiry, best), worth, inquiry.seconds_to_compare(best), says, "gil")


def _with_gil(inquiry: Inquiry, best: Reproducer) -> Iterator[Fact]:
    death, target = inquiry.death, inquiry.target
    setting = Culprit("PYTHON_GIL", "1", value_in(target.given, "PYTHON_GIL"))
    apply = partial(with_variables, variables={"PYTHON_GIL": "1"})
    yield (result := inquiry.compare(Change("switch", (setting,), apply, "turns the GIL back on"), best))
    # The GIL also changes who wins a race with the shutdown, or for a lock, and those have kinds of their own.
    lines = racing_lines(death)
    if result.verdict == "cured" and not result.flaw and (lines or (death.test and death.cause != "hang")):
        stack = death.stack if lines or not strikes_anyone(death) else ()
        yield Race(
            kind="race",
            proof=result,
            owner=target.owner(stack),
            where=attribution.whose(stack, target.directory),
            test=death.test if lines else None,
            lines=attribution.with_roles(("called", lines or attribution.own_lines(stack))),
            inside=attribution.inside(stack),
            reading=inquiry.reading("shared-call"),
        )
