"""Brings a run's replay, survival options and conditions to the command, and tells where they fell short."""

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from whydied import native
from whydied.model import InputError, codec
from whydied.model.journal import Journal
from whydied.model.spec import Conditions, Replay, RunSpec, Survival
from whydied.probe import protocol
from whydied.supervise.launch.imitation.confinement import Confinement
from whydied.supervise.launch.links import can_preload, link_to, preloading


def write_plan(spec: RunSpec, scratch: Path) -> dict[str, str]:
    """Returns the variables that lead the probe to it. A file, since test ids can outgrow a command line."""
    plan: dict[str, object] = {protocol.PLAN_REPLAY: spec.replay} if spec.replay != Replay() else {}
    if spec.survival != Survival():
        _check_runner(spec)
        plan[protocol.PLAN_SURVIVAL] = spec.survival
    if spec.conditions.loop:
        plan[protocol.PLAN_LOOP] = spec.conditions.loop
    variables = _condition_variables(spec.conditions)
    if not plan:
        return variables
    path = scratch / protocol.PLAN_FILE
    try:
        path.write_bytes(codec.encode(plan))
    except OSError as error:
        raise InputError(f"cannot write to the temporary folder: {error.strerror}. Set TMPDIR.") from None
    return {**variables, protocol.PLAN: str(path)}


def _check_runner(spec: RunSpec) -> None:
    """What the command line alone rules out. The probe refuses the rest when it meets the runner."""
    program, *arguments = spec.command
    if os.path.basename(program).startswith("python"):
        flags = takewhile(lambda word: word.startswith("-") and word not in ("-m", "-c"), arguments)
        if flag := next((word for word in flags if re.match(r"-[bBdiOqsuvx]*[IES]", word)), None):
            raise InputError(f"a suite cannot be kept alive under python {flag}, which keeps our probe out.")
    if spec.survival.recycle and not os.path.exists("/proc/self/statm"):
        raise InputError("--recycle needs Linux's /proc to measure growth. --recycle-every works everywhere.")


def preload_pauses(confinement: Confinement, scratch: Path) -> None:
    try:
        library = native.library("pause")
        if usable := library if can_preload(library) else link_to(library, library.name, scratch):
            confinement.variables |= preloading(usable, os.environ | confinement.variables)
            return
        reason = "neither the cache nor the temporary folder can hold a link to it"
    except native.NotBuiltError as error:
        reason = str(error)
    confinement.caveats["--pause-threads"] = f"--pause-threads does nothing without its library: {reason}."


def _condition_variables(conditions: Conditions) -> dict[str, str]:
    """Unlike a plan, these reach workers and children too."""
    variables = {
        protocol.START_METHOD: conditions.start_method,
        protocol.FREQUENT_GC: conditions.frequent_gc,
        protocol.GC_ELSEWHERE: conditions.gc_elsewhere,
        protocol.SWITCH_OFTEN: conditions.switch_often,
        protocol.HOLD_EXIT: conditions.hold_exit,
        protocol.PARALLEL_THREADS: conditions.parallel_threads,
    }
    return {name: str(value) for name, value in variables.items() if value}


def remarks(conditions: Conditions, journals: list[Journal]) -> Iterator[str]:
    """What to tell the user once the command has ended."""
    if not any(journal.runner in ("pytest", "unittest") for journal in journals):
        for option, wanted in (("--loop", conditions.loop), ("--parallel-threads", conditions.parallel_threads)):
            if wanted:
                yield f"{option} did nothing, since neither pytest nor unittest ran."
    for journal in journals:
        if journal.rounds:
            reason = f", because {journal.loop_cut_short}" if journal.loop_cut_short else ""
            yield f"--loop ended in round {journal.rounds:,}{reason}."
