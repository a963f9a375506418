"""Sets up another machine's cores and limits for the command, and takes them down again."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from whydied import native
from whydied.model import InputError
from whydied.model.spec import Imitation
from whydied.supervise.launch.links import link_to, preloading
from whydied.supervise.limits.cgroups import cgroups_of
from whydied.supervise.limits.user_threads import is_exempt, unseen_threads, visible_threads

_OWN_GROUP = "systemd-run --user --scope -p Delegate=yes"
_CPU_COUNTS = ("PYTHON_CPU_COUNT", "NPROC", "PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Confinement:
    """The variables, cgroups and rlimits to start the command in, and where they fall short of what was asked."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self.caveats: dict[str, str] = {}
        """By the option that is only approximated."""
        self.unseen_threads: int | None = None
        self.groups: list[Path] = []
        self.rlimits: dict[int, tuple[int, int]] = {}
        self.last_step: Callable[[], None] | None = None

    def enter(self) -> None:
        """Called in the forked child, so that the supervisor itself stays outside the limits."""
        for group in self.groups:
            (group / "cgroup.procs").write_text("0")
        for kind, bounds in self.rlimits.items():
            import resource

            resource.setrlimit(kind, bounds)
        if self.last_step:
            self.last_step()


@contextmanager
def confine(imitation: Imitation, scratch: Path, *, may_move_shell: bool) -> Iterator[Confinement]:
    """Raises InputError for a limit that cannot be imposed."""
    confinement = Confinement()
    with ExitStack() as stack:
        if imitation.cpus is not None:
            confinement.variables, caveats = _imitate_cpus(imitation.cpus, scratch)
            confinement.caveats = {"--cpus": " ".join(caveats)} if caveats else {}
        if imitation.max_threads or imitation.max_memory:
            _impose_limits(confinement, stack, imitation, may_move_shell)
        for name, soft in imitation.rlimits.items():
            _set_rlimit(confinement, f"The recorded RLIMIT_{name}", f"RLIMIT_{name}", soft)
        yield confinement


def tidy_groups() -> None:
    """Undoes what supervisors that we killed had done to our cgroup."""
    if ours := cgroups_of("self").get("memory"):
        from whydied.supervise.launch.imitation.groups import tidy

        tidy(ours)


def _impose_limits(confinement: Confinement, stack: ExitStack, imitation: Imitation, may_move_shell: bool) -> None:
    ours, limits = cgroups_of("self"), {"pids": imitation.max_threads, "memory": imitation.max_memory}
    imposed = {}
    if wanted := {controller: value for controller, value in limits.items() if value and controller in ours}:
        from whydied.supervise.launch.imitation.groups import Groups  # only Linux has what it imports

        groups = Groups(stack, may_move_shell)
        imposed = {controller: groups.limit(ours[controller], value) for controller, value in wanted.items()}
    confinement.groups = list(dict.fromkeys(filter(None, imposed.values())))
    if imitation.max_threads and not imposed.get("pids"):
        _approximate_threads(confinement, imitation.max_threads)
    if imitation.max_memory and not imposed.get("memory"):
        _set_rlimit(confinement, "--max-memory", "RLIMIT_DATA", imitation.max_memory)
        confinement.caveats["--max-memory"] = (
            "no cgroup can be made here, so --max-memory is an approximation by ulimit -d: it counts reserved "
            "memory, for each process alone, and allocations fail where the OOM killer would strike."
        )
    for controller, option in (("pids", "--max-threads"), ("memory", "--max-memory")):
        if option in confinement.caveats and controller in ours and ours[controller].version == 2:
            confinement.caveats[option] += f' For the real limit, start whydied with "{_OWN_GROUP}".'


def _approximate_threads(confinement: Confinement, threads: int) -> None:
    if sys.platform != "linux" or is_exempt(os.getuid()):
        reason = "root is exempt from ulimit -u" if sys.platform == "linux" else "this system has no such limit"
        raise InputError(f"--max-threads cannot be imposed: no cgroup can be made here, and {reason}.")
    confinement.unseen_threads = unseen_threads()
    others = visible_threads(os.getuid()) + confinement.unseen_threads
    _set_rlimit(confinement, "--max-threads", "RLIMIT_NPROC", others + threads)
    confinement.caveats["--max-threads"] = (
        f"no cgroup can be made here, so --max-threads is an approximation by ulimit -u {others + threads}, "
        f"which also counts your {others} other threads."
    )


def _set_rlimit(confinement: Confinement, option: str, name: str, value: int) -> None:
    if sys.platform != "linux":
        raise InputError(f"{option} cannot be imposed on this system.")
    import resource

    kind = getattr(resource, name)
    hard = resource.getrlimit(kind)[1]
    if hard != resource.RLIM_INFINITY and value > hard:
        raise InputError(f"{option} cannot be imposed: it is above the hard {name} of {hard}.")
    confinement.rlimits[kind] = (value, hard)


def _imitate_cpus(cpus: int, scratch: Path) -> tuple[dict[str, str], list[str]]:
    """The variables that make a command see this many cores, and where they fall short."""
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
    return {name: str(cpus) for name in _CPU_COUNTS if name not in os.environ}, [caveat]
