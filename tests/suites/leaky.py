"""One way to leak for each test. Pick one by its id; CASES says how many times it runs."""

import ctypes
import glob
import mmap
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from native import lib

repeated = pytest.mark.parametrize("case", range(int(os.environ.get("CASES", "8"))))
kept = []
kept_pipe, _ = os.pipe()


def await_sample(text):
    """Until the supervisor has stored a measurement with `text()` in it."""
    while True:
        for path in glob.glob(".whydied/**/events.jsonl", recursive=True):
            with open(path) as events:
                if text() in events.read():
                    return
        time.sleep(0.01)


def setup_module():
    """Without a tracer, the limits that a wrapper has set are known only from a look at the living process."""
    if "WHYDIED_UNTRACED" in os.environ and os.path.isdir(".whydied"):
        await_sample(lambda: f'"pid":{os.getpid()},"limits"')


def await_threads(most):
    """Joined threads take a moment to leave."""
    while len(os.listdir("/proc/self/task")) > most:
        time.sleep(0.001)


def count_mappings():
    with open("/proc/self/maps") as maps:
        return len(maps.readlines())


@pytest.fixture
def engine():
    lib.require_pool(4)


@repeated
def test_native_threads(engine, case):
    pass


def start_heartbeat():
    threading.Thread(target=threading.Event().wait, daemon=True).start()


@repeated
def test_python_threads(case):
    start_heartbeat()


@repeated
def test_threads_of_a_thread(case):
    starter = threading.Thread(target=lib.open_pool, args=[2])
    starter.start()
    starter.join()
    if case == 7:
        await_threads(17)


@repeated
def test_memory(case):
    kept.append(b"x" * (20 << 20))


@repeated
def test_memory_or_abort(case):
    size = 10 << 20
    lib.reserve_arena(ctypes.c_long(size))
    with suppress(MemoryError):
        kept.append(b"x" * size)


@repeated
def test_address_space(case):
    lib.reserve_arena(ctypes.c_long(8 << 20))


@repeated
def test_files(case):
    lib.require_descriptors(5)


@repeated
def test_processes(case):
    kept.append(subprocess.Popen(["cat"], stdin=kept_pipe, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))


@repeated
def test_mappings(case):
    lib.map_pages(1000)
    await_sample(lambda: f'"mappings":{count_mappings()},')


@repeated
def test_shared_memory(case):
    with open(f"/dev/shm/batch{case}", "w+b") as file:
        file.truncate(8 << 20)
        with mmap.mmap(file.fileno(), 0) as view:
            view.write(b"x" * len(view))
    await_sample(lambda: f'"shared_memory":{(case + 1) * (8 << 20)}')


@repeated
def test_references(case):
    for _ in range(1000):
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(None))


@repeated
def test_warm_up(case):
    if case == 0:
        lib.require_pool(6)
        lib.require_descriptors(20)
        kept.append(b"x" * (80 << 20))


@repeated
def test_tidy(case):
    with ThreadPoolExecutor(4) as pool, open(os.devnull):
        assert sum(pool.map(len, [b"x" * (10 << 20)] * 4))
    subprocess.run(["true"])


@pytest.fixture(scope="module")
def executor():
    before = set(os.listdir("/proc/self/task"))
    with ThreadPoolExecutor(100) as pool:
        release = threading.Event()
        yield lambda: pool.submit(release.wait)
        release.set()
    while not set(os.listdir("/proc/self/task")) <= before:  # joined threads take a moment to leave
        time.sleep(0.001)


@repeated
def test_pool_of_the_module(executor, case):
    executor()


def test_glutton():
    for _ in range(200):  # where a limit fails to hold, the machine is spared
        kept.append(b"x" * (10 << 20))


def test_gluttonous_child():
    subprocess.run([sys.executable, "-c", "import leaky; leaky.test_glutton()"], check=True)
