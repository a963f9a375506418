"""The commands to run after a death."""

import shlex

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.model.death import Death
from whydied.model.run import Evidence, Launched

_MEMORY_BUGS = ("heap-corruption", "memory-fault")


def step(words: list[str] | tuple[str, ...], purpose: str) -> str:
    return f"{shlex.join(words)}  # {purpose}"


def next_steps(death: Death, evidence: Evidence) -> tuple[str, ...]:
    command = evidence.started.spec.command
    launched = evidence.last(Launched)
    steps = []
    if death.core and death.executable:
        steps.append(step(["gdb", death.executable, death.core], "open the core"))
    if death.cause == "heap-corruption" or (death.cause in _MEMORY_BUGS and not _is_null(death)):
        debug = ["env", "PYTHONMALLOC=debug", "MALLOC_PERTURB_=165"]
        steps.append(step([*debug, "whydied", "run", "--", *command], "die nearer to the damage"))
    if launched and not launched.traced:
        steps.append(step(["whydied", "doctor"], "how to get native frames"))
    elif not death.core and death.cause not in ("hang", *BYSTANDER_CAUSES) and not steps:
        steps.append(step(["whydied", "run", "--keep-core", "--", *command], "keep a core for gdb"))
    if evidence.name:
        steps.append(step(["whydied", "show", evidence.name, "--full"], "every frame of every thread"))
    return tuple(steps)


def _is_null(death: Death) -> bool:
    return death.fault_address is not None and int(death.fault_address, 16) < 1 << 16
