"""Reads the dump that CPython's faulthandler prints."""

import re

from msgspec import Struct

from whydied.model.stack import Frame, Thread

SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "access violation": "SIGSEGV",
}
COLLECTING = "Garbage-collecting"
"""The line above the frames of a thread that died during a collection, from Python 3.10 on."""
OWN_FAULTS = ("Fatal Python error: Segmentation fault", "Fatal Python error: Bus error")
"""What it prints when a thread's frames change under it."""
_HEADLINE = re.compile(rf"(?:Fatal Python error|Windows fatal exception): ({'|'.join(SIGNALS)})\s*$")
WATCHDOG = re.compile(r"Timeout \(\d+:\d\d:[\d.]+\)!$", re.MULTILINE)
"""The headline of `dump_traceback_later`."""
_THREAD = re.compile(
    r"(?:(?P<kind>Current thread|Thread) 0x(?P<id>[0-9a-f]+)(?: \[(?P<name>.*)\])?|Stack) "
    r"\(most recent call first\):"
)
_FRAME = re.compile(r'\s+File "(?P<file>.*)", line (?:(?P<line>\d{1,9})|\?+) in (?P<function>.*)')
_FRAME_ANYWHERE = re.compile(r'File "(?P<file>[^"]*+)", line (?:(?P<line>\d{1,9})|\?+) in (?P<function><.*?>|[\w\\]*)')
_FILLER = re.compile(
    r"\s*$|\s+\.\.\.$|\s+<[\w '-]+>$|\s+Garbage-collecting$|\s+Binary file \"|Extension modules: "
    r"|Current thread's C stack trace|<Cannot show all threads"
)
_ESCAPE = re.compile(r"\\(?:x[019a-f][0-9a-f]|u(?!d[89abd-f]|dc[0-7])[0-9a-f]{4}|U(?:000[1-9a-f]|0010)[0-9a-f]{4})")


class FatalError(Struct, frozen=True):
    """A dump that faulthandler wrote with nothing in between. `python_stacks` reads one that is torn."""

    signal: str | None
    threads: tuple[Thread, ...]
    """The thread that died comes first; it has no frames if Python did not know it."""


def split_dump(text: str) -> tuple[str, str]:
    """Separate what a program said from the last faulthandler dump that it printed."""
    words: list[str] = []
    dump: list[str] = []
    inside = False
    for line in text.splitlines():
        if headline := _HEADLINE.search(line) or WATCHDOG.search(line):
            inside, dump = True, [headline[0]]
            words += filter(None, [line[: headline.start()]])
        elif _THREAD.match(line) or (inside and _continues_a_dump(line)):
            inside = True
            dump.append(line)
        else:
            inside = False
            words.append(line)
    return "\n".join(words).strip("\n"), "\n".join(dump)


def _continues_a_dump(line: str) -> bool:
    return bool(_FRAME.match(line) or _FILLER.match(line))


def read_dump(text: str) -> FatalError:
    signal = None
    threads: list[tuple[re.Match[str], list[Frame]]] = []
    for line in _without_own_fault(text).splitlines():
        if headline := _HEADLINE.search(line):
            signal, threads = SIGNALS[headline[1]], []
        elif header := _THREAD.match(line):
            threads.append((header, []))
        elif threads and (frame := _FRAME.match(line)):
            threads[-1][1].append(_frame(frame))
    current, others = Thread(0), []
    for header, frames in threads:
        thread = Thread(int(header["id"] or "0", 16) % 2**64, header["name"], tuple(frames))
        if header["kind"] == "Thread":
            others.append(thread)
        else:
            current = thread
    return FatalError(signal, (current, *others) if threads else ())


def interrupted_signal(text: str) -> str | None:
    """The signal that faulthandler was handling, if it then faulted itself."""
    return read_dump(text).signal if _without_own_fault(text) != text else None


def _without_own_fault(text: str) -> str:
    """faulthandler walks threads that are still running, and can fault in one. It then prints a headline alone."""
    begun, opening, rest = text.rpartition("Fatal Python error: ")
    is_alone = (opening + rest).startswith(OWN_FAULTS) and not _THREAD.search(rest)
    return begun if is_alone and _THREAD.search(begun) else text


def read_frame(line: str) -> Frame | None:
    """From a line of a log, where other output may be glued to either end."""
    found = _FRAME_ANYWHERE.search(line)
    return found and _frame(found)


def _frame(found: re.Match[str]) -> Frame:
    number = int(found["line"]) if found["line"] else None
    return Frame("python", _unescape(found["function"]), _unescape(found["file"]), number)


def _unescape(text: str) -> str:
    """faulthandler writes ASCII only. It escapes none of that, so the `x64` in a Windows path is a folder."""
    return _ESCAPE.sub(lambda match: chr(int(match[0][2:], 16)), text)
