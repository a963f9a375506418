"""Follows a suite through its log: which tests ran, which one is running, and where a session ends.

A verbose log has a test on every line, so this works on long stretches of text, and looks closely only at their ends.
"""

import re
from collections.abc import Iterator

from whydied.read.facts import Command, Fact, Milestone, Quotation, Status, WorkerDown
from whydied.read.log.commands import command_in
from whydied.read.log.session import LoggedSession, Runner
from whydied.read.node_ids import NODE_ID, OUTCOME
from whydied.read.pages import Line, Page

MOST_TESTS = 250_000
_MOST_FACTS = 1_000
_MOST_WORKERS = 2_000
MOST_COMMANDS = 30
_TRAIL = 6_000

_STARTED = re.compile(rf"[ \n\r](?<!FAILED )(?<!ERROR )({NODE_ID})[^\n]*")
_ON_WORKER = re.compile(rf"\[(gw\d{{1,4}})\] (?:\[[ \d/%]{{1,20}}\] )?{OUTCOME} ({NODE_ID})")
_PYTEST_LINE = re.compile(rf"(?=\S{{0,600}}?\.[a-z]{{1,7}}::)({NODE_ID})")
_UNITTEST = re.compile(r"test(?<!\wtest)(?<!ERROR: test)(?<!FAIL: test)(?<!ed test: test)(\w*+) \(([\w.]{1,300}+)\)")
_ABSLTEST = re.compile(r"\[ RUN {1,6}\] (\w[\w./]{0,300})")
_NOSE = re.compile(r"((?:\w{1,100}\.){1,20}test\w{0,200}) \.\.\.(?: |$)")
_PERCENT = re.compile(r"(?:\S+ )?[.FEsxXR]* *\[ *\d+%\]$")
_ENDED = re.compile(
    rf"{OUTCOME}(?= *\n| +[\[(])|Finished test|\[ +(?:OK|FAILED|SKIPPED) +\]"
    r"|\s(?:ok|FAIL|expected failure|unexpected success) *\n|\.\.\. skipped"
    r"|(?:PASSED|FAILED|SKIPPED|XFAIL|XPASS|\. ok) ?"
    r"(?:Fatal |Windows fatal|Segm|Abort|Killed|Bus e|Illegal|\S+: line \d)"
)
_HEADING = re.compile(r"_+ (?:ERROR at \w+ of )?(\w[^\n]*?) _+$")
_RUNNER = re.compile(r"pytest|py\.test|unittest|\b[tn]ox\b")


def is_final(status: Status) -> bool:
    """Whether it is the status of a whole runner, and not of something that a test started."""
    is_runners = status.teller == "wrapper" or _RUNNER.search(status.command) is not None
    return status.leads is not None or (is_runners and not status.in_report)


