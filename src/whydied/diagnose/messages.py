"""Recognises what a dying program printed. The messages themselves are data, in messages.toml."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from whydied.model.death import Cause
from whydied.read.crash.backtrace import without_backtraces

_VERY_LAST = 6
_LONGEST_LINE = 1000
_CONTINUED = re.compile(r"panicked at|terminate called after")
_RUNNER_OUTPUT = re.compile(
    r"[.FEsxX]*\s*(\[ *\d+%\])?$|[=_!-]{5,}|\d+ (passed|failed)|\S+::\S+ ?$"
    r"|\S+\.(pyx?|rst|md|txt|ipynb)( [.FEsxX]*)?\s*(\[ *\d+%\])?$"
    r"|(Aborted|Killed|Terminated|Segmentation fault|Bus error)( \(core dumped\))?$"
    r"|(\S+::\S+ (ERROR|XPASS)|(\S+::\S+ )?(PASSED|FAILED|(SKIPPED|XFAIL)( \(.*\))?))\s*(\[ *\d+%\])?$"
    r"|bringing up nodes|collect(ed|ing) |Ran \d+ tests? in|OK\b|\w+ \([\w.]+\) \.\.\. (ok)?$"
)
_PROGRESS = re.compile(r"^(\S+\.py |\S+\.py::\S+ )?\.+[.FEsx]*(?=[A-Za-z*])|^\S+\.py(::\S+)? (?=\S)")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of messages.toml: something that programs print, and what it means."""

    pattern: str
    cause: Cause
    summary: str
    advice: str | None = None
    package: str | None = None
    package_advice: str | None = None
    survivable: bool = False
    anywhere: bool = False


class MatchedMessage(NamedTuple):
    """A known message, and the line in which it was found."""

    known: Message
    line: str


@cache
def known_messages() -> list[tuple[re.Pattern[str], Message]]:
    table = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, list[Message]])
    return [(re.compile(message.pattern), message) for message in table["message"]]


def stderr_lines(words: str) -> list[str]:
    """Without backtraces, and without the runner's progress, to which a message is often glued."""
    lines = (line[:_LONGEST_LINE].rstrip() for line in without_backtraces(_ESCAPES.sub("", words)).splitlines())
    return [_PROGRESS.sub("", line) for line in lines if not _RUNNER_OUTPUT.match(line)]


def recognise(lines: list[str]) -> MatchedMessage | None:
    fatal = _first_match(lines, survivable=False)
    # A warning counts only if nothing fatal came after it: "what(): CUDA out of memory" explains the line before.
    start = max(len(lines) - _VERY_LAST, _last_index(lines, fatal.line) if fatal else 0)
    warning = _first_match(lines[start:], survivable=True)
    order = [message for _, message in known_messages()]
    return min(
        filter(None, [fatal, warning]), key=lambda matched_message: order.index(matched_message.known), default=None
    )


def _first_match(lines: list[str], *, survivable: bool) -> MatchedMessage | None:
    for pattern, message in known_messages():
        for line in reversed(lines) if message.survivable == survivable else ():
            if pattern.search(line):
                return MatchedMessage(message, line)
    return None


def _last_index(lines: list[str], line: str) -> int:
    return len(lines) - 1 - lines[::-1].index(line)


def stderr_excerpt(lines: list[str], matched_message: MatchedMessage | None) -> tuple[str, ...]:
    """The lines to show: the recognised one with those that complete it, or else the last."""
    if matched_message is None:
        return tuple(lines[-3:])
    chosen = {_last_index(lines, matched_message.line)}
    start = next((index for index, line in enumerate(lines) if _CONTINUED.search(line)), None)
    if start is not None:
        length = 5 if "terminate" in lines[start] else 2  # what() may run over several lines
        chosen |= set(range(start, min(start + length, len(lines))))
    return tuple(lines[index].strip() for index in sorted(chosen))
