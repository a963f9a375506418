"""The logs of AddressSanitizer, UBSan, ThreadSanitizer and valgrind, as complaints."""

import re
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

from whydied.model.bug import Access, Bug, BugKind, Complaint, Site
from whydied.model.stack import Frame, Stack
from whydied.read.crash.asan import read_bug, read_site

_START = re.compile(r"^(?=.*(?:ERROR: AddressSanitizer|WARNING: ThreadSanitizer|: runtime error: ))", re.MULTILINE)
_HEADLINE = re.compile(r"(\w+Sanitizer|runtime error): (.+?)(?: on .*address .*| \(pid=.*|: \(.*)?$")
_ACCESS = re.compile(r"^(READ|WRITE) of size", re.MULTILINE)
_LOCAL = re.compile(r"\[(\d+), (\d+)\) '(.+?)'.* <== Memory access at offset (\d+)")
_GLOBAL = re.compile(r"is located \d+ bytes (to the right of|after) global variable '(.+?)' .* of size (\d+)")
_OF_VARIABLES: dict[str, BugKind] = {"buffer-(over|under)flow": "overflow", "stack-use-after": "use-after-free"}
VALGRIND_ERROR = re.compile(r"<error>.*?</error>", re.DOTALL)
_BLOCK = re.compile(r"is ([\d,]+) bytes (inside|after|before) a block of size ([\d,]+) (free|alloc)'d")
_VALGRINDS: dict[str, Access] = {"InvalidRead": "read", "InvalidWrite": "write", "InvalidFree": "free"}


def read_complaints(log: str) -> Iterator[Complaint]:
    for report in _START.split(log)[1:]:
        if headline := _HEADLINE.search(report.partition("\n")[0]):
            yield _sanitizers(headline[1], headline[2], report)
    for text in VALGRIND_ERROR.findall(log):
        with suppress(ElementTree.ParseError):
            yield from _valgrinds(ElementTree.fromstring(text))


def _sanitizers(tool: str, message: str, report: str) -> Complaint:
    if tool == "ThreadSanitizer":
        now, before = (read_site(report, heading) or Site() for heading in (" of size ", "  Previous "))
        bug = Bug(kind="use-after-free", used=now, freed=before) if "use-after-free" in message else None
        sites = (now, before) if "race" in message else (now,)
        return Complaint(tool="ThreadSanitizer", message=message, sites=sites, bug=bug)
    used = read_site(report, tool) or Site()
    if tool == "runtime error":
        bug = Bug(kind="overflow", used=used) if re.match(r"index -?\d+ out of bounds", message) else None
        return Complaint(tool="UBSan", message=message, sites=(used,), bug=bug)
    bug, variable = read_bug(report), None
    kind = next((kind for pattern, kind in _OF_VARIABLES.items() if re.search(pattern, message)), None)
    if bug is None and kind:
        size = offset = None
        if local := _LOCAL.search(report):
            variable, size, offset = local[3], int(local[2]) - int(local[1]), int(local[4]) - int(local[1])
        elif shared := _GLOBAL.search(report):
            variable, size = shared[2], int(shared[3])
        access = _ACCESS.search(report)
        how: Access | None = None if access is None else "read" if access[1] == "READ" else "write"
        bug = Bug(kind=kind, access=how, size=size, offset=offset, used=used)
    return Complaint(tool="AddressSanitizer", message=message, sites=(used,), bug=bug, variable=variable)


def _valgrinds(error: ElementTree.Element) -> Iterator[Complaint]:
    """Leaks are left out, and so is an access that is near no block, which is only the crash itself."""
    kind, message = error.findtext("kind", ""), error.findtext("what", "")
    used, *others = [Site(None, _stack(each)) for each in error.iter("stack")] or [Site()]
    bug, block = None, _BLOCK.search(error.findtext("auxwhat", ""))
    if kind.startswith("Uninit"):
        bug = Bug(kind="uninitialized", used=used)
    elif kind in _VALGRINDS and block and others:
        distance, size, is_freed = int(block[1].replace(",", "")), int(block[3].replace(",", "")), block[4] == "free"
        bug = Bug(
            kind="invalid-free" if kind == "InvalidFree" else "use-after-free" if is_freed else "overflow",
            access=_VALGRINDS[kind],
            size=size,
            offset={"inside": distance, "after": size + distance, "before": -distance}[block[2]],
            used=used,
            freed=others[0] if is_freed else None,
            allocated=others[-1],
        )
    if bug:
        yield Complaint(tool="valgrind", message=message, sites=(used,), bug=bug)


def _stack(stack: ElementTree.Element) -> Stack:
    frames = []
    for each in stack.iter("frame"):
        module, line = each.findtext("obj", ""), each.findtext("line", "")
        file = "/".join(filter(None, [each.findtext("dir"), each.findtext("file")])) or None
        frames.append(Frame("native", each.findtext("fn"), file, int(line) if line.isdecimal() else None, module))
    return tuple(frame for frame in frames if "vgpreload" not in frame.path)
