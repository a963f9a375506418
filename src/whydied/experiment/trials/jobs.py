"""How many trials run at once, where the user has not said."""

import psutil

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.experiment.target import Target
from whydied.experiment.trials import layer
from whydied.supervise.host.machine import describe_machine

MOST_JOBS = 8
_LEAST_MEMORY = 1 << 30


def default_jobs(target: Target) -> int:
    """One for each core, if layers keep their files apart and they do not compete for what the death is about."""
    if target.death is None or target.death.cause in BYSTANDER_CAUSES or _uses_a_gpu(target):
        return 1
    machine, journals = describe_machine(), target.evidence.journals if target.evidence else []
    cores = min(machine.cores or 1, int(machine.cpu_quota or MOST_JOBS), MOST_JOBS)
    needed = max(_LEAST_MEMORY, 2 * sum(max(each.readings.column("memory"), default=0) for each in journals))
    jobs = min(cores, min(psutil.virtual_memory().available, machine.memory or 1 << 62) // needed)
    return jobs if jobs > 1 and layer.is_available(target.directory) else 1


def _uses_a_gpu(target: Target) -> bool:
    return any("libcuda." in frame.path or "libamdhip" in frame.path for frame in target.libraries)
