"""Bytes to pages of text, and lines without what terminals, CI systems and issue trackers add."""

import codecs
import html
import re
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

import msgspec

from whydied.model import InputError
from whydied.read.text import encoding_of

LONGEST_LINE = 64 << 20
_LONGEST_STACK = 32 << 20
_KEPT_OF_A_LINE = 1 << 19
_PARSED_OF_A_LINE = 2_000
_BEHIND, _AHEAD = 8_000, 2_500
_CONTROLS = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|[\]_][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|[()][0-B]|[=>78M])?")
_ENTITY = re.compile(r"&(?:quot|apos|lt|gt|amp|nbsp|#3[49]|#039|#x2[27]|#43);")
_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\(https?://[^\s()]{1,500}\)")
"""Text that is copied from GitHub's page has one wherever a number equals that of a line."""
_CURLY_FRAME = re.compile(r"File “([^”\n]{1,1000})”, line")
_DOCKER_RECORD = re.compile(r'^\{"log": ?("(?:[^"\\\n]|\\.)*+"), ?"stream":.*\n', re.MULTILINE)
"""A line of the file in which Docker keeps a container's output."""
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = re.compile(
    rf"""
    (?:[^\t]{{1,200}}\t[^\t]{{1,200}}\t(?=\d{{4}}-))?      # `gh run view --log` puts the job and the step first
    (?:\s*+(?:
        \[?(?:task\ )?(?:\d{{4}}-\d\d-\d\d[T\ ])?{_CLOCK}\]?(?:\ \d\d[OE]\+?|:|\ \|)?(?=\s|$)
      | \w{{3}},\ \d\d\ \w{{3}}\ \d{{4}}\ {_CLOCK}\ GMT    # copied from GitHub's page
      | \[\ *\d+(?:\.\d+|s)\]                             # the kernel, OBS
      | \#\d+\ \d+\.\d+(?=\s|$) | \d+\.\d{{1,3}}(?=\ )    # Docker, and its repeat of a failed step
      | >                                                 # a quotation, Nix's last lines
      | [\w.+-]{{1,80}}>(?=\s|$)                          # Nix
      | [\w.-]{{1,80}}\ +\|(?=\s|$) | [|│](?=\s|$)         # Compose, act, rattler-build
      | \[[^\]|]{{1,80}}\]\ +\|
      | \([\w.:]{{1,80}}\ pid=\d+[^)]{{0,40}}\) | \[rank\d+\]:  # Ray, torchrun
      | \d{{1,4}}:(?=\ )                                  # CTest, srun
      | \#\#\[(?:error|warning)\] | </?(?:pre|code|details)>
    )){{0,8}}
    """,
    re.VERBOSE,
)
_TIMESTAMP = re.compile(r"^[^\n\d]{0,200}(\d{4}-\d\d-\d\d[T ]" + _CLOCK + ")", re.MULTILINE)


class NoLog(InputError):
    """The file is empty or binary."""


class Line(NamedTuple):
    """A line without its decoration, and its number in the log."""

    number: int
    text: str


def clean(line: str) -> str:
    if len(line) > 2 * _PARSED_OF_A_LINE:  # a test's name is at the start, and a message is glued to the end
        line = f"{line[:_PARSED_OF_A_LINE]} ... {line[-_PARSED_OF_A_LINE:]}"
    prefix = _PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].strip().removesuffix("</pre>").removesuffix("</code>")


class Excerpt(NamedTuple):
    """Whole lines, left raw, because most are never looked at."""

    first: int = 1
    text: str = ""

    def lines(self, most: int | None = None) -> list[Line]:
        """The lines that are not blank, or the first few of them."""
        lines: list[Line] = []
        number = self.first
        for index, raw in enumerate(self.text.split("\n")):
            number += index > 0 and not raw.startswith("\r")
            if text := clean(raw):
                lines.append(Line(number, text))
                if len(lines) == most:
                    break
        return lines


class Page:
    """`text[start:end]` is the part to search. Its neighbours are around it, and `more` follows if a stack runs on.

    A line that follows a bare CR begins with one, and shares the number of the line before, as it does for grep.
    """

    def __init__(self, behind: str, body: str, ahead: str, number: int, more: Iterator[str] | None = None) -> None:
        self.is_thinned = False
        """Some lines with a trigger were passed over."""
        self._more = more or iter(())
        self.text = behind + body + ahead
        self.start, self.end = len(behind), len(behind) + len(body)
        self._has_returns = "\r" in self.text
        self._position, self._number = self.start, number

    def number(self, position: int) -> int:
        """Takes time in proportion to the distance from the last question."""
        low, high = sorted((self._position, position))
        breaks = self.text.count("\n", low, high)
        breaks -= self.text.count("\r", low + 1, high + 1) if self._has_returns else 0
        self._number += breaks if position > self._position else -breaks
        self._position = position
        return self._number

    def line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def line_end(self, position: int) -> int:
        return self.text.index("\n", position)

    def line(self, start: int) -> str:
        return clean(self.text[start : self.line_end(start)])

    def lines(self, start: int) -> Iterator[tuple[int, str]]:
        """From there on, each with the position of its end."""
        return ((end, clean(line)) for end, line in self.raw_lines(start))

    def raw_lines(self, start: int) -> Iterator[tuple[int, str]]:
        while (end := self.text.find("\n", start)) >= 0 or (end := self._extend(start)) >= 0:
            yield end, self.text[start:end]
            start = end + 1

    def _extend(self, start: int) -> int:
        while len(self.text) < _LONGEST_STACK and (block := next(self._more, None)) is not None:
            self.text += block
            self._has_returns |= "\r" in block
            if (end := self.text.find("\n", start)) >= 0:
                return end
        return -1

    def before(self, start: int) -> Excerpt:
        first = 0 if start <= _BEHIND else self.text.find("\n", start - _BEHIND, start) + 1
        return Excerpt(self.number(first), self.text[first:start]) if start - first <= _BEHIND else Excerpt()

    def after(self, start: int, size: int = _AHEAD) -> Excerpt:
        return Excerpt(self.number(start), self.text[start : start + size].rpartition("\n")[0])


