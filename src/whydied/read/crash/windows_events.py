"""What Windows tells of a crash: the event log's entry, the error dialog's details, and Visual Studio's sentence."""

import re
from itertools import islice

from whydied.model.stack import Frame
from whydied.read.exit_codes import decode
from whydied.read.facts import Dump, Fact, Reader
from whydied.read.pages import Page

_MOST_LINES = 30
_FIELDS = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "program": r"(?:Faulting application(?: name:)?|^Application Name:)\s+(?!path:|start )([^\s,]+)",
        "module": r"(?:Faulting module(?: name:)?|Fault Module Name:)\s+(?!path:)([^\s,]+)",
        "path": r"Faulting module path:\s+(\w:\\.+?\.(?:pyd|dll|exe))",
        "code": r"Exception code:?\s+(?:0x)?([0-9a-f]{8})\b",
        "offset": r"(?:Fault|Exception) offset:?\s+(?:0x)?([0-9a-f]{1,16})\b",
    }.items()
}
_UNHANDLED = re.compile(
    r"Unhandled exception at 0x\w+ (?:\((?P<module>[^)]+)\) )?in (?P<program>\S+): 0x(?P<code>[0-9A-Fa-f]{8})"
    r"(?:.* location 0x(?P<address>[0-9A-Fa-f]{1,16}))?"
)
_IS_PYTHON = re.compile(r"py|coverage|test", re.IGNORECASE)


def read(page: Page, start: int) -> tuple[Fact | None, int]:
    sentence = _UNHANDLED.search(page.line(start))
    told, last = (sentence.groupdict(), start) if sentence else _read_fields(page, start)
    if not (told.get("code") and _IS_PYTHON.search(told.get("program", ""))):
        return None, start
    signal, _ = decode(int(told["code"], 16))
    dump = Dump(kind="core", signal=signal, code=None if signal else int(told["code"], 16))
    dump.address = told.get("address") and hex(int(told["address"], 16))
    module = told.get("path") or told.get("module")
    if module and not re.match(r"unknown|StackHash", module):
        dump.native = (Frame("native", module=module, offset=told.get("offset") and hex(int(told["offset"], 16))),)
    return dump, last


def _read_fields(page: Page, start: int) -> tuple[dict[str, str], int]:
    told: dict[str, str] = {}
    last = start
    for end, line in islice(page.lines(start), _MOST_LINES):
        found = {name: match[1] for name, pattern in _FIELDS.items() if (match := pattern.search(line))}
        if ("program" in found) == bool(told):  # each entry begins with its program
            break
        if found:
            told, last = found | told, end
    return told, last


READER = Reader((b"Faulting application ", b"Application Name:", b"Unhandled exception at 0x"), read)
