"""Causes that come from measurements, and hold even when the program printed nothing."""

from whydied.diagnose.clues import Clues, Verdict
from whydied.model.death import Cause
from whydied.model.limit import NEARLY_FULL, UNSEEN_MEMORY, Limit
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
    if limit.hit and limit.resource == "memory":  # it may have been measured after the victim's memory was freed
        if limit.fullness < NEARLY_FULL:
            return f"the limit is {value} ({limit.source})"
        used = limit.used
    share = value if used is None else f"{amount(limit.resource, min(used, limit.value), bare=True)} of {value}"
    return f"{share} ({limit.source})"


def oom_kill(clues: Clues) -> Verdict | None:
    limit = next((limit for limit in clues.limits if limit.resource == "memory" and limit.hit), None)
    if limit is None:
        return None
    evidence = ("The kernel's count of OOM kills rose as it died.",)
    if limit == UNSEEN_MEMORY:
        unseen = "No limit that we can read was reached. A container sees neither its pod's limit nor its host's."
        advice = "Look at the limits around this container, and at the kernel's log (dmesg), which names the one."
        summary = "Killed for lack of memory, at a limit that cannot be seen from here"
        return Verdict("out-of-memory", summary, (*evidence, unseen), advice)
    return Verdict("out-of-memory", f"Killed for lack of memory: {describe(limit)}", evidence, limit=limit)


def group_kill(clues: Clues) -> Verdict | None:
    if not (clues.presumed and clues.limits):
        return None
    limit = clues.limits[0]
    evidence = (
        "The record stops with memory nearly full, and this process held most of it.",
        "Here an OOM kill takes every process, whydied included (memory.oom.group, as Kubernetes sets it).",
    )
    advice = "Give the container more memory, run fewer workers, or let --recycle replace processes that have grown."
    summary = f"Probably killed for lack of memory: last seen at {describe(limit)}"
    return Verdict("out-of-memory", summary, evidence, advice, limit=limit)


def limit_reached(clues: Clues) -> Verdict | None:
    sender = clues.death.sender
    if (clues.signal not in (None, "SIGINT", *CRASHES)) or (sender and sender.pid != clues.death.pid):
        return None
    if (clues.matched_message and clues.matched_message.known.cause not in _OVERRULED) or (
        clues.delivery and clues.delivery.stack_exhausted
    ):
        return None
    message_cause = clues.matched_message.known.cause if clues.matched_message else None
    reached = [limit for limit in clues.limits if _is_reached(limit, clues)]
    limit = min(reached, key=lambda limit: (_CAUSES[limit.resource][0] != message_cause, not limit.hit), default=None)
    if limit is None:
        return None
    cause, summary = _CAUSES[limit.resource]
    evidence = ["The kernel had just refused it a thread or a process."] if limit.hit else []
    if limit.shared and limit.resource == "threads":
        evidence.append("That limit counts the threads of every process that shares it.")
    if message_cause == "thread-exhaustion" and cause != message_cause:
        evidence.append("A new thread needs room for its stack, so this limit also makes starting one fail.")
    advice = clues.advice_for_message()
    return Verdict(cause, f"{summary}: {describe(limit)}", tuple(evidence), advice, clues.matched_message, limit)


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
