"""Records the environment without its secrets."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from whydied.model.run import Environment
from whydied.probe.secrets import Secrets, is_secret

_STEERING = re.compile(
    r"""
    (PYTHON|PYTEST_|MALLOC_|OMP_|KMP_|GOMP_|MKL_|OPENBLAS_|GOTO_|BLIS_|VECLIB_|NUMEXPR_|NUMBA_|RAYON_|TBB_
    |NPY_|XLA_|JAX_|TF_|TORCH_|PYTORCH_|ATEN_|DNNL_|ONEDNN_|CUDA_|CUBLAS_|CUDNN_|NCCL_|HIP_|ROCR_|ARROW_
    |POLARS_|MXNET_|HDF5_|GRPC_|LOKY_|JOBLIB_|QT_|DYLD_|LC_|COVERAGE_|HYPOTHESIS_|MIMALLOC_)\w*
    |\w+_NUM_THREADS|\w+_MAX_THREADS|(A|L|M|T|UB)SAN_OPTIONS|LD_(PRELOAD|LIBRARY_PATH|BIND_NOW)|GLIBC_TUNABLES
    |RUST_(BACKTRACE|MIN_STACK)|(PJRT_)?NPROC|NVIDIA_VISIBLE_DEVICES|TOKENIZERS_PARALLELISM|MPLBACKEND
    |OBJC_DISABLE_INITIALIZE_FORK_SAFETY|DISPLAY|LANG|TZ|CI
    """,
    re.VERBOSE,
)


def is_steering(name: str) -> bool:
    """Whether it is known to steer Python, a native runtime or a test runner."""
    return bool(_STEERING.fullmatch(name))


def record_environment(environ: Mapping[str, str], wanted: Iterable[str], key: bytes) -> Environment:
    """`wanted` are the names, or patterns, whose values the user asked us to keep."""
    mask = Secrets(environ).mask
    values, digests = {}, {}
    for name, value in sorted(environ.items()):
        if name.startswith("WHYDIED_"):
            continue
        if any(fnmatchcase(name, pattern) for pattern in wanted):
            values[name] = value
        elif is_steering(name) and not is_secret(name, value):
            values[name] = mask(value)
        else:
            digests[name] = digest(name, value, key)
    return Environment(values, digests)


def digest(name: str, value: str, key: bytes) -> str:
    """Sixteen bits miss one change in 65,536, and fit so many values that they confirm no guess.

    They would still narrow down a weak password, so a likely secret is also keyed. The prefix names the key:
    digests compare only when their prefixes are equal.
    """
    key = key if is_secret(name, value) else b""
    short = hashlib.blake2b(f"{name}={value}".encode(errors="backslashreplace"), key=key, digest_size=2)
    return f"{hashlib.blake2b(key, digest_size=3).hexdigest() if key else ''}:{short.hexdigest()}"
