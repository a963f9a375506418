"""One pass over a log, in bounded memory. Only lines with a trigger in them are ever parsed."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, takewhile

from whydied.read.crash import (
    apple,
    glibc,
    handlers,
    jvm,
    library_backtraces,
    native_stacks,
    python_stacks,
    systemd,
    valgrind,
    windows_events,
)
from whydied.read.facts import Command, Dump, Fact, Milestone, Quotation, Reader, Status, Stop, WorkerDown
from whydied.read.log import commands, runners, statuses
from whydied.read.log.job import JobFacts
from whydied.read.log.progress import MOST_COMMANDS, SessionTracker
from whydied.read.log.session import LoggedSession
from whydied.read.pages import Excerpt, Page, first_time, pages
from whydied.read.triggers import triggered

_REPEAT_HEADING = re.compile(r"[Ll]ast (\d{1,3}) log lines:$|\[[^\]]{1,200}\] RUN .*:$")
_REPEAT_END = re.compile(r"------$|For full logs, run")
_MOST_LINES = 100
_FARTHEST = 16_000
_CRASH_PARSERS = (
    *(python_stacks, native_stacks, apple, handlers, glibc, jvm),
    *(valgrind, systemd, windows_events, library_backtraces),
)
"""In order of precedence. A new kind of crash text is a module with a `READER`, and its place here."""

_ASSERTION = re.compile(r"(?:E +|(?:FAILED|ERROR) \S+ - )?(?:assert |AssertionError\b|Failed: (?:nomatch|remains))")
_MISMATCH = re.compile(r"E +(?:and|nomatch|fnmatch|exact match|with|remains unmatched): ")


class Scan:
    """Reads one log into sessions, and keeps what holds for the whole of it."""

    def __init__(self, name: str, chunks: Iterator[bytes]) -> None:
        self.job = JobFacts()
        self.time: float | None = None
        self.tail = Excerpt()
        self._pages = pages(name, chunks)
        self._progress = SessionTracker()
        self._readers = (
            self.job.reader,
            *(parser.READER for parser in _CRASH_PARSERS),
            *(statuses.STOPS, statuses.STATUSES, statuses.WRAPPERS, statuses.RAISED),
            *(runners.READER, Reader((b" log lines:", b"] RUN "), _read_repeat), commands.READER),
        )
        self._overrun = [-1] * len(self._readers)
        """For each reader, how far into the next page it has already read."""
        self._repeated = 0
        """How much of the next page only repeats earlier lines."""

    def sessions(self) -> Iterator[LoggedSession]:
        for page in self._pages:
            self.time = self.time or first_time(page.text[: page.start + 20_000])
            yield from self._search(page)
            self.tail = page.before(page.end)
        yield self._progress.finish()

    def _search(self, page: Page) -> Iterator[LoggedSession]:
        skimmed = page.start + self._repeated
        taken = [page.start + overrun for overrun in self._overrun]
        for start, index in self._without_floods_of_commands(triggered(page, self._readers)):
            if start <= taken[index] or start < skimmed:  # a line tells one fact, to the first reader that finds any
                continue
            fact, taken[index] = self._readers[index].read(page, start)
            if isinstance(fact, _Repeat):
                self._progress.skim(page, skimmed, start)
                skimmed = taken[index] + 1
            elif fact is not None:
                line_end = page.line_end(start) + 1
                self._progress.skim(page, skimmed, line_end)
                skimmed = line_end
                self._progress.add(_placed(fact, page, start, taken[index]))
                yield from self._progress.take_ended()
        self._progress.skim(page, min(skimmed, page.end), page.end)
        self._progress.session.is_complete &= not page.is_thinned
        self._repeated = max(0, skimmed - page.end)
        yield from self._progress.take_ended()
        self._overrun = [end - page.end for end in taken]

    def _without_floods_of_commands(self, places: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Builds and tests echo commands by the thousand, and only those next to some other fact are ever used."""
        for index, group in groupby(places, key=lambda place: place[1]):
            run = list(group)
            is_flood = self._readers[index] is commands.READER and len(run) > 2 * MOST_COMMANDS
            yield from run[:MOST_COMMANDS] + run[-MOST_COMMANDS:] if is_flood else run


def _placed(fact: Fact, page: Page, start: int, end: int) -> Fact:
    fact.line, fact.text = page.number(start), page.line(start)
    if isinstance(fact, Milestone):
        fact.after = page.after(start)
        fact.before = page.before(start) if fact.kind == "start" else fact.before
    elif not isinstance(fact, Command):
        fact.before = page.before(start)
        fact.last_line = page.number(end)
        fact.after = page.after(page.line_end(end) + 1)
    return Quotation(line=fact.line, text=fact.text) if _is_quoted(fact) else fact


class _Repeat(Fact, kw_only=True, eq=False):
    """The end of a failed step, which Nix and Docker print a second time. It is not a second death."""


def _read_repeat(page: Page, start: int) -> tuple[Fact | None, int]:
    heading = _REPEAT_HEADING.match(page.line(start))
    if heading is None:
        return None, start
    following = islice(page.lines(page.line_end(start) + 1), int(heading[1] or _MOST_LINES))
    block = [(end, line) for end, line in takewhile(lambda each: not _REPEAT_END.match(each[1]), following) if line]
    # A quiet build prints these lines only here, and people paste no more than them.
    earlier = page.text[max(0, start - _FARTHEST) : start]
    if block and all(line in earlier for _, line in block[-3:]):
        return _Repeat(), block[-1][0]
    return None, start


def _is_in_unittests_failure(before: str) -> bool:
    """unittest prints its failures when all tests are done, and a rule closes the message."""
    start = before.rfind("AssertionError: ")
    if start < 0 or re.search(r"-{20}|={20}|Ran \d+ test", before[start:]):
        return False
    return re.search(r"FAIL: \w+ \(", before[:start].rpartition("=" * 20)[2]) is not None


def _is_quoted(fact: Fact) -> bool:
    """Tests of test tools, and of crash handling, fail with assertions that hold whole crashes.

    A parent's report is the exception itself, and not something in its message.
    """
    if not isinstance(fact, Dump | Status | Stop | WorkerDown) or (
        isinstance(fact, Status) and fact.teller == "parent"
    ):
        return False
    if _ASSERTION.match(fact.text) or _MISMATCH.match(fact.text):
        return True
    if not fact.text.startswith("E "):
        return _is_in_unittests_failure(fact.before.text)
    for _, text in reversed(fact.before.lines()):
        if _ASSERTION.match(text) or not (text == "E" or text.startswith("E ")):
            return text.startswith("E ")
    return False
