"""A runner that stops with no signal and no dump. A log that is merely cut short is no evidence."""

import re
from typing import NamedTuple

from whydied.diagnose.log.case import INTERRUPT_STATUS, LAST_MESSAGE, NEAR, fact_at, last_message
from whydied.diagnose.messages import recognise, stderr_lines
from whydied.read.exit_codes import TIMEOUT_STATUS
from whydied.read.facts import Fact, Status, Stop
from whydied.read.log.session import LoggedSession
from whydied.read.pages import Line

_BROKEN_PIPE_STATUS = 141
_UNFINISHED = re.compile(r"(?!.*%\]$)(?:\S+\.py(?: |$)|(?!\.\.\.(?: |$))\.[.FEsxX]*(?:$|[^\w/\\.]|[A-Z]))")
"""A line of dots that never got its percentage. Three alone are more likely somebody's ellipsis."""
_PREAMBLE = re.compile(
    r"=+ test session starts|platform \w+ --|(?:rootdir|plugins|cachedir|configfile|testpaths|asyncio|timeout): "
    r"|collect(?:ing \.\.\.|ed \d+ item)"
)
_NEXT_STEP = re.compile(
    r"Post job cleanup|Cleaning up orphan|Job succeeded|##\[section\]Finishing|Finished: SUCCESS|: OK \("
    r"|congratulations|Session \S+ was successful|##\[group\]Run "
)


class SilentEnd(NamedTuple):
    """The line that shows that the runner was gone, and its status if the log has one."""

    first: Fact
    status: Status | None = None


def silent_end(session: LoggedSession) -> SilentEnd | None:
    if session.summary:
        fact = last_message(session.trail.lines(NEAR), session.trail)
        return SilentEnd(fact) if fact else None
    if not _stops_unexplained(session):
        return None
    status = _wrappers_status(session)
    lines = [line for line in session.trail.lines() if not status or line.number <= status.line]
    if _was_signalled(status, lines):
        return None
    if status and status.code and _stops_before_the_tests(session, lines):
        # Whoever wrote the lines in between may also have chosen the status.
        return SilentEnd(status, status if _PREAMBLE.match(lines[-2].text) else None)
    is_midway = _is_midway(session, lines)
    if status and is_midway and status.code == _BROKEN_PIPE_STATUS:  # anywhere else it is a pipeline's
        status.signal, status.code = "SIGPIPE", None
    if status and (is_midway or status.code == TIMEOUT_STATUS):
        return SilentEnd(status, status)
    return _by_what_follows(session, lines, status, is_midway=is_midway)


def _stops_unexplained(session: LoggedSession) -> bool:
    is_explained = session.report or session.interrupted or any(isinstance(fact, Stop) for fact in session.facts)
    return session.has_begun and not is_explained


def _wrappers_status(session: LoggedSession) -> Status | None:
    statuses = (fact for fact in session.facts if isinstance(fact, Status) and fact.teller == "wrapper")
    return next((status for status in statuses if status.line >= session.progress), None)


def _was_signalled(status: Status | None, lines: list[Line]) -> bool:
    by_status = status and (status.signal or status.code == INTERRUPT_STATUS)
    return bool(by_status) or any("^C" in line.text for line in lines)


def _is_midway(session: LoggedSession, lines: list[Line]) -> bool:
    is_unfinished = bool(session.running) or any(_UNFINISHED.match(line.text) for line in lines[:3])
    has_ended = any(line.text.endswith("[100%]") or line.text.startswith("Traceback (") for line in lines)
    return is_unfinished and not has_ended


def _stops_before_the_tests(session: LoggedSession, lines: list[Line]) -> bool:
    """Once it has printed its header, pytest prints a summary too, whatever goes wrong in collection."""
    if session.progress or session.has_workers or len(lines) < 2:
        return False
    others = [text for _, text in lines[:-1] if not _PREAMBLE.match(text)]
    is_collecting = any(re.fullmatch(r"collecting \.\.\.", text) for _, text in lines)
    is_explained = any(re.match(r"Traceback \(|ERROR|\w*Error\b|E  |\W*(?:\.\.\.|…|snip)", text) for text in others)
    return not others or (is_collecting and not is_explained and not recognise(others))


def _by_what_follows(
    session: LoggedSession, lines: list[Line], status: Status | None, *, is_midway: bool
) -> SilentEnd | None:
    """A fatal message, or a job that goes on to its next step as if all were well."""
    matched_message = recognise(stderr_lines("\n".join(line.text for line in lines)))
    message = matched_message.line if matched_message and not matched_message.known.survivable else ""
    is_last_message = is_midway or LAST_MESSAGE.search(message) is not None
    for line in lines:
        has_message = bool(message) and message in line.text
        job_went_on = is_midway and _NEXT_STEP.search(line.text) is not None
        if (has_message and is_last_message) or job_went_on:
            fact = fact_at(line, session.trail)
            fact.running, fact.progress = session.running, session.progress
            fact.tests_before = len(session.orders.get(None, ()))
            return SilentEnd(fact, status if has_message else Status(teller="wrapper", code=0, line=line.number))
    return None
