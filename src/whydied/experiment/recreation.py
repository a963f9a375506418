"""A death from a bundle: how this machine differs from that one, and how to make up for it."""

import dataclasses
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from whydied.diagnose.changes import changes, side_of
from whydied.diagnose.frames import is_projects_file
from whydied.experiment.deps.replica import LEFT_ALONE, ReplicaBuilder
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.inquiry import Good, Inquiry
from whydied.experiment.reproduce.kinship import rings
from whydied.experiment.since import side_here
from whydied.experiment.target import Replica, Target, is_free_threaded
from whydied.experiment.trials.lab import Invalid
from whydied.experiment.trials.oracle import death_in
from whydied.experiment.workload import spec_of
from whydied.model import InputError
from whydied.model.run import Interpreter
from whydied.model.shell import join
from whydied.model.side import Change
from whydied.model.trial import Findings
from whydied.model.wording import brief, count, size, some
from whydied.read.packages.entry import parse_version
from whydied.supervise.host.machine import usable_cores
from whydied.supervise.recording import current_commit

_TRIES = 2
_MOST_CORES = 1024
_SHARE, _MOST_SECONDS = 0.15, 120.0
"""Of the budget, for seeing whether it dies here as it is. Making up for the differences seldom takes longer."""
_SYSTEMS = {"linux": "Linux", "windows": "Windows", "darwin": "macOS"}
_ALIKE = ({"AMD64", "x86_64"}, {"arm64", "aarch64"}, {"ARM64", "aarch64"})
_OF_THE_MACHINE = {
    "system": "system",
    "architecture": "architecture",
    "cores": "cores",
    "quota": "CPU quota",
    "cgroup pids.max": "thread limit",
    "RLIMIT_NOFILE": "descriptor limit",
}
_IN_BYTES = {
    "the machine's memory": "memory",
    "cgroup memory": "memory limit",
    "RLIMIT_AS": "address space limit",
    "RLIMIT_DATA": "data limit",
    "RLIMIT_STACK": "stack limit",
}


