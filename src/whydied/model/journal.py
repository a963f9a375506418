"""What the probe saw inside one Python process."""

from array import array
from bisect import bisect_right
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from whydied.model.stack import Stack

Time = Annotated[float, Meta(ge=0, lt=2**36)]
"""Seconds since 1970, within what a calendar can show."""
Phase = Literal["startup", "collection", "setup", "call", "teardown", "between-tests", "shutdown"]
Outcome = Literal["passed", "failed", "skipped", "xfailed"]
TEST_PHASES = ("setup", "call", "teardown")


class Test(Struct, gc=False):
    """One execution of one test. Times are seconds since the epoch."""

    id: str
    start: float
    call: float | None = None
    teardown: float | None = None
    end: float | None = None
    outcome: Outcome | None = None
    fixtures: tuple[str, ...] = ()
    """Noted only for a test that left something behind."""
    failure: str | None = None
    """The start of its message."""
    shared_fixtures: tuple[str, ...] = ()
    """The fixtures wider than function scope that it asks for, directly or through others, in alphabetical order."""


class Readings(Struct):
    """The process's usage after each test and each step of collection, packed: there may be 50,000."""

    COLUMNS = ("threads", "memory", "files", "processes", "None", "True", "False")
    """The last three are reference counts. A value below zero is unknown."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    tests: list[Test | None] = []
    values: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, time: float, test: Test | None, values: tuple[int, ...]) -> None:
        self.times.append(time)
        self.tests.append(test)
        self.values.extend(values)

    def column(self, name: str) -> "array[int]":
        return self.values[self.COLUMNS.index(name) :: len(self.COLUMNS)]


class Position(Struct, frozen=True):
    """Where a process was in its suite at some moment, and since when."""

    phase: Phase
    since: float
    test: Test | None = None


class Invocation(Struct, frozen=True):
    """How pytest was started."""

    root: str | None = None
    paths: tuple[str, ...] = ()
    """The arguments that named files, folders and tests."""
    seeds: dict[str, int | str] = {}
    """By the name of their option."""
    plugins: dict[str, str] = {}
    """The name that `-p no:` takes, and the distribution."""


class Recycling(Struct, frozen=True):
    """Why a process made way for a fresh one."""

    resource: str
    """`threads`, `memory`, `files`, `gpu-memory` or `tests`."""
    used: int
    source: str
    """The limit that it was near, or the option that set the threshold."""


class Checked(Struct, frozen=True):
    """How many blocks the memory checker has guarded and missed in one process."""

    guarded: int
    over_budget: int
    too_large: int
    problem: str | None


class Kill(Struct, frozen=True):
    """A signal that Python code was about to send."""

    time: float
    target: int
    """A pid, or 0 for the sender's own process group."""
    signal: str
    stack: Stack


class Journal(Struct):
    """All that one Python process has said of itself."""

    pid: int
    ancestors: list[int]
    """Its parent, then the nearest runner above it."""
    start: float
    executable: str
    version: str
    path: list[str]
    command: list[str]
    runner: str | None = None
    """`pytest`, `unittest` or `doctest`, once the process has begun to act as one."""
    worker: str | None = None
    invocation: Invocation = Invocation()
    absent: list[str] | None = None
    """In a replay, the wanted tests that it did not collect."""
    uncollected: dict[str, str] = field(default_factory=dict)
    """The files and classes whose collection failed, each with the end of its message."""
    in_session: bool = False
    """The runner has promised to reach its end, so that an exit now is an early one."""
    tests: list[Test] = field(default_factory=list)
    shared_fixtures: tuple[str, ...] = ()
    """Those of the next test to begin."""
    phases: list[tuple[float, Phase]] = field(default_factory=list)
    """Changes of phase outside tests."""
    reaped: list[tuple[float, int, int]] = field(default_factory=list)
    """Time, pid and return code of each child that it waited for, when nothing traced it."""
    signalled: set[int] = field(default_factory=set)
    """The children that it killed on purpose. SIGKILL itself does not name its sender."""
    kills: list[Kill] = field(default_factory=list)
    readings: Readings = field(default_factory=Readings)
    forks: list[tuple[float, int]] = field(default_factory=list)
    """When it forked while native threads were running, and how many."""
    interrupted: float | None = None
    """When a KeyboardInterrupt ended its session."""
    kept: bool = False
    """It is one generation of a suite that is being kept alive."""
    recycled: Recycling | None = None
    cap: int | None = None
    """On its thread pools."""
    checked: Checked | None = None
    rounds: int = 0
    """How many a loop has begun. Of those after the first, `tests` has only the test in flight, or one that failed."""
    loop_cut_short: str | None = None
    """Why the loop ended before its time, as a clause."""
    in_debugger: bool = False
    last_entry: float = 0.0
    silenced_faulthandler: bool = False
    """The probe took the runner's faulthandler over, so the supervisor owes the console its dump."""
    cut: bool = False
    """The probe could not write, so the last entry does not tell where the process ended."""

    def position(self, time: float = float("inf")) -> Position:
        passed = bisect_right(self.phases, time, key=lambda change: change[0])
        since, phase = self.phases[passed - 1] if passed else (self.start, "startup")
        started = bisect_right(self.tests, time, key=lambda test: test.start)
        test = self.tests[started - 1] if started else None
        if test is None or test.start < since:
            return Position(phase, since)
        steps: tuple[tuple[float | None, Phase], ...] = (
            (test.end, "between-tests"),
            (test.teardown, "teardown"),
            (test.call, "call"),
        )
        for at, step in steps:
            if at is not None and at <= time:
                return Position(step, at, test if step in TEST_PHASES else None)
        return Position("setup", test.start, test)

    def unfinished(self) -> bool:
        """Whether an exit now would abandon a test or a suite."""
        return not self.cut and (self.in_session or self.position().test is not None)
