"""What a thread was waiting for, as far as its innermost frames tell."""

import re
from typing import Literal

from whydied.diagnose.frames import layer
from whydied.diagnose.readings.calls import code_frames, is_in, runtime_frames
from whydied.model.stack import Frame, Stack

State = Literal["running", "gil", "lock", "thread", "outside", "unknown"]
"""`thread` is a wait that another thread ends: a join, a condition or a queue. `outside` is one for a clock, a file or
another process."""

_NATIVE: tuple[tuple[State, re.Pattern[str]], ...] = (
    ("gil", re.compile(r"take_gil|PyEval_(RestoreThread|AcquireThread)|PyGILState_Ensure|_PyThreadState_Attach")),
    ("outside", re.compile(r".*(SemLock|semlock)")),
    ("thread", re.compile(r"_*(pthread_(cond_\w*wait|\w*join|barrier_wait)|ThreadHandle_join|queue_SimpleQueue_get)")),
    (
        "lock",
        re.compile(r"_*(pthread_(mutex|rwlock)_\w*(?<!un)lock|lll_lock_wait|PyThread_acquire_lock|PyMutex_Lock)"),
    ),
    ("thread", re.compile(r"_*((new_)?sem_\w*wait|futex_\w*wait|std::condition_variable::wait|std::thread::join)")),
    (
        "outside",
        re.compile(
            r"_*(GI_+)?(libc_)?((clock_)?nanosleep|u?sleep|p?poll|p?select|epoll_p?wait|pause|sig\w*wait\w*|sigsuspend"
            r"|wait(pid|id|4)?|p?readv?|recv\w*|accept4?|connect|flock|fcntl|open|write|syscall\w*|sched_yield)(64)?$"
        ),
    ),
)
"""The first that any of the innermost frames matches: a wait for the GIL is one for a condition too."""
_OWN_WAIT = re.compile(r"(?i).*(wait|spin|barrier|futex|cpu_relax|park|yield|sleep)")
"""Thread pools wait by their own means, often in a loop."""
_TIMED_WAIT = re.compile(r"(sem|cond|mutex)_(timed|clock)(wait|lock)")
_POOL_RUNTIME = re.compile(r"/lib(gomp|omp|iomp5|tbb)\b[^/]*$")
_TAKES_A_LOCK = re.compile(r"(?i).*\.acquire\(\)|with [\w.]*(lock|mutex)\w*:")


def state_of(stack: Stack) -> State:
    python = next((frame for frame in stack if frame.kind == "python"), None)
    if not stack or stack[0].kind == "python":
        # Where there are native frames, a Python one stands for the interpreter's loop.
        has_native = any(frame.kind == "native" for frame in stack)
        return "running" if has_native else _python_state(python) if python else "unknown"
    inner = runtime_frames(stack)
    names = [frame.function for frame in inner if frame.function]
    state = next((state for state, pattern in _NATIVE if any(map(pattern.match, names))), None)
    caller = next((frame for frame in stack if layer(frame) != "system"), None)
    if caller and layer(caller) == "interpreter" and not caller.function and "pthread_cond_timedwait" in str(names):
        return "gil"  # a stripped interpreter does not name take_gil, which is its only such wait
    if state in ("lock", "thread") and python and not any(layer(f) == "code" for f in stack[: stack.index(python)]):
        # Python builds its conditions, and its waits for other processes, from plain locks.
        meant = _python_state(python)
        return meant if meant in ("thread", "outside") else state
    if state:
        return state
    own = stack[len(inner) : len(inner) + 1]
    if own and own[0].kind == "native" and _OWN_WAIT.match(own[0].function or ""):
        return "unknown"
    return "unknown" if inner and not inner[0].function and layer(inner[0]) == "system" else "running"


def has_timeout(stack: Stack) -> bool:
    """Each wait for the GIL has one, and is then begun again."""
    if state_of(stack) == "gil":
        return False
    python = next((frame for frame in stack if frame.kind == "python"), None)
    is_given = python is not None and (
        python.values.get("timeout", "None") != "None" or "timeout=" in (python.code or "")
    )
    return is_given or any(_TIMED_WAIT.search(frame.function or "") for frame in stack[:6])


def is_idle(stack: Stack) -> bool:
    """Whether it is a native thread that waits for work. One of OpenMP's does so in a loop with no name."""
    if any(frame.kind == "python" for frame in stack):
        return False
    return state_of(stack) in ("thread", "outside", "unknown") or not work_of(stack)


def work_of(stack: Stack) -> Stack:
    """The user's and their packages' native frames, without those of a runtime that only hands the work out."""
    return tuple(f for f in code_frames(stack) if f.kind == "native" and not _POOL_RUNTIME.search(f.path))


def _python_state(frame: Frame) -> State:
    if is_in(frame, "threading", "wait", "join", "_wait_for_tstate_lock", "_shutdown"):
        return "thread"
    if is_in(frame, "futures/thread", "_worker"):
        return "thread"
    if "/multiprocessing/" in frame.path.replace("\\", "/") or is_in(frame, "selectors", "select"):
        return "outside"
    return "lock" if _TAKES_A_LOCK.match(frame.code or "") else "unknown"
