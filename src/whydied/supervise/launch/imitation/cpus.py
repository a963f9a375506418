"""Makes a command see another number of cores."""

import os
from pathlib import Path

from whydied import native
from whydied.supervise.launch.links import link_to, preloading

_COUNTS = ("PYTHON_CPU_COUNT", "NPROC", "PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def imitate(cpus: int, scratch: Path) -> tuple[dict[str, str], list[str]]:
    """The variables to set, and where they fall short."""
    try:
        if link := link_to(native.library("cpus"), f"cpus-{cpus}.so", scratch):  # it reads the count from that name
            return preloading(link, os.environ), []
        reason = "neither the cache nor the temporary folder can hold a link to it"
    except native.NotBuiltError as error:
        reason = str(error)
    caveat = (
        f"--cpus is without its preload ({reason}), so it only sets variables. OpenMP and XLA follow them; "
        "OpenBLAS, os.cpu_count() before Python 3.13, and code that asks the kernel do not."
    )
    return {name: str(cpus) for name in _COUNTS if name not in os.environ}, [caveat]
