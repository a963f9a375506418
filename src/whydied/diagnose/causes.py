"""Small rules from the facts of a death to its cause. The first that applies wins."""

import re
from collections.abc import Callable

from whydied.diagnose.bug import checked_memory
from whydied.diagnose.clues import Clues, Verdict
from whydied.diagnose.exhaustion import describe, group_kill, limit_reached, nearest_limit, oom_kill
from whydied.diagnose.frames import bare_function, deepest_cycle, layer
from whydied.model.death import Cause
from whydied.model.run import Instruction
from whydied.model.signals import CRASHES
from whydied.model.stack import Stack
from whydied.model.wording import duration

_NULL_PAGE = 1 << 16
_IDLE = 0.1
_SEGV_ACCERR = 2
_BUS_ADRALN = 1
_ALLOCATOR = re.compile(r"(__libc_|_int_|c)?(malloc|free|realloc|calloc)(_printerr|_consolidate)?$|unlink_chunk")
_WAITING = re.compile(r".*(wait|futex|sleep|poll|select|pause|join|lock|(?<!th)read|recv|accept|syscall)")
_COMPLAINT = re.compile(
    r"error|fatal|fail|abort|invalid|illegal|panic|assert|check(?!s|ing)|corrupt|violat|unable|unexpected|unsupported"
    r"|mismatch|exceed|overflow|\b(bad|must|cannot|not|no|out of|too)\b|n't",
    re.IGNORECASE,
)
_GIVES_UP = re.compile(r"(?!.*(?:handler|signal)).*(?:panic|fatal|assert(?:ion)?_?(?:fail|mess)|check_?fail)", re.I)
"""The name of a function whose only job is to report a failure and abort."""
_INSTRUCTIONS: dict[Instruction | None, tuple[str, str | None]] = {
    "unsupported": (
        "An instruction that this CPU does not have",
        "The code was built for a newer CPU than this one. Use a build that suits it.",
    ),
    "trap": ("A trap that the compiler put where the code should never come", None),
    "invalid": ("The CPU was sent to bytes that are no instruction, as by a damaged pointer", None),
    None: ("An instruction that this CPU does not have, or a trap that the compiler put there", None),
}
_CPP_EXCEPTION = 0xE06D7363
_WINDOWS: dict[int, tuple[Cause, str]] = {
    0xC0000374: ("heap-corruption", "Windows found the heap damaged"),
    0xC00000FD: ("stack-overflow", "The thread ran out of stack"),
    0xC000001D: ("illegal-instruction", _INSTRUCTIONS[None][0]),
    0xC0000094: ("arithmetic-fault", "An integer was divided by zero"),
    0x80000003: ("failed-check", "Native code stopped at a breakpoint, as some checks do when they fail"),
    0xC0000409: ("unknown", "The process ended itself at once, as abort() does on Windows"),
}


def hang(clues: Clues) -> Verdict | None:
    if clues.timed_out_by:
        return Verdict("hang", f"It took too long, and {clues.timed_out_by} ended the process")
    if clues.stall is None:
        return None
    summary, cpu = f"No progress for {duration(clues.stall.seconds)}, so we ended it", clues.stall.cpu
    if cpu is None:
        return Verdict("hang", summary)
    if cpu < _IDLE and not clues.stall.runnable:
        use = f"It was using {cpu:.0%} of a core, as when polling." if cpu >= 0.01 else "It was using no CPU."
        return Verdict("hang", f"{summary}. It was blocked", (use,))
    # CPU time is measured for the whole process, and the stack that we show is one thread's.
    may_be_idle = clues.calls(_WAITING) or all(frame.kind == "python" for frame in clues.death.stack)
    state = "Some thread was busy, perhaps not this one" if clues.death.threads and may_be_idle else "It was spinning"
    advice = "If the work is only slow, raise --hang-timeout."
    use = f"The process was using {cpu:.0%} of a core{', and waiting for more' if cpu < _IDLE else ''}."
    return Verdict("hang", f"{summary}. {state}", (use,), advice)


