"""What `investigate` may do. To add a hypothesis, write its module and list its `steps` here."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from whydied.experiment import good_run
from whydied.experiment.fixes import changed_packages, interpreters, isolation, releases, settings, switches, whole_run
from whydied.experiment.hypotheses import (
    binaries,
    bounds,
    builds,
    clashes,
    compiled,
    deadlock,
    evident,
    fork,
    free_threading,
    holders,
    inputs,
    lifetime,
    lines,
    memory,
    miscounts,
    mistakes,
    race,
    rebuild,
    references,
    shutdown,
    values,
)
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.plan import Planner, Source
from whydied.experiment.provokers import OF_TIMING
from whydied.experiment.reproduce import amplify, first_death, nearby, order, provoke
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import death_in

_TRIES = 12
_TO_A_REPRODUCER: tuple[Source, ...] = (
    evident.steps,
    shutdown.steps,
    nearby.steps,
    provoke.steps,
    order.steps,
    memory.steps,
)
_EXPLANATIONS: tuple[Source, ...] = (
    mistakes.steps,
    references.steps,
    miscounts.steps,
    holders.steps,
    free_threading.steps,
    lifetime.steps,
    race.steps,
    fork.steps,
    deadlock.steps,
    binaries.steps,
    builds.steps,
    clashes.steps,
    bounds.steps,
    compiled.steps,
    inputs.steps,
    lines.steps,
    values.steps,
    rebuild.steps,
)
_FIXES: tuple[Source, ...] = (
    good_run.steps,
    releases.steps,
    changed_packages.steps,
    interpreters.steps,
    switches.steps,
    settings.steps,
    isolation.steps,
    whole_run.steps,
)


def investigate(inquiry: Inquiry) -> None:
    """Leaves what it learns in `inquiry.known`."""
    if find_a_death(inquiry):
        Planner(inquiry, (*_TO_A_REPRODUCER, *_EXPLANATIONS, *_FIXES)).run()


def find_a_reproducer(inquiry: Inquiry, is_small_enough: Callable[[], bool] = bool) -> None:
    """As small and as sure as it gets. One that an earlier investigation narrowed is kept, if it still dies."""
    if (earlier := inquiry.earlier) and (earlier.workload.tests is not None or earlier.workload.is_script):
        with inquiry.lab.until_stopped(), suppress(Invalid):
            spec = inquiry.spec(earlier.workload, earlier.death)
            if death_in(inquiry.lab.look(spec, _TRIES, lambda trial: death_in(trial, earlier.death)), earlier.death):
                inquiry.known.facts.append(inquiry.reproducer(earlier.workload, earlier.death))
                return

    def searches(inquiry: Inquiry) -> Iterable[Step]:
        return () if is_small_enough() else order.steps(inquiry)

    Planner(inquiry, [searches if each is order.steps else each for each in _TO_A_REPRODUCER]).run()


def find_a_death(inquiry: Inquiry) -> bool:
    """Runs the command until it dies, and provokes it if it does not."""
    if not first_death.catch(inquiry, OF_TIMING) and not inquiry.lab.stopped:
        inquiry.lab.say("It is too rare to study, so: what makes it more common?")
        provoked, target = amplify.find_amplifier(inquiry)
        inquiry.known.facts.append(provoked)
        inquiry.study(target)
    return inquiry.target.death is not None
