"""What the probe leaves in the scratch folder for a process whose files we cannot read from outside."""

import re

from whydied.model.run import Ending
from whydied.probe.protocol import STDERR_FILE
from whydied.supervise.context import Context
from whydied.supervise.output.last_words import file_tail

_CAPTURED_HOOKS = {"pytest_runtest_setup", "pytest_runtest_call", "pytest_runtest_teardown"}
_EXCEPTION = "Windows fatal exception: "
_NEXT_DUMP = re.compile(rf"(?={_EXCEPTION}|Fatal Python error: )|(?<=\S\n)(?=(?:Current thread|Thread) 0x)")
"""One without a headline shows only by the lack of the blank line that parts its threads."""
_FIRST_EXCEPTION, _FIRST_NEGATIVE = 0x80000000, 0xFFFF0000


def with_captured_words(context: Context, ending: Ending, *, is_closing: bool) -> Ending:
    """The process's last words are in what pytest captured, or else in the relay."""
    captured = None if is_closing else _captured(context, ending)
    if not captured:
        relayed = context.endings.with_last_words(ending, None)
        if captured is None or _is_between_phases(relayed.dump):
            return relayed
    return context.endings.with_last_words(ending, captured)


def final_dump(dumps: str, status: int | None) -> str:
    """On Windows faulthandler also writes one for each exception that is then handled, and those explain nothing."""
    last = _NEXT_DUMP.split(dumps.replace("\r\n", "\n"))[-1]
    may_be_exception = status is None or _FIRST_EXCEPTION <= status < _FIRST_NEGATIVE
    return "" if last.startswith(_EXCEPTION) and not may_be_exception else last


def _captured(context: Context, ending: Ending) -> str | None:
    """None if there is no capture file. A child writes to that of the runner above it."""
    for pid in (ending.pid, *ending.ancestors):
        captures = context.scratch.glob(STDERR_FILE.format(pid=pid, number="*"))
        # The first is pytest's own. Later ones are capfd's, which are emptied when their test ends.
        if texts := [file_tail(path) for path in sorted(captures, key=lambda path: -int(path.suffix[1:]))]:
            return next(filter(None, texts), "")
    return None


def _is_between_phases(dump: str) -> bool:
    """pytest captures nothing there, and it is where the values of fixtures are freed."""
    from whydied.read.crash.faulthandler import read_dump

    functions = {frame.function for thread in read_dump(dump).threads for frame in thread.stack}
    return "pytest_runtest_protocol" in functions and functions.isdisjoint(_CAPTURED_HOOKS)
