"""Caps the thread pools that can be capped from the environment."""

import math
from collections.abc import Mapping

from whydied.model.run import Machine
from whydied.model.spec import RunSpec
from whydied.probe.protocol import CAPS

_OPENMP = "OMP_NUM_THREADS"  # PyTorch's pool too
_FOLLOW_OPENMP = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
"""Where one of these is unset, its library takes OpenMP's value, so setting it would override the user's."""
VARIABLES = (
    _OPENMP,
    *_FOLLOW_OPENMP,
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "NPROC",  # XLA
    "PJRT_NPROC",
)


def cap_variables(spec: RunSpec, machine: Machine, environment: Mapping[str, str]) -> dict[str, str]:
    """Under `auto` this is one process's cap. An xdist controller divides it among its workers."""
    if spec.threads is None:
        return {}
    cores = min(spec.imitation.cpus or machine.cores or 1, math.ceil(machine.cpu_quota or 1 << 20))
    mode, cap = ("auto", cores) if spec.threads == "auto" else ("fixed", spec.threads)
    taken = {name for name in VARIABLES if environment.get(name)}
    taken.update(_FOLLOW_OPENMP if _OPENMP in taken else ())
    taken.update(["PJRT_NPROC"] if "NPROC" in taken else ())
    names = [name for name in VARIABLES if name not in taken]
    return {**dict.fromkeys(names, str(cap)), CAPS: " ".join([mode, str(cap), *names])}
