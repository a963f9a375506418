"""Findings as labelled lines."""

from collections.abc import Iterator

from whydied.model.finding import Culprit, Finding, Rate, Tally
from whydied.model.trial import Findings
from whydied.model.wording import count
from whydied.report.death import Line, headline, labelled

LABELS = {"rate": "RATE", "tests": "ORDER", "deps": "DEPS", "env": "ENV", "fix": "FIX"}


def between(rate: Rate) -> str:
    return " to ".join(
        f"{end:.0%}" if end > 0.095 or end == 0 else f"{100 * end:.2g}%" for end in (rate.low, rate.high)
    )


def describe_tally(tally: Tally | Finding) -> str:
    return f"{count(tally.deaths, 'death')} in {count(tally.trials, 'trial')}: {between(tally.rate)}"


def describe_culprit(culprit: Culprit) -> str:
    if culprit.good is None and culprit.bad is None:
        return culprit.name
    return f"{culprit.name}: good {culprit.good or '(unset)'}, bad {culprit.bad or '(unset)'}"


def finding_lines(finding: Finding) -> Iterator[Line]:
    yield Line(LABELS[finding.question], finding.summary, f"  [{finding.verdict}]")
    yield from labelled(
        "Leaks" if finding.verdict == "cumulative" else "Needs", map(describe_culprit, finding.culprits)
    )
    sureness = f"  ({100 * finding.confidence:.4g}% confidence"
    sureness += f", p = {finding.p_value:.2g})" if finding.p_value is not None else ")"
    rates: list[str | tuple[str, str]] = [f"{describe_tally(tally)}  {tally.name}" for tally in finding.tallies]
    if finding.question in ("rate", "tests") and finding.trials and len(rates) != 1:
        rates.insert(0, describe_tally(finding))
    yield from labelled("Rate", [(str(rates[0]), sureness), *rates[1:]] if rates else [])
    yield from labelled("Note", finding.notes)
    yield from labelled("Run", [finding.command] if finding.command else [])


def experiment_lines(result: Findings) -> Iterator[Line]:
    if result.death:
        yield Line("DIED", headline(result.death), f"  (run {result.run})" if result.run else "")
        yield Line("Cause", result.death.summary, f"  [{result.death.cause}]")
    for finding in result.findings:
        yield Line("", "")
        yield from finding_lines(finding)
    if result.stopped:
        yield Line("", "")
        yield Line("Note", f"{result.stopped} Give the same command again to resume.")
