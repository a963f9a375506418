"""cgroup v2, against file trees laid out as the kernel's admin-guide/cgroup-v2 and proc(5) describe."""

import pytest

from whydied.supervise.limits.cgroups import (
    Cgroup,
    cgroup_limits,
    cgroups_of,
    cpu_quota,
    fatal_limits,
    number,
    oom_counter,
    refusal_counters,
    uncounted_hits,
    unreached_thread_limits,
)
from whydied.supervise.limits.user_threads import is_exempt

POD = {
    "pod/pids.max": "100",
    "pod/pids.current": "97",
    "pod/pids.events": "max 4",
    "pod/memory.max": "2147483648",
    "pod/memory.stat": "anon 1000\nfile 900000\nkernel_stack 64\nshmem 24\nanon_thp 512\nshmem_thp 0",
    "pod/memory.events": "low 0\nhigh 0\nmax 12\noom 3\noom_kill 2\noom_group_kill 1",
    "pod/cpu.max": "150000 100000",
    "pod/job/pids.max": "max",
    "pod/job/pids.current": "40",
    "pod/job/pids.events": "max 0",
    "pod/job/memory.max": "max",
    "pod/job/cpu.max": "max 100000",
}


@pytest.fixture
def machine(tmp_path):
    def lay_out(files, group, root="/"):
        mount = tmp_path / "cgroup fs"
        point = str(mount).replace(" ", r"\040")
        tree = {mount / name: text for name, text in files.items()}
        tree[tmp_path / "proc/7/cgroup"] = f"0::{group}"
        tree[tmp_path / "proc/self/mountinfo"] = (
            "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
            f"35 24 0:30 {root} {point} rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"
        )
        for path, text in tree.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        return cgroups_of(7, tmp_path / "proc")

    return lay_out


def measured(groups):
    return [(limit.source, limit.value, limit.used) for limit in cgroup_limits(groups)]


def test_an_ancestors_limit_is_compared_with_its_total_less_the_page_cache(machine):
    groups = machine(POD, "/pod/job")

    assert measured(groups) == [("cgroup pids.max", 100, 97), ("cgroup memory.max", 2 << 30, 1024)]
    assert cpu_quota(groups) == 1.5


def test_counters_are_found_in_ancestors(machine):
    groups = machine(POD, "/pod/job")

    assert number(*oom_counter(groups)) == 2
    assert [number(*counter) for counter in refusal_counters(groups)] == [0, 4, None]


@pytest.mark.parametrize("place", ["/", "/docker/3f9a"], ids=["in a namespace", "without one"])
def test_a_container_sees_only_its_own_group(machine, place):
    groups = machine({"pids.max": "64", "pids.current": "3", "../pids.max": "1"}, place, root=place)

    assert measured(groups) == [("cgroup pids.max", 64, 3)]


def test_the_root_group_has_no_limits(machine, tmp_path):
    groups = machine({"cgroup.controllers": "cpu memory pids"}, "/")

    assert (measured(groups), cpu_quota(groups)) == ([], None)
    assert oom_counter(groups, tmp_path) == (tmp_path / "vmstat", "oom_kill")


def test_a_system_without_cgroups(tmp_path):
    assert cgroups_of(7, tmp_path) == {}


def test_processes_that_wait_aside_are_still_their_groups(machine):
    assert machine(POD, "/pod/job/whydied-aside") == machine(POD, "/pod/job")


def test_only_limits_from_the_oom_group_upwards_kill_everyone(machine):
    inner = {"pod/job/memory.max": "4096"}

    assert fatal_limits(machine(POD | inner, "/pod/job")) == []
    groups = machine(POD | inner | {"pod/memory.oom.group": "1"}, "/pod/job")
    assert [limit.value for limit in fatal_limits(groups)] == [2 << 30]


def test_a_thread_limit_above_the_peak_refused_nothing(machine):
    groups = machine(POD | {"pod/pids.peak": "100", "pod/job/pids.max": "500", "pod/job/pids.peak": "43"}, "/pod/job")

    assert unreached_thread_limits(groups) == {500}


@pytest.mark.parametrize(
    ("uid_map", "uid", "exempt"),
    [("0 0 4294967295", 0, True), ("0 0 4294967295", 1000, False), ("0 1000 1\n1 100000 65536", 0, False)],
)
def test_only_the_machines_root_is_exempt_from_ulimit_u(tmp_path, uid_map, uid, exempt):
    (tmp_path / "self").mkdir()
    (tmp_path / "self/uid_map").write_text(uid_map)

    assert is_exempt(uid, tmp_path) == exempt


@pytest.mark.parametrize(
    ("peak", "failures", "is_hit"), [(100 << 20, 0, True), (100 << 20, 7, False), (60 << 20, 0, False)]
)
def test_under_v1_the_peak_stands_in_only_for_a_count_that_is_not_kept(tmp_path, peak, failures, is_hit):
    for name, value in {"limit_in_bytes": 100 << 20, "max_usage_in_bytes": peak, "failcnt": failures}.items():
        (tmp_path / f"memory.memsw.{name}").write_text(f"{value}\n")

    assert uncounted_hits({"memory": Cgroup("memory", 1, tmp_path, tmp_path)}) == ({tmp_path} if is_hit else set())
