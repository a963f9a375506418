"""Seeded worlds for the simulator: one true bug, a rate that drifts, and decoys.

A new hypothesis adds its bug to `BUGS`, and a look-alike that has the same first evidence and another cause.
"""

import math
from random import Random

from msgspec.structs import replace
from simulator import RELEASES, Machinery, Suite, line, native

from whydied.model.bug import Bug, Site
from whydied.model.build import Build
from whydied.model.death import Death, Suspect
from whydied.model.growth import Allocation, Holder, Link
from whydied.model.reading import Reading
from whydied.model.requirement import BrokenRequirement
from whydied.model.run import Sender
from whydied.model.stack import GENERATED, Frame, Thread, Wait
from whydied.model.watch import Observation

LIBC = "/lib/libc.so.6"


def crash(test, package="alpha", function="work", address="0x0", number=10, **more):
    stack = (native(package, function), *([line(test, number)] if test else []))
    facts = {
        "signal": "SIGSEGV",
        "cause": "memory-fault",
        "fault_address": address,
        "phase": "call" if test else "shutdown",
        "pid": 1,
        "thread": 1,
    }
    return Death(**{**facts, "test": test, "stack": stack, "fingerprint": f"{package} {function}", **more})


def stopped(test, package, function, size, kind="overflow", access="write", **more):
    """By the checker."""
    death = crash(test, package, function, "0x7f00000")
    bug = Bug(kind=kind, access=access, size=size, offset=size, used=Site(test, death.stack), **more)
    return replace(death, bug=bug, fingerprint=f"{kind} {function}")


