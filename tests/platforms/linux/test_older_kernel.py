"""A kernel before 6.13, which has no guard regions. `make test-cgroup2` boots one."""

import os
import re

SCRIPT = """
import ctypes, os, threading
libc = ctypes.CDLL("libc.so.6")
libc.malloc.restype = ctypes.c_void_p
for number in range(105_000):
    pass
assert open("/proc/self/maps").read().count(os.linesep) < 5000
threading.Thread(target=int).start()
libc.free(ctypes.c_void_p(block := libc.malloc(72)))
ctypes.string_at(block, 1)
"""


def test_the_checker_outlasts_the_limit_on_mappings(whydied):
    assert tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 13), "set GUEST_KERNEL to an older one"

    report = whydied("run", "--check-memory", "--", "python", "-c", SCRIPT).report

    (death,) = report["deaths"]
    assert (death["bug"]["kind"], death["bug"]["size"]) == ("use-after-free", 72)
    assert report["run"]["guarded"]["blocks"] > 100_000
    assert report["run"]["guarded"]["gaps"] == []
