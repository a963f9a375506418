"""A kernel before 6.13, which has no guard regions. `make test-cgroup2` boots one."""

import os
import re

SCRIPT = """
import os, threading
for number in range(105_000):
    pass
assert open("/proc/self/maps").read().count(os.linesep) < 5000
threading.Thread(target=int).start()
"""


def test_the_checker_outlasts_the_limit_on_mappings(whydied):
    assert tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 13), "set GUEST_KERNEL to an older one"

    report = whydied("run", "--check-memory", "--", "python", "-c", SCRIPT).report

    assert (report["run"]["status"], report["deaths"]) == (0, [])
    assert report["run"]["guarded"]["blocks"] > 100_000
    assert report["run"]["guarded"]["gaps"] == []
