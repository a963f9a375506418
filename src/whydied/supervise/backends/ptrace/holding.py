"""Which ends may be deaths, and so are worth holding a process still for."""

import os
import signal

from whydied.model.journal import Journal
from whydied.model.signals import CRASHES, signal_name
from whydied.supervise.backends.ptrace.tracer import Process
from whydied.supervise.output.journals import Journals


def exit_may_be_death(process: Process, status: int, journal: Journal | None) -> bool:
    handler_may_be_exiting = status != 0 and (_may_have_crashed(process) or process.sanitized)
    return handler_may_be_exiting or may_be_unfinished(process, journal)


def signal_may_be_death(process: Process, number: int, journal: Journal | None, journals: Journals) -> bool:
    is_crash = signal_name(number) in CRASHES
    follows_crash = number == signal.SIGKILL and _may_have_crashed(process)
    if is_crash or follows_crash:
        return True
    is_runner = bool(journal and journal.runner)
    if number == signal.SIGPIPE:  # the usual end of a child in a pipeline
        return is_runner and may_be_unfinished(process, journal)
    return is_runner or not is_under_runner(process, journals)  # a test may end its own children as it likes


def may_be_unfinished(process: Process, journal: Journal | None) -> bool:
    return journal.unfinished() if journal else _is_unprobed_runner(process)


def is_under_runner(process: Process, journals: Journals) -> bool:
    return any(journals.is_runner(ancestor.pid) for ancestor in process.ancestors())


def _may_have_crashed(process: Process) -> bool:
    return any(signal_name(r.info.number) in CRASHES for history in process.signals.values() for r in history)


def _is_unprobed_runner(process: Process) -> bool:
    """Under `python -I`, only the stack can tell whether an exit came in the middle of a test."""
    command = process.command
    is_python = bool(command) and os.path.basename(command[0]).startswith("python")
    names_runner = any(os.path.basename(word) in ("pytest", "unittest") for word in command[1:6])
    return is_python and names_runner and not process.forked
