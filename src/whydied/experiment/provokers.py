"""Ways to make a rare death common. No one of them serves all, and a wrong one hides the bug."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from whydied.diagnose.frames import layer
from whydied.diagnose.identity import may_be_damage, racing_lines
from whydied.diagnose.readings.waits import is_idle
from whydied.experiment.commands import with_variables
from whydied.model.death import Death
from whydied.model.stack import Stack
from whydied.model.trial import TrialSpec

LOOP_SECONDS = 2.0
MANY_CORES = 64


class Provoker(NamedTuple):
    """A change to a trial, and a guess at the chance that it makes such a death nearly certain."""

    apply: Callable[[TrialSpec], TrialSpec]
    suits: Callable[[Death], float]
    needs_tests: bool = False


def _conditions(**values: Any) -> Callable[[TrialSpec], TrialSpec]:
    return lambda spec: replace(spec, run=replace(spec.run, conditions=replace(spec.run.conditions, **values)))


def _more_cores(spec: TrialSpec) -> TrialSpec:
    return replace(spec, run=replace(spec.run, imitation=replace(spec.run.imitation, cpus=MANY_CORES)))


def _other_threads(death: Death) -> list[Stack]:
    """Without the runner's own, such as the one through which an xdist worker gets its tests."""
    layers = ((thread.stack, set(map(layer, thread.stack))) for thread in death.threads)
    return [stack for stack, each in layers if "code" in each or "runner" not in each]


def _company(death: Death) -> float:
    """How likely it is that another thread had a part. One that is idle by now may have had it earlier."""
    others = _other_threads(death)
    is_active = death.thread != death.pid or any(death.phase == "shutdown" or not is_idle(each) for each in others)
    return 1 if is_active else 0.4 if others else 0


def _has_python_threads(death: Death) -> bool:
    return any(frame.kind == "python" for stack in _other_threads(death) for frame in stack)


def _may_be_freed(death: Death) -> bool:
    return death.bug is None or death.bug.freed is not None


def _is_in_finalizer(death: Death) -> bool:
    return any(reading.kind == "finalizer" for reading in death.readings)


# glibc does not scribble on what it frees into its per-thread cache.
_PERTURBED = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}

PROVOKERS = {
    "the tests in a loop": Provoker(_conditions(loop=LOOP_SECONDS), lambda d: 0.5 if d.test else 0.1, needs_tests=True),
    "a slow exit": Provoker(_conditions(hold_exit=True), lambda d: 0.7 * (d.phase == "shutdown") * _company(d)),
    "pauses in other threads": Provoker(_conditions(pause_threads=True), lambda d: 0.4 * _company(d)),
    "frequent thread switches": Provoker(
        _conditions(switch_often=True), lambda d: 0.6 if racing_lines(d) else 0.2 * _has_python_threads(d)
    ),
    "each test in several threads": Provoker(
        _conditions(parallel_threads=4), lambda d: 0.2 * bool(racing_lines(d)), needs_tests=True
    ),
    "frequent GC": Provoker(
        _conditions(frequent_gc=True), lambda d: 0.4 if _is_in_finalizer(d) else 0.15 * _may_be_freed(d)
    ),
    "GC in other threads": Provoker(_conditions(gc_elsewhere=True), lambda d: 0.4 * _is_in_finalizer(d)),
    "PYTHONMALLOC=debug": Provoker(
        lambda spec: with_variables(spec, {"PYTHONMALLOC": "debug"}), lambda d: 0.15 * may_be_damage(d)
    ),
    "MALLOC_PERTURB_": Provoker(lambda spec: with_variables(spec, _PERTURBED), lambda d: 0.15 * may_be_damage(d)),
    "more cores": Provoker(_more_cores, lambda d: 0.08 * _company(d)),
    "CPU contention": Provoker(_conditions(contention=True), lambda d: 0.1 * _company(d)),
    "tracing off": Provoker(lambda spec: replace(spec, run=replace(spec.run, trace=False)), lambda d: 0),
}
"""By name. The names are stored with reproducers."""

OF_TIMING = ("pauses in other threads", "a slow exit", "frequent thread switches")
"""These only choose among the orders in which threads may run anyway, so they need no death to compare theirs with."""