def reported_kill(clues: Clues) -> Verdict | None:
    if clues.oom_report:
        advice = "Run fewer workers, or give the job more memory."
        return Verdict("out-of-memory", "Killed for lack of memory", (f"The log says: {clues.oom_report}",), advice)
    if clues.machine_lost:
        advice = "Runners are lost when they are preempted, and also when they run out of memory."
        return Verdict("killed", "The CI runner was shut down under it", advice=advice)
    return None


def known_message(clues: Clues) -> Verdict | None:
    if clues.matched_message is None or clues.signal == "SIGKILL":
        return None
    message = clues.matched_message.known
    # A check that fails ends in an abort, an exit or a trap. A fault after one is another story.
    stops_itself = message.cause in ("failed-check", "uncaught-exception", "early-exit")
    if stops_itself and clues.signal in ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGTERM"):
        return None
    explains_fault = message.cause == "shared-memory-exhaustion" and clues.signal == "SIGBUS"
    if message.survivable and not explains_fault and clues.signal not in (None, "SIGABRT"):
        return None
    if message.cause == "early-exit" and clues.signal:
        return None
    if message.cause == "shared-memory-exhaustion" and any(
        limit.resource == "shared-memory" and limit.fullness < 0.5 for limit in clues.limits
    ):
        return None  # PyTorch only guesses, and we measured
    limit = nearest_limit(message.cause, clues)
    evidence = (
        f"It printed: {clues.matched_message.line}",
        *([f"The nearest limit: {describe(limit)}."] if limit else []),
    )
    return Verdict(message.cause, message.summary, evidence, clues.advice_for_message(), clues.matched_message, limit)


def stack_overflow(clues: Clues) -> Verdict | None:
    if clues.signal not in ("SIGSEGV", "SIGBUS"):
        return None
    cycle = deepest_cycle(clues.death.stack)
    names = ", ".join(dict.fromkeys(f.function for f in cycle if f.function and layer(f) != "interpreter"))
    summary = "The thread ran out of stack" + (f", recursing through {names}" if names else "")
    advice = "Give the thread more stack (ulimit -s, threading.stack_size)."
    if cycle:
        advice = "Look at the input that drives the recursion. More stack (ulimit -s) helps only if it has an end."
    if clues.delivery and clues.delivery.stack_exhausted:
        return Verdict("stack-overflow", summary, ("The stack pointer had reached the end of its stack.",), advice)
    if clues.delivery is None and any(frame.kind == "native" for frame in cycle):
        summary = summary.replace("The thread", "The thread probably")
        return Verdict("stack-overflow", summary, ("The stack shows a deep recursion.",), advice)
    return None


def memory_fault(clues: Clues) -> Verdict | None:
    delivery = clues.delivery
    is_bad_access = clues.signal == "SIGSEGV" or (delivery and delivery.protected)
    if not is_bad_access or (delivery and delivery.sender):
        return None
    if clues.smashed is not None:
        return Verdict("memory-fault", "The stack was smashed: a return address on it had been overwritten")
    summary, evidence = "Invalid memory access", []
    if delivery and delivery.address is None:
        evidence.append("The kernel gave no address, as for a wild pointer or a misaligned vector access.")
    elif delivery and delivery.address is not None:
        is_null = delivery.address < _NULL_PAGE
        if delivery.bad_jump:
            summary = f"Call through {'a null' if is_null else 'an invalid'} function pointer"
        elif is_null:
            summary = "Access through a null pointer, or a small offset from one"
        elif delivery.code == _SEGV_ACCERR:
            summary = "Access to protected memory: read-only, or a guard page past the end of a buffer"
        else:
            summary = "Access to memory that is not mapped: freed, unmapped or out of bounds"
        evidence.append(f"The kernel raised {delivery.signal} for address {delivery.address:#x}.")
    if delivery is None and clues.calls(r"(__GI_|__)?kill$"):
        evidence.append("The thread was inside kill(), so the signal may have been sent, with no fault behind it.")
    elif delivery is None and deepest_cycle(clues.death.stack):
        evidence.append("The Python stack is deeply recursive, so the thread may have run out of stack.")
    elif delivery is None and _is_cut_in_a_recursion(clues.death.stack):
        evidence.append("The stack is cut off in a recursion, so the thread may have run out of stack.")
    return Verdict("memory-fault", summary, tuple(evidence))


