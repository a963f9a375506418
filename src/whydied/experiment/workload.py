"""A workload as a trial, and what it costs. It is some tests, or a whole suite, script or notebook."""

from collections.abc import Iterable

from msgspec.structs import replace

from whydied.experiment.commands import collecting, slowed, with_variables
from whydied.experiment.provokers import PROVOKERS
from whydied.experiment.target import Target
from whydied.model.death import Death
from whydied.model.trial import TrialSpec, Workload

_OUR_START = 0.4
"""Seconds that a trial takes beside its command."""
_LEAST_COLLECTED = 0.15
"""The share of the collection that any one file costs, since it imports the same large packages."""
_CHECKED_START = 1.8
_CHECKED, _LIGHTLY_CHECKED = 10, 3
_WITHOUT_ITS_POOL = {"pyarrow": {"ARROW_DEFAULT_MEMORY_POOL": "system"}}
"""The checker cannot see into a package's own pool. These send its blocks to malloc."""


def whole(target: Target) -> Workload:
    return Workload(is_script=not (target.journal and target.journal.runner))


def spec_of(target: Target, workload: Workload, death: Death | None = None) -> TrialSpec:
    """`death` is the one to expect, by default the target's."""
    tests, death = workload.tests, death or target.death
    spec = target.trial(tests)
    if tests is not None and workload.files is not None and (command := collecting(target, tests, workload.files)):
        spec = replace(spec, run=replace(spec.run, command=command))
    for name in workload.provokers:
        spec = PROVOKERS[name].apply(spec)
    if workload.check:
        spec = slowed(replace(spec, run=replace(spec.run, check_memory=workload.check)), _CHECKED)
        for package in target.native_packages & _WITHOUT_ITS_POOL.keys():
            spec = with_variables(spec, _WITHOUT_ITS_POOL[package])
    # Only the probe can tell how a test ends.
    victim = death.test if death and target.journal and (tests is None or death.test in tests) else None
    return replace(
        spec,
        victim=victim,
        without=workload.without,
        seconds=_seconds(target, workload) + (spec.run.conditions.loop or 0),
    )


def is_narrow(target: Target, workload: Workload) -> bool:
    """Whether it collects only the files of its tests. Behind a script, the runner cannot be told to."""
    return workload.files == () and collecting(target, workload.tests or ()) is not None


def testing_time(target: Target, tests: Iterable[str]) -> float:
    return sum(target.durations.get(test, 0.0) for test in tests)


def _seconds(target: Target, workload: Workload) -> float:
    """From the journal of the run that died."""
    journal, run = target.journal, target.report.run if target.report else None
    if journal is None or workload.tests is None:
        start, testing = 0.0, (run.seconds or 0.0) if run else 0.0
        if not testing:
            return 0.0
    else:
        began = next((time for time, phase in journal.phases if phase == "collection"), journal.start)
        collection = (journal.tests[0].start if journal.tests else journal.last_entry) - began
        if workload.files is not None:
            files = {target.files.get(test) for test in workload.tests}.union(workload.files)
            collection *= min(1, _LEAST_COLLECTED + len(files) / (len(set(target.files.values())) or 1))
        start, testing = began - journal.start + max(collection, 0), testing_time(target, workload.tests)
    if workload.check and not target.spec.check_memory:
        start, testing = start * _CHECKED_START, testing * (_LIGHTLY_CHECKED if workload.check.light else _CHECKED)
    return _OUR_START + (start + testing) * target.pace
