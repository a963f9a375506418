"""Trials that travel in bundles: which of them count here, and the bundle that takes them on."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.changes import changes
from whydied.diagnose.identity import is_same_bug
from whydied.experiment.provokers import PROVOKERS
from whydied.experiment.target import Target
from whydied.model import FORMAT, InputError
from whydied.model.death import Death
from whydied.model.run import Notice, Started
from whydied.model.side import Change
from whydied.model.trial import Known, Workload
from whydied.model.wording import count, some
from whydied.store.bundle import load_series
from whydied.store.masking import Masker
from whydied.store.relocation import Relocation
from whydied.store.reports import pack
from whydied.store.run import encode_event
from whydied.store.store import Store, begin_run
from whydied.store.trial_log import Origin, Series, TrialLog, changed_file, digest, distinct
from whydied.supervise.host.environment import record_environment
from whydied.supervise.host.machine import describe_machine
from whydied.supervise.launch.launcher import original_environment
from whydied.supervise.recording import current_commit
from whydied.version import __version__

_ROLLED_OUT = {("platform", "kernel"), ("image", "image")}
"""A CI service updates these runner by runner. What matters in them shows in the libraries and packages."""


class Pool:
    """The trials of some bundles."""

    def __init__(self, bundles: Sequence[Path] = ()) -> None:
        self._by_bundle = {bundle: load_series(bundle) for bundle in bundles}
        self.series = distinct(each for series, _ in self._by_bundle.values() for each in series)

    def death_of(self, bundle: Path) -> int:
        """The place, among those of its run, of the death that was last studied."""
        series, _ = self._by_bundle.get(bundle, ([], 0))
        return series[-1].origin.death if series else 1

    def has_trials(self, bundle: Path) -> bool:
        return any(self._by_bundle.get(bundle, ()))

    def known_about(self, target: Target) -> Known | None:
        """The latest reproducer, from any machine, if it is a part of the target's command. Its rate is unknown."""
        for series in reversed(self.series):
            known = series.known and Relocation(series.origin.directory, target.directory)(series.known)
            if (
                known
                and target.death
                and known.fingerprint == target.death.fingerprint
                and _is_part(known.workload, target)
            ):
                workload = replace(known.workload, without=known.workload.without and ())
                return Known(fingerprint=known.fingerprint, workload=workload, death=known.death)
        return None

    def like(self, ours: Origin, say: Callable[[str], None]) -> list[Series]:
        """Those that ran on the same code and packages and on a like machine, with our paths. Tells of the others."""
        digest_of = cache(lambda name: digest(os.path.join(ours.directory, name)))
        alike, refused = [], Counter[str]()
        for series in (Relocation(each.origin.directory, ours.directory)(each) for each in self.series):
            if reason := _difference(series.origin, ours, changed_file(series.files, digest_of)):
                refused[reason] += len(series.trials)
            else:
                alike.append(series)
        for reason, trials in refused.items():
            say(f"Not counted here: {count(trials, 'trial')} from bundles, since {reason}.")
        for bundle in (bundle for bundle, (_, unread) in self._by_bundle.items() if unread):
            say(f"Not counted here: some trials in {bundle}, which only a newer whydied can read.")
        return alike


def of_one_death(targets: Mapping[str, Target]) -> Target:
    """The first that has a death, or else the first. Raises InputError unless all are about the same."""
    name, chosen = next((each for each in targets.items() if each[1].death), next(iter(targets.items())))
    for other, target in targets.items():
        if chosen.death and target.death:
            # Damage strikes anywhere, so any two such deaths count as one bug. That holds only within one suite.
            is_one_suite = chosen.death.test == target.death.test or chosen.spec.command == target.spec.command
            if not (is_same_bug(chosen.death, target.death) and is_one_suite):
                raise InputError(
                    f"{name} and {other} are of different deaths: {_title(chosen.death)}, and {_title(target.death)}. "
                    'Give the bundles of one death. "whydied history" groups them.'
                )
        elif target.spec.command != chosen.spec.command:
            commands = " ".join(chosen.spec.command), " ".join(target.spec.command)
            raise InputError(f"{name} and {other} are of different commands: {commands[0]}, and {commands[1]}.")
    return chosen


def require_writable(output: Path) -> None:
    """So that an hour of trials does not end in this error."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    if output.is_dir():
        raise InputError(f"Cannot write {output}: it is a folder.")


def write(output: Path, target: Target, log: TrialLog, store: Store, pool: Pool) -> None:
    """A bundle with every trial so far. A command that has no run gets one that only says how to run it."""
    if target.evidence:
        pack(Path(target.evidence.place), store, output, brought=pool.series)
        return
    started = _started(target)
    notice = Notice(time=started.time, text="This bundle has the trials of a command, and no run of it.")
    log.about(None, started.time)
    with tempfile.TemporaryDirectory() as folder:
        begin_run(Path(folder), encode_event(started) + encode_event(notice))
        pack(Path(folder), store, output, brought=pool.series)


def _started(target: Target) -> Started:
    variables = {name: value for name, value in (original_environment() | target.given.variables).items() if value}
    return Started(
        time=time.time(),
        format=FORMAT,
        whydied=__version__,
        spec=Masker.of().value(replace(target.spec, keep_core=False)),
        directory=target.directory,
        machine=describe_machine(),
        environment=record_environment(variables, (), os.urandom(32)),
        commit=current_commit(),
    )


def _is_part(workload: Workload, target: Target) -> bool:
    files = target.checkout.files or {}
    return (
        {*target.history, *target.victim}.issuperset(workload.tests or ())
        and all(name in files and not name.startswith("-") for name in workload.files or ())
        and all(name in PROVOKERS for name in workload.provokers)
    )


def _difference(theirs: Origin, ours: Origin, file: str | None) -> str | None:
    if theirs.whydied != ours.whydied:
        return f"whydied {theirs.whydied} ran them"
    if file or theirs.code != ours.code:
        return f"they ran other code{f', as in {file}' if file else ''}"
    found = [each for each in changes(theirs.side, ours.side) if (each.kind, each.name) not in _ROLLED_OUT]
    return f"their machine differed in {some([_name(each) for each in found])}" if found else None


def _name(change: Change) -> str:
    return (
        f"the variable {change.name}"
        if change.kind == "setting"
        else f"CPU {change.name}"
        if change.kind == "cpu"
        else change.name
    )


def _title(death: Death) -> str:
    return f"{death.signal or death.cause} in {death.test or death.phase or 'a process'} [{death.fingerprint}]"
