"""Finds the victim of a test process that has gone, and settles it: the rules that pytest and unittest share."""

from __future__ import annotations

import json
import os
import time
from typing import TYPE_CHECKING, Iterable

from ..protocol import DEATH_FILE, JOURNAL_FILE, JOURNALS, RECORDING, SCRATCH, LineKind
from .identity import name_of
from .records import CheckedBy, Loss, PassedOnRetry, Remark

if TYPE_CHECKING:
    from ..journal import JournalWriter
    from .result_log import ResultLog

PASSED_ON_RETRY = "a victim that passed on retry"
_FOLDERS = {name: os.environ.get(name, "") for name in (JOURNALS, SCRATCH)}
_PATIENCE = 15.0


def scratch_file(name: str) -> str:
    return os.path.join(_FOLDERS[SCRATCH], name)


def is_unrecorded(pid: int) -> bool:
    """Whether the process had to give its journal up, so that nothing tells where it ended."""
    return not os.path.exists(os.path.join(_FOLDERS[JOURNALS], JOURNAL_FILE.format(pid=pid)))


class Inside:
    """Notes in the journal which collector or fixture the process is in, for `find_loss`. They may be nested."""

    def __init__(self, journal: JournalWriter, kind: str) -> None:
        self._journal, self._kind = journal, kind
        self._names: list[str | None] = [None]

    def __call__(self, name: str) -> Inside:
        self._names.append(name)
        return self

    def __enter__(self) -> None:
        self._journal.note(LineKind.INSIDE, self._kind, self._names[-1])

    def __exit__(self, *_: object) -> None:
        self._names.pop()
        self._journal.note(LineKind.INSIDE, self._kind, self._names[-1])


def find_loss(pid: int) -> Loss | None:
    """None if the process was outside any session, so that its end abandoned nothing."""
    try:
        with open(os.path.join(_FOLDERS[JOURNALS], JOURNAL_FILE.format(pid=pid)), "rb") as file:
            lines = file.read().split(b"\n")[:-1]
    except OSError:
        return None
    inside: dict[str, str | None] = {}
    for line in reversed(lines):
        try:
            kind, _, *values = json.loads(line)
        except ValueError:
            continue
        if kind == LineKind.INSIDE:
            inside.setdefault(*values)
        elif kind == LineKind.TEST:
            return Loss(pid, test=values[0], fixture=inside.get("fixture"))
        elif kind == LineKind.DONE:
            return Loss(pid)
        elif kind == LineKind.SESSION:
            return Loss(pid, collector=inside.get("collector")) if values[0] else None
    return None


def await_file(name: str, seconds: float) -> str | None:
    """The supervisor renames each file into place, so one that exists is whole."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            with open(scratch_file(name), encoding="utf-8") as file:
                return file.read()
        except OSError:
            if time.monotonic() >= deadline or not os.path.isdir(_FOLDERS[SCRATCH]) or _supervisor_is_gone():
                return None
            time.sleep(0.01)


def _supervisor_is_gone() -> bool:
    """A supervisor that was killed leaves its files behind, and will never answer."""
    try:
        with open(os.path.join(_FOLDERS[JOURNALS], os.pardir, RECORDING), "rb") as file:
            pid = int(file.read())
    except (OSError, ValueError):
        return False
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[:1] == [b"Z"]
    except OSError:
        return os.path.exists("/proc/self/stat")


def explanation(loss: Loss) -> str:
    text = await_file(DEATH_FILE.format(pid=loss.pid), 0 if is_unrecorded(loss.pid) else _PATIENCE)
    return text or f"The test process {loss.pid} died. whydied explains why at the end of the run."


def fixture_explanation(loss: Loss) -> str:
    return f"Not run, because the set-up of {loss.fixture} keeps ending its process:\n{explanation(loss)}"


def death_of(log: ResultLog, victim: str) -> str:
    """The explanation of the victim's first death, however many retries followed."""
    return explanation(log.victims[victim][0])


def with_failures(log: ResultLog, test: str, text: str, shown: Iterable[str] = ()) -> str:
    """Adds what had failed in the test before it died, except what the runner has shown."""
    failures = [each for each in log.failures.get(test, ()) if each not in shown]
    return "\n\n".join([text, "Before that, the test had failed:", *failures]) if failures else text


def settle_retry(log: ResultLog, victim: str, death: str, outcome: str) -> str | None:
    """Records a pass. Returns the failure that must take the place of a skip."""
    if outcome == "passed":
        log.add(PassedOnRetry(victim))
    if outcome == "skipped":
        return f"{death}\n\nIts retry was skipped, which clears it of nothing."
    return None


def summary_notes(log: ResultLog) -> list[str]:
    """What the summary must say of how the suite was run."""
    retried = [f"{name_of(test)} is {PASSED_ON_RETRY}" for test in log.passed_on_retry]
    return [*retried, *dict.fromkeys(remark.text for remark in log.all(Remark))]


def lost_checks(log: ResultLog) -> list[str]:
    """A sentence for each check that a death parted from some of its tests, where a retry has cleared the victim."""
    tests: dict[tuple[str, str], set[str | None]] = {}
    for scope, fixture, test in log.all(CheckedBy):
        tests.setdefault((scope, fixture), set()).add(test)
    return [
        f"the teardown of {fixture} checks what the tests did, and saw only some of them, since {name_of(victim)} died"
        for (_, fixture), checked in tests.items()
        if len(checked) > 1
        for victim in [each for each in log.passed_on_retry if each in checked][:1]
    ]
