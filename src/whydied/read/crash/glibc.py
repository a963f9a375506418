"""Before 2.26, glibc printed a backtrace and the whole memory map between its complaint and the abort."""

import re
from itertools import islice

from whydied.model.stack import Frame
from whydied.read.crash.frames import MOST_FRAMES, SYMBOL_LINE, symbol_frame
from whydied.read.facts import Dump, Fact, Reader
from whydied.read.pages import Page

_MAP = re.compile(r"=+ Memory map: =+$|[0-9a-f]{6,16}-[0-9a-f]{6,16} [r-]")


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    if not page.line(start).startswith("======= Backtrace: ="):
        return None, start
    complaints = [text[text.index("*** ") :] for _, text in page.before(start).lines()[-3:] if "*** " in text]
    dump, last = Dump(kind="handler", signal="SIGABRT", message=complaints[-1] if complaints else None), start
    frames: list[Frame] = []
    for end, line in islice(page.lines(start), 1, MOST_FRAMES):
        if found := SYMBOL_LINE.match(line):
            frames.append(symbol_frame(*found.groups()))
        elif not _MAP.match(line):
            break
        last = end
    dump.native = tuple(frames)
    dump.stack_lines = (page.number(start) + 1, page.number(start) + len(frames)) if frames else ()
    return dump, last


READER = Reader((b"= Backtrace: =",), read)
