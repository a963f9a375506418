"""Finds a stopped process's last words, by where its stderr leads."""

import os
import stat
import time

from msgspec.structs import replace

from whydied.model.run import Ending
from whydied.supervise import procfs
from whydied.supervise.backends.ptrace.holding import is_under_runner
from whydied.supervise.backends.ptrace.tracer import Process
from whydied.supervise.context import Context
from whydied.supervise.output.last_words import file_tail


def with_last_words(context: Context, ending: Ending, process: Process, thread: int) -> Ending:
    try:
        stderr = os.stat(f"/proc/{thread}/fd/2")
    except OSError:
        return context.with_words(ending, None)
    if stat.S_ISREG(stderr.st_mode):
        words = file_tail(f"/proc/{thread}/fd/2")
        if not words.strip() and os.WIFEXITED(process.status or 0):  # Fortran and BLAS complain on stdout
            words = file_tail(f"/proc/{thread}/fd/1")
        return context.with_words(ending, words)
    if context.relay.is_channel(stderr):
        return context.with_words(ending, None)
    if is_under_runner(process, context.journals) and not context.journals.is_runner(process.pid):
        return replace(ending, words_diverted=True)  # a pipe that the test reads
    if context.journals.is_runner(process.pid):
        time.sleep(0.05)  # as in `pytest 2>&1 | tee log`: give the words time to come round
    relayed = context.with_words(ending, None)
    if not relayed.last_words.strip() and (copy := procfs.tee_file(stderr, ending.ancestors)):
        return replace(context.with_words(ending, file_tail(copy)), shared_words=True)  # they left by stdout
    return replace(relayed, words_diverted=True)
