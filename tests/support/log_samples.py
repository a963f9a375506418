"""Made-up logs, one for each shape, with model-labelled answers: the keys of each death that the log alone shows."""

import json
from textwrap import dedent, indent

from whydied.diagnose.log import diagnose_log

SITE = "/env/lib/python3.12/site-packages"
HEADER = """\
============================= test session starts ==============================
platform linux -- Python 3.12.4, pytest-8.3.2, pluggy-1.5.0
rootdir: /src
collected 9 items

"""
PASSED = "============================== 9 passed in 1.20s ===============================\n"
FAILURES = "=================================== FAILURES ===================================\n"
FAILED = "========================= 1 failed, 8 passed in 1.20s ==========================\n"
BEGUN = HEADER + "tests/test_a.py::test_one PASSED   [ 11%]\ntests/test_a.py::test_two "
TWO = "tests/test_a.py::test_two"


def read(text, chunk=1 << 20):
    data = text if isinstance(text, bytes) else text.encode()
    return diagnose_log("job.log", iter([data[at : at + chunk] for at in range(0, len(data), chunk)]))


def stack(test="test_two", library="brisk", header="Current thread 0x00007f01"):
    return f"""\
{header} (most recent call first):
  File "{SITE}/{library}/core.py", line 7 in solve
  File "/src/tests/test_a.py", line 12 in {test}
  File "{SITE}/_pytest/python.py", line 159 in pytest_pyfunc_call
  File "{SITE}/_pytest/runner.py", line 174 in pytest_runtest_call
"""


def dump(reason="Segmentation fault", **where):
    return f"Fatal Python error: {reason}\n\n{stack(**where)}"


def timeout(thread):
    banner = "+++++++++++++++++++++++++++++++++++ Timeout ++++++++++++++++++++++++++++++++++++\n"
    frame = '"/src/tests/test_a.py", line 12, in test_two' if thread == "MainThread" else '"/src/x.py", line 1, in poll'
    return f"\n{banner}~~~~~~~~~~ Stack of {thread} (1401) ~~~~~~~~~~\n  File {frame}\n    wait()\n{banner}"


def died(signal, cause, test=TWO, **more):
    return [{"signal": signal, "cause": cause, "test": test, **more}]


def deep(frame, first):
    """Far more than we look back for last words."""
    return "".join(frame.format(n=n, name=first if n == 0 else "brisk::plan::visit") for n in range(250))