class Crash:
    """A null pointer in the victim's own call, with any input. Its seed is a large number, and its kind is unknown."""

    kind, package, where = "unknown", "alpha", None
    also_kinds = also_tests = ()
    boost = hang_timeout = build = None
    is_fixable = True
    needs_culprit = is_free_threaded = False

    def __init__(self, suite, rng):
        self.suite, place = suite, rng.randrange(len(suite.tests) // 2, len(suite.tests))
        self.victim, self.culprit = suite.tests[place], suite.tests[rng.randrange(place)]
        self.guilty = self.culprit if self.needs_culprit else self.victim
        self.needs = (self.culprit,) if self.needs_culprit else ()
        if self.needs_culprit and rng.random() < 0.5:
            suite.fixtures |= dict.fromkeys([self.victim, self.culprit, *rng.sample(suite.tests, 2)], ("shared",))

    def act(self, process, test, is_fixed):
        """The death that this test, or with None the shutdown, dies."""
        if test == self.victim and not is_fixed and self.is_exposed(process) and process.strikes(self.boost):
            return self.death(process)
        return None

    def is_exposed(self, process):
        return not self.needs_culprit or self.culprit in process.ran

    def death(self, process):
        return crash(self.victim)

    def argument(self, process, test):
        return 1

    def leaves(self, test):
        """The bytes that this test kept in the run that died."""
        return 0


class Polluter(Crash):
    needs_culprit = True


class RareUnlessLooped(Crash):
    boost = "loop"


class NeedsSetting(Crash):
    is_fixable = False

    def is_exposed(self, process):
        return process.spec.variables.get("OMP_NUM_THREADS") != "1"

    def death(self, process):
        return replace(
            crash(self.victim),
            stack=(
                replace(native("alpha", "gemm"), module="/nonexistent/site-packages/alpha/libopenblas.so"),
                line(self.victim),
            ),
        )


class Overflow(Crash):
    """An earlier test writes past a block, and the allocator gives up in the victim."""

    kind, needs_culprit, size = "overflow", True, 8008

    def act(self, process, test, is_fixed):
        if test == self.culprit and not is_fixed and self.overflows(process):
            if process.guards(self.size):
                return stopped(test, "alpha", "fill", self.size)
            process.ran.append("damage") if not process.pads(self.size) else None
        return self.death(process) if test == self.victim and "damage" in process.ran else None

    def overflows(self, process):
        return process.strikes()

    def death(self, process):
        stack = (Frame("native", "malloc_printerr", module=LIBC), line(self.victim))
        reading = Reading("earlier-damage", "The allocator gave up.")
        return replace(
            crash(self.victim),
            signal="SIGABRT",
            cause="heap-corruption",
            stack=stack,
            readings=(reading,),
            fingerprint="heap",
        )


class OverflowOnOnePath(Overflow):
    """Only some runs pass the argument that overflows. Another package meets the damage, beside an idle thread."""

    def argument(self, process, test):
        if test == self.culprit and process.strikes():
            process.ran.append("path")
        return int("path" in process.ran)

    def overflows(self, process):
        return "path" in process.ran

    def death(self, process):
        death, idle = super().death(process), Thread(2, stack=(Frame("native", "pthread_cond_wait", module=LIBC),))
        return replace(death, stack=(death.stack[0], native("beta", "dealloc"), death.stack[1]), threads=(idle,))


class UseAfterFree(Crash):
    """The package frees a block in an earlier test, and the victim's call reads it."""

    kind, needs_culprit, freed_by, size = "use-after-free", True, "call", 640

    def act(self, process, test, is_fixed):
        if test != self.victim or is_fixed or self.culprit not in process.ran:
            return None
        if process.guards(self.size):
            freed = Site(self.culprit, (native("alpha", "close"), line(self.culprit)))
            return stopped(
                test, "alpha", "work", self.size, "use-after-free", "read", freed=freed, freed_by=self.freed_by
            )
        return self.death(process) if not process.pads(self.size) and process.strikes() else None

    def death(self, process):
        return crash(self.victim, address="0x7f00000")


class DroppedBuffer(UseAfterFree):
    """The same, but it is the project that drops the owner."""

    where, freed_by, is_fixable = "project", "drop", False


class DroppedWorker(Crash):
    """Of the objects that the victim makes, one aborts in its destructor unless it has had time to stop."""

    kind, where, is_fixable, is_miscounted, cures = "lifetime", "project", False, False, ("forever", "late", "inspect")

    def act(self, process, test, is_fixed):
        if test == self.victim and process.watch.objects:
            for number, name in enumerate(["Options", "Worker", "Table", "Path"]):
                made = Observation("object", test, name, 1, (line(test, number + 1),), (native("alpha", ""),))
                process.observations += [made, replace(made, kind="dropped", values={"by": "release"})]
        if test == self.victim and self.is_miscounted and process.watch.keep:
            process.observations.append(Observation("miscounted", test))
        return super().act(process, test, is_fixed)

    def is_exposed(self, process):
        keep = process.watch.keep
        return not (keep and keep.mode in self.cures and any(each.type == "Worker" for each in keep.objects))

    def death(self, process):
        return crash(self.victim, function="Pool::~Pool", signal="SIGABRT", cause="failed-check")


class BrokenDestructor(DroppedWorker):
    """It faults whenever it runs."""

    kind, where, cures = "unknown", None, ("forever", "inspect")

    def death(self, process):
        return crash(self.victim, function="Pool::~Pool")


class StolenReference(DroppedWorker):
    """The package gives a reference away, and the one that keeps the object alive makes up for it."""

    kind, where, is_miscounted = "unknown", None, True


class WildPointer(Crash):
    """It looks like damage, and the checker finds none."""

    def death(self, process):
        return crash(self.victim, address="0x7e0dead00")


class BrokenObject(WildPointer):
    """Python follows a dead object's type, and under the checker that leads past the end of some other block."""

    def act(self, process, test, is_fixed):
        death = super().act(process, test, is_fixed)
        if death is None or not process.guards(40, is_over_read=True):
            return death
        stack = (Frame("native", "PyObject_Repr", module="/usr/lib/libpython3.11.so.1.0"), *death.stack)
        bug = Bug(kind="overflow", access="read", size=40, offset=88, used=Site(test, stack))
        return replace(death, stack=stack, bug=bug, fingerprint="overflow repr")


class BadInput(Crash):
    kind, is_any_input = "bad-input", False

    def __init__(self, suite, rng):
        super().__init__(suite, rng)
        place, name = suite.tests.index(self.victim), self.victim
        self.sibling, self.victim = f"{name}[8]", f"{name}[16]"
        self.guilty = self.victim
        suite.tests[place : place + 1] = [self.victim, self.sibling]
        for each in (self.victim, self.sibling):
            suite.seconds[each], suite.fixtures[each] = suite.seconds[name], ()

    def act(self, process, test, is_fixed):
        if process.watch.parameters and test == self.victim:
            process.observations += [
                Observation("parameters", each, parameters={"width": each[-3:]}) for each in (self.victim, self.sibling)
            ]
        if test == self.sibling:
            process.call(self.victim, "alpha")
            if self.is_any_input and not is_fixed and process.strikes():
                return replace(crash(self.victim), test=test)
        return super().act(process, test, is_fixed)


class AnyInput(BadInput):
    """Its sibling dies as often."""

    kind, is_any_input = "unknown", True


class Race(Crash):
    """It mostly crashes, and now and then hangs or fails."""

    kind, boost, where, is_race = "race", "pause_threads", "project", True
    escapes_the_lock = False

    def is_exposed(self, process):
        return not (self.is_race and process.watch.serial)

    def death(self, process):
        threads = tuple(Thread(number, stack=(native("alpha", "work"), line(self.victim))) for number in (2, 3))
        threads = () if process.watch.serial and not self.escapes_the_lock else threads
        reading = Reading("shared-call", "3 threads were inside work at once.")
        form = process.rng.random() if self.is_race and process.rate < 1 else 1
        if form < 0.05:
            return process.fail("AssertionError")
        if form < 0.1:
            return Death(
                test=self.victim,
                phase="call",
                cause="hang",
                stack=(line(self.victim, 20),),
                threads=threads,
                fingerprint="hang",
            )
        function = process.rng.choice(["work", "index"]) if self.is_race else "work"
        return crash(self.victim, function=function, thread=4, threads=threads, readings=(reading,))


class CrashInCompany(Race):
    kind, where, is_race, boost = "unknown", None, False, None


class RaceOutsideTheLock(CrashInCompany):
    """The other threads reach the library from a line that takes no turns."""

    escapes_the_lock = True


class StuckAfterRace(Race):
    """It leaves one thread in a loop, and the others finish."""

    hang_timeout = 3

    def death(self, process):
        threads = (Thread(2, stack=(native("alpha", "work"), line(self.victim))),)
        stack = (Frame("native", "sem_wait", module=LIBC), line(self.victim, 20))
        return Death(test=self.victim, phase="call", cause="hang", stack=stack, threads=threads, fingerprint="hang")


class StuckInAThread(StuckAfterRace):
    kind, where, is_race, boost = "unknown", None, False, None


class AllocatesWithoutGil(Race):
    """Taking turns cures it too. Python's debug allocator stops the very call in which it dies."""

    kind, function = "gil", None
    also_kinds = ("race",)

    def act(self, process, test, is_fixed):
        if test == self.victim and not is_fixed and process.spec.variables.get("PYTHONMALLOC") == "debug":
            stack = (native("alpha", self.function), line(test, 77)) if self.function else crash(test).stack
            readings = (Reading("no-gil", "It did not hold the GIL."),)
            return crash(
                test, signal="SIGABRT", cause="failed-check", stack=stack, readings=readings, fingerprint="gil"
            )
        return super().act(process, test, is_fixed)


class RaceBesideCallWithoutGil(AllocatesWithoutGil):
    """The call that it stops is another, which no thread was in."""

    kind, function = "race", "log"


class Throws(Crash):
    kind = "uncaught-exception"
    said = ("terminate called after throwing an instance of 'std::out_of_range'", "what():  at")

    def death(self, process):
        return crash(self.victim, signal="SIGABRT", cause="uncaught-exception", said=self.said)


class TerminatesWithoutException(Throws):
    kind, said = "unknown", ("terminate called without an active exception",)


class PoolRace(NeedsSetting):
    """The pool's thread has often finished its share, and is idle, by the time that the other dies."""

    kind = "race"

    def death(self, process):
        death, runtime = super().death(process), Frame("native", module="/lib/libgomp.so.1")
        work = death.stack[:1] if process.rng.random() < 0.7 else ()
        return replace(death, threads=(Thread(2, stack=(*work, runtime)),))


class IdlePool(NeedsSetting):
    """One thread takes another path through the code."""

    def death(self, process):
        return replace(
            super().death(process), threads=(Thread(2, stack=(Frame("native", module="/lib/libgomp.so.1"),)),)
        )


class SmallPoolStack(PoolRace):
    """One thread helps only because the main one has more stack."""

    kind = "unknown"

    def death(self, process):
        return replace(super().death(process), cause="stack-overflow")


class RaceWithoutGil(Race):
    is_free_threaded = True

    def is_exposed(self, process):
        variables = process.spec.variables
        has_gil = variables.get("PYTHON_GIL") == "1" or not variables.get("PYTHON", "t").endswith("t")
        return super().is_exposed(process) and not has_gil


class CrashWithoutGil(CrashInCompany):
    is_free_threaded = True


class PythonsBug(Crash):
    """The interpreter faults under a package's call, and its next patch release does not."""

    package, where, is_fixable, cured_by = None, "interpreter", False, ("3.13.9", "3.14.9")

    def is_exposed(self, process):
        return process.spec.variables.get("PYTHON") not in self.cured_by

    def death(self, process):
        death = crash(self.victim)
        return replace(death, stack=(Frame("native", "PyDict_Next", module="/lib/libpython3.13.so"), *death.stack))


class HiddenByOtherPython(PythonsBug):
    """The package hands the interpreter a bad object, and its build for the next minor release does not."""

    package, where, cured_by = "alpha", None, ("3.14.9",)


class UnsafeFork(Crash):
    kind, where = "unsafe-fork", "project"

    def act(self, process, test, is_fixed):
        if test == self.victim and process.watch.origins:
            stack = (Frame("python", "_launch", "/lib/python3/multiprocessing/popen_fork.py", 1), line(test, 9))
            process.observations.append(Observation("forked", test, stack=stack))
        return super().act(process, test, is_fixed)

    def is_exposed(self, process):
        return process.spec.run.conditions.start_method != "spawn"

    def death(self, process):
        return crash(self.victim, role="child")


class SkippedUnderSpawn(UnsafeFork):
    kind, where = "unknown", None

    def act(self, process, test, is_fixed):
        if test == self.victim and not self.is_exposed(process):
            process.outcome = "skipped"
        return super().act(process, test, is_fixed)


class OtherInputUnderSpawn(UnsafeFork):
    kind, where = "unknown", None

    def argument(self, process, test):
        return 10 if self.is_exposed(process) else 1


class Deadlock(Crash):
    kind, package, where, is_fixable, hang_timeout, code = "deadlock", None, "project", False, 3, "gate.acquire()"

    def death(self, process):
        stack = (Frame("native", "pthread_mutex_lock", module=LIBC), replace(line(self.victim), code=self.code))
        return Death(
            test=self.victim,
            phase="call",
            cause="hang",
            stack=stack,
            readings=(Reading("deadlock", "It waits."),),
            fingerprint="wait",
        )


class TimedWait(Deadlock):
    kind, where, code = "unknown", None, "gate.acquire(timeout=600)"


class WaitsWithGil(Crash):
    kind, hang_timeout, reading = "deadlock", 3, "deadlock"

    def death(self, process):
        return Death(
            test=self.victim,
            phase="call",
            cause="hang",
            thread=1,
            stack=(native("alpha", "work"), line(self.victim)),
            threads=(Thread(2, stack=(Frame("native", "take_gil", module=LIBC), native("alpha", "call_back"))),),
            waits=(Wait(2, "GIL", 1),),
            readings=(Reading(self.reading, "It holds the GIL.", threads=(1, 2)),),
            fingerprint="gil",
        )


class ComputesWithGil(WaitsWithGil):
    kind, reading = "unknown", "held-lock"


class WorkInFlight(Polluter):
    """A pool's thread is still doing one test's work at the exit."""

    kind = "shutdown"

    def __init__(self, suite, rng):
        super().__init__(suite, rng)
        self.victim = None

    def death(self, process):
        return crash(None, thread=2, readings=(Reading("daemon-at-shutdown", "A native thread was still running."),))


class ExitHook(Crash):
    kind, needs_culprit = "shutdown", True

    def __init__(self, suite, rng):
        super().__init__(suite, rng)
        self.victim = None

    def death(self, process):
        if process.watch.origins:
            process.observations.append(Observation("hook", self.culprit, stack=(line(self.culprit),)))
        return crash(None, readings=(Reading("exit-hook", "It was in an exit hook."),))


class OverflowSeenAtExit(Overflow):
    def __init__(self, suite, rng):
        super().__init__(suite, rng)
        self.victim = None

    def death(self, process):
        reading = Reading("earlier-damage", "The allocator gave up.")
        return replace(crash(None), signal="SIGABRT", cause="heap-corruption", readings=(reading,), fingerprint="heap")


class LostReferences(Crash):
    kind, needs_culprit = "refcount", True

    def __init__(self, suite, rng):
        super().__init__(suite, rng)
        self.culprit = self.guilty = suite.tests[max(suite.tests.index(self.victim) - rng.randrange(1, 30), 0)]
        self.needs = (self.culprit,)

    def act(self, process, test, is_fixed):
        if process.watch.references:
            if test == self.culprit:
                fell = Observation("fell", test, "None", 900, (line(test),), (native("alpha", ""),))
                process.observations += [Observation("lost", test, "None", 900), fell]
            return None
        return super().act(process, test, is_fixed)

    def death(self, process):
        return replace(
            crash(self.victim),
            signal="SIGABRT",
            cause="failed-check",
            said=("deallocating None",),
            stack=(line(self.victim),),
        )


class BrokenPin(Crash):
    kind, where, is_fixable, is_the_cause = "abi-mismatch", "environment", False, True

    def is_exposed(self, process):
        return not (self.is_the_cause and process.release("beta"))

    def death(self, process):
        return crash(
            self.victim,
            broken_requirements=(
                BrokenRequirement(
                    package="alpha", version="1.0", requirement="beta>1.0", dependency="beta", installed="1.0"
                ),
            ),
        )


class HarmlessBrokenPin(BrokenPin):
    kind, where, is_the_cause = "unknown", None, False


class BadBuild(Crash):
    """Every wheel survives, and so every newer release does."""

    kind, where, is_fixable, has_wheel = "abi-mismatch", "environment", False, True
    build = Build(package="alpha", version="1.0", origin="source")

    def is_exposed(self, process):
        return not process.spec.variables.get("WHEEL") and not process.release("alpha")


class BugInAnyBuild(Crash):
    build, has_wheel = BadBuild.build, True


class UnlistedPython(Crash):
    """The release that fixes its bug has nothing to do with the one that first lists this Python."""

    build, has_wheel = replace(BadBuild.build, newest_python="3.11"), False

    def lists_python_from(self, fixed_at):
        return len(RELEASES)


class UnsupportedPython(UnlistedPython):
    """Only a release that cures it shows its kind."""

    also_kinds = ("abi-mismatch",)

    def lists_python_from(self, fixed_at):
        self.kind = "abi-mismatch"
        return fixed_at


class StolenSymbol(Crash):
    """alpha's call goes into beta's copy of a library, and never returns."""

    kind, is_fixable, hang_timeout, is_the_cause = "abi-mismatch", False, 3, True

    def act(self, process, test, is_fixed):
        if "LD_DEBUG" in process.spec.variables and not process.watch.first:
            process.bindings = [(native("alpha", "").path, "lock", native("beta", "").path)]
        return super().act(process, test, is_fixed)

    def is_exposed(self, process):
        return not (self.is_the_cause and process.watch.first == ("alpha",))

    def death(self, process):
        stack = (native("beta", "lock"), native("alpha", "work"), line(self.victim))
        return Death(test=self.victim, phase="call", cause="hang", stack=stack, fingerprint="lock")


class HarmlessBinding(StolenSymbol):
    kind, package, is_the_cause = "unknown", None, False


class CompiledIndex(Crash):
    """The project's function, compiled by Numba."""

    kind, package, where, is_fixable = "overflow", None, "project", False
    checked_by = ("NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT")

    def act(self, process, test, is_fixed):
        if test == self.victim and process.watch.line:
            process.observations.append(Observation("compiled", test, stack=(line(test, 3),)))
        if test == self.victim and any(map(process.spec.variables.get, self.checked_by)):
            process.observations += [Observation("raised", test, stack=(line(test, 5),))] * bool(process.watch.raises)
            return process.fail("IndexError: index is out of bounds")
        return None if process.spec.variables.get("NUMBA_DISABLE_JIT") else super().act(process, test, is_fixed)

    def death(self, process):
        stack = (Frame("native", module=GENERATED), native("numba", "Dispatcher_call"), line(self.victim))
        return replace(crash(self.victim), stack=stack)


class CompiledCrash(CompiledIndex):
    """No index is to blame."""

    kind, checked_by = "unknown", ()


class KillsItself(Crash):
    kind, package, where, is_fixable = "killed", None, "project", False

    def death(self, process):
        return Death(
            test=self.victim,
            pid=1,
            signal="SIGKILL",
            cause="killed",
            sender=Sender(1, in_run=True, stack=(line(self.victim),)),
        )


class Leak(Crash):
    """Tests add to a list of the project's until the kill. Before them a larger cache fills, and stays as it is."""

    kind, package, where, is_fixable, is_seen = "exhaustion", None, "project", False, True

    def __init__(self, suite, rng):
        super().__init__(suite, rng)
        history = suite.tests[: suite.tests.index(self.victim)]
        self.filling = len(history) // 3
        self.guilty, self.needs = None, tuple(history[self.filling :])
        self.also_tests = self.needs

    def leaves(self, test):
        return (4 << 20) * (test in self.needs)

    def act(self, process, test, is_fixed):
        if process.watch.growth and test is None and process.watch.growth.marks[-1] in process.ran:
            first, *middle, last = map(process.ran.index, process.watch.growth.marks)
            recurs = all(mark + 1 < self.filling for mark in middle)
            cached = recurs * len(range(first, min(last + 1, self.filling))) * (12 << 20)
            leaked = sum(map(self.leaves, process.ran[first : last + 1])) * self.is_seen
            sites = [self.site(amount, number) for amount, number in ((cached, 20), (leaked, 30)) if amount]
            process.observations.append(Observation("grew", number=cached + leaked, sites=tuple(sites)))
        is_full = set(self.needs) <= set(process.ran) and not process.watch.growth
        return self.death(process) if test == self.victim and is_full else None

    def site(self, amount, number):
        holder = Holder(chain=(Link("app.KEPT", "list"),), amount=amount, keeper=line(self.victim))
        return Allocation(amount=amount, stack=(line(self.victim, number),), holder=holder)

    def death(self, process):
        suspects = tuple(Suspect(test, "left 4 MiB") for test in self.needs)
        return Death(test=self.victim, phase="call", signal="SIGKILL", cause="out-of-memory", suspects=suspects)


class CacheBesideUnseenLeak(Leak):
    """The leak is in memory that malloc does not hand out, so only the harmless cache is seen to grow."""

    where, is_seen = None, False


class FullDisk(Crash):
    kind, package, where, is_fixable = "exhaustion", None, "environment", False

    def death(self, process):
        return crash(self.victim, signal="SIGBUS", cause="bus-error", full_file_system="/tmp")


BUGS = (
    *(Crash, Polluter, RareUnlessLooped, NeedsSetting),
    *(Overflow, OverflowOnOnePath, UseAfterFree, DroppedBuffer, WildPointer, BrokenObject),
    *(DroppedWorker, BrokenDestructor, StolenReference),
    *(BadInput, AnyInput),
    *(Race, CrashInCompany),
    *(StuckAfterRace, StuckInAThread),
    *(AllocatesWithoutGil, RaceBesideCallWithoutGil),
    *(Throws, TerminatesWithoutException),
    *(PoolRace, IdlePool, SmallPoolStack),
    *(RaceWithoutGil, CrashWithoutGil),
    *(PythonsBug, HiddenByOtherPython),
    *(UnsafeFork, SkippedUnderSpawn, OtherInputUnderSpawn),
    *(Deadlock, TimedWait),
    *(WaitsWithGil, ComputesWithGil),
    WorkInFlight,
    *(ExitHook, OverflowSeenAtExit),
    LostReferences,
    *(Leak, CacheBesideUnseenLeak),
    *(BrokenPin, HarmlessBrokenPin),
    *(BadBuild, BugInAnyBuild, UnsupportedPython, UnlistedPython),
    *(StolenSymbol, HarmlessBinding),
    *(CompiledIndex, CompiledCrash, KillsItself, FullDisk),
)
DECOYS = ("over-read", "harmless write", "second bug", "shared cache", "skips", "renames", "cannot be imported")
"""The last three are what the releases from 1.2 to 1.3 do. They never fix the bug."""


class World:
    """Whatever is not given is drawn from the seed."""

    def __init__(self, seed, bug=None, decoys=None, rate=None, size=None):
        rng = Random(f"world {seed}")
        self.seed, self.suite = seed, Suite(rng, size or rng.choice([6, 6, 40, 40, 300, 1500]))
        self.bug = (bug or rng.choice(BUGS))(self.suite, rng)
        self.decoys = {each for each in DECOYS if rng.random() < 0.2} if decoys is None else set(decoys)
        self.rate = rate or rng.choice([1, 1, 1, 0.7, 0.35, 0.2, 0.1])
        self._drift, self._period, self._phase = rng.choice([0, 0.5, 0.9]), rng.uniform(20, 600), rng.uniform(0, 7)
        is_fixed = self.bug.is_fixable and rng.random() < 0.6 and "shared cache" not in self.decoys
        self.fixed_at = rng.randrange(1, len(RELEASES)) if is_fixed else len(RELEASES)
        self._dodges = (2, 3) if self.decoys & set(DECOYS[-3:]) else ()
        self.first_fix = next(
            (each for n, each in enumerate(RELEASES) if n >= self.fixed_at and n not in self._dodges), None
        )
        earlier = self.suite.tests[: self.suite.tests.index(self.bug.victim or self.suite.tests[-1])]
        self._bystander, self._second = rng.choice([*earlier, self.bug.guilty]), rng.choice(self.suite.tests)
        self.actors = {
            self.bug.victim,
            self.bug.culprit,
            self._bystander,
            self._second,
            getattr(self.bug, "sibling", None),
        }
        self._is_cache_rewritten = False

    def rate_at(self, time):
        return (
            1
            if self.rate == 1
            else min(1, self.rate * (1 + self._drift * math.sin(self._phase + 6.3 * time / self._period)))
        )

    def act(self, process, test):
        bug, release = self.bug, process.release("alpha")
        if test == self._bystander:
            if "over-read" in self.decoys and process.guards(64, is_over_read=True):
                return stopped(test, "beta", "digest", 64, access="read")
            if "harmless write" in self.decoys and process.guards(1000):
                return stopped(test, "beta", "terminate", 1000)
        if test == self._second and "second bug" in self.decoys and process.rng.random() < 0.1:
            return crash(test, "beta", "parse", number=30)
        is_dodged = release in self._dodges
        if test in (bug.victim, bug.guilty) and test:
            if is_dodged and self.decoys & {"skips", "renames"}:
                process.outcome, process.failure = (
                    ("skipped", "") if "skips" in self.decoys else ("failed", "AttributeError: work")
                )
                return None
            process.call(test, "alpha", bug.argument(process, test), is_loaded=not is_dodged)
            process.call(test, "numba") if isinstance(bug, CompiledIndex) else None
        # Once another release has rewritten the cache, nothing dies any more.
        self._is_cache_rewritten |= "shared cache" in self.decoys and release > 0
        return bug.act(process, test, is_dodged or release >= self.fixed_at or self._is_cache_rewritten)

    def first_death(self, process):
        process.ran = [*self.suite.tests, "damage"]
        return self.bug.death(process)

    def is_cured_by(self, change, control):
        """In truth: with no decoy in the way, and with the bug striking whenever it can."""
        plain = World.__new__(World)
        vars(plain).update(vars(self), decoys=self.decoys & set(DECOYS[-3:]), _is_cache_rewritten=False)
        changed = change.apply(control)
        return not Machinery(plain, 1).run(changed, 1.0).deaths and not (
            change.kind == "upgrade"
            and change.culprits[0].name == "alpha"
            and RELEASES.index(change.culprits[0].good) in self._dodges
        )
