"""Findings as labelled lines."""

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import get_args

from whydied.model.conclusion import Conclusion
from whydied.model.finding import Culprit, Finding, Question, Rate, Tally
from whydied.model.shell import on_one_line
from whydied.model.trial import Findings
from whydied.model.wording import count
from whydied.report.conclusion import conclusion_lines
from whydied.report.death import StyledLine, headline, labelled, step_lines

LABELS: dict[Question, str] = {
    **dict.fromkeys(get_args(Question), "CHECK"),
    "rate": "RATE",
    "provoke": "RATE",
    "tests": "ORDER",
    "deps": "DEPS",
    "upgrade": "DEPS",
    "python": "PYTHON",
    "env": "ENV",
    "commits": "COMMIT",
    "fix": "VERIFY",
    "shrink": "SHRINK",
}
"""A question that a command asks has a heading of its own."""
_REPRODUCERS = ("rate", "provoke", "tests", "memory", "shrink")
_MOST_CULPRITS = 4
_RESUME = "Give the same command again to resume."


def between(rate: Rate) -> str:
    return " to ".join(
        f"{end:.0%}" if end > 0.095 or end == 0 else f"{100 * end:.2g}%" for end in (rate.low, rate.high)
    )


def describe_tally(tally: Tally | Finding) -> str:
    counts = f"{count(tally.deaths, 'death')} in {count(tally.trials, 'trial')}"
    return counts if tally.rate.is_vague else f"{counts}: {between(tally.rate)}"


def rates_of(finding: Finding) -> list[Tally]:
    """A search over releases or settings has no rate of its own, only those of its arms."""
    tallies = list(finding.tallies)
    has_own_rate = finding.question in ("rate", "tests") and finding.trials
    if has_own_rate and len(tallies) != 1 and all(tally.fingerprint for tally in tallies):
        tallies.insert(0, Tally("", finding.deaths, finding.trials, finding.rate))
    return tallies


def culprits_of(finding: Finding) -> list[str]:
    """A provoker is none, and its finding's summary names it."""
    return [] if finding.question in ("rate", "provoke") else list(map(describe_culprit, finding.culprits))


def command_label(finding: Finding) -> str:
    return "Repro" if finding.question in _REPRODUCERS else "With" if finding.question == "fix" else "Next"


def describe_culprit(culprit: Culprit) -> str:
    if re.fullmatch(r"[0-9a-f]{40,64}", culprit.bad or ""):
        return f"{culprit.bad:.12} {culprit.name}"
    if culprit.good is None and culprit.bad is None:
        return culprit.name
    return f"{culprit.name}: good {_value(culprit.good)}, bad {_value(culprit.bad)}"


def _value(value: str | None) -> str:
    return "(absent)" if value is None else value or '""'


def with_script(findings: Iterable[Finding]) -> Finding | None:
    """A script that never died on fresh trials is not one to hand over."""
    return next((finding for finding in findings if finding.script and finding.deaths), None)


def script_lines(finding: Finding) -> list[str]:
    """Split only where Python would, since `splitlines` also splits within a string literal."""
    return (finding.script or "").removesuffix("\n").split("\n")


def finding_lines(finding: Finding) -> Iterator[StyledLine]:
    yield StyledLine(LABELS[finding.question], finding.summary, f"  [{finding.verdict}]")
    yield from labelled("Test" if finding.verdict == "cumulative" else "Needs", culprits_of(finding))
    tallies = rates_of(finding)
    sureness = (
        [f"{100 * finding.confidence:.4g}% confidence"] if any(not each.rate.is_vague for each in tallies) else []
    )
    sureness += [f"p = {finding.p_value:.2g}"] if finding.p_value is not None else []
    rates = [(f"{describe_tally(tally)}  {tally.name}".rstrip(), "") for tally in tallies]
    if rates and sureness:
        rates[0] = rates[0][0], f"  ({', '.join(sureness)})"
    yield from labelled("Shown", rates)
    yield from labelled("Note", finding.notes)
    if finding.pin:
        yield StyledLine("Pin", finding.pin)
    elif finding.command:
        yield StyledLine(command_label(finding), on_one_line(finding.command))


