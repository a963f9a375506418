"""The experiments, as functions. Each returns what its command prints with `--json`."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import date
from pathlib import Path
from typing import TypedDict, Unpack

import click

from whydied.api.stored import AnyPath, open_store, run_name
from whydied.cli.shell import target_from_line
from whydied.experiment import experiments
from whydied.experiment.session import Session
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Budget
from whydied.experiment.verify import MOST_RARER
from whydied.model import InputError
from whydied.model.spec import Imitation, RunSpec
from whydied.model.trial import Findings
from whydied.store.masking import masked

Run = AnyPath | int | None
Runs = Run | Sequence[AnyPath | int]
"""Several are bundles of one death, whose trials are pooled."""
Command = str | Sequence[AnyPath]
"""A shell line, or the words of a command."""

_INVESTIGATION_SECONDS = 30 * 60
_POSITIVE = ("max_seconds", "max_trials", "jobs", "hang_timeout", "cpus", "max_threads", "max_memory")


class Options(TypedDict, total=False):
    """The keywords that every experiment takes."""

    store: AnyPath | None
    confidence: float
    max_seconds: float | None
    max_trials: int | None
    jobs: int
    cluster: str | None
    fresh: bool
    downloads: bool
    trust_bundles: bool
    bundle: AnyPath | None
    trace: bool
    keep_core: bool
    hang_timeout: float | None
    cpus: int | None
    max_threads: int | None
    max_memory: int | None
    progress: Callable[[str], object] | None


def repro(
    run: Runs = None,
    *,
    command: Command | None = None,
    trials: int | None = None,
    amplify: bool = False,
    **options: Unpack[Options],
) -> Findings:
    """How often it dies; with `amplify`, what makes that more often."""
    _require_positive("trials", trials)
    if amplify and trials:
        raise InputError("amplify chooses its own number of trials. Limit it with max_trials.")
    return experiments.repro(_session(run, command, options), trials, amplify)


def bisect_tests(run: Runs = None, *, command: Command | None = None, **options: Unpack[Options]) -> Findings:
    """Which earlier tests the death needs."""
    return experiments.bisect_tests(_session(run, command, options))


def bisect_env(
    run: Runs = None, *, command: Command | None = None, good: Run = None, **options: Unpack[Options]
) -> Findings:
    """Which setting decides the death: one that differs from the `good` run, or else a usual suspect."""
    return experiments.bisect_env(_session(run, command, options), run_name(good))


def bisect_deps(
    run: Runs = None,
    *,
    command: Command | None = None,
    good: AnyPath | int | date | None = None,
    bad: Run = None,
    newer: bool = False,
    **options: Unpack[Options],
) -> Findings:
    """Which release of which package brought the death; with `newer`, which one fixes it."""
    if newer == (good is not None) or (newer and bad is not None):
        raise InputError("Give either good, to look back, or newer=True alone, to look ahead.")
    if good is None:
        return experiments.bisect_newer(_session(run, command, options))
    return experiments.bisect_deps(_session(run, command, options), _side_name(good), run_name(bad))


def bisect_python(
    run: Runs = None, *, command: Command | None = None, pythons: Sequence[AnyPath] = (), **options: Unpack[Options]
) -> Findings:
    """Which release or build of Python survives with the same packages: one of `pythons`, or else a usual one."""
    if isinstance(pythons, str | os.PathLike):
        raise InputError("pythons is a list of paths, even if there is only one.")
    return experiments.bisect_python(_session(run, command, options), [os.fspath(each) for each in pythons])


def bisect_commits(
    run: Runs = None,
    *,
    command: Command | None = None,
    good: str | None = None,
    bad: str | None = None,
    build: str | None = None,
    **options: Unpack[Options],
) -> Findings:
    """Which commit brought the death. `build` is a shell line."""
    return experiments.bisect_commits(_session(run, command, options), good, bad, build)


def shrink(
    run: Runs = None,
    *,
    command: Command | None = None,
    output: AnyPath,
    sandbox: bool = True,
    record_text: bool = False,
    **options: Unpack[Options],
) -> Findings:
    """Writes the smallest script that dies the same way."""
    return experiments.shrink(_session(run, command, options), Path(output), sandbox=sandbox, record_text=record_text)


def verify(before: Command, after: Command, *, rarer: float | None = None, **options: Unpack[Options]) -> Findings:
    """Whether `after` dies at least `rarer` times less often than `before`."""
    _check_rarer(rarer)
    session = _session(None, None, options)
    old, new = _target(before, session.wishes), _target(after, session.wishes)
    return experiments.verify(session, old, new, _line(after), rarer)


def verify_run(run: Runs = None, *, rarer: float | None = None, **options: Unpack[Options]) -> Findings:
    """Whether the death of a stored run is gone with today's code."""
    _check_rarer(rarer)
    return experiments.verify_run(_session(run, None, options), rarer)


