"""Groups the deaths of many runs, and gathers the leads for each group."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import not_
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose.identity import is_same_bug
from whydied.history.factors import factors
from whydied.history.leads import common_leads
from whydied.history.precursors import hint, precursors
from whydied.model.death import Death, Suspect
from whydied.model.finding import Rate
from whydied.model.history import Group, History, Precursor, Ranked, Record, Sighting
from whydied.model.wording import count
from whydied.search.statistics import interval

_CONFIDENCE = 0.95


class _Strike(NamedTuple):
    """One death in one record, with the tests that ran before it."""

    record: Record
    death: Death
    history: tuple[str, ...]
    ranking: tuple[Ranked, ...]


def study(records: Iterable[Record]) -> History:
    every = sorted(records, key=lambda record: record.time or 0)
    known = [record for record in every if record.deaths or record.finished]
    strikes = [_Strike(r, *each) for r in known for each in zip(r.deaths, r.histories, r.rankings, strict=True)]
    size = max((record.tests for record in known), default=0)
    groups = sorted((_group(each, known, size) for each in _alike(strikes)), key=lambda group: -group.count)
    pooled = _suspects(strikes, size) if len(groups) > 1 and not any(group.suspects for group in groups) else ()
    groups = groups if pooled else list(_with_leads(groups, strikes))
    notes = []
    if len(every) > len(known):
        notes.append(f"Left out, since they show neither a death nor an end: {count(len(every) - len(known), 'run')}.")
    if strikes and not any(strike.history for strike in strikes):
        notes.append("No death comes with the order of its tests. Logs show that under pytest -v or unittest -v.")
    if not (pooled or any(group.suspects for group in groups)) and (weak := hint(_orders(strikes), size)):
        notes.append(
            f"The orders name no test yet. The closest is {weak.test}, but unrelated deaths often look like this. "
            "One or two more shuffled runs that die would tell."
        )
    return History(
        runs=len(known),
        groups=tuple(groups),
        suspects=pooled,
        next=_order_experiment(strikes, pooled),
        notes=tuple(notes),
    )


def _alike(strikes: list[_Strike]) -> list[list[_Strike]]:
    """By fingerprint. A log without native frames gives another for the same death, and joins the run that has them."""
    groups: dict[str, list[_Strike]] = {}
    for strike in strikes:
        groups.setdefault(strike.death.fingerprint, []).append(strike)
    native = {key: each for key, each in groups.items() if any(f.kind == "native" for f in each[0].death.stack)}
    for key in groups.keys() - native.keys():
        death = groups[key][0].death
        matches = [each for each in native.values() if death.test and is_same_bug(death, each[0].death)]
        if len(matches) == 1:
            matches[0].extend(groups.pop(key))
    return list(groups.values())


def _group(strikes: list[_Strike], records: list[Record], size: int) -> Group:
    struck = {id(strike.record) for strike in strikes}
    dead = [record for record in records if id(record) in struck]
    suspects = _suspects(strikes, size)
    found = factors(dead, [record for record in records if not record.deaths])
    return Group(
        fingerprint=strikes[0].death.fingerprint,
        count=len(dead),
        rate=Rate(*interval(len(dead), len(records), _CONFIDENCE)),
        first=Sighting(dead[0].name, dead[0].time),
        last=Sighting(dead[-1].name, dead[-1].time),
        victims=dict(Counter(strike.death.test for strike in strikes if strike.death.test).most_common()),
        death=replace(strikes[0].death, threads=()),
        suspects=suspects,
        factors=tuple(found),
        next=(*_order_experiment(strikes, suspects), *(factor.next for factor in found)),
    )


def _with_leads(groups: list[Group], strikes: list[_Strike]) -> Iterator[Group]:
    """Damaged memory kills in many places. The deaths of one bug are taken together, under its commonest group."""
    left = [strike for strike in strikes if strike.ranking]
    for group in groups:
        same = [is_same_bug(group.death, strike.death) for strike in left]
        ours, left = list(compress(left, same)), list(compress(left, map(not_, same)))
        if not ours or group.suspects:
            yield group
        else:
            leads = common_leads([(strike.history, strike.ranking) for strike in ours])
            yield replace(group, leads=leads, next=(*_order_experiment(ours, leads), *group.next))


def _suspects(strikes: list[_Strike], size: int) -> tuple[Precursor, ...]:
    return tuple(precursors(_orders(strikes), size))


def _orders(strikes: list[_Strike]) -> list[tuple[tuple[str, ...], str | None]]:
    return [(strike.history, strike.death.test) for strike in reversed(strikes)]


def _order_experiment(strikes: list[_Strike], suspects: Sequence[Precursor | Suspect]) -> tuple[str, ...]:
    """On the shortest order in which the first suspect ran."""
    if not suspects:
        return ()
    fitting = [strike for strike in strikes if any(test.startswith(suspects[0].test) for test in strike.history)]
    record = min(fitting, key=lambda strike: len(strike.history)).record
    command = "" if record.side.is_run else " -- COMMAND"
    return (f"whydied bisect tests {shlex.quote(record.name)}{command}  # which earlier tests it needs",)
