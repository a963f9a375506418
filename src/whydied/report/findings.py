"""Findings as labelled lines."""

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import get_args

from whydied.model.conclusion import Conclusion
from whydied.model.finding import Culprit, Finding, Question, Rate, Tally
from whydied.model.trial import Findings
from whydied.model.wording import count
from whydied.report.conclusion import conclusion_lines
from whydied.report.death import StyledLine, headline, labelled, step_lines

LABELS = {question: question.upper() for question in get_args(Question)} | {"tests": "ORDER"}
LABELS |= {"holders": "GROWTH", "lifetime": "KEPT", "rebuild": "BUILD"}
LABELS |= {"upgrade": "NEWER", "threads": "THREAD", "commits": "COMMIT", "provoke": "OFTEN", "fix": "VERIFY"}
_MOST_CULPRITS = 4


def between(rate: Rate) -> str:
    return " to ".join(
        f"{end:.0%}" if end > 0.095 or end == 0 else f"{100 * end:.2g}%" for end in (rate.low, rate.high)
    )


def describe_tally(tally: Tally | Finding) -> str:
    return f"{count(tally.deaths, 'death')} in {count(tally.trials, 'trial')}: {between(tally.rate)}"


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
    label = (
        "Leaks" if finding.verdict == "cumulative" else "Helps" if finding.question in ("rate", "provoke") else "Needs"
    )
    yield from labelled(label, map(describe_culprit, finding.culprits))
    sureness = f"  ({100 * finding.confidence:.4g}% confidence"
    sureness += f", p = {finding.p_value:.2g})" if finding.p_value is not None else ")"
    rates: list[str | tuple[str, str]] = [f"{describe_tally(tally)}  {tally.name}" for tally in finding.tallies]
    if finding.question in ("rate", "tests") and finding.trials and len(rates) != 1 and not _is_amplified(finding):
        rates.insert(0, describe_tally(finding))
    yield from labelled("Rate", [(str(rates[0]), sureness), *rates[1:]] if rates else [])
    yield from labelled("Note", finding.notes)
    if finding.pin or finding.command:
        yield StyledLine("Pin", finding.pin) if finding.pin else StyledLine("Run", finding.command or "")


def _is_amplified(finding: Finding) -> bool:
    return any(tally.fingerprint is None for tally in finding.tallies)


def investigation_lines(result: Findings) -> Iterator[StyledLine]:
    """One screen: the conclusion, the death, what else was found or ruled out, what is open, and what to run."""
    conclusion, findings = result.conclusion, result.findings
    if conclusion:
        yield from conclusion_lines(conclusion, os.getcwd())
        yield StyledLine("", "")
    yield from _subject(result)
    for finding in findings:
        if not (conclusion and _is_told(finding, conclusion)):
            yield from _in_brief(finding)
    ruled_out = textwrap.wrap(f"Ruled out: {'; '.join(result.ruled_out)}.", 110) if result.ruled_out else []
    yield from labelled("Not", ruled_out if conclusion is None or conclusion.kind == "unknown" else [])
    yield from labelled("Open", result.open)
    yield from labelled("Repro", filter(None, [conclusion.reproducer if conclusion else None]))
    yield from step_lines(conclusion.next if conclusion else ())
    yield from _stop(result)


def _is_told(finding: Finding, conclusion: Conclusion) -> bool:
    """The conclusion, or the lines on what is ruled out or open, say the same."""
    if finding.question in ("upgrade", "fix", "env"):
        return finding.verdict in ("found", "fixed") or (finding.question == "env" and finding.verdict == "no-effect")
    if finding.question == "rebuild":
        return finding.verdict == "found" and not finding.notes
    if finding.question == "holders":
        return finding.verdict == "found"
    if finding.question == "input":
        return finding.verdict != "found" or conclusion.kind == "bad-input"
    return finding.question in ("memory", "lifetime", "threads", "fork")


def _in_brief(finding: Finding) -> Iterator[StyledLine]:
    lines = [line for line in finding_lines(finding) if line.label != "Run"]
    shown = min(len(finding.culprits), _MOST_CULPRITS)
    yield from lines[: 1 + shown]
    if rest := len(finding.culprits) - shown:
        yield StyledLine("", f"and {rest:,} more")
    if finding.question == "rebuild":
        yield from labelled("Note", finding.notes)
        yield from labelled("Run", [finding.command] if finding.command and not finding.trials else [])
    if finding.question == "upgrade":
        yield from labelled("Note", [note for note in finding.notes if note != finding.summary][:_MOST_CULPRITS])
    if finding.question in ("tests", "rate"):  # the others list what they tried, at length
        yield from lines[1 + len(finding.culprits) :] if finding.deaths < finding.trials else ()
        yield from labelled("Note", finding.notes) if finding.deaths == finding.trials else ()


def experiment_lines(result: Findings) -> Iterator[StyledLine]:
    yield from _subject(result)
    for finding in result.findings:
        yield StyledLine("", "")
        yield from finding_lines(finding)
    yield from _stop(result)


def _subject(result: Findings) -> Iterator[StyledLine]:
    if result.death:
        yield StyledLine("DIED", headline(result.death), f"  (run {result.run})" if result.run else "")
        yield StyledLine("Cause", result.death.summary, f"  [{result.death.cause}]")


def _stop(result: Findings) -> Iterator[StyledLine]:
    if result.stopped:
        yield StyledLine("", "")
        yield StyledLine("Note", f"{result.stopped} Give the same command again to resume.")