def investigation_lines(result: Findings) -> Iterator[StyledLine]:
    """One screen: the conclusion with all that trials have shown, the death, what is open, and what to run."""
    conclusion = result.conclusion
    if conclusion is None:
        yield from experiment_lines(result)
        return
    findings = [each for each in result.findings if not _is_told(each, conclusion) and not _is_idle(each)]
    shown = [line for each in findings if each.verdict != "inconclusive" for line in _in_brief(each)]
    if result.ruled_out and conclusion.kind == "unknown":
        shown += textwrap.wrap(f"Ruled out: {'; '.join(result.ruled_out)}.", 110)
    yield from conclusion_lines(conclusion, os.getcwd(), shown)
    yield StyledLine("", "")
    yield from _subject(result, conclusion.summary)
    unsettled = [line for each in findings if each.verdict == "inconclusive" for line in _in_brief(each)]
    stopped = [result.stopped if conclusion.next else f"{result.stopped} {_RESUME}"] if result.stopped else []
    yield from labelled("Open", [*stopped, *unsettled, *map(on_one_line, result.open)])
    yield from labelled("Repro", [on_one_line(conclusion.reproducer)] if conclusion.reproducer else [])
    yield from step_lines(conclusion.next)


def _is_idle(finding: Finding) -> bool:
    """It had nothing to try, or no time to try it. What is open says which."""
    if finding.spent or finding.question not in ("python", "upgrade", "deps"):
        return False
    is_newest = (finding.question, finding.verdict) == ("upgrade", "no-effect")
    return finding.question == "python" or not (finding.notes or is_newest)


def _is_told(finding: Finding, conclusion: Conclusion) -> bool:
    """The conclusion, or the lines on what is ruled out or open, say the same."""
    if finding.question in ("upgrade", "fix"):
        return finding.verdict in ("found", "fixed")
    if finding.question == "rebuild":
        return finding.verdict == "found" and not finding.notes
    if finding.question == "holders":
        return finding.verdict == "found"
    if finding.question == "input":
        return finding.verdict != "found" or conclusion.kind == "bad-input"
    return finding.question in ("env", "memory", "lifetime", "threads", "fork")


def _in_brief(finding: Finding) -> Iterator[str]:
    yield finding.summary
    culprits = culprits_of(finding)
    yield from (f"  {each}" for each in culprits[:_MOST_CULPRITS])
    if rest := culprits[_MOST_CULPRITS:]:
        yield f"  and {len(rest):,} more"
    if finding.question == "tests" and 0 < finding.deaths < finding.trials:
        yield f"Run that way, it died in {finding.deaths:,} of {count(finding.trials, 'trial')}."
    if finding.question in ("rebuild", "upgrade", "tests", "rate"):  # the others list what they tried, at length
        yield from [note for note in finding.notes if note != finding.summary][:_MOST_CULPRITS]
    if finding.question == "rebuild" and finding.command and not finding.trials:
        yield f"  {on_one_line(finding.command)}"


def experiment_lines(result: Findings) -> Iterator[StyledLine]:
    yield from _subject(result)
    for finding in result.findings:
        yield StyledLine("", "")
        yield from finding_lines(finding)
    if result.open or result.stopped:
        yield StyledLine("", "")
    stopped = [f"{result.stopped} {_RESUME}"] if result.stopped else []
    yield from labelled("Open", [*map(on_one_line, result.open), *stopped])


def _subject(result: Findings, told: str = "") -> Iterator[StyledLine]:
    if result.death:
        yield StyledLine("DIED", headline(result.death), f"  (run {result.run})" if result.run else "")
    if result.death and not told.startswith(result.death.summary):
        yield StyledLine("Cause", result.death.summary, f"  [{result.death.cause}]")
