"""Causes that come from measurements, and hold even when the program printed nothing."""

from whydied.diagnose.clues import Clues, Verdict
from whydied.model.death import Cause
from whydied.model.limit import Limit
from whydied.model.signals import CRASHES
from whydied.model.wording import amount

_CAUSES: dict[str, tuple[Cause, str]] = {
    "threads": ("thread-exhaustion", "Thread limit reached"),
    "files": ("file-descriptor-exhaustion", "Descriptor limit reached"),
    "mappings": ("out-of-memory", "Limit on memory mappings reached"),
    "memory": ("out-of-memory", "Memory limit reached"),
    "shared-memory": ("shared-memory-exhaustion", "Shared memory is full"),
}
_THREAD_STACK = 16 << 20
_OVERRULED = ("failed-check", "uncaught-exception", "early-exit", *(cause for cause, _ in _CAUSES.values()))


def describe(limit: Limit) -> str:
    value = amount(limit.resource, limit.value, bare=True)
    used = limit.value if limit.hit else limit.used
    share = value if used is None else f"{amount(limit.resource, min(used, limit.value), bare=True)} of {value}"
    return f"{share} ({limit.source})"


def oom_kill(clues: Clues) -> Verdict | None:
    limit = next((limit for limit in clues.limits if limit.resource == "memory" and limit.hit), None)
    if limit is None:
        return None
    evidence = ("The kernel's count of OOM kills rose as it died.",)
    return Verdict("out-of-memory", f"Killed for lack of memory: {describe(limit)}", evidence, limit=limit)


def limit_reached(clues: Clues) -> Verdict | None:
    sender = clues.death.sender
    if (clues.signal not in (None, "SIGINT", *CRASHES)) or (sender and sender.pid != clues.death.pid):
        return None
    if (clues.heard and clues.heard.message.cause not in _OVERRULED) or (
        clues.delivery and clues.delivery.stack_exhausted
    ):
        return None
    said = clues.heard.message.cause if clues.heard else None
    reached = [limit for limit in clues.limits if _is_reached(limit, clues)]
    limit = min(reached, key=lambda limit: (_CAUSES[limit.resource][0] != said, not limit.hit), default=None)
    if limit is None:
        return None
    cause, summary = _CAUSES[limit.resource]
    evidence = ["The kernel had just refused it a thread or a process."] if limit.hit else []
    if limit.shared and limit.resource == "threads":
        evidence.append("That limit counts the threads of every process that shares it.")
    if said == "thread-exhaustion" and cause != said:
        evidence.append("A new thread needs room for its stack, so this limit also makes starting one fail.")
    advice = clues.heard.message.advice if clues.heard else None
    return Verdict(cause, f"{summary}: {describe(limit)}", tuple(evidence), advice, clues.heard, limit)


def _is_reached(limit: Limit, clues: Clues) -> bool:
    if limit.used is None or limit.hit:
        return limit.hit
    room = limit.value - limit.used
    if limit.resource == "shared-memory":
        mapped = clues.delivery.mapped_file if clues.delivery else None
        return clues.signal == "SIGBUS" and limit.fullness > 0.98 and (mapped or "/dev/shm/").startswith("/dev/shm/")
    if limit.resource == "memory":  # a cgroup never refuses an allocation, it kills
        return not limit.shared and room < max(_THREAD_STACK, limit.value // 50)
    return room <= {"threads": 0, "files": 1, "mappings": 8}[limit.resource]


def nearest_limit(cause: Cause, clues: Clues) -> Limit | None:
    """For a cause that a message gave: the limit that it most likely ran into, if any is a fair guess."""
    candidates = [limit for limit in clues.limits if _CAUSES[limit.resource][0] == cause]
    # One large request can fail far below a memory rlimit, and a pool is often unwound before the end.
    likely = [c for c in candidates if c.fullness > 0.5 or (c.resource == "memory" and not c.shared)]
    likely += [limit for limit in candidates if limit.used is None and limit.source == "ulimit -n"]
    return max(likely, key=lambda limit: limit.fullness, default=None)