class SessionTracker:
    """Takes facts and the text between them, in order, and sorts both into sessions."""

    def __init__(self) -> None:
        self.session = LoggedSession()
        self._ended: list[LoggedSession] = []
        self._room = MOST_TESTS
        self._closed = 0
        """The line after which this session can make no more progress."""
        self._leading: Status | None = None
        """A status that waits for the end of the output which it speaks of."""
        self._is_nested = False
        """A failed test ran pytest itself, and the report is showing that run's output."""

    def finish(self) -> LoggedSession:
        self._place_leading()
        return self.session

    def take_ended(self) -> Iterator[LoggedSession]:
        ended, self._ended = self._ended, []
        return iter(ended)

    def add(self, fact: Fact) -> None:
        if isinstance(fact, Milestone):
            self._pass(fact)
        elif isinstance(fact, Command):
            if self._leading and self._leading.leads == "bazel" and self._leading.command not in fact.words:
                self._place_leading()
            self._note_command(fact)
        elif isinstance(fact, Status) and fact.leads:
            self._place_leading()
            if fact.leads == "bazel" and (self.session.facts or not self.session.running):
                self._begin()
            self._leading = fact
        elif isinstance(fact, WorkerDown) and self._is_nested:
            self._place(Quotation(line=fact.line, text=fact.text))
        else:
            if isinstance(fact, Status) and fact.teller == "wrapper":
                self._place_leading()
            self._place(fact)

    def _place_leading(self) -> None:
        if status := self._leading:
            self._leading = None
            self._place(status)

    def _note_command(self, command: Command) -> None:
        if not self.session.report or self._closed:
            command.running = None if self._closed else self.session.running
            # The commands that its tests print must not push out the runner's own.
            older, newer = self.session.commands[:-MOST_COMMANDS], self.session.commands[-MOST_COMMANDS:]
            own = [each for each in older if each.line <= self.session.start][-1:]
            self.session.commands = [*own, *newer, command]

    def _place(self, fact: Fact) -> None:
        session = self.session
        fact.running, fact.latest, fact.progress = session.running, session.latest, session.progress
        fact.tests_before = len(session.orders.get(None, ()))
        fact.in_report = bool(session.report) and not session.summary
        if len(session.facts) == _MOST_FACTS:  # the first and the last tell the most
            del session.facts[_MOST_FACTS // 2]
            session.is_complete = False
        session.facts.append(fact)
        if isinstance(fact, Status) and is_final(fact):
            self._closed = self._closed or fact.line + 3  # output that was buffered may still follow

    def _pass(self, milestone: Milestone) -> None:
        kind, line = milestone.kind, milestone.line
        if kind == "start" and self.session.report and not self._closed:
            self._is_nested |= any("- Captured std" in text for _, text in milestone.before.lines()[-4:])
        if self._is_nested and kind not in ("step", "passed", "failed"):
            return
        self._is_nested = False
        if kind == "step":
            self._place_leading()
        if kind in ("step", "start") or (self._closed and kind != "interrupt"):
            self._begin()
        session = self.session
        session.runner = session.runner or _runner_of(milestone)
        if kind == "step" and milestone.text.startswith("##["):
            words = command_in(milestone.text)
            session.commands = [] if words is None else [Command(words=words, line=line)]
        match kind:
            case "start":
                session.start = line
            case "collected" | "workers":
                session.collected = line
                session.has_workers |= kind == "workers"
            case "report" | "passes":
                session.report, session.running = session.report or line, None
                session.passes = line if kind == "passes" else session.passes
            case "passed" | "failed":
                session.summary, session.failed, session.running = line, kind == "failed", None
                self._closed = line
            case "interrupt":
                session.interrupted = True
        if kind in ("start", "collected", "workers", "passed", "failed"):
            session.trail = milestone.after

    def _begin(self) -> None:
        self._ended.append(self.session)
        self.session, self._closed = LoggedSession(commands=self.session.commands), 0

    def skim(self, page: Page, start: int, end: int) -> None:
        """`start` and `end` are both just after a line break."""
        if self.session.report and not self._closed:
            self._find_heading(page, start, end)
            return
        mark, test = self._last_mark(page, start, end)
        if mark >= 0:
            number = page.number(mark)
            if self._closed and number > self._closed:
                self._begin()
            session = self.session
            session.progress, session.trail = number, page.after(mark, _TRAIL)
            session.runner = session.runner or _runner_on(page.line(mark))
            self._note_tests(page.text, start, end)
            session.running = session.latest = Line(number, test) if test and not session.has_workers else None
        # A test's outcome follows either its name or all its output.
        first = max(mark, start - 1)
        ends = ((first, min(end, first + _TRAIL)), (max(first, end - _TRAIL), end))
        if self.session.running and any(_ENDED.search(page.text, *span) for span in ends):
            self.session.running = None

    def _last_mark(self, page: Page, start: int, end: int) -> tuple[int, str | None]:
        """Where the last line of progress starts, and the test that it names."""
        best: tuple[int, str | None] = (-1, None)
        for needle, rarest in (("::", ":"), ("%]", "%"), (" ... ", "."), ("Starting test", "S"), ("[ RUN ", "U")):
            limit = end
            if page.text.find(rarest, max(start, best[0]), end) < 0:  # far quicker than a search for several
                continue
            for _ in range(200):  # C++ frames and build tools print these too
                if (found := page.text.rfind(needle, max(start, best[0]), limit)) < 0:
                    break
                limit = page.line_start(found)
                line = page.line(limit)
                if needle == " ... " and not (_UNITTEST.search(line) or _NOSE.match(line)) and limit > 0:
                    limit = page.line_start(limit - 1)  # a docstring gets a line of its own
                    line = page.line(limit)
                test = _test_on(line)
                if test or _PERCENT.match(line) or (_ON_WORKER.search(line) and not line.startswith("E ")):
                    best = (limit, test)
                    break
        return best

    def _note_tests(self, text: str, start: int, end: int) -> None:
        session = self.session
        orders = session.orders
        if self._room <= 0 or len(orders) > _MOST_WORKERS:
            session.is_complete = False
        elif results := _ON_WORKER.findall(text, start, end):
            session.has_workers = True
            orders.pop(None, None)
            for worker, test in results:
                orders.setdefault(worker, []).append(test)
            self._room -= len(results)
        elif not session.has_workers:
            tests = _STARTED.findall(text, start - 1, end) if text.find("::", start, end) >= 0 else []
            tests = tests or [_unittest_id(*match) for match in _UNITTEST.findall(text, start, end)]
            tests = _ABSLTEST.findall(text, start, end) if session.runner == "absltest" else tests
            orders.setdefault(None, []).extend(tests)
            self._room -= len(tests)

    def _find_heading(self, page: Page, start: int, end: int) -> None:
        while (found := page.text.rfind(" __", start, end)) >= 0:
            end = page.line_start(found)
            if heading := _HEADING.match(page.line(end)):
                self.session.running = Line(page.number(end), heading[1])
                return


def _runner_of(milestone: Milestone) -> Runner | None:
    if milestone.kind in ("step", "interrupt") or milestone.text.startswith("[="):
        return None
    return "unittest" if milestone.text.startswith("Ran ") else "pytest"


def _runner_on(progress: str) -> Runner:
    if _UNITTEST.search(progress) or _NOSE.match(progress):
        return "unittest"
    return "absltest" if _ABSLTEST.match(progress) else "pytest"


def _test_on(line: str) -> str | None:
    if node := _PYTEST_LINE.match(line) or _ABSLTEST.match(line) or _NOSE.match(line):
        return node[1]
    case = _UNITTEST.match(line.lstrip(".").removeprefix("Starting test: "))
    return _unittest_id(*case.groups()) if case else None


def _unittest_id(suffix: str, place: str) -> str:
    """Before 3.11, the brackets hold only the class."""
    return place if place.endswith(f".test{suffix}") else f"{place}.test{suffix}"
