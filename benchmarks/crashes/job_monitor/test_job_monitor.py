"""A monitor that reports on a queue of jobs."""

import sys
import threading
import time


class Monitor:
    def __init__(self):
        self.jobs = {}

    def add(self, name):
        self.jobs[name] = "waiting"

    def finish(self, name):
        self.jobs[name] = "done"

    def pending(self):
        return [name for name, state in self.jobs.items() if state != "done"]

    def follow(self, interval=0.001):
        self.reported = threading.Event()
        threading.Thread(target=self._report, args=(interval,), daemon=True).start()

    def _report(self, interval):
        while True:
            for name in self.pending():
                print(f"{name} is waiting", file=sys.stderr)
            self.reported.set()
            time.sleep(interval)


def monitor_of(count):
    monitor = Monitor()
    for number in range(count):
        monitor.add(f"job {number}")
    return monitor


def test_new_jobs_are_pending():
    assert monitor_of(2).pending() == ["job 0", "job 1"]


def test_finished_jobs_are_not():
    monitor = monitor_of(2)
    monitor.finish("job 0")
    assert monitor.pending() == ["job 1"]


def test_backlog():
    monitor = monitor_of(2000)
    monitor.follow()
    assert monitor.reported.wait(5)


def test_no_jobs():
    assert Monitor().pending() == []
