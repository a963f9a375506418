"""Which earlier tests are nearest to a death: the workloads to try, from the victim alone to the whole command."""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.diagnose.frames import is_test_code
from whydied.diagnose.identity import strikes_anyone
from whydied.diagnose.kinship import Traits, kin_of
from whydied.experiment.candidates import native_imports
from whydied.experiment.reproduce.imports import other_test_files
from whydied.experiment.target import Target
from whydied.experiment.trials.leftovers import written
from whydied.experiment.workload import spec_of, testing_time, whole
from whydied.model.trial import Workload

_GROWTH = 1.7
"""Each workload costs at least this many times the one before, so that all the smaller ones together cost little."""
_LEAST_PRICE = 0.002
"""Of a test, in seconds."""


class Ring(NamedTuple):
    """A workload around the death, with a guess at the chance that it can die at all."""

    workload: Workload
    prior: float
    is_smallest: bool = False
    """If it dies, little is left to search."""


@lru_cache(maxsize=8)
def rings(target: Target, suspects: tuple[str, ...] = (), intruders: tuple[str, ...] = ()) -> tuple[Ring, ...]:
    """The cheapest first. `intruders` are tests that die before the victim's turn."""
    death, last = target.death, Ring(whole(target), 0.97)
    assert death is not None
    if last.workload.is_script:
        return (last,)
    if death.phase in ("startup", "collection"):
        return (*_before_the_tests(target), last)
    history = [test for test in target.history if test not in intruders]
    everything = Ring(Workload(tests=(*history, *target.victim)), 0.6)
    return (*_alone(target, suspects), *_around(target, history, suspects), everything, last)


@lru_cache(maxsize=8)
def nearest_first(target: Target, suspects: tuple[str, ...] = ()) -> list[str]:
    """The earlier tests that have anything in common with the death."""
    groups = [suspects, *_groups(target, list(target.history), suspects)]
    return list(dict.fromkeys(test for group in groups for test in group))


def _before_the_tests(target: Target) -> Iterator[Ring]:
    assert target.death is not None
    files = [frame.path for frame in target.death.stack if frame.kind == "python" and is_test_code(frame)]
    # The outermost is the one being collected. With none on the stack, any may do, as when their package dies.
    if target.death.phase == "collection" and (file := files[-1:] or other_test_files(target)[:1]):
        name = os.path.relpath(os.path.join(target.directory, file[0]), target.directory)
        yield Ring(Workload(tests=(), files=(name,)), 0.7, is_smallest=True)
    yield Ring(Workload(tests=()), 0.7)


def _alone(target: Target, suspects: tuple[str, ...]) -> Iterator[Ring]:
    """What earlier tests left on disk must not pass for the victim's own doing."""
    death, run = target.death, target.report.run if target.report else None
    assert death is not None
    if target.victim:
        period = [(run.start, run.start + (run.seconds or 0))] if run else []
        without = tuple(sorted(written(target.directory, period))) if target.history else None
        prior = 0.1 if death.cause in BYSTANDER_CAUSES else 0.25 if suspects or strikes_anyone(death) else 0.6
        yield Ring(Workload(tests=target.victim, files=(), without=without), prior, is_smallest=True)


def _around(target: Target, history: list[str], suspects: tuple[str, ...]) -> Iterator[Ring]:
    """Each holds the one before it. Groups join a ring for as long as it stays about as cheap."""

    def workload(tests: set[str]) -> Workload:
        return Workload(tests=(*filter(tests.__contains__, history), *target.victim), files=())

    chosen = set(suspects).intersection(history)
    if chosen:
        yield Ring(workload(chosen), 0.7, is_smallest=True)
    suffixes = [history[-(len(history) // share or 1) :] for share in (64, 16, 4, 1)]
    pending, most = None, 0.0
    for group in (*_groups(target, history, suspects), *suffixes):
        if not chosen.issuperset(group):
            chosen.update(group)
            if (seconds := spec_of(target, wider := workload(chosen)).seconds) > most:
                yield from [Ring(pending, 0.5)] if pending else []
                most = seconds * _GROWTH
            pending = wider
    yield from [Ring(pending, 0.6)] if pending else []


def _groups(target: Target, history: list[str], suspects: tuple[str, ...]) -> list[list[str]]:
    """The tests that share something with the victim or the first suspect, the likeliest for their price first."""
    death, journal = target.death, target.journal
    assert death is not None and journal is not None
    fixtures = {test.id: test.shared_fixtures for test in journal.tests}
    packages = {file: native_imports(target, target.path_of(file)) for file in set(target.files.values())}

    def traits(test: str) -> Traits:
        file = target.files.get(test, "")
        return Traits(file, fixtures.get(test, ()), [str(frame.distribution) for frame in packages.get(file, ())])

    def price(tests: list[str]) -> float:
        return testing_time(target, tests) + _LEAST_PRICE * len(tests)

    near = [(price(kin.tests) / kin.weight, kin.tests) for kin in kin_of(death, history, traits, suspects[:1])]
    return [tests for _, tests in sorted(near, key=lambda pair: pair[0]) if len(tests) < len(history)]
