"""What makes threads cheap to follow costs no death, no stack and no creator."""

import json
import subprocess
import sys

from harness import functions

from whydied.stacks.memory import Memory
from whydied.supervise.backends.ptrace.main_thread import MainThread

CHURN = """
import ctypes, subprocess, sys, threading

def briefly(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()

def start_child():
    subprocess.run([sys.executable, "-I", "-c", "import ctypes; ctypes.string_at(8)"], env={})

def leave():
    ctypes.CDLL(None)._exit(3)

def test_churn():
    for function in [int] * 300 + [start_child, leave]:
        briefly(function)
"""

STEPS = """
import json, os, traceback

def wait():
    print(json.dumps([(f.name, f.filename, f.lineno) for f in traceback.extract_stack()]), flush=True); os.read(0, 1)

def twice():
    wait()
    wait()

def generated(name):
    names = {"wait": wait}
    exec(f"def {name}(): wait()", names)
    names.pop(name)()

twice()
for number in range(200):  # each is likely to get the addresses of an earlier one
    generated(f"made_{number:03}")
"""


def test_a_short_thread_among_many_keeps_its_stack_and_its_child(project):
    project.write("test_it.py", CHURN)

    result = project.run("sh", "-c", "pytest test_it.py; true")  # behind a shell, a new thread reports first

    assert result.death["cause"] == "early-exit"
    assert functions(result.death["stack"], "python")[0] == "leave"
    assert [child["signal"] for child in result.json["tolerated"]] == ["SIGSEGV"]


def test_remembered_frames_follow_new_lines_and_new_code(tmp_path):
    script = tmp_path / "steps.py"
    script.write_text(STEPS)
    expected, seen, main_thread = [], [], None
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            expected.append(json.loads(line)[:-1])
            with Memory(process.pid) as memory:
                main_thread = main_thread or MainThread(sys.version.split()[0], memory.mappings, memory)
                stack = main_thread.stack(memory, 30)
            seen.append([[frame.function, frame.file, frame.line] for frame in reversed(stack[1:])])
            process.stdin.write(b".")
            process.stdin.flush()

    assert len(seen) == 202
    assert seen == expected
