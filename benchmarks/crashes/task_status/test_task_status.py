"""Running tasks in processes of their own, under a status display."""

import multiprocessing
import threading
import time

import pytest


class Display:
    def __init__(self, path):
        self.path = path
        self.lock = threading.Lock()
        self.stopped = threading.Event()

    def show(self, text):
        with self.lock, open(self.path, "a") as file:
            file.write(text + "\n")

    def tick(self):
        while not self.stopped.wait(0.001):
            self.show(f"still running at {time.time():.3f}")

    def lines(self):
        return self.path.read_text().splitlines()


def run_task(display, name):
    worker = multiprocessing.Process(target=display.show, args=(f"{name}: ok",))
    worker.start()
    worker.join()
    return worker.exitcode


@pytest.fixture
def display(tmp_path):
    return Display(tmp_path / "status.txt")


def test_message(display):
    display.show("hello")
    assert display.lines() == ["hello"]


def test_single_task(display):
    assert run_task(display, "ping") == 0
    assert display.lines() == ["ping: ok"]


def test_playbook(display):
    ticker = threading.Thread(target=display.tick)
    ticker.start()
    statuses = [run_task(display, f"step {number}") for number in range(20)]
    display.stopped.set()
    ticker.join()
    assert statuses == [0] * 20


def test_order_is_kept(display):
    display.show("first")
    display.show("second")
    assert display.lines() == ["first", "second"]
