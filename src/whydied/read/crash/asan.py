"""AddressSanitizer's report of a misused heap block."""

import re

from whydied.model.bug import Access, Bug, BugKind, Site
from whydied.model.stack import Frame, Stack

_KINDS: dict[str, BugKind] = {
    "heap-buffer-overflow": "overflow",
    "heap-use-after-free": "use-after-free",
    "attempting double-free": "invalid-free",
    "attempting free on address": "invalid-free",
}
_BANNER = re.compile(rf"ERROR: AddressSanitizer: ({'|'.join(_KINDS)})")
_ACCESS = re.compile(r"^(READ|WRITE) of size", re.MULTILINE)
_BLOCK = re.compile(r"0x([0-9a-f]+) is located \d+ bytes .* (\d{1,19})-byte region \[0x([0-9a-f]+),")
FRAME_FORMAT = "    #%n %p %F %L {%m}"
"""For `stack_trace_format`. It adds the library, which the usual format leaves out where it has the source."""
_FRAME = re.compile(
    r"\s*#(\d{1,4}) 0x[0-9a-f]+ +(?:in (.+?) )?(\(\S+\+0x[0-9a-f]+\)|\S+)(?: \(BuildId: \w+\))?(?: \{(/.*)\})?$"
)
_SOURCE = re.compile(r"(.*?)(?::(\d{1,9}))?(?::\d+)?")
_OWN = re.compile(r"__(interceptor|asan|sanitizer)_|.*(/libsanitizer/|/compiler-rt/|lib(clang_rt\.)?asan)")
_INTERPRETERS = re.compile(r"_?Py[A-Za-z]*_|_?py(main|run)_|.*(^|[ /])(Objects|Python|Include|Modules)/")
_KEPT_FRAMES = 20


def read_bug(text: str) -> Bug | None:
    banner = _BANNER.search(text)
    if banner is None:
        return None
    report = text[banner.start() :]
    kind, access, block = _KINDS[banner[1]], _ACCESS.search(report), _BLOCK.search(report)
    how: Access | None = None if access is None else "read" if access[1] == "READ" else "write"
    return Bug(
        kind=kind,
        access="free" if kind == "invalid-free" else how,
        size=int(block[2]) if block else None,
        offset=int(block[1], 16) - int(block[3], 16) if block else None,
        used=read_site(report, "ERROR:"),
        freed=read_site(report, "freed by thread"),
        allocated=read_site(report, "allocated by thread"),
    )


def with_short_stacks(text: str) -> str:
    """Under Python its stacks run to hundreds of frames, and would push the report's start out of the last words."""
    if "AddressSanitizer" not in text:
        return text
    return "\n".join(
        line for line in text.split("\n") if not (frame := _FRAME.match(line)) or int(frame[1]) < _KEPT_FRAMES
    )


def read_site(report: str, heading: str) -> Site | None:
    """The stack below the first line that has this heading."""
    _, found, rest = report.partition(heading)
    return Site(None, _stack(rest.splitlines()[1:])) if found else None


def _stack(lines: list[str]) -> Stack:
    """From the first line that is a frame, as far as the interpreter, and without the sanitizer's own frames."""
    frames: list[Frame] = []
    for line in lines:
        found = _FRAME.match(line[:2000])
        if found is None and (frames or not line.startswith(("READ", "WRITE"))):
            break
        if found is None or _OWN.match(described := f"{found[2] or ''} {found[3]}"):
            continue
        if frames and _INTERPRETERS.match(described):
            break
        frames.append(_frame(found[2], found[3], found[4]))
    return tuple(frames)


def _frame(function: str | None, where: str, library: str | None) -> Frame:
    if where.startswith("("):
        module, _, offset = where.strip("()").rpartition("+")
        return Frame("native", function, module=module, offset=offset)
    source = _SOURCE.fullmatch(where)
    assert source is not None
    return Frame("native", function, source[1], int(source[2]) if source[2] else None, library)
