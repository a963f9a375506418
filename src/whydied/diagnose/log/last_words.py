"""Picks a death's last words out of a log, in which everybody's output runs together."""

import re
from itertools import dropwhile, takewhile

from whydied.diagnose.causes import complains
from whydied.diagnose.log.case import Case, is_loader
from whydied.diagnose.messages import MatchedMessage, recognise, stderr_lines
from whydied.read.facts import Status
from whydied.read.log.commands import is_prompted
from whydied.read.node_ids import NODE_ID, OUTCOME
from whydied.read.pages import Line

_MOST_LINES = 40
_MOST_AFTERWARDS = 8
_MARKERS = r"Fatal Python error: (?:Seg|Abo|Bus|Ill|Flo)|Windows fatal exception|\[gw\d+\] node down|\S*: line \d+: +\d"
_OWN_PART = re.compile(rf"(?:{_MARKERS}|make(?:\[\d+\])?: \*\*\*|Aborted(?: \(core dumped\))?$).*")
_EARLIER_STORY = re.compile(r'node down: |", line \d+ in |Extension modules: |^(?:\$|\+|```|##\[)|^_{3,} ')
_TEST_ENDED = re.compile(
    rf"%\]$|\[ *\d+/\d+\]$|^\[ +(?:OK|RUN|FAILED) +\]|{OUTCOME}$|\.\.\. ok$|^Finished test|^=+ .* in [\d.]+s"
)
_CHATTER = re.compile(
    r"(?:platform \w+ --|rootdir:|plugins:|cachedir:|configfile:|testpaths:|created: |scheduling tests|\d+ workers? \["
    r"|\[gw\d+\] |replacing crashed|Starting test|asyncio: |timeout(?: \w+)?: |hypothesis profile|shell: |env:$|\d+$"
    r"|Running tests under|Found \d+ test|Creating test database|System check ident|Start +\d+: |Test project "
    r"|make(?:\[\d+\])?: (?:Enter|Leav)|Using --randomly|django: |benchmark: |metadata: |\S+ \.\.\. skipped"
    r"|worker '\w+' crashed while|(?:FAILED|ERROR) \S+\.py::|\w+ \([\w.]+\)$|.* \.\.\. ?$"
    r"|\S*sh: (?:line )?\d+: +(?:\d+ )?Abort|.{0,40}\b(?i:exit|return)(?:ed with)? ?(?:code|status)\W+\d+\W*$)"
)
_WORKERS_RESULT = re.compile(rf"^\[gw\d+\] (?:\[[ \d/%]+\] )?{OUTCOME} {NODE_ID} +(?=\S)")
_TEST_NAME = re.compile(rf"^(?:\w+ \([\w.]+\) \.\.\.|(?=\S+\.py::){NODE_ID}) *")


def last_words(case: Case) -> list[Line]:
    if case.is_hang:
        return []
    if case.raised:
        return [Line(case.raised.line, case.raised.text)]
    if is_loader(case) and (shortage := _lack_of_shared_memory(case)):
        return [shortage]
    lines = _lines_before(case)
    # Without workers, what came before the end of an earlier test was survived.
    ended = max((index + 1 for index, line in enumerate(lines) if _TEST_ENDED.search(line.text)), default=0)
    recent, everything = _without_noise(lines[ended:]), _without_noise(lines)
    if _known_message(recent):
        return recent
    older = _known_message(everything)
    is_fatal = older is not None and not older.known.survivable
    if older and is_fatal and (case.down or older.known.cause == "thread-exhaustion"):
        return everything
    if (afterwards := _message_afterwards(case)) is not None:
        return afterwards
    return (
        _unknown_words(case, recent[-3:])
        if case.signal == "SIGABRT" and (case.session.has_begun or case.session.summary or case.dump)
        else []
    )


def _unknown_words(case: Case, lines: list[Line]) -> list[Line]:
    """Above a death stands whatever the job printed last. It counts if the victim printed it, or if it complains."""
    first = case.first
    since = first.running.number if first.running else first.line

    def is_anothers(line: Line) -> bool:  # a colon ends a person's "I get this error:"
        return line.number < since and (line.text.endswith(":") or not complains(line.text))

    return list(dropwhile(is_anothers, lines))


def _lack_of_shared_memory(case: Case) -> Line | None:
    """A worker, its parent and pytest each tell of a loader's death, and any of them may have the reason."""
    told = [Line(fact.line, fact.text) for fact in (case.first, case.child) if fact]
    for line in (*told, *reversed(case.first.before.lines()[-_MOST_LINES:])):
        if (found := _known_message([line])) and found.known.cause == "shared-memory-exhaustion":
            return line if case.signal in ("SIGBUS", None) else None
    return None


def _lines_before(case: Case) -> list[Line]:
    """Back to whatever ended an earlier death's story, and with the messages inside its own dumps."""
    first = case.first
    lines = (case.backtrace or first).before.lines()[-_MOST_LINES:]
    since = takewhile(lambda line: not (_EARLIER_STORY.search(line.text) or is_prompted(line.text)), reversed(lines))
    lines = list(since)[::-1]
    if case.backtrace:
        lines.append(Line(case.backtrace.line, case.backtrace.text))
    has_own_message = first is case.native or first is case.stop or (case.dump and case.dump.message)
    if not has_own_message:
        is_parents = isinstance(first, Status) and first.teller == "parent"
        lines.append(Line(first.line, first.text if is_parents else _glued_to(first.text)))
    lines += [Line(dump.line, text) for dump in (case.dump, case.native) if dump for text in _rows(dump.message)]
    return lines


def _message_afterwards(case: Case) -> list[Line] | None:
    """The two streams are often out of step, and people quote the message below the crash."""
    has_stack = case.dump is not None and case.dump.current is not None
    afterwards = _without_noise((case.dump or case.first).after.lines(2 if has_stack else _MOST_AFTERWARDS))
    later = _known_message(afterwards)
    if later is None or case.down:
        return None
    if later.known.survivable or later.line.startswith("Fatal Python"):
        return None
    return [line for line in afterwards if later.line in line.text]


def _glued_to(line: str) -> str:
    report = _OWN_PART.search(line)
    return line[: report.start()] if report else ""


def _rows(message: str | None) -> list[str]:
    return message.splitlines() if message else []


def _without_noise(lines: list[Line]) -> list[Line]:
    return [
        Line(number, printed)
        for number, line in lines
        if not _CHATTER.match(text := _WORKERS_RESULT.sub("", line))
        for printed in stderr_lines(_TEST_NAME.sub("", text))
        if printed.strip(".")
    ]


def _known_message(lines: list[Line]) -> MatchedMessage | None:
    return recognise([line.text for line in lines])
