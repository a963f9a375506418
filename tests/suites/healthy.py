"""Alarming but healthy: every test passes, and nothing here is worth a word from whydied."""

import multiprocessing
import os
import subprocess
import sys
import threading

from native import lib


def test_handled_fault():
    assert lib.touch_guard() == 7


def test_pool_is_terminated():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]


def test_child_is_killed():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        child.kill()
        assert child.wait() == -9


def test_child_fails():
    assert subprocess.run([sys.executable, "-c", "raise SystemExit(3)"]).returncode == 3


def test_child_loses_its_reader():
    assert subprocess.check_output("yes | head -n1", shell=True) == b"y\n"


def test_capfd_sees_only_its_own(capfd):
    os.write(2, b"Fatal Python error: Segmentation fault\n")
    assert capfd.readouterr().err == "Fatal Python error: Segmentation fault\n"


def test_os_is_mocked(monkeypatch):
    for name in ("os.write", "os.open", "os.getpid", "time.monotonic", "json.dumps"):
        monkeypatch.setattr(name, None)
    assert threading.active_count() == 1
