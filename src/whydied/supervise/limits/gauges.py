"""Every limit that a process is under, and how much of each is in use."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from whydied.model.limit import NEARLY_FULL, UNSEEN_MEMORY, Limit
from whydied.supervise.limits.cgroups import (
    Cgroups,
    cgroup_limits,
    cgroups_of,
    limit_counters,
    memory_limits,
    number,
    oom_counter,
    read,
    refusal_counters,
    sees_every_limit,
    uncounted_hits,
    unreached_thread_limits,
)
from whydied.supervise.limits.user_threads import is_exempt, unseen_threads, visible_threads

PROC = Path("/proc")
_RECENT = 2.0
"""Seconds for which a refused thread can explain a death, or a limit that was reached a kill."""
_FAR_THREAD_LIMIT = 20_000
"""Under a higher `ulimit -u`, it is not worth the forks to count the threads outside a container."""
_MACHINE = "the machine's memory"
_PF_EXITING = 4
_RLIMIT = re.compile(r"^Max (open files|processes|address space|data size) +(\d+)", re.MULTILINE)


def status_number(status: str, name: str) -> int | None:
    """From the text of /proc/PID/status or /proc/meminfo, in bytes where it is a size."""
    match = re.search(rf"^{name}:\s+(\d+)( kB)?", status, re.MULTILINE)
    return int(match[1]) * (1024 if match[2] else 1) if match else None


def _is_leaving(thread: int) -> bool:
    """From then on its memory and descriptors read as gone, and cgroup v1 puts it in the root group."""
    fields = read(PROC / str(thread) / "stat").rpartition(")")[2].split()
    return not fields or bool(int(fields[6]) & _PF_EXITING)


def count_descriptors(pid: int) -> int | None:
    with suppress(OSError):
        return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))
    return None


def count_mappings(pid: int) -> int | None:
    return read(PROC / str(pid) / "maps").count("\n") or None


def shared_memory(pid: int | str) -> Limit | None:
    for path in (f"/proc/{pid}/root/dev/shm", "/dev/shm"):
        with suppress(OSError, AttributeError):
            space = os.statvfs(path)
            size, free = space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize
            return Limit("shared-memory", size, size - free, "/dev/shm", shared=True) if size else None
    return None


def shared_limits(groups: Cgroups, pid: int | str = "self") -> list[Limit]:
    limits = list(cgroup_limits(groups))
    threads = re.search(r"/(\d+) ", read(PROC / "loadavg"))
    for name in ("threads-max", "pid_max"):
        if value := number(PROC / "sys/kernel" / name):
            limits.append(Limit("threads", value, int(threads[1]) if threads else None, f"kernel.{name}", shared=True))
    meminfo = read(PROC / "meminfo")
    if total := status_number(meminfo, "MemTotal"):
        used = total - (status_number(meminfo, "MemAvailable") or 0)
        limits.append(Limit("memory", total, used, _MACHINE, shared=True))
    return [*limits, *filter(None, [shared_memory(pid)])]


def own_limits(pid: int, *, peak: bool, unseen: int = 0) -> Iterator[Limit]:
    """With `peak`, memory counts at its highest, since a failed allocation is often unwound before the end."""
    status = read(PROC / str(pid) / "status")
    for name, soft in _RLIMIT.findall(read(PROC / str(pid) / "limits")):
        if name == "open files":
            yield Limit("files", int(soft), count_descriptors(pid), "ulimit -n")
        elif name == "address space":
            yield Limit("memory", int(soft), status_number(status, "VmPeak" if peak else "VmSize"), "ulimit -v")
        elif name == "data size":
            yield Limit("memory", int(soft), status_number(status, "VmData"), "ulimit -d")
        elif (uid := status_number(status, "Uid")) is not None and not is_exempt(uid):
            yield Limit("threads", int(soft), visible_threads(uid) + unseen, "ulimit -u", shared=True)
    if status and (value := number(PROC / "sys/vm/max_map_count")):
        yield Limit("mappings", value, count_mappings(pid), "vm.max_map_count")


class Gauges:
    """Also follows the kernel's counters of refusals and OOM kills, which mean something only as they rise."""

    def __init__(self) -> None:
        self._start = time.time()
        self._ours = cgroups_of("self")
        self._commands = self._ours
        self._groups: dict[int, Cgroups] = {}
        self._own: dict[int, list[Limit]] = {}
        self._counts: dict[tuple[Path, str], int] = {}
        self._risen: dict[tuple[Path, str], float] = {}
        self._timed: set[tuple[Path, str]] = set()
        self._explained: dict[tuple[Path, str], int] = {}
        """For each count of OOM kills, how much of it is from before the run, or has been put down to a death."""
        self._unseen = 0
        self._follow(self._ours)

    def confine(self, folders: list[Path], unseen: int | None) -> None:
        """The command starts in these groups inside ours, and may die before we have looked at it."""
        inside = {folder.parent: folder for folder in folders}
        self._commands = {
            name: group._replace(folder=inside.get(group.folder, group.folder)) for name, group in self._ours.items()
        }
        self._follow(self._commands)
        soft = dict(_RLIMIT.findall(read(PROC / "self/limits"))).get("processes")
        if unseen is None and soft and int(soft) < _FAR_THREAD_LIMIT:
            unseen = unseen_threads()
        self._unseen = unseen or 0

    def tick(self) -> None:
        for counter in self._timed:
            count = number(*counter) or 0
            if count > self._counts[counter]:
                self._counts[counter], self._risen[counter] = count, time.time()

    def read(self, pid: int) -> tuple[Limit, ...]:
        """The limits of a living process. None are read if it is too late."""
        groups, own = self._locate(pid, pid), list(own_limits(pid, peak=False, unseen=self._unseen))
        if _is_leaving(pid):
            return ()
        self._own[pid] = own
        return (*shared_limits(groups, pid), *own)

    def at_death(self, pid: int, thread: int, *, killed: bool) -> tuple[Limit, ...]:
        groups = self._locate(pid, thread)
        own = own_limits(thread, peak=True, unseen=self._unseen)
        return self._with_hits([*shared_limits(groups, thread), *own], groups, killed)

    def after_death(self, lineage: list[int], *, killed: bool) -> tuple[Limit, ...]:
        """Too late to measure it. The limits are the last that were seen on it, or on an ancestor."""
        seen = next((pid for pid in lineage if pid in self._own), None)
        groups = self._commands if seen is None else self._groups[seen]
        limits = [*shared_limits(groups), *(own_limits(os.getpid(), peak=False) if seen is None else self._own[seen])]
        unmeasured = [limit if limit.resource == "shared-memory" else replace(limit, used=None) for limit in limits]
        return self._with_hits(unmeasured, groups, killed)

    def shares_memory_with(self, pid: int) -> bool:
        """Whether the memory that it ran out of is ours too."""
        theirs, ours = self._groups.get(pid, {}).get("memory"), self._ours.get("memory")
        if theirs is None or ours is None:
            return True
        reached = self._reached(self._groups[pid]) | uncounted_hits(self._groups[pid])
        return all(ours.folder.is_relative_to(folder) for folder in reached)

    def _locate(self, pid: int, thread: int) -> Cgroups:
        groups = cgroups_of(thread)
        if not groups or _is_leaving(thread):
            groups = self._groups.get(pid, self._commands)
        self._groups[pid] = groups
        self._follow(groups)
        return groups

    def _follow(self, groups: Cgroups) -> None:
        refusals = [counter for counter in refusal_counters(groups) if counter[0].exists()]
        reached, kills = limit_counters(groups), oom_counter(groups)
        for counter in [*refusals, *reached, kills]:
            if counter not in self._counts:
                self._counts[counter] = 0 if self._is_new(counter[0].parent) else number(*counter) or 0
        self._explained.setdefault(kills, self._counts[kills])
        self._timed.update(refusals, reached, [kills] if reached else [])

    def _is_new(self, group: Path) -> bool:
        """Whether it was made during the run, so that all its counts are ours."""
        if any(group in ours.lineage() for ours in self._ours.values()) or group == PROC:
            return False
        with suppress(OSError):
            return group.stat().st_ctime > self._start - 1
        return False

    def _with_hits(self, limits: list[Limit], groups: Cgroups, killed: bool) -> tuple[Limit, ...]:
        self.tick()
        if any(time.time() - self._risen.get(counter, 0) < _RECENT for counter in refusal_counters(groups)):
            cleared = unreached_thread_limits(groups)
            _mark(limits, [each for each in limits if each.source == "cgroup pids.max" and each.value not in cleared])
        counter = oom_counter(groups)
        if killed and (number(*counter) or 0) > self._explained.get(counter, 1 << 62):
            self._explained[counter] += 1  # each kill accounts for one death
            if candidates := self._behind_kill(limits, groups):
                _mark(limits, candidates)
            else:
                limits.append(UNSEEN_MEMORY)
        return tuple(limits)

    def _reached(self, groups: Cgroups) -> set[Path]:
        """The groups that were at their own memory limit at the time of the latest OOM kill."""
        since = self._risen.get(oom_counter(groups), time.time()) - _RECENT
        return {counter[0].parent for counter in limit_counters(groups) if self._risen.get(counter, 0) > since}

    def _behind_kill(self, limits: list[Limit], groups: Cgroups) -> list[Limit]:
        """The use at the time shows little, since the kernel may already have taken the victim's memory back."""
        undated = uncounted_hits(groups)
        reached = self._reached(groups) | undated
        named = {(limit.source, limit.value) for folder, limit in memory_limits(groups).items() if folder in reached}
        machine = [limit for limit in limits if limit.source == _MACHINE]
        if named:
            is_undated = reached == undated  # its page cache may have filled it long ago
            rivals = [limit for limit in machine if is_undated and limit.fullness >= NEARLY_FULL]
            return rivals or [limit for limit in limits if (limit.source, limit.value) in named]
        return [limit for limit in machine if limit.fullness >= NEARLY_FULL or sees_every_limit(groups)]


def _mark(limits: list[Limit], candidates: list[Limit]) -> None:
    if candidates:
        tightest = max(candidates, key=lambda limit: (limit.fullness, -limit.value))
        limits[limits.index(tightest)] = replace(tightest, hit=True)