def _is_cut_in_a_recursion(stack: Stack) -> bool:
    return any(frame.repeats and len(stack) - index < 2 * frame.cycle for index, frame in enumerate(stack))


def bus_error(clues: Clues) -> Verdict | None:
    delivery = clues.delivery
    if clues.signal != "SIGBUS" or (delivery and delivery.sender):
        return None
    if delivery and delivery.code == _BUS_ADRALN:
        return Verdict("bus-error", "Misaligned memory access")
    if delivery and delivery.full_file_system:
        return Verdict(
            "bus-error",
            f"The file system at {delivery.full_file_system} is full, so a mapped file could not grow",
            (
                f"The file was {delivery.mapped_file}.",
                "The code on the stack only touched it, and gets no error to handle.",
            ),
            "Free some space there, or keep the file elsewhere, as TMPDIR does for temporary ones.",
        )
    if delivery and delivery.mapped_file:
        return Verdict(
            "bus-error",
            f"A mapped file had no data at that place: {delivery.mapped_file}",
            ("The file was truncated or rewritten while it was mapped, or its file system is full.",),
        )
    return Verdict("bus-error", "Bus error: usually a mapped file that shrank, or a misaligned access")


def bad_instruction(clues: Clues) -> Verdict | None:
    if clues.delivery and clues.delivery.sender:
        return None
    if clues.signal == "SIGILL":
        summary, advice = _INSTRUCTIONS[clues.death.instruction]
        return Verdict("illegal-instruction", summary, advice=advice)
    if clues.signal == "SIGFPE":
        return Verdict("arithmetic-fault", "Arithmetic fault, nearly always an integer division by zero")
    if clues.signal == "SIGTRAP":
        return Verdict("failed-check", "Native code stopped at a trap, as some checks do when they fail")
    return None


def sent_signal(clues: Clues) -> Verdict | None:
    death, sender = clues.death, clues.death.sender
    is_own_crash = clues.signal in CRASHES and (sender is None or sender.pid == death.pid)
    if clues.signal is None or is_own_crash:
        return None
    if clues.signal == "SIGINT" and sender and sender.pid == death.pid:
        return Verdict("killed", "Native code raised SIGINT on its own process, which then passed for Ctrl-C")
    if clues.signal == "SIGPIPE" and (sender is None or sender.pid == death.pid):  # the kernel names the writer
        advice = "Python ignores SIGPIPE, so look for the library or the test that turned it back on."
        return Verdict("killed", "Ended by SIGPIPE, as after a write to a closed pipe or socket", advice=advice)
    if sender is not None:
        who = "itself" if sender.pid == death.pid else f"process {sender.pid}"
        named = f" ({sender.command})" if sender.command and sender.pid != death.pid else ""
        summary = (
            f"Sent {clues.signal} by {who}{named}{', which is part of the run' if named and sender.in_run else ''}"
        )
        line = next((frame for frame in sender.stack if layer(frame) == "code"), None)
        sent_at = (f"It was sent at {line.file}:{line.line}: {line.code or line.function}",) if line else ()
        return Verdict("killed", summary, sent_at)
    if clues.signal == "SIGKILL":
        # A CI system kills the whole job, and not one process whose end we live to record.
        source = "a program that sends SIGKILL" if death.time else "a timeout in the CI system or the job scheduler"
        summary = "Killed by SIGKILL, which does not name its sender"
        advice = f"Look for {source}, and at the kernel's log (dmesg)."
        return Verdict("killed", summary, ("Nothing shows that memory ran out.",), advice)
    reason = {
        "SIGXCPU": ": it used up its CPU time (ulimit -t)",
        "SIGALRM": ": a timer ran out with no handler",
    }
    return Verdict("killed", f"Ended by {clues.signal}{reason.get(clues.signal, '')}")


