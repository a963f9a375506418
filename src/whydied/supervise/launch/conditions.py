"""Brings a run's conditions to the command, and tells where they fell short."""

import os
from collections.abc import Iterator
from pathlib import Path

from whydied import native
from whydied.model.journal import Journal
from whydied.model.spec import Conditions
from whydied.probe import protocol
from whydied.supervise.launch.imitation.confinement import Confinement
from whydied.supervise.launch.links import can_preload, link_to, preloading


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


def condition_variables(conditions: Conditions) -> dict[str, str]:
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
