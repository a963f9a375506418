"""All that the probe and the supervisor exchange: variables, files, and the kinds of line in a journal.

Two files cannot import this one, and spell one variable each: `site/sitecustomize.py`, which decides whether to load
the probe at all, and `loaded.py`, which is copied into other environments.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]

FORKS = "WHYDIED_FORKS"
"""The user's `never` keeps a search for tests from using forks."""

# Variables that the supervisor sets.

ALL_VARIABLES = "WHYDIED_*"
"""What a tool that filters the environment, such as tox, must let through."""

JOURNALS = "WHYDIED_PROBE"
"""Names the folder for journals. Without it the probe stays out."""

SCRATCH = "WHYDIED_SCRATCH"
"""Names a folder for files that must not outlive the run."""

UNTRACED = "WHYDIED_UNTRACED"
"""Set when no tracer will see this process die."""

PLAN = "WHYDIED_PLAN"
"""Names the `PLAN_FILE`, if there is one."""

CAPS = "WHYDIED_CAPS"
"""`auto` or `fixed`, the thread cap, and the names of the variables that we set to it."""

START_METHOD = "WHYDIED_START_METHOD"
"""What multiprocessing is to use where the program does not choose."""

FREQUENT_GC = "WHYDIED_FREQUENT_GC"
"""Set to collect garbage early and after every test."""

GC_ELSEWHERE = "WHYDIED_GC_ELSEWHERE"
"""Set to collect garbage on a thread of our own."""

SWITCH_OFTEN = "WHYDIED_SWITCH_OFTEN"
"""Set to make threads hand the GIL over as often as they can."""

HOLD_EXIT = "WHYDIED_HOLD_EXIT"
"""Set to shut the interpreter down while daemon threads are inside native code."""

PARALLEL_THREADS = "WHYDIED_PARALLEL_THREADS"
"""The number of threads in which to run each test's body."""

CHECK_MEMORY = "WHYDIED_CHECK_MEMORY"
"""Names a JSON file with the memory checker's `settings`, as GuardSettings has them, and its `tests` and `packages`."""

GUARD_RESERVED = 142 << 30
"""The addresses that the memory checker takes, and adds to any RLIMIT_AS that its process sets."""

WATCH = "WHYDIED_WATCH"
"""In a trial, as JSON: a folder for observations, and what to watch."""

WRITES = "WHYDIED_WRITES"
"""In a trial, one a line: a folder for notes of what is written, and the paths under which nothing need be saved."""

UNTIL_DEATH = "WHYDIED_UNTIL_DEATH"
"""Set in a trial that needs only one death, so that xdist replaces no worker."""

NO_SUMMARY = "WHYDIED_NO_SUMMARY"
"""Set in a trial of chosen tests. Nobody reads its summary, for which plugins may take longer than the tests did."""

FORK_FOLDER = "WHYDIED_FORK_FOLDER"
"""In a trial that is to serve forks, the folder of the `FORK_SOCKET`."""

FORK_SOCKET = "socket"
"""The experiment sends a list of tests as a line of JSON. It gets `TEST_BEGINS` for each, and then a line with the
number of the signal that ended the fork, or 0."""

TEST_BEGINS = b"."

# Variables that a probe sets for the processes below it.

RUNNER = "WHYDIED_RUNNER"
"""Where a runner leaves its pid, so that a child behind a shell can still be tied to it."""

RESULT_LOG = "WHYDIED_RESULT_LOG"
"""Leads a new interpreter to the result log of the suite that it is to resume."""

KEPT_WORKERS = "WHYDIED_KEPT_WORKERS"
"""Set by an xdist controller that may replace its workers."""

# Files in the folder of journals, and beside it. `{pid}` is always that of the process which a file is about.

JOURNAL_FILE = "{pid}.jsonl"
"""One JSON array to a line: a kind from `LineKind`, the time, and that kind's values."""

CUT_SUFFIX = ".cut"
CUT_JOURNAL_FILE = "{pid}" + CUT_SUFFIX
"""What a journal is renamed to when it can no longer be written."""

RECORDING = "recording"
"""Beside the folder. It holds the supervisor's pid while it records."""

# Files in the scratch folder that the supervisor writes.

PLAN_FILE = "plan.json"
"""What to do differently in this run: an object with any of the keys below."""

PLAN_REPLAY = "replay"
"""The tests to run, and their seeds."""

PLAN_LOOP = "loop"
"""For how many seconds to repeat the tests."""

PLAN_SURVIVAL = "survival"
"""The options for keeping the suite alive."""

DEATH_FILE = "{pid}.death"
"""The explanation of a runner's death, as text."""

ROOM_FILE = "{pid}.room"
"""For each limit, as JSON: the resource, how much the test processes may hold, whether they share it, its source."""