def abort(clues: Clues) -> Verdict | None:
    if clues.signal != "SIGABRT":
        return None
    if clues.calls(r"std::terminate|__cxa_(throw|rethrow|call_terminate)|__gnu_cxx::__verbose_terminate"):
        return Verdict("uncaught-exception", "C++ code called std::terminate, as for an uncaught exception")
    if clues.calls(_ALLOCATOR):
        return Verdict("heap-corruption", "The allocator aborted, as it does when it finds the heap damaged")
    if clues.calls(r"__assert_(fail|rtn)|std::__glibcxx_assert_fail|__stack_chk_fail|__chk_fail|__fortify_fail"):
        return Verdict("failed-check", "A C assertion or a hardening check failed")
    if is_os_abort(clues.death.stack):
        return Verdict("unknown", "Python code called os.abort()", advice="Look at the Python line that called it.")
    if reporter := _reporter_of_failure(clues.death.stack):
        return Verdict("failed-check", f"Native code stopped itself through {reporter}, as it does when a check fails")
    caller = next((frame for frame in clues.death.stack if layer(frame) != "system"), None)
    by_native_code = caller is not None and caller.kind == "native" and layer(caller) == "code"
    if by_native_code and complains(" ".join(clues.death.said[-2:])):
        evidence = (f"Its last line was: {clues.death.said[-1]}",)
        return Verdict("failed-check", "Native code called abort(), just after a complaint was printed", evidence)
    summary = "Aborted, and " + ("printed no message that we know" if clues.death.said else "no reason was seen")
    return Verdict("unknown", summary, advice="The code that called abort() is the place to look.")


def is_os_abort(stack: Stack) -> bool:
    caller = next((frame for frame in stack if layer(frame) != "system"), None)
    return caller is not None and caller.kind == "native" and caller.function in ("os_abort", "os_abort_impl")


def _reporter_of_failure(stack: Stack) -> str | None:
    """The outermost of such functions straight above abort(), since that is the one that the library calls."""
    found = None
    for frame in stack:
        name = bare_function(frame.function or "")
        if frame.kind == "native" and _GIVES_UP.match(name):
            found = name
        elif layer(frame) != "system":
            break
    return found


def complains(text: str) -> bool:
    return _COMPLAINT.search(text) is not None


def windows_status(clues: Clues) -> Verdict | None:
    known = _WINDOWS.get((clues.death.exit_code or 0) % 2**32)
    return Verdict(*known) if known else None


def unhandled_exception(clues: Clues) -> Verdict | None:
    """Only a debugger has seen that such a status was an exception, or that a negative one was an exit."""
    code = clues.death.exit_code or 0
    if code < 2**31 or not any(frame.kind == "native" and frame.offset for frame in clues.death.stack):
        return None
    if code >= 2**32 - 2**16:
        return Verdict(
            "early-exit", f"The process ended itself, with status {code - 2**32}, before its tests were done"
        )
    if code == _CPP_EXCEPTION:
        return Verdict("uncaught-exception", "C++ code threw an exception that nothing caught")
    return Verdict("unknown", f"Nothing handled the Windows exception {code:#x}")


def early_exit(clues: Clues) -> Verdict | None:
    code = clues.death.exit_code
    if code is None or clues.signal or not 0 <= code < 2**31:
        return None
    how = " by calling exit() from native code" if clues.calls(r"exit$|quick_exit") else ""
    if any((frame.function or "").startswith("os__exit") for frame in clues.death.stack[:6]):
        how = " by calling os._exit()"
    return Verdict("early-exit", f"The process ended itself{how}, with status {code}, before its tests were done")


RULES: list[Callable[[Clues], Verdict | None]] = [
    checked_memory,
    hang,
    oom_kill,
    group_kill,
    reported_kill,
    limit_reached,
    known_message,
    stack_overflow,
    memory_fault,
    bus_error,
    bad_instruction,
    sent_signal,
    abort,
    windows_status,
    unhandled_exception,
    early_exit,
]


def find_cause(clues: Clues) -> Verdict:
    for rule in RULES:
        if verdict := rule(clues):
            return verdict
    if clues.signal:
        return Verdict("unknown", f"It ended with {clues.signal}, and nothing shows why")
    return Verdict("unknown", "The process vanished, and its status was not seen")
