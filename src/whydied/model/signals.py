"""Signals by name, because their numbers differ between the machine that ran and the one that reads."""

import re
import signal

FAULTS = frozenset({"SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS"})
"""Raised by the kernel at an instruction."""

CRASHES = FAULTS | {"SIGABRT"}

SANITIZER_VERDICT = re.compile(r"SUMMARY: \w+Sanitizer: (?!\d+ byte)(?!data race)(?!undefined-behavior)")
"""A sanitizer exits with an ordinary status where the program would have crashed."""


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