PANIC = "\nthread '<unnamed>' panicked at src/lib.rs:4:9:\n{}\nstack backtrace:\n"
RUST_FULL = "{n:4}:     0x7f18edbf669a - {name}\n" + " " * 31 + "at /build/brisk/src/plan.rs:17:9\n"
BACKTRACES = {
    "rust": (
        PANIC.format("index out of bounds")
        + deep("{n:4}: {name}\n             at ./src/lib.rs:4:9\n", "brisk::pick")
        + "note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.\n",
        "failed-check",
        "brisk::pick",
    ),
    "rust-twice": (
        PANIC.format("index out of bounds")
        + deep(RUST_FULL, "std[e28293b1aa0f68bd]::sys::backtrace::__rust_end_short_backtrace")
        + PANIC.format("panic in a function that cannot unwind")
        + deep(RUST_FULL, "core::panicking::panic_cannot_unwind::h0123456789abcdef")
        + "thread caused non-unwinding panic. aborting.\n",
        "failed-check",
        "brisk::plan::visit",
    ),
    "pytorch": (
        "terminate called after throwing an instance of 'c10::Error'\n  what():  shapes differ\n"
        "Exception raised from resize at /build/resize.cpp:44 (most recent call first):\n"
        + deep(f"frame #{{n}}: {{name}}() + 0x57 (0x7f31aa in {SITE}/brisk/lib/libcore.so)\n", "c10::Error::Error")
        + "<omitting python frames>\nframe #290: <unknown function> + 0x2724a (0x7fb4d9a4524a in /lib/libc.so.6)\n",
        "uncaught-exception",
        "brisk::plan::visit",
    ),
    "glog": (
        "F0301 10:00:00.000001 71 shape.cc:41] Check failed: rank == 2\n*** Check failure stack trace: ***\n"
        + deep("    @     0x7f31aa00b2c4  {name}()\n", "brisk::reshape"),
        "failed-check",
        "brisk::reshape",
    ),
    "dmlc": (
        "terminate called after throwing an instance of 'dmlc::Error'\n  what():  no such key\nStack trace:\n"
        + deep(f"  [bt] ({{n}}) {SITE}/brisk/libcore.so({{name}}+0x5c) [0x7f31aa00b2c4]\n", "brisk::lookup"),
        "uncaught-exception",
        "brisk::lookup",
    ),
}
SEGV, KILL = died("SIGSEGV", "memory-fault"), died("SIGKILL", "killed")
OOM = died("SIGKILL", "out-of-memory")
CORE = "Segmentation fault (core dumped)\n"
STATUSES = {
    "Error: Command ['sh', '-c', 'pytest /project'] failed with code 139. ": SEGV,
    'Received "killed" signal': KILL,
    "ERROR: Job failed (system failure): Error in container build: exit code: 137, reason: 'OOMKilled'": OOM,
    " 3/10 Test  #3: python_tests ..........***Exception: SegFault  2.11 sec": SEGV,
    "1/1 Test #1: python_tests ......Subprocess aborted***Exception:   2.11 sec": died("SIGABRT", "unknown"),
    "FAIL: //python:a_test (Segmentation fault) (see /testlogs/test.log)": SEGV,
    "api.py:826] failed (exitcode: -11) local_rank: 0 (pid: 412) of binary: python": SEGV,
    "##[error]Process completed with exit code 139.": SEGV,
    "ERROR: Job failed: exit code 137": KILL,
    "ERROR: Job failed: command terminated with exit code 139": SEGV,
    "Exited with code exit status 132": died("SIGILL", "illegal-instruction"),
    "🚨 Error: The command exited with status 134": died("SIGABRT", "unknown"),
    'The command "pytest -v" exited with 139.': SEGV,
    'ERROR: process "/bin/sh -c pytest" did not complete successfully: exit code: 139': SEGV,
    "The command '/bin/sh -c pytest' returned a non-zero code: 137": KILL,
    "py312: exit -11 (3.10 seconds) /src> pytest pid=81\n  py312: FAIL code -11 (4.0=setup[1]+cmd[3] seconds)\n"
    "Error: Process completed with exit code 245.": SEGV,
    "ERROR: InvocationError for command /env/bin/pytest (exited with code -11 (SIGSEGV))": SEGV,
    "nox > Command pytest -v failed with exit code -9": KILL,
    "make: *** [Makefile:4: test] Error 139": SEGV,
    "make[1]: *** [Makefile:4: test] Segmentation fault (core dumped)": SEGV,
    "ci.sh: line 3:    88 Floating point exception(core dumped) pytest -v": died("SIGFPE", "arithmetic-fault"),
    "ci.sh: line 3:    88 Killed: 9               pytest -v": KILL,
    "zsh: segmentation fault  pytest -v": SEGV,
    "fish: Job 1, 'pytest -v' terminated by signal SIGSEGV (Address boundary error)": SEGV,
    "Segmentation fault": SEGV,
    "Killed": KILL,
    "[ 81.2] python3[88]: segfault at 0 ip 00007f sp 00007f error 4 in _core.so": SEGV,
    "Process finished with exit code -1073741819 (0xC0000005)": SEGV,
    "##[error]Cmd.exe exited with code '-1073741571'.": died(None, "stack-overflow", exit_code=0xC00000FD),
    "py: exit 3221226356 (1.00 seconds) D:\\a> pytest pid=4": died(None, "heap-corruption"),
    "qemu: uncaught target signal 11 (Segmentation fault) - core dumped": SEGV,
    "Error: Process completed with exit code 124.": died(None, "hang"),
    "Too long with no output (exceeded 10m0s): context deadline exceeded": died(None, "hang"),
    "Error: Process completed with exit code 3.": died(None, "early-exit", exit_code=3),
    "Post job cleanup.": died(None, "early-exit", exit_code=0),
    "Killed\n##[group]Run dmesg\n[ 81.2] Out of memory: Killed process 88 (pytest) total-vm:9000kB": OOM,
    "    Reason:       OOMKilled\n    Exit Code:    137": OOM,
    "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.": OOM,
    "Killed\n[ 81.2] Out of memory: Killed process 12 (chrome) total-vm:9000kB": KILL,
}

IPS = {
    "exception": {
        "type": "EXC_BAD_ACCESS",
        "signal": "SIGSEGV",
        "subtype": "KERN_INVALID_ADDRESS at 0x0000000000000010",
    },
    "threads": [{"frames": []}, {"triggered": True, "frames": [{"imageOffset": 64, "symbol": "mix", "imageIndex": 0}]}],
    "usedImages": [{"path": f"{SITE}/brisk/_core.so", "name": "_core.so"}],
}
NATIVE = {"library": "brisk", "innermost": "mix"}

