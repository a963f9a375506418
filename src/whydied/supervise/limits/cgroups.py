"""Control groups, v1 and v2. Where there are none, everything here comes back empty."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from whydied.model.limit import Limit

ASIDE = "whydied-aside"
"""Where a v2 group's own processes wait while it has a limited child. They still count as the group's."""
_UNLIMITED = 1 << 60
"""v1 spells "no limit" as a number near 2**63."""
_LAST_CHARGE = 1 << 20
"""The allocation that a limit refuses leaves the peak less than this below it."""


class Cgroup(NamedTuple):
    """The group that a process is in for one controller."""

    controller: str
    version: int
    folder: Path
    mount: Path

    def lineage(self) -> list[Path]:
        """An ancestor's limit binds too."""
        return [self.folder, *self.folder.parents][: len(self.folder.parts) - len(self.mount.parts) + 1]


Cgroups = dict[str, Cgroup]
"""By controller."""


def read(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def number(path: Path, key: str = "") -> int | None:
    """The first number in a file, or the one after `key`. None for "max", or when there is none."""
    match = re.search(rf"^{key}\s+(\d+)" if key else r"\A(\d+)", read(path), re.MULTILINE)
    return int(match[1]) if match and int(match[1]) < _UNLIMITED else None


def cgroups_of(pid: int | str, proc: Path = Path("/proc")) -> Cgroups:
    return dict(_mounted(read(proc / f"{pid}/cgroup"), proc))


@lru_cache(64)  # nearly every process of a run is in the same groups
def _mounted(memberships: str, proc: Path) -> Cgroups:
    paths: dict[str, str] = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)  # v2 has the empty name
    found: Cgroups = {}
    for line in read(proc / "self/mountinfo").splitlines() if paths else ():
        if " - cgroup" not in line:
            continue
        mount, _, rest = line.partition(" - ")
        root, point = (Path(_unescape(field)) for field in mount.split()[3:5])
        kind, *_, options = rest.split()
        for controller in ("pids", "memory", "cpu"):
            is_v1 = kind == "cgroup" and controller in options.split(",") and controller in paths
            is_v2 = kind == "cgroup2" and controller not in paths and "" in paths
            if is_v1 or is_v2:
                inside = Path(paths[controller if is_v1 else ""])
                # A container without a cgroup namespace has only its own group mounted.
                folder = point / inside.relative_to(root) if inside.is_relative_to(root) else point
                folder = folder.parent if folder.name == ASIDE and folder != point else folder
                found[controller] = Cgroup(controller, 1 if is_v1 else 2, folder, point)
    return found


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def memory_file(group: Cgroup) -> str:
    return "memory.limit_in_bytes" if group.version == 1 else "memory.max"


def cgroup_limits(groups: Cgroups) -> Iterator[Limit]:
    """Innermost first."""
    for folder in groups["pids"].lineage() if "pids" in groups else ():
        if (value := number(folder / "pids.max")) is not None:
            yield Limit("threads", value, number(folder / "pids.current"), "cgroup pids.max", shared=True)
    yield from memory_limits(groups).values()


def memory_limits(groups: Cgroups) -> dict[Path, Limit]:
    """By the folder that sets each, innermost first."""
    limits = {}
    if memory := groups.get("memory"):
        # The page cache fills whatever room there is and gives it back, so it does not count as used.
        keys = ("total_rss", "total_shmem") if memory.version == 1 else ("anon", "shmem")
        for folder in memory.lineage():
            if (value := number(folder / memory_file(memory))) is not None:
                used = sum(number(folder / "memory.stat", key) or 0 for key in keys)
                limits[folder] = Limit("memory", value, used, f"cgroup {memory_file(memory)}", shared=True)
    return limits


def fatal_limits(groups: Cgroups) -> list[Limit]:
    """Those at which the OOM killer takes every process of the group: from a `memory.oom.group` upwards."""
    lineage = groups["memory"].lineage() if "memory" in groups else ()
    whole = next((folder for folder in lineage if number(folder / "memory.oom.group")), None)
    return [limit for folder, limit in memory_limits(groups).items() if whole.is_relative_to(folder)] if whole else []


def limit_counters(groups: Cgroups) -> list[tuple[Path, str]]:
    """Where each group with a memory limit counts the times that this very limit was reached."""
    counters = []
    if memory := groups.get("memory"):
        for folder in filter(lambda folder: number(folder / memory_file(memory)), memory.lineage()):
            if memory.version == 1:
                counters += [(folder / "memory.failcnt", ""), (folder / "memory.memsw.failcnt", "")]
            else:  # before Linux 5.2, the plain file was the local one
                local = folder / "memory.events.local"
                counters.append((local if local.exists() else folder / "memory.events", "oom"))
    return counters


def uncounted_hits(groups: Cgroups) -> set[Path]:
    """The v1 groups that have been at their limit on memory plus swap, where the kernel keeps no count, as in 6.18."""

    def is_uncounted(folder: Path) -> bool:
        limit, peak = (number(folder / f"memory.memsw.{name}_in_bytes") for name in ("limit", "max_usage"))
        return bool(limit and peak and peak > limit - _LAST_CHARGE) and number(folder / "memory.memsw.failcnt") == 0

    return set(filter(is_uncounted, groups["memory"].lineage() if "memory" in groups else ()))


def sees_every_limit(groups: Cgroups) -> bool:
    """Whether the top of the tree is the machine's root. A container's is not, and a pod's limit lies above it."""
    memory = groups.get("memory")
    if memory is None:
        return False
    if memory.version == 1:
        return (memory.mount / "release_agent").exists()
    return not (memory.mount / "cgroup.type").exists()


def unreached_thread_limits(groups: Cgroups) -> set[int]:
    """The values of those that the group's peak, which Linux 6.1 added, has stayed below."""
    reached, unreached = set[int](), set[int]()
    for folder in groups["pids"].lineage() if "pids" in groups else ():
        if (value := number(folder / "pids.max")) is not None:
            peak = number(folder / "pids.peak")
            (unreached if peak is not None and peak < value else reached).add(value)
    return unreached - reached


def refusal_counters(groups: Cgroups) -> list[tuple[Path, str]]:
    """Where refused threads are counted: in the group that asked or, on newer v2, in the one that refused."""
    return [(folder / "pids.events", "max") for folder in groups["pids"].lineage()] if "pids" in groups else []


def oom_counter(groups: Cgroups, proc: Path = Path("/proc")) -> tuple[Path, str]:
    """The narrowest count of OOM kills that includes the group's."""
    if memory := groups.get("memory"):
        name = "memory.oom_control" if memory.version == 1 else "memory.events"
        for folder in memory.lineage():
            if number(folder / name, "oom_kill") is not None:
                return folder / name, "oom_kill"
    return proc / "vmstat", "oom_kill"


def cpu_quota(groups: Cgroups) -> float | None:
    """In cores."""
    quotas = []
    for folder in groups["cpu"].lineage() if "cpu" in groups else ():
        v1 = [read(folder / "cpu.cfs_quota_us").strip(), read(folder / "cpu.cfs_period_us").strip()]
        words = read(folder / "cpu.max").split() or v1
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)
