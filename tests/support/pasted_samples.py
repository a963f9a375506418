"""Made-up logs in the shapes that people paste, with model-labelled answers."""

from log_samples import (
    BEGUN,
    CORE,
    FAILED,
    FAILURES,
    HEADER,
    PASSED,
    SEGV,
    SITE,
    TWO,
    died,
    dump,
    stack,
)

DOTS = HEADER + "tests/test_a.py ..."
ONE = HEADER + "tests/test_a.py::test_one PASSED"
REPORT = f"{HEADER}tests/test_a.py .F  [100%]\n{FAILURES}______ test_two ______\n"
RUNS = "[ RUN      ] Case.test_a\n[       OK ] Case.test_a\n[ RUN      ] Case.test_b\n"
CASES = "test_a (m.Case.test_a) ... ok\ntest_b (m.Case.test_b) ... "
TRACEBACK = 'Traceback (most recent call last):\n  File "{}", line 8, in <module>\n    main()\nMemoryError\n'
JVM = (
    "#\n#  SIGSEGV (0xb) at pc=0x00007f01, pid=8, tid=8\n#\n# Problematic frame:\n"
    "# C  [libbrisk.so+0x40]  _ZN5brisk3mixEi+0x4\n#\n"
)
TORN = (
    "Fatal Python error: Aborted\n\nThread 0x00007f02 (most recent call first):\n"
    '  File "/src/pool.py", line 3 in poll\n  File Fatal Python error: Segmentation fault\n'
)
ASAN = f"""
==8==ERROR: AddressSanitizer: heap-use-after-free on address 0x602000000018 at pc 0x7f
READ of size 4 at 0x602000000018 thread T0
    #0 0x7f01 in mix ({SITE}/brisk/_core.so+0x40)

0x602000000018 is located 8 bytes inside of 16-byte region [0x602000000010,0x602000000020)
freed by thread T0 here:
    #0 0x7f03 in free (/usr/lib/libasan.so.8+0x1)
    #1 0x7f04 in drop /src/brisk.c:9

previously allocated by thread T0 here:
    #0 0x7f05 in malloc (/usr/lib/libasan.so.8+0x2)
    #1 0x7f06 in make /src/brisk.c:4

SUMMARY: AddressSanitizer: heap-use-after-free
"""
CORE_INFO = f"""\
           PID: 88 (python3)
        Signal: 11 (SEGV)
  Command Line: python3 -m pytest -x
       Message: Process 88 (python3) of user 1000 dumped core.

                Stack trace of thread 88:
                #0  0x00007f01 mix ({SITE}/brisk/_core.so + 0x40)
                #1  0x00007f02 n/a (libpython3.12.so.1.0 + 0x80)

                Stack trace of thread 89:
                #0  0x00007f03 poll (libc.so.6 + 0x90)
"""
NAMELESS = died("SIGSEGV", "memory-fault", None)
EVENT = """\
Faulting application name: python.exe, version: 3.12.1, time stamp: 0x01
Faulting module name: _core.pyd, version: 0.0.0.0, time stamp: 0x02
Exception code: 0xc0000005
Fault offset: 0x0000000000000040
Faulting application path: C:\\env\\Scripts\\python.exe
Faulting module path: C:\\env\\Lib\\site-packages\\brisk\\_core.pyd
"""
DIALOG = (
    "Problem Event Name:\tAPPCRASH\n  Application Name:\tpython.exe\n  Fault Module Name:\tStackHash_1\n"
    "  Exception Code:\tc0000374\n"
)
COLLECTING = HEADER.replace("collected 9 items\n", "collecting ... ")
EXIT_1 = "##[error]Process completed with exit code 1.\n"
WATCHDOG = f"Timeout (0:05:00)!\n{stack(header='Thread 0x01')}"
REGRTEST = "0:09:00 load avg: 2.10 [30/90] test_a passed -- running (2): test_b (4 min), test_c (31.0 sec)\n"
LOADER = "RuntimeError: DataLoader worker (pid 88) is killed by signal: Bus error.\n"
LOADER_GONE = "RuntimeError: DataLoader worker (pid(s) 88) exited unexpectedly\n"
SHORTAGE = died("SIGBUS", "shared-memory-exhaustion", None)
SILENT_ABORT = died("SIGABRT", "unknown", None, said=())
SYMBOLS = (
    f"{SITE}/traps/handler.so(+0x42)[0x7f01]\n/lib/libc.so.6(+0x10f00)[0x7f02]\n"
    f"{SITE}/brisk/_core.so(mix+0x4)[0x7f03]\n"
)
LOST = f"worker 'gw0' crashed while running '{TWO}'\n"