DEATHS = {
    **{status.partition("\n")[0][:50]: (f"{BEGUN}\n{status}\n", answer) for status, answer in STATUSES.items()},
    "dump": (BEGUN + dump(), died("SIGSEGV", "memory-fault", library="brisk", phase="call", role="main")),
    "glued-shell": (BEGUN + "Killed\n", KILL),
    "quiet": (HEADER + "tests/test_a.py ..." + dump(), SEGV),
    "fatal-error": (
        BEGUN + dump("none_dealloc: deallocating None") + "\n" + dump("Aborted") + "Aborted (core dumped)\n",
        died("SIGABRT", "failed-check"),
    ),
    "survived-message": (
        HEADER + "Assertion `x' failed in a helper\n" + BEGUN.removeprefix(HEADER) + dump("Aborted"),
        died("SIGABRT", "unknown"),
    ),
    "message-only": (
        BEGUN + "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n",
        died(None, "out-of-memory"),
    ),
    "shutdown": (
        HEADER + PASSED + "free(): invalid pointer\nAborted (core dumped)\n",
        died("SIGABRT", "heap-corruption", None, phase="shutdown"),
    ),
    "two-environments": (
        (BEGUN + dump() + "py: exit -11 (1.0 seconds) /src> pytest pid=8\n") * 2
        + f"{HEADER}{PASSED}  py: FAIL code -11 (1 seconds)\n",
        SEGV * 2,
    ),
    "rerun-passes": (
        f"..{dump()}a.sh: line 1:  77 Segmentation fault  pytest -q\n\n\n\n\n.........  [100%]\n9 passed in 1.20s\n",
        died("SIGSEGV", "memory-fault", role="main"),
    ),
    "workers-out-of-order": (
        f"2 workers [9 items]\n{dump(test='test_one')}{dump('Aborted')}"
        f"[gw1] node down: Not properly terminated\n[gw1] [ 11%] FAILED {TWO}\n"
        f"[gw0] node down: Not properly terminated\n[gw0] [ 22%] FAILED tests/test_a.py::test_one\n{FAILED}",
        died("SIGSEGV", "memory-fault", "tests/test_a.py::test_one", worker="gw0")
        + died("SIGABRT", "unknown", worker="gw1"),
    ),
    "summary-only": (
        f"FAILED {TWO}[a b] - worker 'gw3' crashed while running 'tests/t...\n{FAILED}",
        died(None, "unknown", f"{TWO}[a b]", worker="gw3"),
    ),
    "unittest": (
        "test_a (pkg.Case) ... ok\ntest_b (pkg.Case.test_b)\nDoes b. ... Segmentation fault (core dumped)\n",
        died("SIGSEGV", "memory-fault", "pkg.Case.test_b"),
    ),
    "windows": (BEGUN + f"Windows fatal exception: access violation\n\n{stack()}", SEGV),
    "pytest-timeout": (BEGUN + timeout("MainThread"), died(None, "hang")),
    "watchdog": (
        BEGUN + f"Timeout (0:05:00)!\n{stack(header='Thread 0x01')}##[error]The operation was canceled.\n",
        died(None, "hang", library="brisk"),
    ),
    "child": (
        f"{HEADER}tests/test_a.py .F  [100%]\n{FAILURES}______ test_two ______\n"
        f"E   subprocess.CalledProcessError: Command '['tool']' died with <Signals.SIGSEGV: 11>.\n{FAILED}",
        died("SIGSEGV", "memory-fault", "test_two", role="child"),
    ),
    "pool": (
        f"{HEADER}{FAILURES}______ test_two ______\nE   joblib.externals.loky.process_executor.TerminatedWorkerError: "
        "A worker process was unexpectedly terminated, by a segmentation fault or for excessive memory usage.\n"
        f"E   The exit codes of the workers are {{SIGKILL(-9)}}\n{FAILED}",
        died("SIGKILL", "killed", "test_two", role="child"),
    ),
    "sanitizer": (
        f"{BEGUN}\n==8==ERROR: AddressSanitizer: heap-use-after-free on address 0x6020 at pc 0x7f\nREAD of size 4\n"
        f"    #0 0x7f01 in mix ({SITE}/brisk/_core.so+0x40)\n    #1 0x7f02 in cfunction_call Objects/method.c:5\n\n"
        "freed by thread T0 here:\n    #0 0x7f03 in free (/usr/lib/libasan.so.8+0x1)\n"
        "SUMMARY: AddressSanitizer: heap-use-after-free\nError: Process completed with exit code 1.\n",
        died(None, "heap-corruption", **NATIVE),
    ),
    "gdb-in-a-later-step": (
        f"{BEGUN}{dump()}##[group]Run gdb\nProgram terminated with signal SIGSEGV, Segmentation fault.\n"
        "#0  0x7f00 in raise () from /lib/libc.so.6\n(gdb) bt\n#0  0x7f00 in raise () from /lib/libc.so.6\n"
        f"#1  <signal handler called>\n#2  0x7f01 in mix (n=3) from {SITE}/brisk/_core.so\n"
        "#3  0x7f02 in _PyEval_EvalFrameDefault (f=0x1) at Python/ceval.c:40\n",
        died("SIGSEGV", "memory-fault", **NATIVE),
    ),
    "lldb": (
        "* thread #1, stop reason = EXC_BAD_ACCESS (code=1, address=0x10)\n"
        "  * frame #0: 0x0001 _core.so`mix + 12 at mix.c:4:2\n    frame #1: 0x0002 Python`cfunction_call + 8\n",
        died("SIGSEGV", "memory-fault", None, innermost="mix", fault_address="0x10"),
    ),
    "ips": (
        '{"app_name":"Python","bug_type":"309"}\n{\n'
        + ",\n".join(f'  "{key}" : {json.dumps(value)}' for key, value in IPS.items())
        + "\n}\n",
        died("SIGSEGV", "memory-fault", None, fault_address="0x10", **NATIVE),
    ),
    "crash-report": (
        dedent(f"""\
            Exception Type:        EXC_BAD_ACCESS (SIGSEGV)
            Exception Codes:       KERN_INVALID_ADDRESS at 0x0000000000000010

            Thread 0 Crashed::  Dispatch queue: com.apple.main-thread
            0   _core.so      0x0000000104a1 mix + 12
            1   Python        0x0000000104b2 cfunction_call + 8

            Binary Images:
                0x104a0 - 0x104af _core.so (*) <4f-1> {SITE}/brisk/_core.so
            """),
        died("SIGSEGV", "memory-fault", None, **NATIVE),
    ),
    "intel-crash-report": (
        dedent(f"""\
            Exception Type:        EXC_BAD_ACCESS (SIGSEGV)
            Exception Codes:       KERN_INVALID_ADDRESS at 0x0000000000000010

            Thread 0 Crashed::  Dispatch queue: com.apple.main-thread
            0   libsystem_platform.dylib  0x00007ff80c1 _sigtramp + 29
            1   ???           0x0000000000000 0 + 0
            2   _core.so      0x0000000104a1 mix + 12
            3   Python        0x0000000104b2 cfunction_call + 8

            Binary Images:
                0x104a0 - 0x104af _core.so (*) <4f-1> {SITE}/brisk/_core.so
            """),
        died("SIGSEGV", "memory-fault", None, **NATIVE),
    ),
    "c-stack": (
        f"{BEGUN}{dump()}\nCurrent thread's C stack trace (most recent call first):\n"
        '  Binary file "python", at _Py_DumpStack+0x4c [0x51]\n  Binary file "/lib/libc.so.6", at +0x45 [0x7f]\n'
        f'  Binary file "{SITE}/brisk/_core.so", at mix+0x1 [0x7e]\n',
        died("SIGSEGV", "memory-fault", **NATIVE),
    ),
    "issue": (f"It ends in Segmentation fault (core dumped)\n```\n{dump()}```\nand exit code 139.\n", SEGV),
    "script": (BEGUN + "ci.sh: line 2:  88 Killed    ./check.sh\n", KILL),
    "nix-repeat": (
        f"{BEGUN}{dump()}{CORE}error: builder for '/nix/store/a.drv' failed with exit code 139;\nlast 7 log lines:\n"
        + indent(dump() + CORE, "> ", lambda line: True),
        SEGV,
    ),
    "nix-last-lines-alone": (
        "error: builder for '/nix/store/a.drv' failed with exit code 139;\nlast 7 log lines:\n" + indent(dump(), "> "),
        SEGV,
    ),
    "docker-repeat": (
        f"{BEGUN}{dump()}{CORE}------\n > [tests 3/3] RUN pytest -v:\n{TWO} {dump()}{CORE}------\n"
        'ERROR: failed to solve: process "/bin/sh -c pytest -v" did not complete successfully: exit code: 139\n',
        died("SIGSEGV", "memory-fault", role="main"),
    ),
    "wrapper-in-python": (
        f"{BEGUN}\nrun_test.sh: line 9:  43 Segmentation fault      (core dumped) pytest -v\n"
        f'Traceback (most recent call last):\n  File "{SITE}/conda_build/build.py", line 3, in test\n'
        "subprocess.CalledProcessError: Command '['bash', 'run_test.sh']' returned non-zero exit status 139.\n",
        died("SIGSEGV", "memory-fault", library=None, evidence=()),
    ),
    "dumps-at-once": (
        f"{HEADER}2 workers [9 items]\nFatal Python error: Aborted\n\n{dump(test='test_one')}{stack()}"
        f"[gw0] node down: Not properly terminated\n[gw1] node down: Not properly terminated\n{FAILURES}"
        f"worker 'gw0' crashed while running '{TWO}'\nworker 'gw1' crashed while running 'tests/test_a.py::test_one'\n",
        died(None, "unknown", worker="gw0", innermost="solve")
        + died(None, "unknown", "tests/test_a.py::test_one", worker="gw1", innermost="solve"),
    ),
    "whole-id-from-the-summary": (
        f"{HEADER}{FAILURES}_____ TestA.test_pool[1.5] _____\nE   BrokenProcessPool: A process was terminated\n"
        f"=== short test summary info ===\nFAILED tests/test_a.py::TestA::test_pool[1.5] - concur...\n{FAILED}",
        died(None, "unknown", "tests/test_a.py::TestA::test_pool[1.5]"),
    ),
    "crash-report-without-its-heading": (
        "Thread 0 Crashed:: Dispatch queue: com.apple.main-thread\n0  libbrisk.dylib  0x00000001122396b0 solve + 45\n",
        died(None, "unknown", None, innermost="solve"),
    ),
    "lldb-frame-with-no-symbol": (
        "* thread #1, stop reason = EXC_BAD_INSTRUCTION (code=1)\n  * frame #0: 0x00000001017fefc3\n"
        "    frame #1: 0x0000000105cde250 libbrisk.dylib`solve + 176\n",
        died("SIGILL", "illegal-instruction", None, innermost=None),
    ),
    "sanitizer-after-faulthandler": (
        f"{BEGUN}{dump()}==77==ERROR: AddressSanitizer: SEGV on unknown address 0x00000000004d (pc 0x7f T0)\n"
        "    #0 0x7f1 in __pthread_kill_implementation nptl/pthread_kill.c:44\n"
        "    #1 0x7f2 in __GI_raise ../sysdeps/posix/raise.c:26\n    #2 0x7f3  (/lib/libc.so.6+0x3c04f)\n"
        "    #3 0x7f4 in factor /src/brisk.c:3\n",
        died("SIGSEGV", "memory-fault", innermost="factor", fault_address=None),
    ),
    "open-mpi": (
        f"{BEGUN}[n1:71] *** Process received signal ***\n[n1:71] Signal: Segmentation fault (11)\n"
        "[n1:72] *** Process received signal ***\n[n1:72] Signal: Segmentation fault (11)\n"
        "[n1:71] Signal code: Address not mapped (1)\n[n1:71] Failing at address: 0x18\n"
        "[n1:71] [ 0] /lib/libc.so.6(+0x42520)[0x7f1]\n[n1:72] [ 0] /lib/libc.so.6(+0x42520)[0x7f1]\n"
        "[n1:71] [ 1] /env/site-packages/brisk/_core.so(factor+0x45)[0x7f2]\n[n1:71] *** End of error message ***\n",
        died("SIGSEGV", "memory-fault", innermost="factor", fault_address="0x18", library="brisk"),
    ),
    "petsc": (
        f"{BEGUN}[0]PETSC ERROR: Caught signal number 11 SEGV: Segmentation Violation\n"
        "Error: Process completed with exit code 59.\n",
        died("SIGSEGV", "memory-fault"),
    ),
    "glog": (
        f"{BEGUN}PC: @     0x7f2 brisk::factor()\n"
        "*** SIGSEGV (@0x18) received by PID 71 (TID 0x7f0) from PID 24; stack trace: ***\n"
        "    @     0x7f0 google::(anonymous namespace)::FailureSignalHandler()\n    @     0x7f1 (unknown)\n"
        "    @     0x7f2 brisk::factor()\n    @     0x7f3 _PyEval_EvalFrameDefault\n",
        died("SIGSEGV", "memory-fault", innermost="brisk::factor", fault_address="0x18"),
    ),
    "abseil-twice-before-faulthandler": (
        BEGUN
        + "".join(
            f"{prefix}*** SIGSEGV received at time=1740823200 on cpu 1 ***\n"
            f"{prefix}PC: @     0x7f2  (unknown)  brisk::factor()\n{prefix}    @     0x7f1       3408  (unknown)\n"
            f"{prefix}    @     0x7f3         64  brisk::solve()\n"
            for prefix in ("", "[2025-03-01 10:00:00,000 E 71 71] logging.cc:361: ")
        )
        + dump(),
        died("SIGSEGV", "memory-fault", innermost="brisk::factor", library="brisk"),
    ),
    **{
        f"backtrace-{name}": (BEGUN + words + dump("Aborted"), died("SIGABRT", cause, innermost=innermost))
        for name, (words, cause, innermost) in BACKTRACES.items()
    },
    "backtrace-of-a-panic-that-was-caught": (
        f"{BEGUN}{BACKTRACES['rust'][0]}free(): invalid pointer\n{dump('Aborted')}",
        died("SIGABRT", "heap-corruption", innermost="solve"),
    ),
    "head-cut": (stack().partition("\n")[2] + "Bus error (core dumped)\n", died("SIGBUS", "bus-error")),
}