class Recreation:
    """Brings a bundle's death to this machine. Its `notes` say what that took."""

    def __init__(self, target: Target, *, downloads: bool, is_local: bool) -> None:
        """`is_local` is false where the trials run on a cluster."""
        assert target.report and target.report.run and target.evidence
        self._target, self._run, self._here = target, target.report.run, side_here(target)
        self._obstacle = None if downloads else "--no-downloads forbids that"
        self._obstacle = self._obstacle or (None if is_local else "the cluster's workers would lack them")
        # In each, `good` is how it is here.
        found = changes(self._here, side_of(target.report))
        self._changes = [each for each in found if each.name not in LEFT_ALONE and {each.good, each.bad} not in _ALIKE]
        pythons = target.evidence.all(Interpreter)
        projects = {package.name for python in pythons for package in python.packages if package.checkout}
        self._packages = [each for each in self._changes if each.kind == "package" and each.name not in projects]
        is_other_python = any(each.kind == "interpreter" for each in self._changes)
        is_other_python |= target.is_free_threaded != is_free_threaded(target.checkout.path)
        self._python = parse_version((self._run.python or "").rstrip("+")) if is_other_python else None
        cores = self._run.machine.cores or 0
        is_imitable = 0 < cores <= _MOST_CORES and not target.spec.imitation.cpus and sys.platform == "linux"
        self._cores = cores if is_imitable and cores != usable_cores() else None
        self.notes = list(self._differences())
        if absent := sorted(projects - target.checkout.packages.keys() - LEFT_ALONE):
            self.notes.append(f"The bundle had {some(absent)} installed from a checkout, which you may need to do too.")
        self.hint: str | None = None
        """How to run the printed commands. It holds on this machine alone."""
        self._missing: list[str] = []
        """The releases that the death was in, and for which others had to stand in."""

    @property
    def downloads(self) -> list[str]:
        """What may be fetched, and then run."""
        pins = [f"{each.name}=={each.bad}" for each in self._packages if each.bad]
        return [] if self._obstacle else [*([f"Python {self._python}"] if self._python else []), *pins]

    def carry_out(self, inquiry: Inquiry) -> None:
        """Gives the inquiry a target with the bundle's packages and cores, unless the death comes here as it is."""
        differs = self._packages or self._python or self._cores
        if not (differs or self._target.is_from_another_system) or inquiry.death.cause == "killed":
            return
        with inquiry.lab.until_stopped():
            inquiry.lab.say("Does it die here as it is?")
            survivals = _survivals(inquiry)
            self._target = inquiry.target  # the inquiry knows a target by its id, so each must stay alive
            if differs and survivals is None:
                self._note(inquiry, "It dies here as it is, so the trials ran with this machine's packages and cores.")
            elif differs:
                inquiry.study(self._made_up(inquiry, survivals or 0))

    def _made_up(self, inquiry: Inquiry, survivals: int) -> Target:
        changed: list[str] = []
        target = self._with_packages(inquiry, changed) if self._packages or self._python else inquiry.target
        if self._cores:
            target = target.but(run=replace(target.spec, imitation=replace(target.spec.imitation, cpus=self._cores)))
            changed.append(count(self._cores, "core"))
        if changed:
            tried = f"As it is here, it survived {count(survivals, 'trial')}. The other" if survivals else "The"
            self._note(inquiry, f"{tried} trials ran with {some(changed, 4)}.")
        if target.replica:
            line = f'export PATH={join([os.path.join(target.replica.folder, "bin")])}:"$PATH"'
            self.hint = f"To run a command as the trials did, use their environment, which is kept for two days: {line}"
            inquiry.good = Good(replace(self._here, name="this machine", facts={})) if survivals else None
        return target

    def about_system(self, checked: int) -> Iterator[str]:
        """`checked` trials ran under the memory checker."""
        if self._target.is_from_another_system:
            theirs, ours = (_SYSTEMS.get(each, each) for each in (self._run.machine.system, platform.system().lower()))
            how = f", {checked:,} of them under the memory checker" if checked else ""
            yield f"It died on {theirs}, and the trials ran on {ours}{how}. Nothing was run on {theirs}."

    def with_advice(self, result: Findings, *, has_died: bool) -> Findings:
        """A conclusion is about the bundle's packages, and its reader has others."""
        if (conclusion := result.conclusion) is None:
            return result
        if self._missing and not has_died:
            advice = f"It died in {some(self._missing)}, which no trial had. Install that here, and try again."
            return replace(result, open=(advice, *result.open), conclusion=replace(conclusion, next=()))
        here = next((each.good for each in self._packages if each.name == conclusion.package), None)
        ours, fixed = parse_version(here or ""), parse_version(conclusion.fixed_in or "")
        if conclusion.fix and ours and fixed and ours >= fixed:
            fix = f"{conclusion.fix} That is for the machine that died. This one has {conclusion.package} {here}."
            return replace(result, conclusion=replace(conclusion, fix=fix))
        return result

    def _with_packages(self, inquiry: Inquiry, changed: list[str]) -> Target:
        lab, target = inquiry.lab, inquiry.target
        if self._obstacle:
            self._note(inquiry, f"The bundle's Python and packages were not fetched, because {self._obstacle}.")
            return target
        lab.say("Making an environment like the bundle's.")
        builder = ReplicaBuilder(target, self._run.packages, lab.say)
        try:
            if self._python:
                builder.use_python(self._python, is_free_threaded=target.is_free_threaded)
            installed = builder.environments.installed
            names = [each.name for each in self._packages if each.bad and each.name not in builder.environments.local]
            names += sorted(self._run.packages.keys() & target.checkout.packages.keys() - installed.keys() - {*names})
            for name in names:
                lab.check_time()
                builder.fetch(name)
            moved = builder.move(target.given)
        except (InputError, Unavailable) as error:
            self._note(inquiry, f"An environment like the bundle's could not be made: {error}")
            return target
        self._tell_of_lacking(inquiry, builder.lacking)
        if moved is None:
            return target
        pins = [f"{name} {self._run.packages[name]}" for name in names if name not in builder.lacking]
        python = [f"Python {builder.python}"] if builder.python else []
        changed += [*python, *pins] or ["the same packages"]
        added = {name: value for name, value in moved.variables.items() if name not in target.given.variables}
        return dataclasses.replace(target, given=moved, replica=Replica(str(moved.variables["VIRTUAL_ENV"]), added))

    def _tell_of_lacking(self, inquiry: Inquiry, lacking: dict[str, str]) -> None:
        """Raises InputError for a package that the death was in, and of which there is no release here."""
        versions = {**self._run.packages, "python": self._run.python}
        titles = {name: f"{'Python' if name == 'python' else name} {versions[name]}" for name in lacking}
        needed = sorted(lacking.keys() & {frame.distribution for frame in inquiry.death.stack})
        for name in (name for name in needed if name not in self._target.checkout.packages):
            raise InputError(f"The death was in {titles[name]}, which cannot be had: {lacking[name]}. Install it here.")
        self._missing = [titles[name] for name in needed]
        for name in list(lacking)[:3]:
            self._note(inquiry, f"The bundle's {titles[name]} cannot be had: {brief(lacking[name])}.")
        if rest := list(titles.values())[3:]:
            self._note(inquiry, f"Nor can {some(rest, 8)}.")

    def _note(self, inquiry: Inquiry, text: str) -> None:
        inquiry.lab.say(text)
        self.notes.append(text)

    def _differences(self) -> Iterator[str]:
        assert self._target.evidence is not None
        software = [each for each in self._changes if each.kind == "interpreter"] + self._packages
        machine = [
            each for each in self._changes if each.name in (*_OF_THE_MACHINE, *_IN_BYTES) and each.kind != "package"
        ]
        for what, found in (("environment", software), ("machine", machine)):
            if found:
                yield f"The bundle's {what} differs: {some(list(map(_describe, found)), 5)}."
        theirs, ours = self._target.evidence.started.commit, current_commit()
        if theirs and ours and theirs != ours and re.fullmatch(r"[0-9a-f]{40,64}", theirs):
            yield (
                f"The bundle is from commit {theirs:.12}, and the trials run your checkout, at {ours:.12}. "
                f"For the same code: git switch --detach {theirs:.12}"
            )


