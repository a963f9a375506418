"""The loop of `investigate`: take the next step that applies, and verify the workarounds, the best first."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from whydied.experiment.conclusion import conclude
from whydied.experiment.first_death import nothing_died
from whydied.experiment.inquiry import Answer, Inquiry, Workaround
from whydied.experiment.lab import Invalid
from whydied.experiment.questions import fix
from whydied.experiment.steps import STEPS, Step
from whydied.model import InputError
from whydied.model.options import rerun
from whydied.model.shell import join, runnable
from whydied.model.trial import Findings
from whydied.model.wording import some


def investigate(inquiry: Inquiry, steps: Sequence[Step] = STEPS) -> Findings:
    untaken = list(steps)
    offered: list[Workaround] = []
    while True:
        step = _next_step(inquiry, untaken)
        workaround = min(offered, key=lambda each: each.priority, default=None)
        # A workaround waits for the steps that may offer a better one.
        if workaround and (step is None or workaround.priority <= step.priority):
            offered.remove(workaround)
            if fix.is_worth_trying(inquiry, workaround):
                inquiry.add(_put(inquiry, partial(fix.try_workaround, workaround=workaround)))
        elif step:
            untaken = [other for other in untaken if other.ask is not step.ask]
            inquiry.add(answer := _put(inquiry, step.ask))
            offered += answer.workarounds
        else:
            break
    if inquiry.target.death is None and not inquiry.findings:
        inquiry.add(Answer(finding=nothing_died(inquiry.lab, "rate")))
    still_open = (*inquiry.doubts, *_advice(inquiry, untaken))
    return Findings(
        findings=inquiry.findings, ruled_out=inquiry.ruled_out, open=still_open, conclusion=conclude(inquiry)
    )


def _next_step(inquiry: Inquiry, steps: Sequence[Step]) -> Step | None:
    affordable = (step for step in steps if step.when_stopped or not inquiry.lab.stopped)
    ordered = sorted(affordable, key=lambda step: (step.priority, step.cost))
    return next((step for step in ordered if step.applies(inquiry)), None)


def _put(inquiry: Inquiry, question: Callable[[Inquiry], Answer]) -> Answer:
    """Once there is a death to study, a question that cannot be put costs only its own answer."""
    try:
        with inquiry.lab.until_stopped():
            return question(inquiry)
    except InputError as error:
        if inquiry.reproducer is None and not (inquiry.explanation and isinstance(error, Invalid)):
            raise
        return Answer(doubts=(f"One question could not be put. {error}",))
    return Answer()


def _advice(inquiry: Inquiry, untaken: Sequence[Step]) -> Iterator[str]:
    """The commands that take it further."""
    target = inquiry.target
    if target.death is None or target.report is None or target.report.run is None or fix.verified(inquiry):
        return
    run, answered = target.report.run, {finding.question for finding in inquiry.findings}
    if inquiry.reproducer is None and (suspects := [each.test for each in target.death.suspects]):
        yield f"The measurements point to {some(suspects)}, which no trial has confirmed."
    for question, advice in (step.by_hand for step in untaken if step.by_hand):
        is_refused = question == "upgrade" and not inquiry.downloads
        if question not in answered and not is_refused and (inquiry.lab.stopped or inquiry.explanation is None):
            yield advice.format(run=shlex.quote(target.name or ""))
    meanwhile = join(rerun(replace(target.spec, command=run.command), "--keep-going"))
    yield f"No workaround is verified. For a complete result meanwhile: {runnable(meanwhile)}"
