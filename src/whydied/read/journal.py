"""Reads the probe's lines, whole or as they are written."""

import re
from typing import Annotated

import msgspec

from whydied.model import codec
from whydied.model.journal import Checked, Invocation, Journal, Kill, Outcome, Phase, Readings, Recycling, Test, Time
from whydied.model.stack import Frame
from whydied.probe.protocol import LineKind

_Count = Annotated[int, msgspec.Meta(ge=-2, lt=2**62)]
_COLUMNS = len(Readings.COLUMNS)
_Values = Annotated[tuple[_Count, ...], msgspec.Meta(min_length=_COLUMNS)]
"""A newer release may measure more."""


class _JournalLine(msgspec.Struct, array_like=True, gc=False):
    """An array: its kind, its time, then the fields of its class."""

    time: Time


class _PythonLine(_JournalLine, tag=LineKind.PYTHON):
    """Opens a journal: which interpreter this is."""

    pid: int
    ancestors: list[int]
    executable: str
    version: str
    path: list[str]
    command: list[str]


class _RunnerLine(_JournalLine, tag=LineKind.RUNNER):
    """The process has begun to act as a test runner."""

    name: str
    worker: str | None
    path: list[str]


class _InvocationLine(_JournalLine, tag=LineKind.INVOCATION):
    """How pytest was started."""

    root: str
    paths: tuple[str, ...]
    seeds: list[tuple[str, int | str]]
    plugins: list[tuple[str | None, str]]


class _AbsentLine(_JournalLine, tag=LineKind.ABSENT):
    """The tests that a replay wants, and that do not exist."""

    tests: list[str]


class _SessionLine(_JournalLine, tag=LineKind.SESSION):
    """A session has opened or closed."""

    open: bool


class _PhaseLine(_JournalLine, tag=LineKind.PHASE):
    """The session, or its test, has entered a phase."""

    phase: Phase


class _TestLine(_JournalLine, tag=LineKind.TEST):
    """A test has begun."""

    id: str


class _DoneLine(_JournalLine, tag=LineKind.DONE):
    """The test has ended."""

    outcome: Outcome
    usage: _Values


class _UsageLine(_JournalLine, tag=LineKind.USAGE):
    """A reading outside any test."""

    usage: _Values


class _FixturesLine(_JournalLine, tag=LineKind.FIXTURES):
    """The fixtures of the last test, which left something behind."""

    names: tuple[str, ...]


class _SharedLine(_JournalLine, tag=LineKind.SHARED):
    """The fixtures wider than function scope of the tests that follow."""

    names: tuple[str, ...]


class _AgainLine(_JournalLine, tag=LineKind.AGAIN):
    """The test in flight, if any, in a later round of a loop."""

    round: _Count
    id: str | None
    start: Time | None
    call: Time | None
    teardown: Time | None


class _LoopedLine(_JournalLine, tag=LineKind.LOOPED):
    """The loop has ended."""

    rounds: _Count
    reason: str | None


class _ForkedLine(_JournalLine, tag=LineKind.FORKED):
    """The process forked beside native threads."""

    threads: _Count


class _KillsLine(_JournalLine, tag=LineKind.KILLS):
    """The process is about to send a signal. Each place is a function, a file, a line and its source."""

    target: int
    signal: str
    places: list[tuple[str, str, int, str]]


class _SignalledLine(_JournalLine, tag=LineKind.SIGNALLED):
    """The process sent a signal to its child."""

    pid: int


class _InterruptedLine(_JournalLine, tag=LineKind.INTERRUPTED):
    """A KeyboardInterrupt ended the session."""


class _DebuggerLine(_JournalLine, tag=LineKind.DEBUGGER):
    """pdb was entered or left."""

    active: bool


class _ReapedLine(_JournalLine, tag=LineKind.REAPED):
    """A child has ended, and nothing traced it."""

    pid: int
    code: int


class _FaulthandlerLine(_JournalLine, tag=LineKind.FAULTHANDLER):
    """The probe has taken faulthandler over."""

    echo: bool


