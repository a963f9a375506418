"""The threads that we capture are the threads that were alive, and the report says when one is not."""

import json
import os
import re
import subprocess
import sys

import pytest
from harness import functions

from whydied.stacks.memory import Memory
from whydied.supervise.backends.ptrace.main_thread import MainThread

ROUNDS = int(os.environ.get("STRESS_ROUNDS", "1"))
"""Each has eight processes die at once."""

# The tracer lingers at each new place that starts a thread, so the end finds the main thread stopped there.
STORM = r"""
#include <alloca.h>
#include <pthread.h>
#include <unistd.h>

static volatile int started;
static void *idle(void *) { for (;;) pause(); }
static void *fault(void *) {
  while (started < 5) usleep(100);
  return (void *)(long)*(volatile int *)8;
}

extern "C" void start_threads() {
  pthread_t thread;
  pthread_create(&thread, nullptr, fault, nullptr);
  for (;; started = started + 1) {
    *(volatile char *)alloca(16) = 0;
    pthread_create(&thread, nullptr, idle, nullptr);
  }
}
"""


@pytest.fixture(scope="module")
def storm(build, tmp_path_factory):
    source = tmp_path_factory.mktemp("storm") / "storm.cpp"
    source.write_text(STORM)
    return build("libstorm.so", "-shared", "-fPIC", source)


@pytest.mark.parametrize("round", range(ROUNDS))
def test_no_thread_is_lost_when_another_faults_while_it_is_stopped(project, storm, round):
    project.write("storm.py", f"import ctypes; ctypes.CDLL({str(storm)!r}).start_threads()")

    deaths = project.run("sh", "-c", "python storm.py & " * 8 + "wait; false").deaths

    assert len(deaths) == 8
    # A thread can be killed in the microseconds between our last look and our letting it go. That must be said.
    whole = [death for death in deaths if not any("stack is missing" in line for line in death["evidence"])]
    assert len(whole) >= 7
    for death in whole:
        others = {thread["id"]: thread["stack"] for thread in death["threads"]}
        assert functions(others.pop(death["pid"]), "python") == ["<module>"]
        assert len(others) >= 5


def test_no_thread_is_lost_when_another_exits_with_status_zero(project):
    project.write(
        "test_it.py",
        """
        import os, threading, time
        def test():
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # those that it wakes overtake the timer
            for _ in range(20):
                threading.Thread(target=time.sleep, args=[1000]).start()
            threading.Timer(0.1, os._exit, [0]).start()
            time.sleep(1000)
        """,
    )
    death = project.run("pytest", "test_it.py").death

    assert len(death["threads"]) == 21
    assert "test" in functions(next(thread["stack"] for thread in death["threads"] if thread["id"] == death["pid"]))


def test_a_missing_thread_is_admitted(project):
    pid = project.run("python", "-c", "from native import lib; lib.prefetch()").death["pid"]
    (file,) = project.store.glob("runs/*/events.jsonl")
    events = [json.loads(line) for line in file.read_text().splitlines()]
    for event in events:
        if event["event"] == "stacks":
            assert event["missing"] == []
            event.update(threads=event["threads"][:1], missing=[pid])
    file.write_text("".join(f"{json.dumps(event)}\n" for event in events))

    assert "The stack is missing for the main thread" in re.sub(r"\s+", " ", project.whydied("show").stdout)


def test_frames_read_from_memory_are_the_interpreters_own(tmp_path):
    script = tmp_path / "é中.py"
    script.write_text(
        "import json, os, traceback\n"
        "class Pool:\n"
        "    def __init__(self):\n"
        "        list(größe())\n"
        "def größe():\n"
        "    yield (\n"
        "        wait())\n"
        "def wait():\n"
        "    print(json.dumps([(f.name, f.filename, f.lineno) for f in traceback.extract_stack()]), flush=True)\n"
        "    os.read(0, 1)\n"
        "Pool()\n",
        encoding="utf-8",
    )
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        expected = json.loads(process.stdout.readline())
        with Memory(process.pid) as memory:
            stack = MainThread(sys.version.split()[0], memory.mappings, memory).stack(memory, 30)

    assert [[frame.function, frame.file, frame.line] for frame in reversed(stack[1:])] == expected[:-1]
