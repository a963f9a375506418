"""What differs between a good side and a bad one, most suspicious first."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from whydied.diagnose.changes.settings import incomparable_settings, setting_changes
from whydied.diagnose.frames import Owners, layer
from whydied.diagnose.run import diagnose
from whydied.model.death import Report, RunFacts
from whydied.model.run import Ending, Evidence, Interpreter, Machine
from whydied.model.side import UNRECORDED, Change, Kind, Side
from whydied.model.spec import Imitation
from whydied.model.stack import Frame
from whydied.model.wording import some
from whydied.read.packages.entry import normal_name, parse_version

UNLIMITED = "unlimited"
_SURROUNDINGS: tuple[Kind, ...] = ("interpreter", "setting", "limit", "cpu", "gpu-driver", "image", "platform")
"""Most suspicious first."""
_DRIFT = 0.01
"""Total memory, and the limits that the kernel derives from it, vary by this much between boots of one machine."""
_NATIVE = re.compile(
    r"""
    numpy|scipy|pandas|scikit-(learn|image)|statsmodels|numexpr|bottleneck|matplotlib|contourpy|kiwisolver
    |numba|llvmlite|cython|cffi|pybind11|nanobind|greenlet|gevent|uvloop|psutil|jpype1|pythonnet
    |jaxlib|jax-(cuda|rocm).*|libtpu.*|ml-dtypes|tensorstore|torch|pytorch|torch(vision|audio|text|codec)|triton
    |tensorflow(-cpu|-gpu|-macos|-metal|-text|-io.*)?|tf-nightly.*|mxnet.*|paddlepaddle.*|onnx(runtime.*)?|mlx
    |xgboost|lightgbm|catboost|faiss.*|tokenizers|safetensors|sentencepiece|spacy|thinc|blis|xformers|flash-attn
    |nvidia-.*|cuda.*|cupy.*|cudf.*|cudnn|nccl|mkl|intel-openmp|llvm-openmp|tbb|mpi4py|openmpi|mpich|ray|grpcio
    |(lib)?(openblas|blas|cblas|lapack)|lib(gcc|gomp|stdcxx|gfortran|cxx)(-ng|\d+)?|protobuf|hdf5
    |pyarrow|polars(-runtime.*)?|duckdb|h5py|tables|netcdf4|numcodecs|blosc2?|lz4|zstandard|fastparquet|awkward-cpp
    |pillow|opencv.*|av|vtk|itk.*|simpleitk|open3d|shapely|gdal|rasterio|fiona|pyogrio|pyproj|rdkit|astropy|iminuit
    |pyqt\d.*|pyside\d.*|shiboken\d|wxpython|pygobject|pygame.*
    |msgspec|orjson|ujson|msgpack|pydantic-core|rpds-py|lxml|pyyaml|regex|cryptography|pyzmq|aiohttp
    |psycopg2.*|psycopg-(binary|c)|asyncpg|mysqlclient|pyodbc|confluent-kafka
    """,
    re.VERBOSE,
)


def side_of(report: Report) -> Side:
    fatal = [frame for death in report.deaths for frame in death.stack]
    others = [frame for death in report.deaths for thread in death.threads for frame in thread.stack]
    creators = [frame for leak in report.leaks for frame in leak.creator]
    on_stack = _owners(frame for frame in fatal if layer(frame) == "code")
    native = frozenset(_owners(frame for frame in fatal + others + creators if frame.kind == "native"))
    if (run := report.run) is None:
        return Side(name="", on_stack=on_stack, native=native)
    return Side(
        name=run.name or "",
        packages=dict(run.packages) if run.python else None,
        facts=_facts(run),
        environment=run.environment,
        on_stack=on_stack,
        native=native,
        places=(run.directory, re.sub(r"([/\\](bin|Scripts))?[/\\][^/\\]*$", "", run.executable or "")),
        is_run=True,
    )


def side_of_run(evidence: Evidence) -> Side:
    """Evidence holds more than its report: the libraries that were loaded, and the machine that was imitated."""
    report = diagnose(evidence)
    assert report.run is not None
    machine = _imitated(report.run.machine, evidence.started.spec.imitation)
    side = side_of(replace(report, run=replace(report.run, machine=machine)))
    return replace(side, native=side.native | _loaded_natively(evidence))


def _imitated(machine: Machine, imitation: Imitation) -> Machine:
    imposed = {"cgroup pids.max": imitation.max_threads, "cgroup memory": imitation.max_memory}
    return replace(
        machine,
        cores=imitation.cpus or machine.cores,
        rlimits=machine.rlimits | imitation.rlimits,
        limits=machine.limits | {source: value for source, value in imposed.items() if value},
    )


def _loaded_natively(evidence: Evidence) -> frozenset[str]:
    """The packages whose shared libraries a dying process had loaded."""
    owners = Owners(package for python in evidence.all(Interpreter) for package in python.packages)
    libraries = {library for ending in evidence.all(Ending) for library in ending.libraries}
    return frozenset(_owners(owners.annotate(tuple(Frame("native", module=library) for library in libraries))))


def changes(good: Side, bad: Side) -> list[Change]:
    found = [*_package_changes(good, bad), *_fact_changes(good, bad), *setting_changes(good, bad)]
    return sorted(found, key=lambda change: (_rank(change, good, bad), change.name))


def is_native(package: str, good: Side, bad: Side) -> bool:
    return package in good.native or package in bad.native or is_well_known_native(package)


def caveats(good: Side, bad: Side) -> list[str]:
    """What the comparison could not see."""
    notes = list(dict.fromkeys(good.notes + bad.notes))
    for side, other in ((good, bad), (bad, good)):
        if unmatched := [kind for kind in _kinds(side) if kind not in _kinds(other)]:
            notes.append(f"Not compared, as only {title(side)} records it: {', '.join(unmatched)}.")
    if names := incomparable_settings(good, bad):
        notes.append(f"Not compared, as the two runs stored it differently: {some(names)}.")
    return notes


def title(side: Side) -> str:
    return f"run {side.name}" if side.is_run and side.name.isdecimal() else side.name


def _owners(frames: Iterable[Frame]) -> tuple[str, ...]:
    names = (frame.distribution or frame.package for frame in frames)
    return tuple(dict.fromkeys(normal_name(name) for name in names if name))


def _facts(run: RunFacts) -> dict[Kind, dict[str, str]]:
    machine = run.machine
    # Only on Linux do we look for these, so only there does finding none mean that there is none.
    is_linux = machine.system == "linux"
    facts: dict[Kind, dict[str, object]] = {
        "interpreter": {"python": run.python},
        "platform": {
            "system": machine.system,
            "kernel": machine.release,
            "architecture": machine.architecture,
            "libc": machine.libc,
            "distribution": machine.distribution,
        },
        "cpu": {"model": machine.cpu, "cores": machine.cores, "quota": machine.cpu_quota or (is_linux and UNLIMITED)},
        "image": {"image": machine.image},
        "gpu-driver": {"driver": machine.gpu_driver or (is_linux and "none")},
        "limit": {**dict.fromkeys(["cgroup pids.max", "cgroup memory"], is_linux and UNLIMITED), **_limits(machine)},
    }
    known = {kind: {name: str(value) for name, value in named.items() if value} for kind, named in facts.items()}
    return {kind: named for kind, named in known.items() if named}


def _limits(machine: Machine) -> dict[str, str]:
    limits = {f"RLIMIT_{name}": UNLIMITED if soft is None else str(soft) for name, soft in machine.rlimits.items()}
    for source, value in machine.limits.items():
        # The two versions of cgroups name the memory limit differently.
        limits["cgroup memory" if source.startswith("cgroup memory") else source] = str(value)
    if machine.memory:
        limits["the machine's memory"] = str(machine.memory)
    return limits


def _kinds(side: Side) -> list[Kind]:
    kinds: list[Kind] = ["package"] if side.packages is not None else []
    kinds += side.facts
    return kinds if side.environment is None else [*kinds, "setting"]


def _package_changes(good: Side, bad: Side) -> Iterator[Change]:
    if good.packages is None or bad.packages is None:
        return
    for name in good.packages.keys() | bad.packages.keys():
        before, after = good.packages.get(name), bad.packages.get(name)
        if before is None or after is None:
            having, lacking = (bad, good) if before is None else (good, bad)
            if _would_list(lacking, name, having):
                yield Change("package", name, before, after)
        elif before and after and not _same_version(before, after):
            yield Change("package", name, before, after)
        elif (old := good.commits.get(name)) and (new := bad.commits.get(name)) and not _same_commit(old, new):
            yield Change("package", name, f"{before}@{old[:12]}", f"{after}@{new[:12]}")


def _would_list(side: Side, package: str, other: Side) -> bool:
    """Whether this side's silence about a package of the other shows that it was not installed."""
    if package in side.unlisted or (side.has_unnamed and package in other.local):
        return False
    return package not in other.system or bool(side.conda)


def _same_version(one: str, other: str) -> bool:
    return (parse_version(one) or one) == (parse_version(other) or other)


def _same_commit(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _fact_changes(good: Side, bad: Side) -> Iterator[Change]:
    for kind, named in good.facts.items():
        for name, before in named.items():
            after = bad.facts.get(kind, {}).get(name, before)
            if before != after and not (kind == "limit" and _drifted(before, after)):
                yield Change(kind, name, before, after)


def _drifted(one: str, other: str) -> bool:
    return one.isdecimal() and other.isdecimal() and abs(int(one) - int(other)) < _DRIFT * int(one)


def _rank(change: Change, good: Side, bad: Side) -> tuple[int, ...]:
    if change.kind != "package":
        return (4,) if UNRECORDED in (change.good, change.bad) else (2, _SURROUNDINGS.index(change.kind))
    one_sided = change.good is None or change.bad is None
    if change.name in bad.on_stack:
        return 0, one_sided, bad.on_stack.index(change.name)
    return 1 if is_native(change.name, good, bad) else 3, one_sided


def is_well_known_native(package: str) -> bool:
    """For when no run has shown that it holds native code."""
    return bool(_NATIVE.fullmatch(package))