def pages(name: str, chunks: Iterator[bytes]) -> Iterator[Page]:
    blocks = (_undecorated(block) for block in _whole_lines(name, _decoded(name, chunks)))
    waiting = deque([next(blocks, "\n")])

    def more() -> Iterator[str]:
        for block in blocks:
            waiting.append(block)
            yield block

    behind, number = "\n", 1
    while waiting:
        body = waiting.popleft()
        ahead = chain(list(waiting), more())
        page = Page(behind, body, next(ahead, ""), number, ahead)
        yield page
        number = page.number(page.end)
        behind = page.text[max(0, page.end - 2 * _BEHIND) : page.end]


def first_time(text: str) -> float | None:
    stamp = _TIMESTAMP.search(text)
    try:
        time = datetime.fromisoformat(stamp[1] if stamp else "")
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _decoded(name: str, chunks: Iterator[bytes]) -> Iterator[str]:
    head = next(chunks, b"")
    encoding = encoding_of(head)
    for spelling, high_bytes in (("utf-16-le", head[1:400:2]), ("utf-16-be", head[:400:2])):
        if encoding != "utf-16" and len(head) > 8 and high_bytes.count(0) / len(high_bytes) > 0.9 and any(head[:2]):
            encoding = spelling
    sample = head[: 1 << 16].decode(encoding, "replace")
    if len(head) < 1 << 16 and not sample.strip():
        raise NoLog(f"{name} is empty.")
    visible = sample.replace("\0", "").encode(errors="replace")  # a rotated log can begin with a hole
    if not visible or len(visible.translate(None, _CONTROLS)) < 0.97 * len(visible) - 2:
        raise NoLog(f"{name} is binary. Give a log as text, gzip, xz, bzip2, zip or tar.")
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    only_returns = "\n" not in sample.rstrip("\n") and len(head) < 1 << 20
    for chunk in chain([head], chunks):
        try:
            text = decoder.decode(chunk)
        except UnicodeError:
            raise NoLog(f"{name} is binary. Give a log as text, gzip, xz, bzip2, zip or tar.") from None
        yield text.replace("\r", "\n") if only_returns and "\n" not in text.rstrip("\n") else text


def _whole_lines(name: str, texts: Iterator[str]) -> Iterator[str]:
    rest, length = "", 0
    for text in texts:
        # A CR at the very end may be half of a CRLF.
        cut = text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1
        if cut:
            yield rest + text[:cut] + ("" if text[cut - 1] == "\n" else "\n")
            rest, length = "", 0
        rest, length = rest + text[cut:], length + len(text) - cut
        if length > LONGEST_LINE:
            raise InputError(f"{name} has a line of more than {LONGEST_LINE >> 20} MiB, so it is hardly a log.")
        if len(rest) > 2 * _KEPT_OF_A_LINE:
            rest = rest[:_KEPT_OF_A_LINE] + rest[-_KEPT_OF_A_LINE:]
    if rest:
        yield rest + "\n"


def _unpacked(record: re.Match[str]) -> str:
    try:
        return msgspec.json.decode(record[1], type=str).removesuffix("\n") + "\n"
    except (msgspec.DecodeError, UnicodeError):
        return record[0]


def _undecorated(text: str) -> str:
    if '{"log":' in text[:_BEHIND]:
        text = _DOCKER_RECORD.sub(_unpacked, text)
    # Asking for one character first is far quicker than a replacement that finds nothing.
    for old, new in (
        ("\0", ""),
        ("\ufeff", ""),
        ("\xa0", " "),
        ("&#10;", "\r"),  # in an attribute of a JUnit file, which stays one line for grep
        ("␛[", "\x1b["),
        ("\ufffd[", "\x1b["),
        ("^[[", "\x1b["),
    ):
        text = text.replace(old, new) if old[0] in text else text
    if "\x1b" in text:
        text = _ESCAPE.sub("", text.replace("\x1b[0m", "").replace("\x1b[32m", ""))
    if "(" in text and "]" in text and "](http" in text:
        text = _LINK.sub(r"\1", text)
    if "“" in text:
        text = _CURLY_FRAME.sub(r'File "\1", line', text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return text.replace("\r\n", "\n").replace("\r", "\n\r") if "\r" in text else text
