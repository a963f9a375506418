"""Python stacks among other output: faulthandler's dumps, pytest-timeout's, and ordinary tracebacks."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from whydied.model.stack import Frame, Stack, Thread
from whydied.read.crash.faulthandler import COLLECTING, OWN_FAULTS, SIGNALS, WATCHDOG, read_frame
from whydied.read.crash.frames import MOST_FRAMES, from_the_fault, last_cycle, symbol_frame
from whydied.read.exit_codes import decode
from whydied.read.facts import Dump, Fact, Reader
from whydied.read.node_ids import NODE_ID, OUTCOME
from whydied.read.pages import Line, Page

_MOST_OTHER_LINES = 16
"""Other threads and processes go on writing while a dump is printed."""
_MOST_THREADS = 200
_MOST_REPEATS = 1_000
_WIDTHS = (79, 80, 119, 120)
"""At which consoles wrap."""

_FATAL = re.compile(r"""(?<!['"`])(Fatal Python error|Windows fatal exception): (\S.*)""")
_THREAD = re.compile(
    r"(?:(Current thread|Thread) (?:0x([0-9a-fA-F]{1,16})|\S{1,20})(?: \[(.{0,80})\])?|Stack) \(most recent call first"
)
_WINDOWS = {
    "access violation": 0xC0000005,
    "stack overflow": 0xC00000FD,
    "int divide by zero": 0xC0000094,
    "float divide by zero": 0xC000008E,
    "float overflow": 0xC0000091,
    "integer overflow": 0xC0000095,
    "page error": 0xC0000006,
}
_C_FRAME = re.compile(r'Binary file "([^"]*)"(?:, at ([^\s+]*)\+(0x[0-9a-f]+))?')
_PIECE = re.compile(r"""(?:File|Thread 0x\w*|Current thread 0x\w*)(?: |$)|.*Fatal Python error:$""")
_REMAINDER = re.compile(rf"{NODE_ID} +(?!{OUTCOME}|File |Thread |Current thread|Fatal |Extension |Windows )(\S.*)")
_FOREIGN = re.compile(
    r"g?make(?:\[\d+\])?: |\S+: line \d+: |\*\*\* Signal|[.FEsx]*\.[.FEsx]* *(?:\[|$)|\[gw\d|\S+\.py\b"
)
"""Other output, where the reason for a fatal error should be."""
_REPEATED = re.compile(
    r"(?=.*(?:repeat|same|times|identical|more|like this|recurs))(?:[^\w=]|Previous|repeat|same)"
    r"[^\d\"]{0,60}(?:(\d{1,6})[^\d\"]{0,60})?$",
    re.IGNORECASE,
)
"""Somebody's note in place of frames."""
_ELISION = re.compile(r"[\[(<]? ?(?:\.\.\.|…|snip)|\[Previous line|\d+$")
"""Or a line's number, copied along with it."""
_BANNER = re.compile(r"\+{3} Timeout \+{3}")
_STACK_OF = re.compile(r"~ Stack of (.{0,200}?) ?\((\d{1,19})\) ~")
_TRACEBACK_FRAME = re.compile(
    r'File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9}), in (?P<function>\S+)'
    r"|^(?P<short>\S+\.py):(?P<at>\d{1,9}): in (?P<name>\S+)$"
)


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    end, line = next(_mended_lines(page, start))
    if _BANNER.search(line):
        return _read_timeout(page, start)
    if "Extension modules: " in line:  # only a fatal error prints this
        return _read_tail(page, start), start
    if "Current thread's C stack" in line or _C_FRAME.match(line):
        tail = cut_dump(page.before(start).lines()) or Dump(kind="fatal", is_cut=True)
        tail.kind, python_lines = "fatal", tail.stack_lines
        last = _read_threads(tail, page, start)
        tail.stack_lines = (*python_lines[:1], page.number(start), page.number(max(start, last)))
        return (tail, last) if tail.native else (None, start)
    if fatal := _FATAL.search(line):
        dump = _headline(fatal[1], fatal[2]) or _wrapped_headline(line, page, end)
        if dump and dump.message and (torn := _displaced_signal(page, end + 1)):
            end, dump = torn[0], Dump(kind="fatal", signal=torn[1])
        elif dump and dump.message:
            dump = _wrapped_headline(line, page, end) or _interrupted_headline(fatal[2]) or dump
        return (dump, _read_threads(dump, page, end + 1) or start) if dump else (None, start)
    if WATCHDOG.search(line):
        dump = Dump(kind="watchdog")
        return dump, _read_threads(dump, page, page.line_end(start) + 1) or start
    if _THREAD.search(line):
        above = [text for _, text in page.before(start).lines()[-2:]]
        dump = _joined_headline(above) or Dump(kind="headless")
        return dump, _read_threads(dump, page, start) or start
    return None, start


def _mended_lines(page: Page, start: int) -> Iterator[tuple[int, str]]:
    """faulthandler writes a line in pieces, and between two of them xdist may announce a test on a new line."""
    lines = page.lines(start)
    end, line = next(lines, (-1, ""))
    while end >= 0:
        next_end, following = next(lines, (-1, ""))
        if "::" in following and _PIECE.match(line) and (rest := _REMAINDER.match(following)):
            is_spaced = line.endswith(("File", " line", " in", "error:")) or rest[1].startswith(("(", "[", "in "))
            end, line = next_end, f"{line}{' ' * is_spaced}{rest[1]}"
        elif line.startswith('File "') and (whole := _unwrapped(line, following)):
            end, line = next_end, whole
        else:
            yield end, line
            end, line = next_end, following


def _unwrapped(line: str, following: str) -> str | None:
    """A frame that a console or a mail program broke in two."""
    frame = read_frame(line)
    if frame and frame.function:
        is_full = len(line) + 2 in _WIDTHS and re.fullmatch(r"[a-z\d_]+", following)
        return line + following if is_full else None
    if 'File "' in following or not following or len(line) > 1_000:
        return None
    whole = next((text for text in (line + following, f"{line} {following}") if read_frame(text)), None)
    return whole or (line + following if len(following) in _WIDTHS else None)


def _joined_headline(pieces: Sequence[str]) -> Dump | None:
    """A headline that names a signal or an exception only when its two lines are put together."""
    if len(pieces) < 2 or _FATAL.search(pieces[1]):
        return None
    found = (_FATAL.search(glue.join(pieces)) for glue in ("", " "))
    dumps = (_headline(fatal[1], fatal[2]) for fatal in found if fatal)
    return next((dump for dump in dumps if dump and not dump.message), None)


def _wrapped_headline(line: str, page: Page, end: int) -> Dump | None:
    return _joined_headline([line, *(text for _, text in islice(page.lines(end + 1), 1))])


def _interrupted_headline(reason: str) -> Dump | None:
    """Cut short, or with another program's words in place of the reason. Neither is a call to Py_FatalError."""
    begun = [name for words, name in SIGNALS.items() if len(reason) > 2 and words.startswith(reason)]
    if not (begun or _FOREIGN.match(reason)):
        return None
    told = [name for words, name in SIGNALS.items() if words in reason]
    told += [decode(int(code))[0] or "" for code in re.findall(r"Error (\d{3})$", reason)]
    return Dump(kind="fatal", signal=next(filter(None, begun + told), None))


def _displaced_signal(page: Page, start: int) -> tuple[int, str] | None:
    """Another process can write whole lines between faulthandler's opening words and the name of the signal."""
    for end, line in islice(page.lines(start), 4 * _MOST_OTHER_LINES):
        if _THREAD.search(line) or _FATAL.search(line) or line.startswith("Python runtime state"):
            return None
        if signal := next((name for words, name in SIGNALS.items() if line.endswith(words)), None):
            following = (text for _, text in islice(page.lines(end + 1), 2))
            return (end, signal) if any(map(_THREAD.search, following)) else None
    return None


def _headline(opening: str, reason: str) -> Dump | None:
    if opening.startswith("Windows"):
        number = re.match(r"code 0x([0-9a-fA-F]{1,8})\b", reason)
        code = int(number[1], 16) if number else next((c for t, c in _WINDOWS.items() if reason.startswith(t)), None)
        signal = decode(code)[0] if code and code >= 2**31 else None
        return None if code is None else Dump(kind="windows", signal=signal, code=None if signal else code)
    reason = reason.removeprefix(f"{opening}: ")  # two threads can write each piece in turn
    for words, signal in SIGNALS.items():
        if reason.startswith(words):
            # Two workers can die on one line, and dots can follow. A quotation mark or a sentence cannot.
            rest = reason.removeprefix(words).removeprefix(words)
            is_report = re.match(r"[.FEsx]* *(?:$|\[|Fatal|Thread 0x|Current thread|\S+\.py\b)", rest)
            return Dump(kind="fatal", signal=signal) if is_report else None
    if re.search(r"""\\n|['"][,)\]:]*$| in (?:\w+\.)?(?:std)?(?:err|out)""", reason):
        return None
    # Py_FatalError ends in abort(), but a failure to start ends in exit(1).
    at_start = re.match(r"init_|config_|Py_Initialize|[Ff]ailed to (?:import|get)", reason)
    return Dump(kind="fatal", signal=None if at_start else "SIGABRT", message=f"{opening}: {reason}")


def _read_threads(dump: Dump, page: Page, start: int) -> int:
    """Fills in the dump's stacks. Gives the end of its last line, or zero if it has none."""
    threads: list[tuple[re.Match[str], list[Frame]]] = []
    native: list[Frame] = []
    current: list[Frame] | None = None
    last = other_lines = first_of_current = last_of_current = 0
    for end, line in _mended_lines(page, start):
        if threads and not other_lines and _is_own_fault(dump, line, page, end):
            last = end
            break
        if frame := read_frame(line):
            if not threads:  # whoever pasted it left the header out
                threads.append((_THREAD.match("Stack (most recent call first"), current := []))  # type: ignore[arg-type]
            frames = threads[-1][1]
            frames += [frame] if len(frames) < MOST_FRAMES else []
            if frames is current:
                first_of_current, last_of_current = first_of_current or end, end
        elif frame := _c_frame(line):
            native.append(frame)
        elif threads and (repeated := _REPEATED.match(line)):
            threads[-1][1].extend(_left_out(threads[-1][1], repeated))
        elif _begins_a_dump(line):
            break
        elif header := _THREAD.search(line):
            if header[1] != "Thread" and current is not None:
                break
            threads.append((header, []))
            current = current if header[1] == "Thread" else threads[-1][1]
        elif "Extension modules: " in line:
            dump.kind = "fatal" if dump.kind == "headless" else dump.kind
            last = end
            break
        else:
            dump.collecting |= line.strip() == COLLECTING
            other_lines += 1
            if other_lines > _MOST_OTHER_LINES:
                break
            continue
        last, other_lines = end, 0
    _fill_threads(dump, threads, current)
    dump.native = from_the_fault(native)
    dump.stack_lines = (page.number(first_of_current), page.number(last_of_current)) if first_of_current else ()
    return last


def _left_out(frames: list[Frame], note: re.Match[str]) -> list[Frame]:
    """A note counts rounds or lines. One without a number stands for a few rounds at least."""
    length = last_cycle(frames[-16:])
    if not (length or (note[1] and re.search("repeat|same|identical|times", note[0]))):
        return []
    cycle, count = frames[-(length or 1) :], min(int(note[1] or 2), _MOST_REPEATS)
    return cycle * (count if not note[1] or "times" in note[0] else count // max(len(cycle), 1))


def _is_own_fault(dump: Dump, line: str, page: Page, end: int) -> bool:
    """Another process's headline would have stacks after it."""
    if dump.kind != "fatal" or dump.signal == "SIGSEGV" or not line.endswith(OWN_FAULTS):
        return False
    following = (text for _, text in islice(page.lines(end + 1), _MOST_OTHER_LINES))
    its_own = takewhile(lambda text: not _begins_a_dump(text), following)
    return not any(_THREAD.search(text) or read_frame(text) for text in its_own)


def _begins_a_dump(line: str) -> bool:
    return bool(_FATAL.search(line) or WATCHDOG.search(line) or _BANNER.search(line))


def _fill_threads(dump: Dump, threads: list[tuple[re.Match[str], list[Frame]]], current: list[Frame] | None) -> None:
    def thread(header: re.Match[str], frames: list[Frame]) -> Thread:
        return Thread(int(header[2] or "0", 16), header[3], tuple(frames))

    dump.current = next((thread(header, frames) for header, frames in threads if frames is current), dump.current)
    dump.others = tuple(thread(header, frames) for header, frames in _kept(threads) if frames is not current)


def _kept(threads: list[tuple[re.Match[str], list[Frame]]]) -> list[tuple[re.Match[str], list[Frame]]]:
    """The main thread comes last."""
    return threads if len(threads) <= _MOST_THREADS else [*threads[: _MOST_THREADS - 1], threads[-1]]


def _c_frame(line: str) -> Frame | None:
    """A frame of the C stack that faulthandler prints from Python 3.14 on."""
    found = _C_FRAME.search(line)
    return found and symbol_frame(*found.groups())


def _read_tail(page: Page, start: int) -> Dump | None:
    before = page.before(start)
    dump = cut_dump(before.lines()) if 'File "' in before.text else None
    if dump:
        dump.kind = "fatal"
    return dump


def cut_dump(lines: Sequence[Line]) -> Dump | None:
    """The frames at the end of these lines, which are all that is left of a dump."""
    found: list[tuple[int, Frame]] = []
    for number, text in reversed(lines):
        if frame := read_frame(text):
            found.insert(0, (number, frame))
        elif not _ELISION.match(text):
            break
    if not found:
        return None
    thread = Thread(0, None, tuple(frame for _, frame in found))
    return Dump(kind="headless", current=thread, stack_lines=(found[0][0], found[-1][0]), is_cut=True)


def _read_timeout(page: Page, start: int) -> tuple[Fact | None, int]:
    threads: list[tuple[re.Match[str], list[Frame]]] = []
    last = page.line_end(start)
    for end, line in page.lines(last + 1):
        if header := _STACK_OF.search(line):
            threads.append((header, []))
        elif threads and (frame := _traceback_frame(line)):
            threads[-1][1].append(frame)
        elif _BANNER.search(line):
            last = end
            break
        elif threads and end - last > 5_000:
            break
        else:
            continue
        last = end
    others = tuple(Thread(int(name[2]), name[1] or None, tuple(frames[::-1])) for name, frames in _kept(threads))
    return Dump(kind="pytest-timeout", others=others), last


def last_traceback(lines: Sequence[Line]) -> Stack:
    """The traceback of the exception that the next line reports."""
    frames = []
    since = 0
    for _, text in reversed(lines):
        frame = _traceback_frame(text)
        since = 0 if frame else since + 1
        if since > 6 or text.startswith("Traceback (most"):
            break
        frames += [frame] if frame else []
    return tuple(frames)


def _traceback_frame(line: str) -> Frame | None:
    found = _TRACEBACK_FRAME.search(line)
    if found is None:
        return None
    number = int(found["line"] or found["at"])
    return Frame("python", found["function"] or found["name"], found["file"] or found["short"], number)


READER = Reader(
    (
        *(b"Fatal Python error", b"Windows fatal exception", b"(most recent call first", b"Extension modules: "),
        *(re.compile(rb"Timeout \(\d+:"), b"+ Timeout +", b'Binary file "'),
    ),
    read,
)
