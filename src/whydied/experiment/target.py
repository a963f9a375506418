"""The death under study, and how to put a trial in the setting that it happened in."""

import dataclasses
import os
import platform
import re
import shutil
from collections.abc import Callable
from functools import cached_property, partial
from math import inf
from typing import NamedTuple

from msgspec.structs import asdict, replace

from whydied.diagnose import attribution
from whydied.diagnose.frames import Owners, is_projects_file
from whydied.diagnose.roles import Family
from whydied.diagnose.run import diagnose
from whydied.diagnose.run.group_kill import with_presumed_ending
from whydied.experiment.checkout import Checkout, survey
from whydied.experiment.moved_run import brought_here
from whydied.model import InputError
from whydied.model.death import Cause, Death, Leak, Report, Suspect
from whydied.model.journal import Journal
from whydied.model.log import Log
from whydied.model.run import Ending, Evidence, Interpreter, Package
from whydied.model.spec import Imitation, Replay, RunSpec, Survival
from whydied.model.stack import Frame, Stack
from whydied.model.trial import TrialSpec
from whydied.model.wording import count
from whydied.store.masking import restored
from whydied.supervise.host.environment import is_steering
from whydied.supervise.host.machine import describe_machine
from whydied.supervise.host.packages import list_packages
from whydied.supervise.launch.launcher import original_environment

PATIENCE = 600.0
"""Seconds without progress after which a trial counts as hung, when the user has named no time."""
_SHORTEST_HANG = 10.0
_EXHAUSTION: dict[str, Cause] = {"memory": "out-of-memory", "files": "file-descriptor-exhaustion"}

