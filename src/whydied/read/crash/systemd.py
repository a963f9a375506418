"""What systemd-coredump writes to the journal, and `coredumpctl info` shows."""

import re
from itertools import islice

from whydied.model.stack import Frame
from whydied.read.crash.frames import MOST_FRAMES, from_the_fault, symbol_frame
from whydied.read.facts import Dump, Fact, Reader
from whydied.read.pages import Page

_MOST_LINES_TO_THE_STACK = 600
"""Every loaded module gets a line first."""
_SIGNAL = re.compile(r"(?:^Signal: \d+ \(|terminated abnormally with signal \d+/)(SEGV|ABRT|BUS|ILL|FPE|TRAP|SYS)\b")
_PROCESS = re.compile(
    r"(?:Process|PID:) (?P<pid>\d+) \((?P<name>[^)]{1,40})\)(?: of user \d+ (?:dumped core|terminated abn)|$)"
)
_IS_PYTHON = re.compile(r"py|pt_|coverage|\[|test")
_THREAD = re.compile(r"Stack trace of thread \d+:$")
_FRAME = re.compile(r"#\d+ +0x[0-9a-f]+ (.+?) \((\S+?)(?: \+ (0x[0-9a-f]+))?\)$")


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    line = page.line(start)
    if not (_PROCESS.search(line) or _SIGNAL.search(line) or _THREAD.search(line)):
        return None, start
    dump, last = Dump(kind="core"), page.line_end(start)
    programs: list[re.Match[str]] = []
    for end, line in islice(page.lines(start), _MOST_LINES_TO_THE_STACK):
        if process := _PROCESS.search(line):
            if programs and process["pid"] != programs[0]["pid"]:
                break
            programs.append(process)
            last = end
        if signal := _SIGNAL.search(line):
            dump.signal, last = f"SIG{signal[1]}", end
        if _THREAD.search(line):
            last = _read_stack(dump, page, end)
            break
    is_pythons = not programs or _IS_PYTHON.search(programs[0]["name"])
    is_told = dump.signal or dump.native or any("user" in process[0] for process in programs)
    return (dump if is_pythons and is_told else None), last


def _read_stack(dump: Dump, page: Page, heading: int) -> int:
    """Reads only the first thread's stack, since that thread is the one that died."""
    frames: list[Frame] = []
    last, is_first = heading, True
    for end, line in islice(page.lines(heading + 1), MOST_FRAMES):
        found = _FRAME.search(line)
        if found and is_first:
            module = "" if found[2] == "n/a" else found[2]
            frames.append(symbol_frame(module, None if found[1] == "n/a" else found[1], found[3]))
            dump.stack_lines = (page.number(heading) + 1, page.number(heading) + len(frames))
        elif _THREAD.search(line):
            is_first = False
        elif line and not found:
            break
        last = end if line else last
    dump.native = from_the_fault(frames)
    if any(frame.function == "abort" for frame in dump.native[:5]):  # the journal does not name the signal
        dump.signal = dump.signal or "SIGABRT"
    return last


READER = Reader((b"  PID: ", b" Signal: ", b" of user ", b"Stack trace of thread"), read)