def aborted_through(*functions):
    frames = enumerate(("abort", *functions))
    return "Program received signal SIGABRT\n" + "".join(f"#{n}  0x01 in {name} () at a.c:3\n" for n, name in frames)


def in_runner(*functions):
    """A stack that was cut off a few frames into pytest."""
    frames = "".join(f'  File "{SITE}/_pytest/fixtures.py", line 9 in {name}\n' for name in functions)
    return DOTS + dump().partition('  File "/src')[0] + frames


def at(path):
    return dump().replace("/src/tests/test_a.py", path)


DEATHS = {
    "wrapper": (
        "Fatal Python error: Segmentation fault\n\n"
        + stack().replace("tests/test_a", "helpers").replace("test_two", "run"),
        died("SIGSEGV", "memory-fault", None, test_file=None),
    ),
    "passed-then-died": (ONE + CORE, NAMELESS),
    "link": (DOTS + dump().replace("line 12", "line [12](https://ci.example.org/1#step:2:13)"), SEGV),
    "position": (DOTS + "..   [ 50%]\n.s.Killed\n", died("SIGKILL", "killed", None, test_position=9)),
    "announced-late": (f"{HEADER}ci.sh: line 1:  88 Killed    pytest -v\n{TWO} \n", died("SIGKILL", "killed")),
    "banner-cut-by-make": (BEGUN + "Fatal Python error: make: *** [test] Error 139\n", SEGV),
    "banner-cut-short": (BEGUN + "Fatal Python error: Segmen\n", SEGV),
    "banner-wrapped": (DOTS + dump().replace("Python error", "Pyt\nhon error"), SEGV),
    "frame-wrapped": (DOTS + dump().replace("tests/test_a", "tests/te\nst_a"), SEGV),
    "dump-that-faulted": (BEGUN + TORN + "\n" + CORE, died("SIGABRT", "unknown")),
    "dump-that-faulted-between-frames": (BEGUN + TORN.replace("  File Fatal", "Fatal"), died("SIGABRT", "unknown")),
    "dump-after-the-summary": (
        f"{HEADER}[gw0] node down: Not properly terminated\nworker 'gw0' crashed while running '{TWO}'\n"
        f"FAILED {TWO} - worker 'gw0' crashed\n{dump('Aborted')}",
        died("SIGABRT", "unknown", last_words=""),
    ),
    "jvm": (BEGUN + "\n" + JVM + dump("Aborted"), died("SIGSEGV", "memory-fault", innermost="brisk::mix")),
    "two-runs": (f"$ python a.py\n{CORE}$ python b.py\n{CORE}", NAMELESS * 2),
    "bsd-make": (BEGUN + "*** Signal 11\n\nStop.\n", SEGV),
    "bsd-make-code": (BEGUN + "\n*** Error code 139\n", SEGV),
    "memory-error": (DOTS + "\n" + TRACEBACK.format("/env/bin/pytest"), died(None, "out-of-memory", None)),
    "memory-error-in-pytest": (f"{BEGUN}\nINTERNALERROR> MemoryError\n{PASSED}", died(None, "out-of-memory")),
    "memory-error-in-the-hook": (DOTS + "Error in sys.excepthook:\nMemoryError\n", died(None, "out-of-memory", None)),
    "kernel": (
        f"{REPORT}E   nbclient.exceptions.DeadKernelError: Kernel died\n{FAILED}",
        died(None, "unknown", "test_two", role="child"),
    ),
    "loader": (
        f"{REPORT}E   RuntimeError: DataLoader worker (pid 88) is killed by signal: Bus error. \n{FAILED}",
        died("SIGBUS", "shared-memory-exhaustion", "test_two"),
    ),
    "valgrind": (
        f"{BEGUN}\n==8== Process terminating with default action of signal 11 (SIGSEGV)\n"
        f"==8==  Access not within mapped region at address 0x8\n"
        f"==8==    at 0x4A: mix (in {SITE}/brisk/_core.so)\n{CORE}",
        died("SIGSEGV", "memory-fault", library="brisk", fault_address="0x8"),
    ),
    "coredumpctl": (CORE_INFO, died("SIGSEGV", "memory-fault", None, library="brisk", innermost="mix")),
    "coredumpctl-afterwards": (BEGUN + CORE + CORE_INFO, died("SIGSEGV", "memory-fault", innermost="mix")),
    "c-stack-alone": (
        f'  Binary file "{SITE}/brisk/_core.so", at _ZN5brisk4PlanIdE3mixEv+0x1 [0x7e]\n{CORE}',
        died("SIGSEGV", "memory-fault", None, innermost="brisk::Plan::mix"),
    ),
    "old-glibc": (
        f"{BEGUN}*** Error in `python': double free or corruption (out): 0x01 ***\n======= Backtrace: =========\n"
        f"/lib/libc.so.6(+0x76)[0x7f01]\n{SITE}/brisk/_core.so(mix+0x4)[0x7f02]\n======= Memory map: ========\n"
        + "00400000-00401000 r-xp 00000000 08:01 7 /usr/bin/python\n" * 200
        + "Aborted (core dumped)\n",
        died("SIGABRT", "heap-corruption", library="brisk"),
    ),
    "objective-c": (
        f"{CASES}\n*** Terminating app due to uncaught exception 'NSRangeException', reason: 'index 3'\n",
        died(None, "uncaught-exception", "m.Case.test_b"),
    ),
    "limit-after-summary": (
        f"{HEADER}{PASSED}Too long with no output (exceeded 10m0s)\n",
        died(None, "hang", None, phase="shutdown"),
    ),
    "absltest": (RUNS + CORE, died("SIGSEGV", "memory-fault", "Case.test_b")),
    "bazel": (
        f"FAIL: //a:b_test (Segmentation fault) (see /log)\n"
        f"==== Test output for //a:b_test:\n{RUNS}{dump(test='test_b')}",
        died("SIGSEGV", "memory-fault", "Case.test_b"),
    ),
    "ctest": (
        f"1/2 Test #1: py ....***Exception: SegFault  1.0 sec\n{BEGUN}\n    Start 2: docs\n",
        died("SIGSEGV", "memory-fault", role="main"),
    ),
    "regrtest": (
        "0:00:09 [3/9/1] test_a worker non-zero exit code (Exit code -11 (SIGSEGV))\n"
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x01 (most recent call first):\n"
        '  File "/cpython/Lib/test/test_a.py", line 3 in test_b\n',
        died("SIGSEGV", "memory-fault", "test/test_a.py::test_b"),
    ),
    "egg": (BEGUN + dump(library="brisk-1.2-py3.12.egg/brisk"), died("SIGSEGV", "memory-fault", library="brisk")),
    "library-in-message": (
        BEGUN + "terminate called after throwing an instance of 'cv::Exception'\nAborted (core dumped)\n",
        died("SIGABRT", "uncaught-exception", library="cv2"),
    ),
    "progress-is-no-message": (
        f"{ONE}  [1/9]\n{TWO} {dump('Aborted')}",
        died("SIGABRT", "unknown", said=()),
    ),
    "command-is-no-message": (
        "building\npython -m brisk.check\nFatal Python error: Aborted\n",
        died("SIGABRT", "unknown", None, said=()),
    ),
    "ctest-timeout": (f"1/2 Test #1: py ....***Timeout 60.0 sec\n{BEGUN}\n    Start 2: docs\n", died(None, "hang")),
    "bazel-status": (f"FAIL: //a:b_test (Exit 139) (see /log)\n{RUNS}", died("SIGSEGV", "memory-fault", "Case.test_b")),
    "two-targets": (f"./a\n{CORE}make: *** [a] Error 139\n./b\n{CORE}make: *** [b] Error 139\n", NAMELESS * 2),
    "nose": (f"m.test_a ... ok\nm.test_b ... {CORE}", died("SIGSEGV", "memory-fault", "m.test_b")),
    "german": (BEGUN + "\nSpeicherzugriffsfehler (Speicherabzug geschrieben)\n", SEGV),
    "chinese": (BEGUN + "\n段错误 (核心已转储)\n", SEGV),
    "sanitizer": (BEGUN + ASAN, died(None, "heap-corruption")),
    "panic": (aborted_through("brisk_vpanic", "brisk_panic", "mix"), died("SIGABRT", "failed-check", None)),
    "glib-assertion": (aborted_through("g_assertion_message", "mix"), died("SIGABRT", "failed-check", None)),
    "panic-further-out": (aborted_through("mix", "run_or_panic"), SILENT_ABORT),
    "fatal-signal-handler": (aborted_through("on_fatal_signal", "mix"), SILENT_ABORT),
    "os-abort": (
        aborted_through("os_abort").replace("a.c", "./Modules/posixmodule.c"),
        died("SIGABRT", "unknown", None, summary="Python code called os.abort()"),
    ),
    "file-is-no-message": (f"{HEADER}tests/test_a.py Fatal Python error: Aborted\n", SILENT_ABORT),
    "document-is-no-message": (f"{HEADER}docs/errors.rst Fatal Python error: Aborted\n", SILENT_ABORT),
    "chatter-is-no-message": ("Running: the checks\n>>> brisk.mix()\nFatal Python error: Aborted\n", SILENT_ABORT),
    "status-is-no-message": (f"{BEGUN}\nexit code: 0\n{dump('Aborted')}", died("SIGABRT", "unknown", said=())),
    "complaint-is-a-message": (
        "loading\nbrisk: cannot mix these\nFatal Python error: Aborted\n",
        died("SIGABRT", "unknown", None, said=("brisk: cannot mix these",)),
    ),
    "victims-output-is-a-message": (f"{BEGUN}step 3\n{dump('Aborted')}", died("SIGABRT", "unknown", said=("step 3",))),
    "forked-without-a-signal": (
        f"{REPORT}:-1: running the test CRASHED with signal 0\n{FAILED}",
        died(None, "early-exit", "test_two", role="child"),
    ),
    **{
        f"worker-line-wrapped-{name}": (LOST.replace(whole, broken), died(None, "unknown", worker="gw0"))
        for name, whole, broken in (
            ("early", "crashed ", "crashed\n"),
            ("before-the-id", "running ", "running\n  "),
            ("in-the-id", "::test", "::te\nst"),
        )
    },
    "worker-line-cut": (LOST.replace(f" '{TWO}'", f"\n{TWO} PASSED"), died(None, "unknown", None)),
    "cut-in-setup": (in_runner("call_fixture_func"), died("SIGSEGV", "memory-fault", None, phase="setup")),
    "cut-in-teardown": (in_runner("_teardown_yield_fixture"), died("SIGSEGV", "memory-fault", None, phase="teardown")),
    "cut-too-soon-to-tell": (in_runner("execute"), died("SIGSEGV", "memory-fault", None, phase=None)),
    **{
        f"path-{name}": (at(f"{root}{file}"), died("SIGSEGV", "memory-fault", f"{file}::test_two"))
        for name, root, file in (
            ("on-github", "/home/runner/work/brisk/brisk/", "brisk/tests/test_a.py"),
            ("on-azure", "/home/vsts/work/1/s/", "api/test/test_a.py"),
            ("relative", "./", "api/tests/test_a.py"),
            ("of-bindings", "/opt/brisk/", "python/tests/test_a.py"),
            ("of-a-user-called-test", "/home/test/brisk/", "tests/test_a.py"),
        )
    },
    "ends-in-collection": (COLLECTING + EXIT_1, died(None, "early-exit", None, phase="collection")),
    "ends-in-collection-in-a-script": (
        f"{COLLECTING}ci: no luck\n{EXIT_1}",
        died(None, "unknown", None, phase="collection"),
    ),
    "ends-in-a-timeout-dump": (BEGUN + WATCHDOG, died(None, "hang")),
    "regrtest-with-workers": (
        f"{REGRTEST}The job has exceeded the maximum execution time\n",
        died(None, "hang", None, evidence=("Still running: test_b, test_c",)),
    ),
    "event-log": (EVENT, died("SIGSEGV", "memory-fault", None, library="brisk")),
    "event-log-on-one-line": (EVENT.replace("\n", " ") + "\n", died("SIGSEGV", "memory-fault", None, library="brisk")),
    "event-log-twice": (EVENT + EVENT.replace("c0000005", "c00000fd"), NAMELESS + died(None, "stack-overflow", None)),
    "error-dialog": (DIALOG, died(None, "heap-corruption", None, stack=())),
    "visual-studio": (
        "Unhandled exception at 0x7F01 (_core.pyd) in python.exe: 0xC0000005: Reading location 0x08.\n",
        died("SIGSEGV", "memory-fault", None, fault_address="0x8"),
    ),
    "hook-with-a-traceback": (
        DOTS + "Error in sys.excepthook:\n" + TRACEBACK.format("hook.py").replace("<module>", "hook"),
        died(None, "out-of-memory", None),
    ),
    "hook-without-stderr": (
        DOTS + "\nOriginal exception was:\nobject type name: MemoryError\nlost sys.stderr\n",
        died(None, "out-of-memory", None),
    ),
    "loader-told-twice": (LOADER + "\nwhich led to:\n" * 8 + LOADER_GONE, SHORTAGE),
    "loader-wrapped": (LOADER.replace("Bus ", "Bus\n"), SHORTAGE),
    "loader-without-room": (
        f"RuntimeError: unable to write to file </torch_88_1>: No space left on device (28)\n{LOADER_GONE}",
        died(None, "shared-memory-exhaustion", None),
    ),
    "loader-for-another-reason": (LOADER_GONE, died(None, "unknown", None)),
    "loaders-in-the-summary": (
        f"FAILED {TWO} - {LOADER}FAILED {TWO}o - {LOADER}",
        died("SIGBUS", "shared-memory-exhaustion") + died("SIGBUS", "shared-memory-exhaustion", f"{TWO}o"),
    ),
    "pid-of-one-digit": (f"{BEGUN}/entry.sh: line 9:     7 Killed      pytest $@\n", died("SIGKILL", "killed")),
    "file-announced-late": (
        f"{HEADER}ci.sh: line 1:  88 Killed    pytest\ntests/test_a.py ..\n",
        died("SIGKILL", "killed", None, test_file="tests/test_a.py", test_position=3),
    ),
    "old-verbose": (f"tests/test_a.py:4: test_one PASSED\ntests/test_a.py:9: test_two\n{CORE}", SEGV),
    "old-verbose-passed": (f"tests/test_a.py:4: test_one PASSED\n{CORE}", NAMELESS),
    "test-called-on-import": (
        COLLECTING
        + dump().partition(f'  File "{SITE}/_pytest')[0]
        + '  File "/src/tests/test_a.py", line 20 in <module>\n'
        + f'  File "{SITE}/_pytest/assertion/rewrite.py", line 185 in exec_module\n',
        died("SIGSEGV", "memory-fault", None, phase="collection", test_file="tests/test_a.py"),
    ),
    "apple-double-free": (
        f"{CASES}\npython(88,0x1de) malloc: Double free of object 0x131\nzsh: abort      python -m unittest\n",
        died("SIGABRT", "heap-corruption", "m.Case.test_b"),
    ),
    "cysignals": (
        f"{SYMBOLS}{'-' * 72}\nUnhandled SIGSEGV: A segmentation fault occurred.\n{CORE}",
        died("SIGSEGV", "memory-fault", None, library="brisk", innermost="mix"),
    ),
    "cysignals-cut": (
        "python[0x400649]\nUnhandled SIGSEGV: A segmentation fault occurred.\n",
        died("SIGSEGV", "memory-fault", None, stack=()),
    ),
    "home-made-handler": (f"Error: signal 11:\n{SYMBOLS}", died("SIGSEGV", "memory-fault", None, innermost="mix")),
    "prose-is-no-message": ("I get this error:\nFatal Python error: Aborted\n", SILENT_ABORT),
    "two-headlines": (f"{BEGUN}Fatal Python error: Segmentation fault\n\n{dump()}", SEGV),
    "two-headlines-mixed": (f"{BEGUN}Fatal Python error: {dump('Segmentation fault' * 2)}", SEGV),
    "fault-then-abort": (BEGUN + dump() + dump("Aborted"), SEGV),
    "same-dump-in-another-run": (f"{dump()}And on another machine:\n{dump()}", SEGV * 2),
}