class _FailureLine(_JournalLine, tag=LineKind.FAILURE):
    """The test has failed."""

    message: str


class _UncollectedLine(_JournalLine, tag=LineKind.UNCOLLECTED):
    """The collection of a file or a class has failed."""

    collector: str
    message: str


class _InsideLine(_JournalLine, tag=LineKind.INSIDE):
    """Tells a keeper which collector or fixture died. To us it is only a sign of life."""


class _KeptLine(_JournalLine, tag=LineKind.KEPT):
    """The process is a generation of a suite that is being kept alive."""


class _RecycledLine(_JournalLine, tag=LineKind.RECYCLED):
    """The process makes way for a fresh one."""

    resource: str
    used: _Count
    source: str


class _CappedLine(_JournalLine, tag=LineKind.CAPPED):
    """The process's thread pools are capped."""

    threads: int


class _CheckedLine(_JournalLine, tag=LineKind.CHECKED):
    """The memory checker's counts so far."""

    guarded: _Count
    over_budget: _Count
    too_large: _Count
    problem: str | None


_decode = codec.decoder(
    _PythonLine
    | _RunnerLine
    | _InvocationLine
    | _AbsentLine
    | _SessionLine
    | _PhaseLine
    | _TestLine
    | _DoneLine
    | _ReapedLine
    | _FaulthandlerLine
    | _UsageLine
    | _FixturesLine
    | _SharedLine
    | _AgainLine
    | _LoopedLine
    | _ForkedLine
    | _SignalledLine
    | _KillsLine
    | _InterruptedLine
    | _DebuggerLine
    | _FailureLine
    | _UncollectedLine
    | _InsideLine
    | _KeptLine
    | _RecycledLine
    | _CappedLine
    | _CheckedLine
)

_NO_PROGRESS = {_ReapedLine, _ForkedLine, _SignalledLine, _KillsLine}
"""A test that polls its children is not getting anywhere."""

_REWRITTEN = f'["{LineKind.AGAIN}",'.encode()
"""The start of the one line that counts before it has its end."""

_PLAIN_PASS = re.compile(
    rb'\["test",(\d{1,19}e-9),"([ !#-\[\]-~]*)"\]\n'  # an id with no escapes
    rb'\["phase",\d+e-9,"call"\]\n\["phase",\d+e-9,"teardown"\]\n'
    rb'\["done",(\d{1,19}e-9),"passed",.*\n'
)


class JournalReader:
    """One file holds several journals when its process called exec, or its pid was used again."""

    def __init__(self, *, brief: bool = False) -> None:
        """With `brief`, a test that passed gives its id, its start and its end, and no phases or readings."""
        self._brief = brief
        self.journals: list[Journal] = []
        self._partial = b""

    def feed(self, data: bytes) -> None:
        """Take more of the file. A line without its end waits for the rest, and a damaged one is skipped."""
        whole, _, self._partial = (self._partial + data).rpartition(b"\n")
        (self._read_briefly if self._brief else self._read)(whole)
        if self._partial.startswith(_REWRITTEN):
            self._read(self._partial)

    def unread_partial(self) -> int:
        """Forget the line that has no end yet, since it may be rewritten. Returns its length."""
        length, self._partial = len(self._partial), b""
        return length

    def _read_briefly(self, whole: bytes) -> None:
        *parts, rest = _PLAIN_PASS.split(whole + b"\n")
        for other, start, name, end in zip(parts[::4], parts[1::4], parts[2::4], parts[3::4], strict=True):
            if other:
                self._read(other)
            if self.journals:
                journal = self.journals[-1]
                test = Test(name.decode(), float(start), None, None, float(end), "passed")
                test.shared_fixtures = journal.shared_fixtures
                journal.tests.append(test)
        self._read(rest)

    def _read(self, lines: bytes) -> None:
        for text in lines.split(b"\n"):
            try:
                line = _decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue
            if isinstance(line, _PythonLine):
                self.journals.append(
                    Journal(
                        line.pid,
                        line.ancestors,
                        line.time,
                        line.executable,
                        line.version,
                        line.path,
                        line.command,
                    )
                )
            elif self.journals:
                _apply(line, self.journals[-1])


