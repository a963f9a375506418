"""What a log's facts mean. `grouping` sorts them into deaths, and `clues` puts each through the shared rules."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose.changes import side_of
from whydied.diagnose.log.clues import explain_case, history
from whydied.diagnose.log.grouping import MOST_CASES, Grouping
from whydied.model.death import Report
from whydied.model.log import Log
from whydied.read.facts import Backtrace, Dump, Fact, Quotation, Raised, Status, Stop
from whydied.read.log.scan import Scan
from whydied.read.log.session import LoggedSession

_MOST_NOTES = 3
_MOST_HISTORY = 2_000_000
"""Tests in all the histories of one log, each of which repeats the ones before."""


def diagnose_log(name: str, chunks: Iterator[bytes]) -> Log:
    scan, grouping = Scan(name, chunks), Grouping()
    orders: list[tuple[str, ...]] = []
    notes: list[str] = []
    finished = False
    closest: list[_NearMiss] = []
    for session in scan.sessions():
        known = grouping.count
        closest = sorted([*closest, *_near_misses(session)])[-1:]
        grouping.add(session, scan.job.facts)
        orders += [tuple(order) for order in session.orders.values() if order]
        finished |= bool(session.summary) and not session.interrupted
        if len(notes) < _MOST_NOTES:
            notes += _notes(name, session, has_death=grouping.count > known)
    grouping.close(scan.tail)
    if grouping.count > MOST_CASES:
        notes.append(f"{name} shows {grouping.count:,} crashes. Only the first {MOST_CASES} are reported.")

    deaths, tolerated, histories, room = [], [], [], _MOST_HISTORY
    for case in grouping.cases:
        death = replace(explain_case(case), source=name, time=scan.time)
        if case.is_tolerated:
            tolerated.append(death)
        else:
            deaths.append(death)
            histories.append(history(case, death) if room > 0 else ())
            room -= len(histories[-1])
    stacks = side_of(Report(deaths=tuple(deaths)))
    return Log(
        name=name,
        time=scan.time,
        deaths=tuple(deaths),
        tolerated=tuple(tolerated),
        histories=tuple(histories),
        orders=tuple(orders),
        finished=finished,
        side=replace(scan.job.side(name), on_stack=stacks.on_stack, native=stacks.native),
        closest=closest[0].sentence(name) if closest and not grouping.cases else None,
        notes=tuple(notes),
    )


def _notes(name: str, session: LoggedSession, *, has_death: bool) -> Iterator[str]:
    if not session.is_complete:
        yield f"{name} has more tests or more alarming lines than we keep, so some were passed over."
    has_ended = session.summary or session.report or session.interrupted
    if session.progress and not (has_death or has_ended):
        where = f"in {session.running.text}" if session.running else "short of their summary"
        yield f"{name}: the tests stop {where}, at line {session.progress}. Was the log cut, or the job cancelled?"


class _NearMiss(NamedTuple):
    """A line that is no death, and why. The greater of two is the closer."""

    rank: int
    line: int
    text: str
    reason: str

    def sentence(self, name: str) -> str:
        text = textwrap.shorten(self.text, 120, placeholder=" ...")
        return f'{name}: the closest was line {self.line}, "{text}", but {self.reason}.'


def _near_misses(session: LoggedSession) -> list[_NearMiss]:
    """For a log without a death: the lines that looked like one."""
    weighed = ((fact, _weigh(fact, session)) for fact in session.facts)
    return [_NearMiss(found[0], fact.line, fact.text, found[1]) for fact, found in weighed if found]


def _weigh(fact: Fact, session: LoggedSession) -> tuple[int, str] | None:
    went_on = max(session.progress, session.report, session.summary) > fact.line
    outlived = "the tests went on after it" if went_on else "nothing shows that it ended the process"
    match fact:
        case Dump():
            return 5, outlived
        case Status() if fact.signal:
            return 4, outlived if went_on else "nothing ties it to a process that ran tests"
        case Quotation():
            return 3, "a failed test only quotes it"
        case Stop(reason="cancel"):
            return 1, "a cancelled job is no death"
        case Stop():
            return 3, outlived if went_on else "no tests are seen to have been running"
        case Backtrace() | Raised():
            return 2, outlived
        case Status() if fact.code and not session.failed and "echo" not in fact.text:
            return 0, "that is the status of an ordinary failure"
    return None
