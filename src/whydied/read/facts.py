"""What the readers find in a log, or in other text that programs printed."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from whydied.model.bug import Bug
from whydied.model.stack import Stack, Thread
from whydied.read.pages import Excerpt, Line, Page

Teller = Literal["shell", "wrapper", "parent", "other"]
"""A `wrapper` is a CI system or a build tool that we know. A `parent` is Python code that lost a child."""
Leader = Literal["ctest", "bazel"]


class Fact(Struct, kw_only=True, eq=False):
    """A reader fills in what its lines say, and the scan adds where they stand."""

    line: int = 0
    last_line: int = 0
    text: str = ""
    before: Excerpt = Excerpt()
    after: Excerpt = Excerpt()
    running: Line | None = None
    """The test that had begun and not ended, or in a runner's report, the test under discussion."""
    latest: Line | None = None
    """The last test to begin. pytest prints an outcome before it tears the test down."""
    tests_before: int = 0
    """How many had begun in the runner's own process."""
    progress: int = 0
    """The last line before it on which the suite made progress."""
    in_report: bool = False


class Dump(Fact, kw_only=True, eq=False):
    """Stacks, and whatever was printed as the reason for them."""

    kind: Literal[
        "fatal", "windows", "headless", "watchdog", "pytest-timeout", "sanitizer", "debugger", "core", "handler"
    ]
    signal: str | None = None
    code: int | None = None
    address: str | None = None
    message: str | None = None
    current: Thread | None = None
    others: tuple[Thread, ...] = ()
    native: Stack = ()
    stack_lines: tuple[int, ...] = ()
    bug: Bug | None = None
    collecting: bool = False
    is_cut: bool = False
    """Its beginning is missing."""


class Backtrace(Fact, kw_only=True, eq=False):
    """A library printed it below a complaint, which the process may have outlived."""

    stack: Stack


class Status(Fact, kw_only=True, eq=False):
    """Somebody tells how a process ended."""

    teller: Teller
    signal: str | None = None
    code: int | None = None
    pid: int | None = None
    command: str = ""
    leads: Leader | None = None
    """These print the status first, and the output of the test below it."""


class Command(Fact, kw_only=True, eq=False):
    """A command line, as a prompt, a trace or a build tool shows it."""

    words: tuple[str, ...]
    """Empty if only a shell could tell what they are."""


class Raised(Fact, kw_only=True, eq=False):
    """The last line of a traceback, which says that Python ran out of something."""

    is_internal: bool = False
    """pytest says that it was its own code that failed."""


class Quotation(Fact, kw_only=True, eq=False):
    """A line that would report a death, but an assertion or a test's own run of pytest only quotes it."""


class Stop(Fact, kw_only=True, eq=False):
    """The machine or the CI system stepped in."""

    reason: Literal["memory", "time", "shutdown", "cancel"]
    command: str = ""


class WorkerDown(Fact, kw_only=True, eq=False):
    """xdist tells that it has lost a worker."""

    worker: str
    test: str | None = None
    """Known when this is the failure that xdist reports afterwards."""


class Milestone(Fact, kw_only=True, eq=False):
    """A line that marks a runner's course, or a new step of the job."""

    kind: Literal["step", "start", "collected", "workers", "report", "passes", "passed", "failed", "interrupt"]


Trigger = bytes | re.Pattern[bytes]
"""A pattern should begin with plain text, which makes it quick to search for, and to rule out."""


class Reader(NamedTuple):
    """`read` gets the start of each line that has a trigger. It gives a fact, and the end of the text that it took."""

    triggers: tuple[Trigger, ...]
    read: Callable[[Page, int], tuple[Fact | None, int]]
    unless: re.Pattern[bytes] | None = None
    """A trigger does not count after this on its line."""
    is_thinned: bool = False
    """Of a flood of lines that a trigger finds alike, only the first and the last few are read."""
