"""The settings that an experiment can change: the usual suspects, and the differences from a good run."""

import os
import platform
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from whydied.diagnose.changes import changes, side_of
from whydied.diagnose.run import diagnose
from whydied.experiment.commands import value_in, with_arguments, with_variables
from whydied.experiment.provokers import MANY_CORES
from whydied.experiment.target import PLACES, Target
from whydied.model.death import Death
from whydied.model.finding import Culprit
from whydied.model.run import Evidence
from whydied.model.side import UNRECORDED
from whydied.model.trial import TrialSpec
from whydied.supervise.host.environment import is_steering
from whydied.supervise.host.machine import describe_machine
from whydied.supervise.launch.thread_caps import VARIABLES as THREAD_VARIABLES

_CAPPED, _ONE_CORE = ONE_THREAD = ("thread counts capped", "one core")
"""The groups that leave a native pool one thread. Some pools, such as TBB's, go only by the number of cores."""
_POOLS = r"blas|lapack|mkl|blis|lib[gi]?omp|tbb|numba|numexpr|polars|jaxlib|tensorflow|torch|arrow"
_GPUS = r"libcu|libnv|libhip|rocm"
_GPU_ALLOCATORS = {
    "GPU memory taken on demand": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"},
    "GPU memory in segments that grow": {
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "TF_GPU_ALLOCATOR": "cuda_malloc_async",
    },
    "GPU memory given back at once": {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
}
_KERNELS = r"blas|lapack|mkl|libtorch|dnnl"
_NOT_SUSPECTS = {*PLACES, "PYTEST_ADDOPTS", "PYTEST_CURRENT_TEST", "PYTEST_VERSION", "DISPLAY"}


class Setting(NamedTuple):
    """`apply` changes a trial from the bad value to the good one."""

    culprit: Culprit
    apply: Callable[[TrialSpec], TrialSpec]


class SettingGroup(NamedTuple):
    """Settings that are tried together, under one name."""

    name: str
    settings: list[Setting]
    causes: tuple[str, ...] = ()
    """It is tried early for these."""
    steers: str | None = None
    """A pattern for the paths of the code that it steers. `investigate` tries it only where that code was at work."""
    if_flaky: bool = False
    """It can only matter to a death that comes and goes."""


def changed(trial: TrialSpec, settings: list[Setting]) -> TrialSpec:
    for setting in settings:
        trial = setting.apply(trial)
    return trial


def variables(trial: TrialSpec, values: Mapping[str, str | None]) -> list[Setting]:
    """A setting for each value that the trial does not have already."""

    def setting(name: str, value: str | None) -> Setting:
        return Setting(Culprit(name, value, value_in(trial, name)), lambda each: with_variables(each, {name: value}))

    return [setting(name, value) for name, value in values.items() if value != value_in(trial, name)]


def option(culprit: Culprit, group: str | None, **values: Any) -> Setting:
    """A change to the run's own options, or to one of their groups."""

    def apply(trial: TrialSpec) -> TrialSpec:
        fields = {group: replace(getattr(trial.run, group), **values)} if group else values
        return replace(trial, run=replace(trial.run, **fields))

    return Setting(culprit, apply)


def cores(trial: TrialSpec, number: int) -> list[Setting]:
    now = trial.run.imitation.cpus or describe_machine().cores
    return [option(Culprit("cores", str(number), str(now)), "imitation", cpus=number)] if number != now else []


def spawning(trial: TrialSpec) -> Setting:
    return option(
        Culprit("start method", "spawn", trial.run.conditions.start_method), "conditions", start_method="spawn"
    )


def usual_suspects(target: Target, trial: TrialSpec) -> list[SettingGroup]:
    """The groups that fit the diagnosis come first."""
    assert target.death is not None
    death = target.death
    groups = [group for group in _table(target, death, trial) if group.settings]
    return sorted(groups, key=lambda group: death.cause not in group.causes)


def _table(target: Target, death: Death, trial: TrialSpec) -> Iterator[SettingGroup]:
    crowding = ("thread-exhaustion", "out-of-memory", "duplicate-runtime", "hang", "unsafe-fork")
    yield SettingGroup(_CAPPED, variables(trial, dict.fromkeys(THREAD_VARIABLES, "1")), crowding, _POOLS)
    if death.cause == "gpu-out-of-memory":  # before the blunter cures, which give up workers or the GPU
        for name, values in _GPU_ALLOCATORS.items():
            yield SettingGroup(name, variables(trial, values), (death.cause,), "")
    if target.journal and target.journal.worker and trial.run.replay.tests is None:
        one_process = Setting(Culprit("xdist", "off", "on"), lambda each: with_arguments(each, "-n0"))
        yield SettingGroup("no xdist", [one_process], (*crowding, "gpu-out-of-memory", "shared-memory-exhaustion"), "")
    yield SettingGroup("thread counts unset", variables(trial, dict.fromkeys(THREAD_VARIABLES)), (), _POOLS)
    raised = str(max(4, 2 * (describe_machine().cores or 1)))
    yield SettingGroup("thread counts raised", variables(trial, dict.fromkeys(THREAD_VARIABLES, raised)), (), _POOLS)
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    yield SettingGroup("GPUs hidden", variables(trial, hidden), ("gpu-out-of-memory",), _GPUS)
    yield SettingGroup(_ONE_CORE, cores(trial, 1), crowding, _POOLS)
    if trial.run.conditions.start_method != "spawn":
        causes = ("unsafe-fork", "hang", *([death.cause] if death.role == "child" else []))
        yield SettingGroup("spawn for fork", [spawning(trial)], causes, "/popen_fork")
    kernels = {
        "OPENBLAS_CORETYPE": "Nehalem" if platform.machine() in ("x86_64", "AMD64") else "ARMV8",
        "MKL_CBWR": "COMPATIBLE",
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
    }
    yield SettingGroup(
        "plain BLAS kernels", variables(trial, kernels), ("illegal-instruction", "arithmetic-fault"), _KERNELS
    )
    allocators = {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    yield SettingGroup(
        "one allocator arena", variables(trial, allocators), ("out-of-memory", "heap-corruption"), "arrow"
    )
    for seed in ("0", "1"):
        yield SettingGroup(f"hash seed {seed}", variables(trial, {"PYTHONHASHSEED": seed}), if_flaky=True)
    own = [name for name in {**os.environ, **trial.variables} if is_steering(name) and name not in _NOT_SUSPECTS]
    yield SettingGroup(
        "your shell's settings unset", variables(trial, dict.fromkeys(sorted({*own} - {*THREAD_VARIABLES}))), (), ""
    )
    yield SettingGroup("many cores", cores(trial, MANY_CORES), (), _POOLS)
    yield from _plugins_off(target)


def _plugins_off(target: Target) -> Iterator[SettingGroup]:
    names: dict[str, list[str]] = {}
    for name, distribution in (target.journal.invocation.plugins if target.journal else {}).items():
        names.setdefault(distribution, []).extend(["-p", f"no:{name}"])

    def off(distribution: str) -> Setting:
        return Setting(Culprit(distribution, "off", "on"), lambda trial: with_arguments(trial, *names[distribution]))

    return (
        SettingGroup(f"the pytest plugin of {each} disabled", [off(each)], (), "")
        for each in names
        if each != "pytest-xdist"
    )


def differences(good: Evidence, target: Target) -> tuple[list[Setting], list[str]]:
    """The settings in which a good run differs from the target's, and the names of those that cannot be tried."""
    assert target.report is not None and target.report.run is not None
    trial, settings, untestable = target.trial(), [], []
    for change in changes(side_of(diagnose(good)), side_of(target.report)):
        if change.kind == "setting":
            is_known = change.good != UNRECORDED and (change.bad != UNRECORDED or change.name in os.environ)
            found = variables(trial, {change.name: change.good}) if is_known else []
            settings += [each._replace(culprit=Culprit(change.name, change.good, change.bad)) for each in found]
            untestable += [] if found else [change.name]
    settings += _different_cores(good, trial, target.report.run.machine.cores)
    return [*settings, *_different_options(good, trial), *_different_limits(good, trial)], untestable


def _different_cores(good: Evidence, trial: TrialSpec, recorded: int | None) -> list[Setting]:
    theirs = good.started.spec.imitation.cpus or good.started.machine.cores
    return cores(trial, theirs) if theirs and theirs != (trial.run.imitation.cpus or recorded) else []


def _different_options(good: Evidence, trial: TrialSpec) -> Iterator[Setting]:
    theirs, ours = good.started.spec, trial.run
    for group, name in (
        (None, "threads"),
        ("imitation", "max_threads"),
        ("imitation", "max_memory"),
        *(("conditions", name) for name in ours.conditions.__struct_fields__),
    ):
        wanted, now = (getattr(getattr(spec, group) if group else spec, name) for spec in (theirs, ours))
        if wanted != now:
            culprit = Culprit(f"--{name.replace('_', '-')}", *(str(each) if each else None for each in (wanted, now)))
            yield option(culprit, group, **{name: wanted})


def _different_limits(good: Evidence, trial: TrialSpec) -> Iterator[Setting]:
    theirs, ours = good.started.machine.rlimits, trial.run.imitation.rlimits
    kept = {name: soft for name, soft in ours.items() if theirs.get(name) == soft}
    if theirs and kept != ours:
        lifted = ", ".join(f"{name}={soft}" for name, soft in ours.items() if name not in kept)
        yield option(Culprit("ulimit", None, lifted), "imitation", rlimits=kept)
