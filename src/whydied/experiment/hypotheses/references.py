"""Which line gives away the references to None, or its like, that ran out?"""

import re
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.experiment.candidates import native_callees
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import LostReferences
from whydied.model.facts import Fact
from whydied.model.trial import TrialSpec, Workload
from whydied.model.watch import Watch

_DRAINED = re.compile(r"deallocating (None|True or False|NotImplemented|Ellipsis|the empty tuple)")
_MOST_TESTS = 40
_FEWEST_LOST = 50
"""The collector does not see every holder, so a few may seem to be lost in any test."""
_SLOWDOWN = 3


def steps(inquiry: Inquiry) -> Iterator[Step]:
    death, target = inquiry.death, inquiry.target
    if not (drained := _DRAINED.search("\n".join(death.said))):
        return
    yield Step("references", lambda: [LostReferences(kind="refcount", subject=drained[1])], detail="evident")
    if target.journal and target.journal.tests:
        tests = (*target.history, *target.victim)
        likely = [*dict.fromkeys([*target.victim, *(each.test for each in death.suspects), *reversed(tests)])]
        chosen = tuple(filter(set(likely[:_MOST_TESTS]).__contains__, tests))
        spec = replace(inquiry.spec(Workload(tests=chosen, files=())), watch=Watch(references=chosen))
        says = f"Following the references to {drained[1]}, line by line."
        run = partial(_follow, inquiry, spec, drained[1])
        yield Step("references", run, 2 * _SLOWDOWN, _SLOWDOWN * inquiry.seconds(spec), says)


def _follow(inquiry: Inquiry, spec: TrialSpec, subject: str) -> Iterator[Fact]:
    seen = inquiry.lab.look(replace(spec, seconds=_SLOWDOWN * spec.seconds)).observations
    losses = [each for each in seen if each.kind == "lost" and each.text in subject.replace("the empty tuple", "()")]
    worst = max(losses, key=lambda each: each.number, default=None)
    if worst is None or worst.number < _FEWEST_LOST:
        return
    falls = [each for each in seen if each.kind == "fell" and each.test == worst.test]
    falls = [each for each in falls if each.number >= falls[0].number / 4 > 0]
    # Where the result was kept, the count falls only at the line that drops it.
    owner = attribution.sole_owner(
        frame for each in falls for frame in native_callees(inquiry.target, each.callees)[:1]
    )
    yield LostReferences(
        kind="refcount",
        subject=subject,
        lost=worst.number,
        other_tests=sum(each.number >= worst.number / 2 for each in losses) - 1,
        owner=owner,
        where="project" if owner and attribution.is_own_native(owner, inquiry.target.directory) else None,
        test=worst.test,
        lines=attribution.with_roles(("freed", [each.stack[0] for each in falls])),
    )
