"""Can the suite avoid the death, by where its tests run or by leaving one out? These only hide the bug."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from whydied.experiment.commands import with_arguments
from whydied.experiment.fixes.releases import is_worth_avoiding
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.settings import option
from whydied.experiment.workload import whole
from whydied.model.facts import Change, Compared, Order, Reproducer
from whydied.model.finding import Culprit
from whydied.model.limit import RECYCLABLE
from whydied.probe.plan import without_group

_FEW_TESTS = 200
"""So many can each have a process of their own."""
_LEAVING_OUT = {"process": "--deselect", "import": "--ignore"}
"""By the culprit's route. A file that is already on disk stays there, whichever test is left out."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    """They change which tests share a process, so only the whole command can show that they help."""
    known = inquiry.known
    if known.reproducer is None or known.remedy or inquiry.target.journal is None or not is_worth_avoiding(inquiry):
        return
    if known.hoard:
        return
    everything = inquiry.reproducer(whole(inquiry.target))
    if not everything.count.deaths:
        everything = dataclasses.replace(everything, count=inquiry.count(known.plain_reproducer or known.reproducer))
    for rank, change in enumerate((*_other_processes(inquiry), *_leaving_out(inquiry))):
        says, seconds = "Trying a workaround on the whole command.", inquiry.seconds_to_compare(everything)
        run = partial(_try, inquiry, change, everything)
        yield Step("isolation", run, 0.01 / (1 + rank), seconds, says, change.culprits)


def _try(inquiry: Inquiry, change: Change, everything: Reproducer) -> list[Compared]:
    return [inquiry.compare(change, everything)]


def _other_processes(inquiry: Inquiry) -> Iterator[Change]:
    """Every test still runs, but in another process."""
    target, death, order = inquiry.target, inquiry.death, inquiry.known.latest(Order)
    verdict, route = (order.verdict, order.route) if order else (None, "process")
    if (
        verdict == "alone"
        or death.phase == "shutdown"
        or inquiry.known.guilty_test in target.victim
        or route != "process"
    ):
        return

    def change(name: str, value: object) -> Change:
        culprit = Culprit(f"--{name.replace('_', '-')}", None if value is True else str(value))
        return Change("isolation", (culprit,), option(culprit, "survival", **{name: value}).apply)

    if death.limit and death.limit.resource in RECYCLABLE:
        yield change("recycle", True)
    if len(culprits := _pytest_culprits(inquiry)) == 1:
        yield change("serial", culprits[0])
    elif verdict == "found" and len(target.history) <= _FEW_TESTS:
        yield change("recycle_every", 1)
    elif order and verdict == "cumulative":
        yield change("recycle_every", max(1, order.size // 3))
    elif target.journal and target.journal.worker and target.victim:
        yield change("serial", without_group(target.victim[0]))


def _leaving_out(inquiry: Inquiry) -> Iterator[Change]:
    order, culprits = inquiry.known.latest(Order), _pytest_culprits(inquiry)
    if culprits and (flag := _LEAVING_OUT.get(order.route if order else "process")):
        words = [word for culprit in culprits for word in (flag, culprit)]
        yield Change("leave-out", tuple(map(Culprit, culprits)), lambda spec: with_arguments(spec, *words))


def _pytest_culprits(inquiry: Inquiry) -> list[str]:
    """The earlier tests or files that must be kept from the victim, if the runner can be told to treat them apart."""
    order, journal, test = inquiry.known.latest(Order), inquiry.target.journal, inquiry.known.guilty_test
    if journal is None or journal.runner != "pytest":
        return []
    if order and order.verdict == "found":
        return [without_group(culprit) for culprit in order.culprits[: None if order.each_is_enough else 1]]
    return [without_group(test)] if test and test not in inquiry.target.victim else []