def _apply(line: _JournalLine, journal: Journal) -> None:
    test = journal.tests[-1] if journal.tests and journal.tests[-1].end is None else None
    if type(line) not in _NO_PROGRESS:
        journal.last_entry = line.time
    match line:
        # Four lines of each test come through these three cases, and capturing their fields would double the cost.
        case _PhaseLine():
            _enter(line, journal, test)
        case _TestLine():
            journal.tests.append(Test(line.id, line.time, shared_fixtures=journal.shared_fixtures))
        case _DoneLine() if test:
            test.end, test.outcome = line.time, line.outcome
            journal.readings.add(line.time, test, line.usage[:_COLUMNS])
            journal.in_debugger = False
        case _UsageLine(time, usage):
            journal.readings.add(time, None, usage[:_COLUMNS])
        case _FixturesLine(_, names) if journal.tests:
            journal.tests[-1].fixtures = names
        case _AgainLine():
            _repeat(line, journal, test)
        case _SharedLine(_, names):
            journal.shared_fixtures = names
        case _InvocationLine(_, root, paths, seeds, plugins):
            journal.invocation = Invocation(root, paths, dict(seeds), {name: of for name, of in plugins if name})
        case _AbsentLine(_, tests):  # a runner may run several suites in turn
            before = set(tests if journal.absent is None else journal.absent)
            journal.absent = [name for name in tests if name in before]
        case _SessionLine(_, is_open):
            journal.in_session = is_open
        case _FailureLine(_, message) if test:
            test.failure = test.failure or message
        case _UncollectedLine(_, collector, message):
            journal.uncollected[collector] = message
        case _:
            _apply_to_process(line, journal)


def _apply_to_process(line: _JournalLine, journal: Journal) -> None:
    """The lines that are about the process itself, and not its suite."""
    match line:
        case _ForkedLine(time, threads):
            journal.forks.append((time, threads))
        case _SignalledLine(_, pid):
            journal.signalled.add(pid)
        case _KillsLine(time, target, signal, places):
            stack = tuple(Frame("python", name, file, number, code=code or None) for name, file, number, code in places)
            journal.kills.append(Kill(time, target, signal, stack))
        case _InterruptedLine(time):
            journal.interrupted = time
        case _DebuggerLine(_, active):
            journal.in_debugger = active
        case _RunnerLine(_, name, worker, path):
            journal.runner, journal.worker, journal.path = name, worker, path
        case _ReapedLine(time, pid, code):
            journal.reaped.append((time, pid, code))
        case _FaulthandlerLine(_, echo):
            journal.silenced_faulthandler = echo
        case _LoopedLine(_, rounds, reason):
            journal.rounds, journal.loop_cut_short = rounds, reason
        case _KeptLine():
            journal.kept = True
        case _RecycledLine(_, resource, used, source):
            journal.recycled = Recycling(resource, used, source)
        case _CappedLine(_, threads):
            journal.cap = threads
        case _CheckedLine(_, guarded, over_budget, too_large, problem):
            journal.checked = Checked(guarded, over_budget, too_large, problem)


def _repeat(line: _AgainLine, journal: Journal, replaced: Test | None) -> None:
    journal.rounds = line.round
    if replaced:
        journal.tests.pop()
    if line.id is not None and line.start is not None:
        shared = next((test.shared_fixtures for test in journal.tests if test.id == line.id), ())
        journal.tests.append(Test(line.id, line.start, line.call, line.teardown, shared_fixtures=shared))


def _enter(line: _PhaseLine, journal: Journal, test: Test | None) -> None:
    if test and line.phase == "call":
        test.call = line.time
    elif test and line.phase == "teardown":
        test.teardown = line.time
    elif test and line.phase == "setup":
        test.call = test.teardown = None
    else:
        journal.phases.append((line.time, line.phase))