HARMLESS = {
    "quoted-dump": f"{REPORT}E   AssertionError: unexpected output\nE     Fatal Python error: Aborted\n{FAILED}",
    "quoted-by-unittest": f"{'=' * 70}\nFAIL: test_a (m.Case)\n{'-' * 70}\nAssertionError: it said\n{dump()}"
    f"{'-' * 70}\nRan 1 test in 0.1s\n",
    "quoted-worker": f"{REPORT}E       and: '[gw0] node down: Not properly terminated'\n{FAILED}",
    "inner-run": f"{REPORT}---- Captured stdout call ----\n{HEADER}"
    f"[gw0] node down: Not properly terminated\n{FAILED * 2}",
    "memory-error-in-a-test": f"{REPORT}{TRACEBACK.format('tool.py')}{FAILED}",
    "memory-error-in-pip": TRACEBACK.format(f"{SITE}/pip/__main__.py"),
    "limit-in-an-upload": f"{HEADER}{PASSED}Uploading coverage\nToo long with no output (exceeded 10m0s)\n",
    "valgrind-complaint": f"{BEGUN}\n==8== Invalid read of size 8\n==8==    at 0x4A: mix (a.c:3)\nPASSED\n{PASSED}",
    "event-of-a-browser": EVENT.replace("python.exe", "firefox.exe"),
    "error-in-collection": f"{COLLECTING}ERROR: file or directory not found: tests\n{EXIT_1}",
    "collection-left-out": f"{COLLECTING}[...]\n{EXIT_1}",
    "log-cut-in-collection": COLLECTING,
    "timeout-dump-then-a-pass": f"{BEGUN}{WATCHDOG}PASSED\n",
    "limit-after-regrtest": f"{REGRTEST}Total duration: 12 min\nThe job has exceeded the maximum execution time\n",
    "ignored-memory-error": f"{DOTS}Exception ignored in: <function drop>\nMemoryError\n",
    "signal-in-prose": "The handler for signal 11:\nsee the table [0x10]\n",
    "core-of-a-browser": CORE_INFO.replace("(python3)", "(firefox)"),
}

