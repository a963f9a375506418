"""The reports of sanitizers, gdb and lldb. One parser reads all three, since they number their frames alike."""

import re
from itertools import islice, takewhile

from whydied.model.stack import Frame
from whydied.read.crash.asan import read_bug
from whydied.read.crash.frames import MACH_EXCEPTIONS, MOST_FRAMES, from_the_fault, last_cycle, owner_of
from whydied.read.facts import Dump, Fact, Reader
from whydied.read.pages import Page

_MOST_LINES_TO_THE_STACK = 60
_MOST_LINES_OF_A_REPORT = 1_000
"""A sanitizer prints at most 256 frames for each of its three stacks."""
_DEEPER_THAN_ANY_CHAIN = 1_000

_SANITIZER = re.compile(r"==\d+== ?ERROR: (?!Leak)(\w+Sanitizer):? ([\w-]+)")
_STOPPED = re.compile(
    r"(?:(?:Program|Thread \S+(?: \".{0,40}\")?) (?:received|terminated with) signal|stop reason = signal)"
    r" (SIG(?:SEGV|ABRT|BUS|ILL|FPE))|stop reason = (EXC_BAD_\w+|EXC_ARITHMETIC)"
)
_ADDRESS = re.compile(r"address[ =:]+0x([0-9a-f]{1,16})\b")
_NUMBERED = re.compile(r"(?:\* )?(?:frame )?#(\d{1,6}):? +(?:0x[0-9a-f]+(?::? +|$))?(?:in )?(.*)")
_LLDB = re.compile(r"([^\s`]+)`(.*?)(?: \+ \d+)?(?: at (\S+?):(\d{1,9})(?::\d+)?)?(?: \[\w+\])?$")
_IN_MODULE = re.compile(r"\(([^\s()]+?)(?::\w+)?\+(0x[0-9a-f]+)\)(?: \(BuildId: \w+\))?$| from (\S+)$")
_IN_SOURCE = re.compile(r"(?: at)? (\S+?):(\d{1,9})(?::\d+)?$")
_GDB_ARGUMENTS = re.compile(r" \((?:\)|[\w@]+=|\.\.\.).*")


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    line = page.line(start)
    if report := _SANITIZER.search(line):
        signal = f"SIG{report[2]}" if report[2] in ("SEGV", "BUS", "FPE", "ILL", "ABRT") else None
        dump = Dump(kind="sanitizer", signal=signal, message=line[report.start() :])
        below = (text for _, text in islice(page.lines(start), 1, _MOST_LINES_OF_A_REPORT))
        dump.bug = read_bug("\n".join([line, *takewhile(lambda text: "Sanitizer" not in text, below)]))
    elif stopped := _STOPPED.search(line):
        dump = Dump(kind="debugger", signal=stopped[1] or MACH_EXCEPTIONS.get(stopped[2]))
    elif (first := _NUMBERED.match(line)) and first[1] == "0" and re.search(r" \(.*\) (at|from) |\?\? \(\)|`", line):
        dump = Dump(kind="debugger")
    else:
        return None, start
    if address := _ADDRESS.search(line):
        dump.address = hex(int(address[1], 16))
    return dump, _read_backtrace(dump, page, start)


def _read_backtrace(dump: Dump, page: Page, start: int) -> int:
    entries, first, last = _numbered_entries(page, start)
    parsed = {entry: _frame(entry) for entry in set(entries)}
    frames = [parsed[entry] for entry in entries]
    dump.native = from_the_fault(frames)
    if len(dump.native) < len(frames):  # a signal that was raised again has the sender's pid for an address
        dump.address = None
    dump.stack_lines = (page.number(first), page.number(last)) if entries else ()
    return last


def _numbered_entries(page: Page, start: int) -> tuple[list[str], int, int]:
    """The text of each frame, and the ends of the first line and the last.

    Of the first backtrace with more than one frame: a debugger shows the innermost alone before it is asked for all.
    """
    entries: list[str] = []
    first = last = start
    idle, previous = 0, -1
    for end, line in page.lines(start):
        numbered = _NUMBERED.match(line)
        if numbered and (index := int(numbered[1])) <= previous and len(entries) > 1:
            break
        if numbered:
            if index == 0 or not entries:
                entries, first = [], end
            entries += _left_out(entries, numbered[2], index - previous - 1)
            entries += [numbered[2]] if len(entries) < MOST_FRAMES else []
            last, idle, previous = end, 0, index
        elif entries and idle == 0 and re.match(r"(?:at|from) \S+$|[\w@]+=", line):  # gdb wraps long frames
            entries[-1], last = f"{entries[-1][:2000]} {line}", end
        else:
            idle += 1
            is_another = last > start and len(entries) > 1 and (_SANITIZER.search(line) or _STOPPED.search(line))
            if is_another or idle > (_MOST_LINES_TO_THE_STACK if len(entries) < 2 else 20):
                break
    return entries, first, last


def _left_out(entries: list[str], following: str, count: int) -> list[str]:
    """People cut the middle out of a recursion, and the numbers of the frames say how much."""
    if not 0 < count < MOST_FRAMES - len(entries):
        return []
    names = [_frame(entry).function for entry in entries[-16:]]
    is_deep = count > _DEEPER_THAN_ANY_CHAIN
    length = last_cycle(names) or (last_cycle(names, whole=False) if is_deep else 0)
    if length and (is_deep or (_frame(following).function or "") in names[-length:]):
        return (entries[-length:] * (count // length + 1))[:count]
    return []


def _frame(entry: str) -> Frame:
    if lldb := _LLDB.match(entry):
        name = None if lldb[2].startswith("___lldb_unnamed") else lldb[2]
        return Frame("native", name, lldb[3], int(lldb[4]) if lldb[4] else None, lldb[1])
    module = offset = file = line = None
    if place := _IN_MODULE.search(entry):
        module, offset = place[1] or place[3], place[2]
    elif place := _IN_SOURCE.search(entry[-300:]):
        file, line = place[1], int(place[2])
    function = _GDB_ARGUMENTS.sub("", entry.removesuffix(place[0]) if place else entry).strip()
    module = module or owner_of(function, file)
    return Frame("native", None if function in ("", "??") else function, file, line, module, offset)


READER = Reader(
    (b"Sanitizer", re.compile(rb"#0[ :]"), re.compile(rb"signal SIG(?:SEGV|ABRT|BUS|ILL|FPE)"), b"stop reason = EXC"),
    read,
)