PLACES = {"PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_HOME", "QT_PLUGIN_PATH"}
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_NOT_THE_RUNS = {"DISPLAY", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_WORKER", "PYTEST_VERSION"}


class Replica(NamedTuple):
    """A throwaway environment with a bundle's Python and packages."""

    folder: str
    variables: dict[str, str | None]
    """Those that activate it. Printed commands leave them out."""


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """A command as the user gave it or a run recorded it, and its death once there is one."""

    given: TrialSpec
    """The command line, parsed. Every trial is a copy of it, so that no option is lost on the way."""
    report: Report | None = None
    death: Death | None = None
    journal: Journal | None = None
    """Of the process that died, or of the runner above it."""
    history: tuple[str, ...] = ()
    """The tests that it ran before the victim."""
    foreign: bool = False
    evidence: Evidence | None = None
    number: int = 1
    """The death's place among those of its run."""
    replica: Replica | None = None
    """The environment of its trials, if that is not the user's."""
    pace: float = 1
    """How many times as long things take here as in its run."""

    @cached_property
    def checkout(self) -> Checkout:
        return survey(self.directory, self.python)

    @property
    def is_from_another_system(self) -> bool:
        """As when a bundle from Windows is studied on Linux."""
        return self.foreign and bool(
            self.evidence and self.evidence.started.machine.system != platform.system().lower()
        )

    @property
    def is_leak(self) -> bool:
        """Nothing died, and `death` only stands for where the growth leads."""
        return self.death is not None and self.report is not None and not self.report.deaths

    @property
    def name(self) -> str | None:
        """What a command calls it."""
        run = self.report.run.name if self.report and self.report.run else None
        return run if run is None or self.number == 1 else f"{run}:{self.number}"

    @property
    def deaths(self) -> list[Death]:
        """The death under study, and those of other processes that came in the same test."""
        return [
            each for each in (self.report.deaths if self.report else ()) if self.death and each.test == self.death.test
        ]

    @cached_property
    def owners(self) -> Owners:
        pythons = self.evidence.all(Interpreter) if self.evidence else []
        packages = [package for python in pythons for package in python.packages]
        # The stacks of a bundle's trials lie in this machine's packages.
        here = list_packages(self.checkout.path, with_roots=True) if self.foreign else ()
        return Owners([*packages, *here], self.directory)

    @cached_property
    def packages(self) -> dict[str, Package]:
        """Those of each Python that had a death, with their requirements and builds."""
        pythons = self.evidence.all(Interpreter) if self.evidence else []
        return {package.name: package for python in pythons for package in python.packages if package.roots}

    @cached_property
    def libraries(self) -> Stack:
        """A frame for each that a dying process had loaded."""
        endings = self.evidence.all(Ending) if self.evidence else []
        paths = dict.fromkeys(path for ending in endings for path in ending.libraries)
        return self.owners.annotate(tuple(Frame("native", module=path) for path in paths))

    @cached_property
    def native_packages(self) -> frozenset[str]:
        """The packages that had native code loaded. Where that was not seen, any may have."""
        if not self.libraries and self.report and self.report.run:
            return frozenset(self.report.run.packages)
        return frozenset(each.distribution for each in self.libraries if each.distribution)

    @property
    def leaks(self) -> tuple[Leak, ...]:
        return self.report.leaks if self.report else ()

    @cached_property
    def durations(self) -> dict[str, float]:
        """The seconds of each test in the process that died. The victim's lasts until the death."""
        tests, end = self.journal.tests if self.journal else [], self.death.time if self.death else None
        most = self.deadlock_patience or inf
        return {test.id: min(max((test.end or end or test.start) - test.start, 0), most) for test in tests}

    @cached_property
    def deadlock_patience(self) -> float | None:
        """Seconds after which to look whether a trial has the same deadlock, since CI's limit may be many minutes."""
        if not (self.death and self.death.is_deadlocked):
            return None
        finished = (test.end - test.start for test in (self.journal.tests if self.journal else ()) if test.end)
        return max(_SHORTEST_HANG, 2 * max(finished, default=0))

    @cached_property
    def files(self) -> dict[str, str]:
        """For each of those tests, what its runner can be told to collect: a file from here, or unittest's class."""
        if self.journal and self.journal.runner != "pytest":
            return {test: test.rpartition(".")[0] for test in self.durations}
        root = (self.journal and self.journal.invocation.root) or self.directory
        names = {test: test.partition("::")[0] for test in self.durations}
        paths = {name: os.path.relpath(os.path.join(root, name), self.directory) for name in set(names.values())}
        return {test: paths[name] for test, name in names.items()}

    def path_of(self, file: str) -> str:
        is_class = self.journal is not None and self.journal.runner != "pytest"
        return os.path.join(self.directory, f"{file.rpartition('.')[0].replace('.', os.sep)}.py" if is_class else file)

    def owner(self, stack: Stack) -> Frame | None:
        return attribution.owner(stack, self.directory)

    @property
    def spec(self) -> RunSpec:
        return self.given.run

    @property
    def directory(self) -> str:
        return self.given.directory

    def but(self, **changes: object) -> "Target":
        """The same death, with these fields of `given` changed."""
        return dataclasses.replace(self, given=replace(self.given, **changes))

    def at_pace(self, pace: float) -> "Target":
        paced = dataclasses.replace(self, pace=pace)
        vars(paced)["checkout"] = self.checkout  # the survey still holds
        return paced

    @property
    def victim(self) -> tuple[str, ...]:
        """Empty when no test was in flight."""
        return (self.death.test,) if self.death and self.death.test else ()

    @property
    def python(self) -> str | None:
        if self.replica:
            return os.path.join(self.replica.folder, "bin", "python")
        recorded = self.report.run.executable if self.report and self.report.run and not self.foreign else None
        return recorded if recorded and os.path.exists(recorded) else guess_python(self.spec.command)

    @cached_property
    def is_free_threaded(self) -> bool:
        journals = [self.journal] if self.journal else self.evidence.journals if self.evidence else ()
        return any(is_free_threaded(journal.path) for journal in journals)

    def require_python(self) -> str:
        if (python := self.python) is None:
            raise InputError(f"Cannot tell which Python runs {self.spec.command[0]}. Activate its environment.")
        return python

    def trial(self, tests: tuple[str, ...] | None = None) -> TrialSpec:
        """A trial of these tests in one process, or else of the whole command."""
        run = self.spec
        if tests is not None:
            run = replace(run, replay=replace(run.replay, tests=tests), survival=Survival())
        longest = max(self.durations.values(), default=0.0)
        run = replace(run, hang_timeout=run.hang_timeout or max(PATIENCE, round(10 * longest)))
        victim = self.victim[0] if self.victim and self.journal else None  # only the probe can tell how it ends
        return replace(self.given, run=run, victim=victim)


def is_free_threaded(path: list[str]) -> bool:
    """By the folders in which a Python looks for modules."""
    return any(re.search(r"python3\.?\d+t\b", folder) for folder in path)


def guess_python(command: tuple[str, ...]) -> str | None:
    found = shutil.which(command[0])
    program = found and os.path.abspath(found)
    if program and os.path.basename(program).startswith("python"):
        return program
    beside = program and shutil.which("python", path=os.path.dirname(program))
    return beside or shutil.which("python") or shutil.which("python3")


def target_from_run(evidence: Evidence, wishes: RunSpec, number: int = 1) -> Target:
    """`wishes` holds the options given now, which win over the recorded ones."""
    evidence = with_presumed_ending(brought_here(evidence))
    report, started = diagnose(evidence), evidence.started
    if not report.deaths:
        raise InputError(f'Run {evidence.name} has no death to study. See "whydied list", or give -- COMMAND.')
    if not started.spec.command:
        raise InputError(f"Run {evidence.name} is damaged: it has no command.")
    if not 1 <= number <= len(report.deaths):
        raise InputError(f"Run {evidence.name} has {count(len(report.deaths), 'death')}, so it has no number {number}.")
    death = report.deaths[number - 1]
    ending = next(each for each in evidence.all(Ending) if (each.pid, each.time) == (death.pid, death.time))
    place = Family(evidence).place(ending)
    journal = place.runner if place.runner and not place.runner.cut else None
    target = _in_its_setting(evidence, report, death, journal, wishes, number)
    return dataclasses.replace(target, history=place.history(ending))


def target_from_command(evidence: Evidence, wishes: RunSpec) -> Target:
    """For a bundle that has only the trials of a command."""
    started = brought_here(evidence).started
    if not started.spec.command:
        raise InputError(f"{evidence.name} is damaged: it has no command.")
    spec = replace(
        started.spec,
        trace=started.spec.trace and wishes.trace,
        hang_timeout=wishes.hang_timeout or started.spec.hang_timeout,
        imitation=overlay(started.spec.imitation, wishes.imitation),
    )
    variables = _restored(started.environment.values, started.directory)
    return Target(TrialSpec(run=spec, directory=started.directory, variables=variables), foreign=True)


def target_from_leak(evidence: Evidence, wishes: RunSpec) -> Target | None:
    """For a run that leaked memory or descriptors, and did not die. Its death is the one that it was heading for."""
    evidence = brought_here(evidence)
    report = diagnose(evidence)
    leaks = [leak for leak in report.leaks if leak.test and leak.resource in _EXHAUSTION]
    if report.deaths or not leaks:
        return None
    runners = (each for each in evidence.journals if each.worker == leaks[0].worker and not each.cut)
    journal = next((each for each in runners if any(test.id == leaks[0].test for test in each.tests)), None)
    if journal is None:
        return None
    death = Death(cause=_EXHAUSTION[leaks[0].resource], suspects=(Suspect(str(leaks[0].test), "leaked most"),))
    target = _in_its_setting(evidence, report, death, journal, wishes, 1)
    return dataclasses.replace(target, history=tuple(test.id for test in journal.tests))


def _in_its_setting(
    evidence: Evidence, report: Report, death: Death, journal: Journal | None, wishes: RunSpec, number: int
) -> Target:
    started = evidence.started
    # A stranger's command gets none of our secrets.
    unmask: Callable[[str], str] = str if evidence.foreign else partial(restored, run=evidence.name)
    command = tuple(map(unmask, started.spec.command))
    # A run that an experiment caught had our own time limit, which is no setting of the user's unless it struck.
    is_our_limit = started.spec.hang_timeout == PATIENCE and death.cause != "hang"
    survival = started.spec.survival
    spec = replace(
        started.spec,
        command=command,
        trace=started.spec.trace and wishes.trace,
        keep_core=False,
        keep_status=False,
        hang_timeout=wishes.hang_timeout or (None if is_our_limit else started.spec.hang_timeout),
        imitation=_imitation(evidence, death, wishes.imitation),
        # A trial has its answer at the first death. Which tests share a process still bears on that.
        # A later death is reached only by getting past the earlier ones.
        survival=replace(survival, keep_going=survival.keep_going and number > 1, retry=0, explain=False),
        replay=replace(started.spec.replay, seeds=journal.invocation.seeds if journal else {}),
    )
    recorded = {name: unmask(value) for name, value in started.environment.values.items()}
    variables = _restored(recorded, started.directory if evidence.has_moved else None)
    return Target(
        TrialSpec(run=spec, directory=started.directory, variables=variables),
        report=report,
        death=death,
        journal=journal,
        foreign=evidence.foreign,
        evidence=evidence,
        number=number,
    )


def in_order_of(log: Log, target: Target) -> Target:
    """A local command, running what the first process to die in the log ran."""
    if not log.deaths:
        raise InputError(f"{log.name} shows no death.")
    tests = (*(log.histories[0] if log.histories else ()), *filter(None, [log.deaths[0].test]))
    if len(tests) < 2 and not any(log.orders):
        raise InputError(f"{log.name} does not show the order of its tests. pytest -v and unittest -v print it.")
    return target.but(run=replace(target.spec, replay=Replay(tests=tests), survival=Survival()))


def _restored(recorded: dict[str, str], moved_to: str | None) -> dict[str, str | None]:
    """What must change in today's environment to get the recorded one.

    For a run that has moved to another folder, the variables that name places stay, and gain those in the checkout.
    """
    now = original_environment()
    names = (recorded.keys() | set(filter(is_steering, now))) - _NOT_THE_RUNS
    wanted = {name: recorded.get(name) for name in sorted(names - (PLACES if moved_to else set()))}
    for name in _SEARCH_PATHS if moved_to else ():
        places = re.split(";" if ";" in recorded.get(name, "") else r":(?!\\)", recorded.get(name, ""))
        whole = (os.path.normpath(os.path.join(str(moved_to), each)) for each in places if each)
        ours = now.get(name, "").split(os.pathsep)
        inside = [each for each in whole if is_projects_file(each, str(moved_to)) and os.path.isdir(each)]
        if missing := [each for each in inside if each not in map(os.path.abspath, filter(None, ours))]:
            wanted[name] = os.pathsep.join(filter(None, [*missing, *ours]))
    return {name: value for name, value in wanted.items() if value != now.get(name)}


def _imitation(evidence: Evidence, death: Death, wished: Imitation) -> Imitation:
    """A limit that the run reached is imposed again, if it came from outside the command and is now gone."""
    recorded, then, now = evidence.started.spec.imitation, evidence.started.machine, describe_machine()
    limit, lost = death.limit, {}
    if limit and then.limits.get(limit.source) == limit.value < now.limits.get(limit.source, inf):
        lost[limit.resource] = limit.value
    rlimits = {
        name: soft
        for name, soft in then.rlimits.items()
        if name in ("NOFILE", "AS", "DATA", "STACK") and soft is not None and soft < (now.rlimits.get(name) or inf)
    }
    again = Imitation(max_threads=lost.get("threads"), max_memory=lost.get("memory"), rlimits=rlimits)
    return overlay(overlay(again, recorded), wished)


def overlay(under: Imitation, over: Imitation) -> Imitation:
    """Each limit of `over`, and where it has none, that of `under`."""
    given = {name: value for name, value in asdict(over).items() if value}
    return replace(under, **given | {"rlimits": under.rlimits | over.rlimits})
