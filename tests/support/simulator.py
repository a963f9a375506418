"""Runs the real planner and hypotheses against a simulated suite, on a simulated clock, and judges the conclusion.

`worlds.py` has the bugs and the decoys. Only the processes and the package index are imitated.
"""

import math
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from packaging.version import Version

from whydied.experiment.commands import with_variables
from whydied.experiment.deps.pythons import Python
from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.experiments import SHARE_IN_AN_INVESTIGATION, result_of
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.investigation import investigate
from whydied.experiment.target import Target
from whydied.experiment.trials.lab import Budget, Lab
from whydied.model.bug import Guarded
from whydied.model.death import Report, RunFacts
from whydied.model.facts import Change, CleanCheck, Compared, Order
from whydied.model.finding import Culprit
from whydied.model.journal import Invocation, Journal, Test
from whydied.model.run import Environment, Machine, Package
from whydied.model.spec import RunSpec
from whydied.model.stack import Frame
from whydied.model.trial import Trial, TrialSpec
from whydied.model.watch import Observation, Watch
from whydied.search.comparison import ErrorBudget
from whydied.store.store import Store

ROOT = "/nonexistent/project"
SITE = "/nonexistent/site-packages"
RELEASES = [f"1.{minor}" for minor in range(7)]
PACKAGES = ("alpha", "beta")
START = 0.6


def native(package, function):
    return Frame(
        "native",
        function,
        module=f"{SITE}/{package}/_{package}.so",
        package=package,
        distribution=package,
        version="1.0",
    )


def line(test, number=10):
    return Frame("python", test.rpartition("::")[2], f"{ROOT}/{test.partition('::')[0]}", number, code="call()")


class Suite:
    """Tests in files and folders, with durations and shared fixtures."""

    def __init__(self, rng, size):
        self.tests = [f"tests/d{n // 40}/test_{n // 8}.py::test_{n}" for n in range(size)]
        typical = rng.choice([0.002, 0.02, 0.2])
        self.seconds = {test: typical * rng.lognormvariate(0, 1) for test in self.tests}
        self.fixtures = dict.fromkeys(self.tests, ())


@dataclass
class Process:
    """What one trial does. Bugs and decoys read it, and say through it what else happens."""

    spec: TrialSpec
    rng: Random
    rate: float
    ran: list = field(default_factory=list)
    """The earlier tests of this very process."""
    observations: list = field(default_factory=list)
    bindings: list = field(default_factory=list)
    outcome: str = "passed"
    failure: str = ""

    @property
    def watch(self):
        return self.spec.watch or Watch()

    def release(self, package):
        return RELEASES.index(self.spec.variables.get(package, "1.0"))

    def strikes(self, boost=None):
        """`boost` names the condition that makes this bug nearly certain."""
        return self.rng.random() < (0.95 if boost and getattr(self.spec.run.conditions, boost) else self.rate)

    def guards(self, size, is_over_read=False):
        """Whether the checker stops at a misuse of such a block."""
        check = self.spec.run.check_memory
        if not check or self.pads(size) or check.tolerate == "all" or (check.light and size <= 512):
            return False
        return not (is_over_read and check.tolerate) and not (is_over_read and check.underflow)

    def pads(self, size):
        check = self.spec.run.check_memory
        low, high = (check and check.sizes) or (0, math.inf)
        return bool(check) and (size in check.spare or (check.tolerate == "all" and low <= size <= high))

    def call(self, test, package, argument=1, is_loaded=True):
        """The test comes to its line, which calls the package."""
        if self.watch.line == (line(test).path, line(test).line):
            self.observations.append(Observation("reached", test, values={"0": str(argument)}))
        if self.watch.loaded:
            module = Frame("python", file=f"{SITE}/{package}/__init__.py", package=package, distribution=package)
            self.observations.append(Observation("loaded", callees=(module, native(package, "")) if is_loaded else ()))

    def fail(self, message):
        self.outcome, self.failure = "failed", message


