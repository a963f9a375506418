"""Every kind of record in the result log. A `test` is a key from `identity`."""

from __future__ import annotations

from typing import Any, NamedTuple


class Collected(NamedTuple):
    """The tests of one suite. A unittest runner may run several."""

    suite: int
    tests: list[str]
    serial: list[str]
    prerequisites: list[str]
    """The tests that others may depend on."""
    parameters: list[Any]
    """Empty, or each test's `Parameters`."""


class Started(NamedTuple):
    pid: int
    test: str


class Failed(NamedTuple):
    """Written before the test's teardown, which may yet take its process down."""

    test: str
    text: str


class Result(NamedTuple):
    """How a test ended, in the form that its runner replays."""

    test: str
    reports: Any


class Loss(NamedTuple):
    """A process that ended in mid-suite, and what it was in. Collectors and fixtures are masked, as in journals."""

    pid: int
    test: str | None = None
    collector: str | None = None
    fixture: str | None = None


class PassedOnRetry(NamedTuple):
    test: str


class FixtureWorked(NamedTuple):
    name: str


class CheckedBy(NamedTuple):
    """A test ran under a fixture whose teardown checks what the tests did."""

    scope: str
    fixture: str
    test: str | None


class Remark(NamedTuple):
    """A line for the summary."""

    text: str


class Announced(NamedTuple):
    """A message has been printed, and no later process is to repeat it."""

    topic: str


class HandedOver(NamedTuple):
    """A generation is ending on purpose, and leaves work to the next."""


class SummaryOnly(NamedTuple):
    """The next generation is only to report a death."""


class Returned(NamedTuple):
    """The suite is over, and the keeper's script is to go on with this status."""

    status: int


class WriteProbe(NamedTuple):
    """Shows, by being read back, that the disk has room."""


# pytest's


class Began(NamedTuple):
    time: float
    seeds: list[tuple[str, Any]]


class Worker(NamedTuple):
    name: str
    pid: int


class Warned(NamedTuple):
    test: str
    text: Any
    category: str
    file: str
    line: int


class JunitProperty(NamedTuple):
    name: str
    value: str


class JunitAttributes(NamedTuple):
    test: str
    attributes: dict[str, str]


class EarlyError(NamedTuple):
    """The error of a teardown that recycling brought forward. It waits for the real end of its scope."""

    scope: str
    text: str


class ScopeEnded(NamedTuple):
    scope: str


class EarnedStatus(NamedTuple):
    """The status that the tests alone gave a generation."""

    status: int


class ImposedStatus(NamedTuple):
    """Another status, which a plugin, a conftest.py or an exit handler gave it."""

    status: int
    output: str


# unittest's


class FixtureEntries(NamedTuple):
    """What classes and modules added to the result. An early one will be torn down again."""

    suite: int
    entries: list[Any]
    is_early: bool


KINDS: dict[str, Any] = {name: kind for name, kind in dict(globals()).items() if hasattr(kind, "_fields")}
