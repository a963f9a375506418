"""One way to hang for each test. Pick one by its id."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time

import pytest
from native import lib


def test_blocked():
    lib.wait_for_device()


def test_spinning():
    lib.poll_device()


def test_child():
    subprocess.run([sys.executable, "-c", "from native import lib\ndef serve(): lib.wait_for_device()\nserve()"])


def test_pool():
    multiprocessing.get_context("fork").Pool(1).map(time.sleep, [1000])


def test_shutdown():
    threading.Thread(target=lib.wait_for_device).start()


def test_join():
    def consume():
        lib.wait_for_device()

    threads = [threading.Thread(target=consume) for _ in range(3)]
    for thread in threads:
        thread.start()
    threads[0].join()


def test_announced():
    with open("ready", "w") as fifo:
        fifo.write(str(os.getpid()))
    lib.wait_for_device()


def test_debugged():
    breakpoint()


@pytest.mark.parametrize("case", range(30))
def test_quick(case):
    time.sleep(0.1)
