"""Which other test file does the death need to be imported?"""

import dataclasses
import os
from contextlib import suppress
from fnmatch import fnmatch

from msgspec.structs import replace

from whydied.experiment.checkout import sources
from whydied.experiment.commands import collecting, module_of, with_arguments
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import TrialOracle
from whydied.model.facts import Note, Order, Reproducer
from whydied.model.trial import TrialSpec
from whydied.model.wording import count
from whydied.search.subset import Design, SubsetSearch


def find_imports(inquiry: Inquiry, alone: Order, replay: Reproducer) -> tuple[Order, Reproducer]:
    """The victim dies with no test before it, in a replay that collects other files too. Which are needed?"""
    lab, target, tests = inquiry.lab, inquiry.target, replay.workload.tests or ()
    if not (files := other_test_files(target)):
        return alone, replay
    can_name_files = collecting(target, tests, files[:1]) is not None

    def build(design: Design) -> TrialSpec:
        if can_name_files and (design or tests):
            return inquiry.spec(replace(replay.workload, files=tuple(files[index] for index in design)), replay.death)
        # A script picks the files itself, so pytest is told which of them to leave.
        left = (os.path.join(target.directory, file) for index, file in enumerate(files) if index not in design)
        everything = inquiry.spec(replace(replay.workload, files=None), replay.death)
        return with_arguments(everything, *(f"--ignore={path}" for path in left))

    lab.say(f"Searching the {count(len(files), 'other test file')} that the replays imported.")
    oracle = TrialOracle(lab, "imports", replay.death, build)
    search = SubsetSearch(len(files), oracle, lab.random("imports"), lab.errors)
    with lab.until_stopped(), suppress(Invalid):  # the runner may not take these files as arguments
        lab.believe = lambda: search.answer
        search.run()
    if search.answer.verdict == "alone":
        return alone, replay
    if search.answer.verdict != "found":
        return dataclasses.replace(alone, verdict="inconclusive", doubt=Note("imports")), replay
    culprits = tuple(files[index] for index in search.answer.culprits)
    found = inquiry.reproducer(replace(replay.workload, files=culprits), replay.death) if can_name_files else replay
    changes = {"verdict": "found", "route": "import", "count": found.count, "command": found.command}
    return dataclasses.replace(alone, culprits=culprits, **changes), found  # type: ignore[arg-type]


def other_test_files(target: Target) -> list[str]:
    """Those beside the victim's that the command reaches and a trial can leave out, by their relative paths."""
    assert target.journal is not None
    if target.journal.runner != "pytest" and not (target.victim and collecting(target, target.victim)):
        return []
    found: list[str] = []
    for argument in target.journal.invocation.paths or (".",):
        path = os.path.join(target.directory, argument.partition("::")[0])
        inside = [os.path.join(path, name) for name in sources(path) if _is_test_file(os.path.basename(name))]
        found += [path] if os.path.isfile(path) else inside
    names = dict.fromkeys(os.path.relpath(path, target.directory) for path in found)
    return [name for name in names if not any(_holds(target, name, victim) for victim in target.victim)]


def _is_test_file(name: str) -> bool:
    return fnmatch(name, "test*.py") or fnmatch(name, "*_test.py")


def _holds(target: Target, file: str, test: str) -> bool:
    return target.files.get(test) == file or test.startswith(f"{module_of(file)}.")
