"""On a free-threaded Python: does the death go when the GIL is back? One death with it is enough to say no."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.identity import racing_lines
from whydied.experiment.commands import value_in, with_variables
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.compare import screens_needed
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import death_in
from whydied.model.death import Death
from whydied.model.explanations import Race
from whydied.model.facts import Change, Fact, Reproducer
from whydied.model.finding import Culprit
from whydied.model.spec import MemoryCheck


def steps(inquiry: Inquiry) -> Iterator[Step]:
    best, death, target = inquiry.known.plain_reproducer, inquiry.death, inquiry.target
    if not (best and target.is_free_threaded) or death.cause in (*BYSTANDER_CAUSES, "killed"):
        return
    is_overruled = any(word.removeprefix("-X").startswith("gil=") for word in target.spec.command)
    if value_in(target.given, "PYTHON_GIL") != "1" and not is_overruled:
        says = "Python is free-threaded, so: does it die with the GIL?"
        seconds = inquiry.seconds(inquiry.spec_of(best), screens_needed(inquiry.count(best)))  # enough to refute it
        yield Step("race", partial(_with_gil, inquiry, best), 8, seconds, says, "gil")


def _with_gil(inquiry: Inquiry, best: Reproducer) -> Iterator[Fact]:
    target = inquiry.target
    setting = Culprit("PYTHON_GIL", "1", value_in(target.given, "PYTHON_GIL"))
    apply = partial(with_variables, variables={"PYTHON_GIL": "1"})
    yield (result := inquiry.compare(Change("switch", (setting,), apply, "turns the GIL back on"), best))
    # The GIL also changes who wins a race with the shutdown, or for a lock, and those have kinds of their own.
    is_crash = inquiry.death.test and inquiry.death.cause != "hang"
    if result.verdict != "cured" or result.flaw or not (is_crash or racing_lines(inquiry.death)):
        return
    death = _in_the_act(inquiry, best)
    stack = death.stack if death else ()
    yield Race(
        kind="race",
        proof=result,
        owner=target.owner(stack),
        where=attribution.whose(stack, target.directory),
        test=death.test if death else None,
        lines=attribution.with_roles(("called", racing_lines(death) or attribution.own_lines(stack) if death else ())),
        inside=attribution.inside(stack),
        reading=next((each for each in death.readings if each.kind == "shared-call"), None) if death else None,
    )


def _in_the_act(inquiry: Inquiry, best: Reproducer) -> Death | None:
    """A death while the threads were in their calls. Many come later, of the damage, unless the checker stops them."""
    lab = inquiry.lab

    def racing(deaths: Iterable[Death | None]) -> Death | None:
        return next((each for each in deaths if each and racing_lines(each)), None)

    seen = racing([inquiry.death, *(death_in(trial, best.death) for trial in lab.trials_of(inquiry.spec_of(best)))])
    if seen is None and inquiry.target.spec.trace:
        checked = inquiry.spec(replace(best.workload, check=MemoryCheck()))
        with lab.until_stopped(), suppress(Invalid):
            seen = racing(lab.look(checked, inquiry.tries_to_die(best), lambda trial: racing(trial.deaths)).deaths)
    return seen