GPU_FILE = "{pid}.gpu"
"""Once it uses a GPU, as JSON: how much it holds there, how much it may hold, and which GPU that is."""

# Files in the scratch folder that the probe writes. All but the first three are for a process that is not traced.

SECRETS_PIPE = "secrets"
"""A named pipe for the secrets that a process meets, each as NAME=VALUE between two zero bytes."""

CELLS_FILE = "cells"
"""A line of JSON for each cell that IPython has compiled: the file name of its frames, its Python, the text as it was
typed, the notebook if Jupyter has named it, and the working folder."""

LOST_FILE = "{pid}.lost"
"""The latest warnings and log records, one to a slot, each field ended by a zero byte: the time in nanoseconds, "1" if
it bears on later tests too, its kind, level, text and origin."""

LOST_SLOT = 4096

DUMP_FILE = "{pid}.dump"
"""faulthandler's dump."""

STDERR_FILE = "{pid}.stderr.{number}"
"""What pytest captures, numbered from 1. Number 0 is a copy that the parent made as it reaped this child."""

INTERRUPTED_FILE = "{pid}.interrupted"
"""What pytest had captured from a test that a KeyboardInterrupt ended."""

REFUSES_FILE = "{pid}.refuses"
"""Exists if the program has its own use for `LAST_SIGNAL`."""

# A signal and a status.

LAST_SIGNAL: int | None = _signal.SIGRTMAX - 3 if hasattr(_signal, "SIGRTMAX") else getattr(_signal, "SIGVTALRM", None)
"""Ends a hung process, after a dump. It is fatal anyway, so our handler disturbs nothing that would have gone on."""

REFUSED = 125
"""The status of a runner that cannot do what the plan asks. `run` leaves the low ones to its command, as `env` does."""


def as_c_int(status: int) -> int:
    """Windows's statuses are unsigned, and Python can exit with one such as 0xC0000005 only in this form."""
    return status - 2**32 if status >= 2**31 else status


def is_chosen(test: str, chosen: frozenset[str]) -> bool:
    """Whether `chosen` has the test's id, or that of its function, class, file or folder."""
    return test in chosen or any(test[:at] in chosen for at, letter in enumerate(test) if letter in "/:[.@")


PROCESS_WIDE = {
    *("warns", "deprecated_call", "catch_warnings", "assertWarns", "assertWarnsRegex", "assert_warns"),
    *("suppress_warnings", "assertLogs", "assertNoLogs", "redirect_stdout", "redirect_stderr", "subTest"),
    *("patch", "MonkeyPatch", "chdir", "setrecursionlimit", "fork", "setitimer", "alarm"),
}
"""Helpers that change the whole process for a while. Two threads would undo each other's change."""


class LineKind:
    """The kinds of line in a journal. They are stored, so none may change. `read/journal.py` types their values."""

    PYTHON = "python"  # the first line: which interpreter this is
    RUNNER = "runner"  # it has begun to act as pytest, unittest or doctest
    INVOCATION = "invocation"  # pytest's root, arguments, seeds and plugins
    ABSENT = "absent"  # the tests that a replay wants, and that do not exist
    SESSION = "session"  # one has opened or closed
    PHASE = "phase"  # of the session, or of a test
    TEST = "test"  # one has begun
    DONE = "done"  # it has ended: its outcome, and the process's usage
    FAILURE = "failure"  # the start of its message
    FIXTURES = "fixtures"  # those of a test that left something behind
    SHARED = "shared"  # the fixtures wider than function scope of the tests that follow
    AGAIN = "again"  # the test in flight in a later round of a loop; while this line is last, it is rewritten in place
    LOOPED = "looped"  # the loop has ended: in which round, and what cut it short
    UNCOLLECTED = "uncollected"  # a file or a class whose collection failed
    USAGE = "usage"  # a reading outside any test
    FORKED = "forked"  # beside native threads
    SIGNALLED = "signalled"  # a child, on purpose
    KILLS = "kills"  # it is about to send a signal that stops a process, or its own process group
    REAPED = "reaped"  # a child's return code, where nothing traces it
    INTERRUPTED = "interrupted"  # by a KeyboardInterrupt
    DEBUGGER = "debugger"  # entered or left
    FAULTHANDLER = "faulthandler"  # its dump now goes to the `DUMP_FILE`
    CAPPED = "capped"  # the cap on its thread pools
    CHECKED = "checked"  # how many blocks the memory checker has guarded and missed, and what weakens it
    KEPT = "kept"  # it is a generation of a suite that is being kept alive
    INSIDE = "inside"  # the collector or the fixture that such a process is in
    RECYCLED = "recycled"  # why it makes way for a fresh one
