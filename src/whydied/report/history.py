"""Many runs as labelled lines."""

from collections.abc import Iterator
from datetime import datetime

from whydied.model.history import Factor, Group, History, Precursor, Sighting
from whydied.model.wording import count, some
from whydied.report.death import StyledLine, labelled, step_lines
from whydied.report.findings import between

_MOST_GROUPS = 8


def history_lines(history: History) -> Iterator[StyledLine]:
    if not history.groups:
        yield StyledLine("", f"No death in {count(history.runs, 'run')}.")
    for group in history.groups[:_MOST_GROUPS]:
        yield from _group_lines(group, history.runs)
        yield StyledLine("", "")
    if rest := history.groups[_MOST_GROUPS:]:
        yield StyledLine("DIED", f"In {count(len(rest), 'rarer way')} too, which --json lists.")
    if history.suspects:
        yield from labelled("Lead", ["Taking all these deaths together:", *map(_precursor, history.suspects)])
        yield from step_lines(history.next)
    has_leads = history.suspects or any(group.suspects or group.leads or group.factors for group in history.groups)
    caution = ["These are leads, not proof. Each command above tests one."] if has_leads else []
    yield from labelled("Note", [*history.notes, *caution])


def _group_lines(group: Group, runs: int) -> Iterator[StyledLine]:
    death = group.death
    is_witness = death.met_damage or (death.bug and death.bug.freed_by in ("drop", "collector"))
    what = " in ".join(filter(None, [death.signal or "A death", None if is_witness else death.library]))
    aside = group.fingerprint if group.rate.is_vague else f"{between(group.rate)}; {group.fingerprint}"
    yield StyledLine("DIED", f"{what}: {group.count} of {count(runs, 'run')}", f"  ({aside})")
    yield StyledLine("Cause", death.summary, f"  [{death.cause}]")
    seen = _sighting(group.first)
    yield StyledLine("Seen", seen if group.count == 1 else f"first in {seen}, last in {_sighting(group.last)}")
    victims = [test if times == 1 else f"{test} ({times})" for test, times in group.victims.items()]
    yield from labelled("", [f"It died in {some(victims)}."] if victims else [])
    leads = [(lead.test, f"  {lead.reason}") for lead in group.leads]
    yield from labelled("Lead", [*map(_precursor, group.suspects), *leads, *map(_factor, group.factors)])
    yield from step_lines(group.next)


def _factor(factor: Factor) -> tuple[str, str]:
    counts = f"{factor.deaths} of {factor.runs} died, against {factor.other_deaths} of {factor.other_runs}"
    return f"{factor.name} {factor.value}", f"  with it, {counts} (p = {factor.p_value:.2g})"


def _precursor(suspect: Precursor) -> tuple[str, str]:
    return suspect.test, f"  runs shortly before the deaths; {min(suspect.probability, 0.99):.0%} likely"


def _sighting(sighting: Sighting) -> str:
    name = f"run {sighting.name}" if sighting.name.isdecimal() else sighting.name
    return f"{name} ({datetime.fromtimestamp(sighting.time):%Y-%m-%d})" if sighting.time else name