def investigate(
    run: Runs = None, *, command: Command | None = None, good: Run | date = None, **options: Unpack[Options]
) -> Findings:
    """The bug behind the death, and a verified fix. With no budget given, it stops after 30 minutes."""
    if "max_trials" not in options:
        options.setdefault("max_seconds", _INVESTIGATION_SECONDS)
    return experiments.investigate(_session(run, command, options), None if good is None else _side_name(good))


class _Callback:
    """A display that hands each sentence to the caller's function, if there is one."""

    def __init__(self, function: Callable[[str], object] | None) -> None:
        self._function = function

    def say(self, text: str) -> None:
        if self._function is not None:
            self._function(masked(text))

    def update(self, trials: int, deaths: int, belief: str, seconds_left: float | None) -> None:
        pass


def _session(run: Runs, command: Command | None, options: Options) -> Session:
    _check(options)
    runs = [run] if run is None or isinstance(run, str | int | os.PathLike) else list(run)
    if not runs:
        raise InputError("The list of runs is empty.")
    name, store, bundle = run_name(runs[0]), open_store(options.get("store")), options.get("bundle")
    if command is not None and name is not None and (runs[1:] or store.is_run(name)):
        raise InputError("Give either a run or a command.")
    imitation = Imitation(
        cpus=options.get("cpus"), max_threads=options.get("max_threads"), max_memory=options.get("max_memory")
    )
    patience = options.get("hang_timeout")
    wishes = RunSpec(
        command=(),
        trace=options.get("trace", True),
        keep_core=options.get("keep_core", False),
        hang_timeout=patience and float(patience),
        imitation=imitation,
    )

    def consent(what: str, lines: list[str]) -> None:
        if not options.get("trust_bundles"):
            refusal = "A bundle is someone else's data, so nothing was run. trust_bundles=True allows it."
            raise InputError(masked("\n    ".join([f"{refusal} {what}", *lines])))

    return Session(
        run=name,
        other_runs=tuple(str(run_name(each)) for each in runs[1:]),
        output=None if bundle is None else Path(bundle),
        command=None if command is None else _target(command, wishes),
        wishes=wishes,
        store=store,
        confidence=options.get("confidence", 0.95),
        budget=Budget(options.get("max_seconds"), options.get("max_trials")),
        jobs=options.get("jobs"),
        cluster=options.get("cluster"),
        fresh=options.get("fresh", False),
        downloads=options.get("downloads", True),
        consent=consent,
        display=lambda: nullcontext(_Callback(options.get("progress"))),
    )


def _check(options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not 0.5 <= options.get("confidence", 0.5) < 1:
        raise InputError(f"confidence is {options['confidence']}, which is not from 0.5 to below 1.")
    for name in _POSITIVE:
        _require_positive(name, options.get(name))


def _check_rarer(rarer: float | None) -> None:
    if rarer is not None and not 1 <= rarer <= MOST_RARER:
        raise InputError(f"rarer is {rarer:g}, which is not from 1 to {MOST_RARER:,}.")


def _require_positive(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise InputError(f"{name} is {value!r}, which is not a number above 0.")


def _target(command: Command, wishes: RunSpec) -> Target:
    try:
        return target_from_line(_line(command), wishes)
    except click.ClickException as error:
        raise InputError(masked(error.format_message())) from None


def _line(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(os.fspath(word) for word in command)


def _side_name(side: AnyPath | int | date) -> str:
    return f"{side:%Y-%m-%d}" if isinstance(side, date) else str(run_name(side))
