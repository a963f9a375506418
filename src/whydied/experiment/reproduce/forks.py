"""Finds suspects among the earlier tests in forks of one collected process, which spares each trial its imports.

Forks share a heap and a hash seed, so they are not independent trials. They may choose a suspect, but never convict it.
"""

import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from whydied.experiment.commands import with_variables
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Lab
from whydied.experiment.trials.local import LocalExecutor
from whydied.experiment.workload import testing_time
from whydied.model import codec
from whydied.model.signals import signal_name
from whydied.model.trial import Trial, TrialSpec
from whydied.probe.protocol import FORK_FOLDER, FORK_SOCKET, FORKS, TEST_BEGINS
from whydied.search.comparison import ErrorBudget
from whydied.search.subset import Design, SubsetSearch

T = TypeVar("T")

_SLOW_START = 1.0
"""Seconds before the first test, from which forks pay for the one more start that they need."""
_FEWEST_TESTS = 16
_TRIES = 20
"""A death that needs one layout of the heap may never come in these forks."""


class Suspects(NamedTuple):
    """The tests that the death needed in forks, and how often it came with them."""

    tests: Design
    rate: float


def pays_to_fork(lab: Lab, target: Target, earlier: Sequence[str]) -> bool:
    journal, death, wish = target.journal, target.death, os.environ.get(FORKS)
    if not (journal and journal.runner == "pytest" and journal.tests and target.victim and sys.platform == "linux"):
        return False
    if wish == "never" or lab.counts_trials or not (death and death.signal) or death.cause == "hang":
        return False
    start = journal.tests[0].start - journal.start
    is_slow_to_start = start >= max(_SLOW_START, testing_time(target, (*earlier, *target.victim)))
    return wish == "always" or (len(earlier) >= _FEWEST_TESTS and is_slow_to_start)


def search_forks(
    lab: Lab, target: Target, spec: TrialSpec, earlier: Sequence[str], hints: Sequence[int]
) -> Suspects | None:
    """None if they name no one or two tests, or cannot be had. Raises Stopped."""
    with suppress(OSError, EOFError), _connect(lab, spec) as channel:
        forks = _Forks(lab, target, earlier, channel)
        search = SubsetSearch(len(earlier), forks, lab.random("forks"), ErrorBudget(), hints)
        lab.believe = lambda: search.answer
        if culprits := search.run().culprits:
            with_them = [died for design, died in forks.log if set(culprits) <= set(design)]
            return Suspects(culprits, sum(with_them) / len(with_them))
    return None


class _Forks:
    """An oracle that sees only the signal and the test. Raises OSError or EOFError once the forks are of no use."""

    width = 1

    def __init__(self, lab: Lab, target: Target, earlier: Sequence[str], channel: socket.socket) -> None:
        self._lab, self._target, self._earlier, self._channel = lab, target, earlier, channel
        self._patience = 5 + 10 * testing_time(target, (*earlier, *target.victim))
        self.log: list[tuple[Design, bool]] = []

    def __call__(self, designs: Sequence[Design]) -> list[bool]:
        if len(self.log) >= _TRIES and not any(died for _, died in self.log):
            raise EOFError
        self.log += [(design, self._dies(design)) for design in designs]
        return [died for _, died in self.log[-len(designs) :]]

    def _dies(self, design: Design) -> bool:
        assert self._target.death is not None
        tests = (*(self._earlier[index] for index in design), *self._target.victim)
        self._channel.sendall(codec.encode(tests) + b"\n")
        reply, deadline = b"", time.monotonic() + self._patience
        while not reply.endswith(b"\n"):
            if not (more := _wait(self._lab, lambda: self._channel.recv(1 << 16), lambda: time.monotonic() > deadline)):
                raise EOFError
            reply += more
        number = reply.rpartition(TEST_BEGINS)[2].strip()
        if reply.count(TEST_BEGINS) != len(tests) or not number.isdigit():  # the victim had no turn
            raise EOFError
        return number != b"0" and signal_name(int(number)) == self._target.death.signal


@contextmanager
def _connect(lab: Lab, spec: TrialSpec) -> Iterator[socket.socket]:
    """The server is a trial like any other, and so has the recorded settings and limits."""
    with (
        tempfile.TemporaryDirectory(prefix="whydied-forks-", ignore_cleanup_errors=True) as folder,
        socket.socket(socket.AF_UNIX) as listener,
        closing(LocalExecutor(1)) as executor,
    ):
        listener.bind(os.path.join(folder, FORK_SOCKET))
        listener.listen()
        listener.settimeout(0.2)
        spec = with_variables(spec, {FORK_FOLDER: folder})
        server: Future[Trial] = executor.submit(replace(spec, run=replace(spec.run, trace=False)))
        with _wait(lab, listener.accept, server.done)[0] as channel:
            channel.settimeout(0.5)
            yield channel


def _wait(lab: Lab, receive: Callable[[], T], is_hopeless: Callable[[], bool]) -> T:
    while True:
        lab.check_time()
        try:
            return receive()
        except TimeoutError:
            if is_hopeless():
                raise
