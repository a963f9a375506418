"""The backtrace that a library prints below its complaint, where it can bury the complaint under hundreds of lines."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from whydied.model.stack import Frame, Stack
from whydied.read.crash import glog
from whydied.read.crash.frames import MOST_FRAMES

HEADING = re.compile(
    rf"(?:stack backtrace:|{glog.CHECK_HEADING}|Exception raised from .*\(most recent call first\):"
    r"|Stack trace:|Backtrace:|Backtrace for this error:)\s*$"
)
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        r"frame #\d+: (?P<function>.*?) \+ (?P<offset>0x\w+) \(0x\w+ in (?P<module>.*)\)$",  # PyTorch
        r"\[bt\] \(\d+\) (?P<module>[^\s(]+)(?:\((?P<function>.*?)(?:\+(?P<offset>0x\w+))?\) ?\[)?",  # dmlc
        r"(?<!\S)#\d+ +0x\w+(?: in (?P<function>\S.*))?$",  # gfortran
        glog.FRAME,
        r"^.*(?<!\S)(?P<index>\d{1,4}): +(?:0x\w+ - )?(?P<function>\S.*)",  # Rust, TVM
    )
]
_SOURCE = re.compile(r"(?<!\S)at (\S+?):(\d{1,9})(?::\d+)?$")
_OMISSION = re.compile(r"note: Some details are omitted|<omitting python frames>|\[\.\.\. omitted \d+ frames? \.\.\.\]")
_NAMELESS = {"", "<unknown>", "<unknown function>", "(unknown)", "???"}
_HASHES_AND_PARAMETERS = re.compile(r"\[[0-9a-f]{8,16}\]|::h[0-9a-f]{16}$|(?<=\w)\(.*\)(?: const)?$")
_PRINTER = re.compile(r"__rust_end_short_backtrace|^c10::\w*Error::\w*Error")


def read_frames(lines: Iterable[str]) -> tuple[Stack, int]:
    """From the lines below a heading: the frames that say anything, and how many of the lines were the backtrace."""
    frames: list[Frame] = []
    length = 0
    for line in (line.rstrip()[:2_000] for line in lines):
        if frames and (source := _SOURCE.search(line)):
            frames[-1] = replace(frames[-1], file=source[1], line=int(source[2]))
        elif not _OMISSION.search(line):
            if (frame := _frame(line, len(frames))) is None:
                break
            frames.append(frame)
        length += 1
        if length == MOST_FRAMES:
            break
    printing = max((index for index, frame in enumerate(frames) if _PRINTER.search(frame.function or "")), default=-1)
    return tuple(frame for frame in frames[printing + 1 :] if frame.function or frame.module), length


def _frame(line: str, index: int) -> Frame | None:
    """A bare number must follow on, or any line that begins with one would pass."""
    parts = next((found.groupdict() for pattern in _FRAMES if (found := pattern.search(line))), None)
    if parts is None or parts.get("index", str(index)) != str(index):
        return None
    name = _HASHES_AND_PARAMETERS.sub("", parts["function"] or "")
    if name in _NAMELESS:
        return Frame("native", module=parts.get("module"), offset=parts.get("offset"))
    return Frame("native", name, module=parts.get("module"))


def without_backtraces(text: str) -> str:
    """Drops the frames of each backtrace, and keeps its heading."""
    lines, position = text.split("\n"), 0
    kept: list[str] = []
    while position < len(lines):
        kept.append(lines[position])
        position += 1
        if HEADING.search(kept[-1]):
            position += read_frames(lines[index] for index in range(position, len(lines)))[1]
    return "\n".join(kept)
