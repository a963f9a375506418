"""What the generations of one suite have done so far, in a file that they all append to.

Nothing in it is masked, since the runner's own results are made from it. So it is never stored, and where there is a
/proc it has no name either, and ends with its processes.
"""

from __future__ import annotations

import errno
import json
import os
from collections import Counter
from json.encoder import encode_basestring_ascii
from typing import TYPE_CHECKING, Any, Iterable, NamedTuple, TypeVar

from ..descriptors import open_to_append_with_others
from . import records
from .identity import align, keys_for
from .parameters import Parameters
from .records import Loss

if TYPE_CHECKING:
    from ..journal import JournalWriter

Record = TypeVar("Record")
_FIXTURE_LIVES = 2
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Lane(NamedTuple):
    """The work of one generation."""

    name: str
    """`main`, `retry`, `serial`, or `report` when only the summary is left."""
    tests: list[str] | None
    """None until something has been collected."""


def plain(value: Any) -> Any:
    """A copy that JSON can hold."""
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    return value if value is None or type(value) in (bool, int, float) else str(value)


class ResultLog:
    """One process's view of the file: what it held at the last `refresh`."""

    def __init__(self, path: str, journal: JournalWriter, retries: int) -> None:
        self.path, self._mask, self._retries = path, journal.mask, retries
        self._descriptor = open_to_append_with_others(journal.files, path)
        self._write, self._open, self._loads, self._dumps = os.write, open, json.loads, json.dumps  # tests mock these
        self._position = 0
        self._backlog = b""
        """What a full disk has refused so far. A result that is dropped makes its test run twice."""
        self.collected: dict[int, list[str]] = {}
        """By the number of the suite, since a unittest runner may run several. The first collection counts."""
        self.parameters: dict[str, Parameters] = {}
        """Those that the first collection's tests had."""
        self.serial: set[str] = set()
        self.prerequisites: set[str] = set()
        self.results: list[records.Result] = []
        self.losses: list[Loss] = []
        self.running: dict[int, str] = {}
        """The test that each process began last."""
        self.workers: dict[str, int] = {}
        """The pid of each xdist worker."""
        self._deaths: dict[str, list[Loss]] = {}
        self.victims: dict[str, list[Loss]] = {}
        """The tests that died and have no result yet."""
        self.shaky_fixtures: dict[str, list[Loss]] = {}
        """Those whose set-up has died since it last worked."""
        self.failures: dict[str, list[str]] = {}
        self.passed_on_retry: list[str] = []
        self._others: dict[type, list[Any]] = {}
        self.refresh()

    def drop_name(self, pid: int) -> None:
        """Leave the file to be reached only through our descriptor. `pid` is ours, and we must outlive its users."""
        name, link = self.path, f"/proc/{pid}/fd/{self._descriptor}"
        try:
            # The folder is root's if the process is not dumpable, and then no child may look inside.
            if os.stat(os.path.dirname(link)).st_uid != os.geteuid() or not os.path.samefile(link, name):
                return
        except OSError:
            return
        os.unlink(name)
        self.path = link

    def identify(self, names: list[str], suite: int = 0, values: Iterable[Parameters | None] = ()) -> list[str]:
        """The keys of the tests that this process has collected. `values` is in the order of `names`."""
        self.refresh()
        keys = keys_for(names, suite)
        if suite not in self.collected:
            return keys
        own = {key: value for key, value in zip(keys, values) if value}
        return align(keys, self.collected[suite], own, self.parameters)

    def add(self, record: tuple[Any, ...]) -> None:
        """Takes effect at the next `refresh`."""
        values = record if isinstance(record, records.Collected) else plain(record)  # that one is large, and plain
        self._append(f"{self._dumps([type(record).__name__, *values])}\n".encode())

    def all(self, kind: type[Record]) -> list[Record]:
        """For the kinds that no attribute sums up."""
        return self._others.get(kind, [])

    def is_first_mention(self, topic: str) -> bool:
        """True once in a suite, for a message that every process would print."""
        is_first = records.Announced(topic) not in self.all(records.Announced)
        if is_first:
            self.add(records.Announced(topic))
        return is_first

    def add_start(self, pid: int, test: str) -> None:
        self._append(b'["Started",%d,%b]\n' % (pid, encode_basestring_ascii(test).encode()))

    def add_pass(self, test: str, setup: float, call: float, teardown: float) -> None:
        """The common result, as three durations."""
        self._append(b'["Result",%b,[%f,%f,%f]]\n' % (encode_basestring_ascii(test).encode(), setup, call, teardown))

    def _append(self, data: bytes) -> None:
        self._backlog += data
        for _attempt in (1, 2):  # a test may have closed our descriptor
            try:
                self._backlog = self._backlog[self._write(self._descriptor, self._backlog) :]
                return
            except OSError as error:
                if error.errno in _DISK_FULL:
                    return
                try:
                    self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
                except OSError:
                    return

    def is_writable(self) -> bool:
        """On a full disk results go unrecorded, and must be neither repeated nor called missing."""
        before = len(self.all(records.WriteProbe))
        self.add(records.WriteProbe())
        self.refresh()
        return len(self.all(records.WriteProbe)) > before

    def refresh(self) -> None:
        try:
            with self._open(self.path, "rb") as file:
                file.seek(self._position)
                data = file.read()
        except OSError:
            return
        whole = data[: data.rfind(b"\n") + 1]
        self._position += len(whole)
        if len(whole) < len(data) and not self._backlog:  # its writer died, and the next line must not join it
            self._backlog = b"\n"
        for kind, *values in self._parse(whole.splitlines()):
            self._apply(records.KINDS[kind](*values))

    def _parse(self, lines: list[bytes]) -> list[Any]:
        """All in one call, which is much the quicker. A line that a death has cut is found by halving."""
        try:
            return list(self._loads(b"[%b]" % b",".join(lines)))
        except ValueError:
            half = len(lines) // 2
            return self._parse(lines[:half]) + self._parse(lines[half:]) if half else []

    def _apply(self, record: Any) -> None:
        if isinstance(record, records.Result):
            self.results.append(record)
            self.victims.pop(record.test, None)
        elif isinstance(record, records.Started):
            self.running[record.pid] = record.test
        elif isinstance(record, records.Collected):
            if record.parameters and record.suite not in self.collected:
                self.parameters = {key: Parameters(*each) for key, each in zip(record.tests, record.parameters) if each}
            self.collected.setdefault(record.suite, record.tests)
            self.serial.update(record.serial)
            self.prerequisites.update(record.prerequisites)
        elif isinstance(record, records.Worker):
            self.workers[record.name] = record.pid
        elif isinstance(record, Loss):
            self._lose(record)
        elif isinstance(record, records.FixtureWorked):
            self.shaky_fixtures.pop(record.name, None)
        elif isinstance(record, records.Failed):
            self.failures.setdefault(record.test, []).append(record.text)
        elif isinstance(record, records.PassedOnRetry):
            self.passed_on_retry.append(record.test)
        else:
            self._others.setdefault(type(record), []).append(record)

    def _lose(self, loss: Loss) -> None:
        if loss.test is not None:
            test = loss.test
            if loss.pid not in self.workers.values():  # a controller names the key, and records no result too early
                test = self.running.get(loss.pid, test)
                # A test can die after its last report, as pytest drops the values of its fixtures.
                self.results = [result for result in self.results if result.test != test]
                self.passed_on_retry = [each for each in self.passed_on_retry if each != test]
            loss = loss._replace(test=test)
            self.victims[test] = self._deaths.setdefault(test, [])
            self.victims[test].append(loss)
        self.losses.append(loss)
        if loss.fixture is not None:
            self.shaky_fixtures.setdefault(loss.fixture, []).append(loss)

    def unfinished(self, tests: Iterable[str] | None = None) -> list[str]:
        """The tests that have neither a result nor a death, among the given ones or all."""
        tests = (test for suite in self.collected.values() for test in suite) if tests is None else tests
        settled = {test for test, _ in self.results} | self.victims.keys()
        return [test for test in tests if test not in settled]

    def to_retry(self) -> list[str]:
        """The victims that may run again. A test that had failed by itself may not, since a pass would hide that."""
        return [
            test for test, losses in self.victims.items() if len(losses) <= self._retries and test not in self.failures
        ]

    def lane(self) -> Lane:
        if 0 not in self.collected:
            return Lane("main", None)
        if victims := self.to_retry():
            return Lane("retry", victims[:1])
        left = self.unfinished()
        main = [test for test in left if test not in self.serial]
        return Lane("main", main) if main else Lane("serial" if left else "report", left)

    def broken_collectors(self) -> dict[str, Loss]:
        """A collector that has been collected before gets a second chance."""
        deaths = Counter(loss.collector for loss in self.losses if loss.collector is not None)
        collected = [self._mask(test) for tests in self.collected.values() for test in tests] if deaths else []
        return {
            name: loss
            for loss in self.losses
            if (name := loss.collector) is not None
            and (deaths[name] > 1 or not any(test.startswith(name) for test in collected))
        }

    def broken_fixtures(self) -> dict[str, Loss]:
        return {name: losses[0] for name, losses in self.shaky_fixtures.items() if len(losses) >= _FIXTURE_LIVES}