class Machinery:
    """The executor, the clock and the catalog of one world."""

    def __init__(self, world, width):
        self.world, self.width, self.now, self.rng = world, width, 0.0, Random(f"trials {world.seed}")

    def submit(self, spec):
        future, trial = Future(), self.run(spec, self.world.rate_at(self.now))
        self.now += trial.seconds / self.width
        future.set_result(trial)
        return future

    def run(self, spec, rate):
        world, run = self.world, spec.run
        left_out = run.command if "--deselect" in run.command else ()
        tests = [
            test
            for test in (world.suite.tests if run.replay.tests is None else run.replay.tests)
            if test not in left_out
        ]
        slowdown = 1 if not run.check_memory else 3 if run.check_memory.light else 10
        process, outcomes, failing, death = Process(spec, self.rng, rate), {}, {}, None
        seconds = START + (run.conditions.loop or 0)
        for test in [*tests, None]:
            process.outcome, before = "passed", list(process.ran) if test == run.survival.serial else None
            seconds += world.suite.seconds.get(test, 0) * slowdown
            if (test in world.actors or test is None) and (death := world.act(process, test)):
                seconds += run.hang_timeout if death.cause == "hang" else 0
                break
            outcomes[test] = process.outcome
            failing |= {test: process.failure} if process.outcome == "failed" else {}
            process.ran.append(test)
            if before is not None or run.survival.recycle_every == 1:  # the next test has another process
                process.ran = before or []
        tested = {test for test, outcome in outcomes.items() if outcome != "skipped"} | {death and death.test}
        return Trial(
            seconds=seconds,
            deaths=(death,) if death else (),
            tests=len(outcomes),
            failed=len(failing),
            victim=outcomes.get(spec.victim) if spec.victim else None,
            untested={
                test: "is skipped" if test in outcomes else "did not run" for test in set(spec.watched or ()) - tested
            },
            failing=failing,
            guarded=Guarded() if run.check_memory else None,
            observations=tuple(process.observations),
            bindings=tuple(process.bindings),
        )

    def check(self):
        pass

    def installed(self, name):
        return "1.0"

    def left_alone(self, name):
        return None

    def newer(self, name):
        return RELEASES[1:]

    def newest(self, name):
        return RELEASES[-1:]

    def older(self, name, most):
        return []

    def passed_over(self, name, start, end=None):
        return []

    def held_back_by(self, name):
        return []

    def find(self, name, specifier):
        return RELEASES[1]

    def wheel(self, name):
        if not self.world.bug.has_wheel:
            raise Unavailable(name)
        apply = partial(with_variables, variables={"WHEEL": name})
        return Change("wheel", (Culprit(name, "1.0", "1.0"),), apply, f"{name} 1.0", "pip install")

    def lists(self, name, version, python):
        return RELEASES.index(version) >= self.world.bug.lists_python_from(self.world.fixed_at)

    def changes(self, kind, name, version, pin):
        self.now += 3
        yield Change(
            kind,
            (Culprit(name, version, "1.0"),),
            partial(with_variables, variables={name: version}),
            pin,
            "pip install",
        )


class Pythons:
    """The interpreters of one world. A trial has its own in the variable PYTHON."""

    version = Version("3.13.5")

    def __init__(self, is_free_threaded):
        self.is_free_threaded, self.name = is_free_threaded, f"3.13.5{'t' * is_free_threaded}"

    def find(self, release, is_free_threaded):
        yield Python(Version(f"{release}.9"), is_free_threaded, str, "venv")

    def has_same_abi(self, python):
        return (python.version.minor, python.is_free_threaded) == (self.version.minor, self.is_free_threaded)

    def mover(self, python):
        return partial(with_variables, variables={"PYTHON": python.name})

    def for_the_user(self, python, trial):
        return python.venv, trial


