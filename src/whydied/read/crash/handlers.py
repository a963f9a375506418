"""What native libraries print from their own handlers of a crash: Open MPI, PETSc, glog, Abseil, and small ones."""

import re
from collections.abc import Iterator
from itertools import dropwhile, islice, takewhile

from whydied.model.stack import Frame
from whydied.read.crash import glog
from whydied.read.crash.frames import MOST_FRAMES, SYMBOL_LINE, from_the_fault, owner_of, symbol_frame
from whydied.read.exit_codes import SIGNAL_NUMBERS
from whydied.read.facts import Dump, Fact, Reader
from whydied.read.pages import Line, Page

_MOST_OTHER_LINES = 12
"""Between two lines of one report. Several ranks of an MPI job often crash together."""
_DESCRIPTIONS = {"Seg": "SIGSEGV", "Abo": "SIGABRT", "Bus": "SIGBUS", "Ill": "SIGILL", "Flo": "SIGFPE"}

_OPEN_MPI = re.compile(r"(\[[\w.-]{1,100}:\d{1,9}\]) Signal: (Seg|Abo|Bus|Ill|Flo)[\w :]{1,30} \(\d+\)")
_FAILING_AT = re.compile(r"Failing at address: (\(nil\)|0x[0-9a-f]{1,16})")
_BACKTRACE_SYMBOL = re.compile(r"\[ ?\d+\] (/[^\s(]+)\(([^\s+)]*)(?:\+(0x[0-9a-f]+))?\)")
_RETURNS_HERE = re.compile(r"/lib(?:c|pthread)\.so\S* None|rt_sigreturn|__restore_rt")
_PETSC = re.compile(r"\[\d+\]PETSC ERROR: Caught signal number \d+ (SEGV|BUS|FPE|Illegal)")
_CYSIGNALS = re.compile(r"Unhandled (SIG(?:SEGV|ABRT|BUS|ILL|FPE))(?::| during)")
_HOME_MADE = re.compile(r"[^\"']{0,40}\bsignal:? (\d{1,2})\b[^\"']{0,60}$")
"""Only a backtrace below it shows that it is a handler's."""
_GLOG = re.compile(glog.SIGNAL_HEADING)
_GLOG_FRAME = re.compile(glog.FRAME)
_GLOG_HANDLER = re.compile(glog.HANDLER)


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    line = page.line(start)
    if found := _OPEN_MPI.search(line):
        dump = Dump(kind="handler", signal=_DESCRIPTIONS[found[2]])
        return dump, _read_open_mpi(dump, page, start, found[1])
    if found := _GLOG.search(line):
        dump = Dump(kind="handler", signal=found[1], address=found[2])
        return dump, _read_glog(dump, page, start)
    if found := _PETSC.search(line):
        return Dump(kind="handler", signal="SIGILL" if found[1] == "Illegal" else f"SIG{found[1]}"), start
    if found := _CYSIGNALS.match(line):  # its backtrace comes first, and then whatever gdb says
        above = dropwhile(lambda each: not SYMBOL_LINE.match(each.text), reversed(page.before(start).lines()))
        return _with_symbols(found[1], list(takewhile(lambda each: SYMBOL_LINE.match(each.text), above))[::-1]), start
    if (found := _HOME_MADE.match(line)) and (signal := SIGNAL_NUMBERS.get(int(found[1]))):
        below = list(takewhile(lambda each: SYMBOL_LINE.match(each.text), page.after(start, 20_000).lines()[1:]))
        return (_with_symbols(signal, below) if below else None), start
    return None, start


def _with_symbols(signal: str, lines: list[Line]) -> Dump:
    """The frames beyond the one where the handler returns to. Without that one, the innermost are missing."""
    frames = [symbol_frame(*found.groups()) for _, text in lines if (found := SYMBOL_LINE.match(text))]
    returns = (n for n, frame in enumerate(frames[:8]) if _RETURNS_HERE.search(f"{frame.module} {frame.function}"))
    native = tuple(frames[next(returns, len(frames)) + 1 :])
    return Dump(kind="handler", signal=signal, native=native, stack_lines=(lines[0][0], lines[-1][0]) if native else ())


def _lines_of(process: str, page: Page, start: int) -> Iterator[tuple[int, str]]:
    others = 0
    for end, line in page.lines(start):
        others = 0 if line.startswith(process) else others + 1
        if others > _MOST_OTHER_LINES or line.startswith(f"{process} *** "):
            return
        if not others:
            yield end, line[len(process) + 1 :]


def _read_open_mpi(dump: Dump, page: Page, start: int, process: str) -> int:
    frames: list[Frame] = []
    last = start
    for last, line in _lines_of(process, page, start):  # noqa: B007
        if address := _FAILING_AT.match(line):
            dump.address = address[1].replace("(nil)", "0x0")
        elif (entry := _BACKTRACE_SYMBOL.match(line)) and len(frames) < MOST_FRAMES:
            frames.append(symbol_frame(*entry.groups()))
    _take(dump, frames[1:], page, start, last)  # the first is where the handler returns to
    return last


def _read_glog(dump: Dump, page: Page, start: int) -> int:
    names: list[str] = []
    last = start
    for end, line in islice(page.lines(start), 1, None):
        if not (entry := _GLOG_FRAME.search(line)) or len(names) == MOST_FRAMES:
            break
        last = end
        if _GLOG_HANDLER.search(entry[1]):
            names.clear()
        elif entry[1] != "(unknown)":
            names.append(entry[1].removesuffix("()"))
    _take(dump, [Frame("native", name, module=owner_of(name, None)) for name in names], page, start, last)
    return last


def _take(dump: Dump, frames: list[Frame], page: Page, start: int, last: int) -> None:
    dump.native = from_the_fault(frames)
    if any(frame.function in ("raise", "gsignal") for frame in frames[:4]):  # then the address is the sender's pid
        dump.address = None
    dump.stack_lines = (page.number(start), page.number(last)) if dump.native else ()


READER = Reader(
    (
        b"] Signal: ",
        b"*** SIG",
        b"PETSC ERROR: Caught",
        b"Unhandled SIG",
        re.compile(rb"signal:? \d\d?\b[^\n]{0,60}\n[^\n]{0,400}\[0x"),
    ),
    read,
)