def require_checkout(target: Target) -> None:
    """Raises InputError if the victim's file is not here."""
    file = target.files.get(target.victim[0]) if target.victim else None
    if file and target.journal and target.journal.invocation.root:
        path = os.path.normpath(target.path_of(file))
        if is_projects_file(path, target.directory) and not os.path.exists(path):
            raise InputError(f"{target.name} died in {file}, which is not in this folder. Run this in its checkout.")


def _survivals(inquiry: Inquiry) -> int | None:
    """How many trials survive, the nearest workloads first. None if one dies.

    Prices come from the other machine, which may be far slower. So the first gets more room, and sets the pace.
    """
    lab, target, survivals = inquiry.lab, inquiry.target, 0
    end, tries = lab.clock() + min(_SHARE * lab.seconds_left, _MOST_SECONDS), 1 if lab.counts_trials else _TRIES
    known = [(inquiry.earlier.workload, inquiry.earlier.death)] if inquiry.earlier else []
    for workload, death in (*known, *((ring.workload, inquiry.death) for ring in rings(target))):
        spec, is_first = inquiry.spec(workload, death), inquiry.target is target
        if inquiry.seconds(spec, tries) > (min(lab.seconds_left / 2, _MOST_SECONDS) if is_first else end - lab.clock()):
            break
        try:
            trial = lab.look(spec, tries, partial(death_in, reference=death))
        except Invalid:  # most often for want of a package
            break
        if is_first:
            expected = spec_of(target, workload).seconds
            inquiry.study(target.at_pace(min(trial.seconds / (expected or math.inf), 1) or 1))
        if death_in(trial, death):
            return None
        survivals += sum(not each.deaths for each in lab.trials_of(spec))
    return survivals


def _describe(change: Change) -> str:
    is_package = change.kind == "package"

    def value(text: str | None) -> str:
        is_size = not is_package and change.name in _IN_BYTES and text and text.isdecimal()
        return size(int(str(text))) if is_size else _SYSTEMS.get(text or "", text or "none")

    name = change.name if is_package else {**_OF_THE_MACHINE, **_IN_BYTES, "python": "Python"}[change.name]
    return f"{name} {value(change.bad)} (here {value(change.good)})" if change.bad else f"no {name}"