def target_of(world, machinery):
    """The run that died, as CI would have recorded it."""
    given = TrialSpec(run=RunSpec(command=("pytest",), hang_timeout=world.bug.hang_timeout), directory=ROOT)
    death, suite = world.first_death(Process(given, Random(0), 1.0)), world.suite
    history = tuple(suite.tests[: suite.tests.index(death.test)] if death.test else suite.tests)
    journal = Journal(
        1, [], 0.0, "python", "3.12", [], [], "pytest", invocation=Invocation(ROOT), phases=[(0.2, "collection")]
    )
    now = START
    for test in (*history, *filter(None, [death.test])):
        journal.tests.append(
            Test(
                test,
                now,
                end=(now := now + suite.seconds[test]),
                outcome="passed",
                shared_fixtures=suite.fixtures[test],
            )
        )
    used = 0
    for test in (None, *journal.tests, None):
        used += world.bug.leaves(test.id) if test else 0
        journal.readings.add(test.start if test else 0, test, (1, used, 5, 0, -1, -1, -1))
    facts = {
        "name": "1",
        "command": ("pytest",),
        "directory": ROOT,
        "start": 0,
        "seconds": now,
        "status": 139,
        "traced": True,
        "tests": {},
    }
    packages = dict.fromkeys((*PACKAGES, "numba"), "1.0")
    run = RunFacts(
        **facts,
        in_flight=(),
        python=str(Pythons.version),
        executable=None,
        packages=packages,
        machine=Machine(system="linux", release="6", architecture="x86_64", cores=2),
        environment=Environment(),
    )
    target = Target(given, Report(deaths=(death,), run=run), death, journal, history)
    vars(target)["libraries"] = tuple(native(package, "") for package in PACKAGES)
    vars(target)["packages"] = {"alpha": Package("alpha", "1.0", build=world.bug.build)}
    vars(target)["is_free_threaded"] = world.bug.is_free_threaded
    return target


@dataclass
class Verdict:
    """How one simulated investigation went."""

    result: object
    false_claims: list
    is_complete: bool
    is_stopped: bool
    bare_runs: float
    seconds: float
    trials: int
    compared: list


def simulate(world, seconds=None, width=2, say=lambda text: None):
    machinery = Machinery(world, width)
    target = target_of(world, machinery)
    log = SimpleNamespace(seed=world.seed, others=[], resumed=[], add=lambda *_: None, path=Path(ROOT, "log"))
    display = SimpleNamespace(say=lambda text: say(f"{machinery.now:7.1f} {text}"), update=lambda *_: None)
    errors = ErrorBudget(0.95, SHARE_IN_AN_INVESTIGATION)
    lab = Lab(machinery, machinery, log, display, Budget(seconds), errors, lambda: machinery.now)
    lab.reference = target.death
    inquiry = Inquiry(lab, Store(Path(ROOT)), target)
    inquiry.catalog, inquiry.other_python = machinery, Pythons(world.bug.is_free_threaded)
    with patch.dict("os.environ", clear=True):  # this shell's settings would be suspects
        investigate(inquiry)
    result, bug = result_of(inquiry), world.bug
    said = result.conclusion
    is_complete = (said.kind, said.test) == (bug.kind, bug.guilty) and said.fixed_in == world.first_fix
    is_complete &= said.package == bug.package or (bug.kind == "unknown" and not world.first_fix)
    bare = START + sum(world.suite.seconds.values())
    claims = list(false_claims(world, inquiry, said))
    times, compared = (machinery.now / bare, machinery.now), inquiry.known.all(Compared)
    return Verdict(result, claims, is_complete, bool(lab.stopped), *times, lab.spent, compared)


def false_claims(world, inquiry, said):
    bug, known = world.bug, inquiry.known
    truths = {
        "kind": ("unknown", bug.kind, *bug.also_kinds),
        "package": (None, bug.package),
        "test": (None, bug.guilty, *bug.also_tests),
        "fixed_in": (None, *RELEASES[world.fixed_at :]),
        "where_to_fix": (None, "package" if said.fixed_in else bug.where),
    }
    yield from (f"{key} is {getattr(said, key)}" for key, right in truths.items() if getattr(said, key) not in right)
    if said.fixed_in and said.fixed_in != world.first_fix and "release tried" not in said.fix:
        yield f"{said.fixed_in} is the first release that survives"
    for order in known.all(Order):
        if order.verdict in ("alone", "found") and set(order.culprits) != set(bug.needs):
            yield f"it needs {order.culprits}"
    if known.latest(CleanCheck) and hasattr(bug, "size"):
        yield "memory is not to blame"
    for each in known.all(Compared):
        is_claimed = each.verdict == "persists" or (each.verdict == "cured" and each.change.kind != "sibling")
        if is_claimed and world.is_cured_by(each.change, inquiry.spec(each.workload)) != (each.verdict == "cured"):
            yield f"{each.change.kind} {each.change.culprits}: {each.verdict}"
