"""Signals by name, because their numbers differ between the machine that ran and the one that reads."""

import signal

FAULTS = frozenset({"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS"})
"""Raised by the kernel at an instruction."""

CRASHES = FAULTS | {"SIGABRT"}


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
