"""Does one value bring it on? An argument that looks odd is a lead. A sibling test that survives is the proof."""

import dataclasses
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.identity import may_be_damage
from whydied.experiment.commands import collecting
from whydied.experiment.inquiry import Inquiry, Step
from whydied.model.explanations import BadInput
from whydied.model.facts import Change, CleanCheck, Compared, Fact, Inputs, Releases, Reproducer
from whydied.model.finding import Culprit
from whydied.model.trial import TrialSpec
from whydied.model.watch import Observation, Watch
from whydied.probe.plan import without_group

_MOST_SIBLINGS = 4
_REFUSALS = ("Value", "Type", "Overflow", "Index", "Recursion", "Memory", "Decode", "Parse", "Argument")


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known, best = inquiry.known, inquiry.known.plain_reproducer
    if best is None or not known.dies_alone or known.explanation or inquiry.death.cause == "killed":
        return
    trials = 6 if "[" in (inquiry.death.test or "") else 1
    seconds = inquiry.seconds(inquiry.spec_of(best), trials * inquiry.tries_to_die(best))
    yield Step(
        "input", partial(_look, inquiry, best), 0.1 * trials, seconds, "Looking at the values that it dies with."
    )
    if _is_direct(inquiry) and (proof := _proof(inquiry)):
        yield Step("input", lambda: [_explain(inquiry, proof)], detail="verdict")


def _is_direct(inquiry: Inquiry) -> bool:
    """Every kind of bug has input that spares it. That names the kind only where memory is not to blame."""
    death = inquiry.death
    if death.cause == "hang":  # with another thread about, a loop may be a spin lock
        return bool(inquiry.reading("spinning")) and not any(attribution.own_line(each.stack) for each in death.threads)
    is_wild = death.met_damage or (may_be_damage(death) and not inquiry.known.latest(CleanCheck))
    return not is_wild and death.cause not in ("heap-corruption", "bus-error", "illegal-instruction")


def _proof(inquiry: Inquiry) -> Compared | None:
    """A sibling that survives the same call, or a release that refuses it."""
    for each in inquiry.known.all(Compared):
        if each.change.kind == "sibling" and each.verdict == "cured":
            return each
    for cure in (each.cure for each in inquiry.known.all(Releases) if each.cure):
        error = (cure.flaw.detail or "").partition(":")[0] if cure.flaw else ""
        if error.endswith("Error") and any(word in error for word in _REFUSALS):
            return cure
    return None


def _explain(inquiry: Inquiry, proof: Compared) -> BadInput:
    death = inquiry.death
    return BadInput(
        kind="bad-input",
        proof=proof,
        owner=inquiry.target.owner(death.stack),
        where=attribution.whose(death.stack, inquiry.target.directory),
        test=death.test,
        lines=attribution.with_roles(("called", attribution.dying_lines(death))),
        inside=attribution.inside(death.stack),
        reading=inquiry.reading("endless-recursion"),
    )


def _look(inquiry: Inquiry, best: Reproducer) -> Iterator[Fact]:
    line = next(iter(attribution.dying_lines(inquiry.death)), None)
    watch = Watch(line=(line.path, line.line or 0) if line else None, parameters=True)
    spec = replace(_with_siblings(inquiry, inquiry.spec_of(best)), watch=watch)
    seen = inquiry.lab.look(spec, inquiry.tries_to_die(best), lambda trial: trial.deaths).observations
    odd, caught = (next((each for each in reversed(seen) if each.kind == kind), None) for kind in ("odd", "caught"))
    found = Inputs(
        odd=(odd and odd.text) or None, caught=(caught.text, caught.stack[0]) if caught and caught.stack else None
    )
    yield found
    for test, culprits in _siblings(inquiry, seen):
        if found.parameters and len(culprits) > 1:
            return
        result = inquiry.compare(Change("sibling", culprits, partial(_instead, inquiry, test)), best)
        if result.verdict == "cured":
            yield from (result, found := dataclasses.replace(found, parameters=(*found.parameters, *culprits)))


def _with_siblings(inquiry: Inquiry, spec: TrialSpec) -> TrialSpec:
    family = [test.partition("[")[0] for test in inquiry.target.victim]
    command = collecting(inquiry.target, family) if spec.run.replay.tests else None
    return replace(spec, run=replace(spec.run, command=command or spec.run.command))


def _instead(inquiry: Inquiry, test: str, spec: TrialSpec) -> TrialSpec:
    run = _with_siblings(inquiry, spec).run
    return replace(spec, run=replace(run, replay=replace(run.replay, tests=(test,))), victim=test)


def _siblings(inquiry: Inquiry, seen: tuple[Observation, ...]) -> list[tuple[str, tuple[Culprit, ...]]]:
    """For each set of parameters in which a sibling differs from the victim, the nearest one. The fewest come first."""
    journal, victim = inquiry.target.journal, without_group(inquiry.death.test or "")
    cases = {each.test: each.parameters for each in seen if each.kind == "parameters" and each.test}
    cases = {test: values for test, values in cases.items() if test.partition("[")[0] == victim.partition("[")[0]}
    order, bad = list(cases), cases.pop(victim, {})
    passed = {without_group(test.id) for test in (journal.tests if journal else ()) if test.outcome == "passed"}

    def differing(test: str) -> tuple[str, ...]:
        return tuple(name for name in bad if cases[test].get(name) != bad[name])

    def distance(test: str) -> tuple[int, bool, int]:
        return len(differing(test)), test not in passed, abs(order.index(test) - order.index(victim))

    nearest: dict[tuple[str, ...], str] = {}
    for test in sorted(filter(differing, cases), key=distance):
        nearest.setdefault(differing(test), test)
    chosen = list(nearest.items())[:_MOST_SIBLINGS]
    return [(test, tuple(Culprit(name, cases[test].get(name), bad[name]) for name in names)) for names, test in chosen]