NEXT = {
    f"$ pytest -v -n 2 --cov brisk tests\n{BEGUN}{CORE}": f"pytest -v -n 2 --cov brisk {TWO}",
    f"+ xvfb-run -a pytest --cov tests 2>&1 | tee log\n{BEGUN}{CORE}": f"xvfb-run -a pytest --cov tests {TWO}",
    f"{BEGUN}\nci.sh: line 1:  88 Segmentation fault  env A=1 B=2 pytest -x\n": f"env A=1 B=2 pytest -x {TWO}",
    f"##[group]Run A=1 uv run pytest\n{BEGUN}{CORE}": f"env A=1 uv run pytest {TWO}",
    f"py312: commands[0]> python -m pytest -q\n{DOTS}{dump()}": "python -m pytest -q tests/test_a.py -k test_two",
    f"$ pytest $ARGS; rm -r /\n{DOTS}{CORE}": "pytest tests/test_a.py",
    f"$ python -m pip install pytest\n{BEGUN}{CORE}": f"pytest {TWO}",
    f"$ tox -e py312\n{BEGUN}{CORE}": "tox -e py312",
    f"$ python -m unittest -v m\n{CASES}{CORE}": "python -m unittest -v m.Case.test_b",
    f"$ python case_test.py\n{RUNS}{CORE}": "python case_test.py Case.test_b",
    f"$ python manage.py test shop\n....{CORE}": "python manage.py test shop",
    f"uv run --frozen pytest checks/ -q\n{CORE}": "uv run --frozen pytest checks/ -q",
    f"timeout 600 pytest\n{CORE}": "timeout 600 pytest",
    f"timeout in pytest is no help\n{CORE}": "COMMAND",
    f"$ ./runtests.py shop\n{CASES}{CORE}": "./runtests.py shop",
    f"+ bash ci/run_tests.sh fast\n{CASES}{CORE}": "bash ci/run_tests.sh fast",
    f"$ ./configure\n$ ./build.sh\n{CASES}{CORE}": "python -m unittest m.Case.test_b",
    f"{REGRTEST}make: *** [test] Terminated\n": "python -m test test_b test_c",
    "0:00:01 load avg: 0.50 [2/9] test_b -- test_a passed in 40 sec\nKilled\n": "python -m test test_b",
    f"me@box:~/src$ sudo python setup.py test\n{CORE}": "python setup.py test",
    f"`python -m pytest -x`\n{BEGUN}{CORE}": f"python -m pytest -x {TWO}",
    f"$ python checks.py\n{CASES.replace('(m.', '(__main__.')}{CORE}": "python checks.py Case.test_b",
    f"{CASES.replace('(m.', '(__main__.')}{CORE}": "COMMAND",
    CORE_INFO: "python3 -m pytest -x",
    CORE: "COMMAND",
}