GOES_ON = f"PASSED   [ 22%]\ntests/test_a.py::test_three PASSED   [100%]\n{PASSED}"
HARMLESS = {
    "panic-that-was-caught": BEGUN + BACKTRACES["rust"][0] + GOES_ON,
    "abseil-on-sigterm": f"{BEGUN}*** SIGTERM received at time=1740823200 on cpu 1 ***\n{GOES_ON}",
    "reason-for-xfail": f"{BEGUN}XFAIL (worker 'gw0' crashed while running 'a.py::b')  [100%]\n{PASSED}",
    "names": f"{HEADER}tests/test_segfault.py::test_status[exit code 139, Killed] PASSED  [100%]\n{PASSED}",
    "handled": BEGUN + f"Windows fatal exception: access violation\n\n{stack()}{GOES_ON}",
    "handled-and-failed": f"{BEGUN}Windows fatal exception: access violation\n\n{stack()}{FAILURES}{FAILED}"
    "Error: Process completed with exit code 1.\n",
    "handled-at-the-end": BEGUN + f"Windows fatal exception: code 0x8001010d\n\n{stack()}",
    "slow": BEGUN + f"Timeout (0:01:00)!\n{stack(header='Thread 0x01')}{GOES_ON}",
    "timeout-by-signal": f"{BEGUN}{timeout('poller')}FAILED\n{FAILURES}E   Failed: Timeout >5.0s\n{FAILED}",
    "source": f"{HEADER}{FAILURES}>   assert 'Fatal Python error: Aborted' in err\n    # dies with exit code 139\n"
    f'    message = "Segmentation fault (core dumped)"\n    exit_code = 137\n{FAILED}',
    "script": '##[group]Run pytest\nif [ $? = 139 ]; then echo "failed with exit code 139"; fi\n' + HEADER + PASSED,
    "server": f"{HEADER}{PASSED}ci.sh: line 9:   71 Killed    Xvfb :99\ndb-1 exited with code 137\n",
    "chatter": BEGUN + f"\nworker received SIGTERM\nhelper exited with code -9\n{GOES_ON}",
    "compiler": "c++: fatal error: Killed signal terminated program cc1plus\nERROR: Job failed: exit code 137.\n",
    "leak-check": f"{HEADER}{PASSED}==8==ERROR: LeakSanitizer: detected memory leaks\n  #0 0x7f in malloc a.c:1\n",
    "ctrl-c": BEGUN + "^C\nmake: *** [Makefile:4: test] Error 130\n",
    "cancelled": BEGUN + "\n##[error]The operation was canceled.\nPost job cleanup.\n",
    "cut": BEGUN,
    "elided": f"{HEADER}tests/test_a.py ....   [ 44%]\n...\nError: Process completed with exit code 1.\n",
    "inspect": f'{HEADER}{PASSED}    "OOMKilled": false,\n',
    "click": "Aborted!\nFinished: ABORTED\n",
    "prose": "Last year we saw a Segmentation fault here. Exit code 137 means that it was killed.\n",
}
