"""Each kind of death, with its stacks cut to what a page can carry."""

from collections.abc import Iterable
from typing import NamedTuple

from whydied.diagnose.frames import layer, test_frame
from whydied.model.death import Death, Report
from whydied.model.stack import Stack, Thread
from whydied.model.wording import count, some
from whydied.report.bug import Step, steps_of
from whydied.report.death import equal_deaths
from whydied.report.lost import lost_lines
from whydied.report.stack import Row, all_rows, folded_rows, without_values

_MOST_DETAILED = 16
_MOST_FRAMES = 200
_LONGEST_NAME = 300
_SHORTEST_WORDS, _LONGEST_WORDS = 1000, 20_000
_THREAD_BYTES = 600_000
"""For the other threads of all deaths together. The last words of equal deaths get half as much."""
_ROW_MARKUP = 80


class StackView(NamedTuple):
    """A stack both folded and whole, for the page to switch between."""

    folded: list[Row]
    whole: list[Row]
    depth: int

    @property
    def size(self) -> int:
        """Roughly, in bytes of the page."""
        return sum(_ROW_MARKUP + sum(len(str(part)) for part in row) for row in self.folded + self.whole)


class Crowd(NamedTuple):
    """Threads whose stacks read the same."""

    threads: int
    names: str
    ids: str
    top: Row
    stack: StackView


class Detail(NamedTuple):
    """What the page shows of one death when it is opened."""

    where: list[Row]
    """The innermost frame that can be the user's problem, the innermost such in Python, and the test's own."""
    facts: list[str]
    """Less those that only quote what it said."""
    lost: list[str]
    stack: StackView
    life: list[tuple[Step, StackView]]
    """Of the block that a memory checker saw misused."""
    crowds: list[Crowd]
    threads_left_out: int
    words: list[str]
    other_words: list[tuple[Death, list[str]]]
    """Of the equal deaths that said anything."""
    words_left_out: int
    steps: list[tuple[str, str]]


class DeathView(NamedTuple):
    """The deaths that share a fingerprint."""

    number: int
    deaths: list[Death]
    tolerated: bool
    is_only: bool
    detail: Detail | None

    @property
    def death(self) -> Death:
        return self.deaths[0]


def death_views(report: Report, directory: str) -> list[DeathView]:
    groups = [(group, False) for group in equal_deaths(report.deaths)]
    groups += [(group, True) for group in equal_deaths(report.tolerated)]
    room = _THREAD_BYTES // max(1, min(len(groups), _MOST_DETAILED))
    return [
        DeathView(
            number=number,
            deaths=group,
            tolerated=tolerated,
            is_only=len(groups) == 1,
            detail=_detail(group, directory, room) if number <= _MOST_DETAILED else None,
        )
        for number, (group, tolerated) in enumerate(groups, start=1)
    ]


def stack_view(stack: Stack, directory: str) -> StackView:
    whole = [row._replace(function=shorten(row.function, _LONGEST_NAME)) for row in all_rows(stack, directory)]
    if len(whole) > _MOST_FRAMES:
        half = _MOST_FRAMES // 2
        whole[half:-half] = [Row(f"... {count(len(whole) - _MOST_FRAMES, 'frame')}")]
    return StackView(folded_rows(stack, directory, most=16), whole, len(stack))


def shorten(text: str, most: int) -> str:
    """In the middle, since a test's id has its file at one end and its parameters at the other."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def _detail(group: list[Death], directory: str, room: int) -> Detail:
    death, with_output = group[0], [other for other in group[1:] if other.last_words]
    quoted = with_output[: room // _SHORTEST_WORDS // 2]
    share = min(_LONGEST_WORDS, room // 2 // max(1, len(quoted)))
    innermost = next((frame for frame in death.stack if layer(frame) == "code"), None)
    caller = next((frame for frame in death.stack if frame.kind == "python" and layer(frame) == "code"), None)
    frames = dict.fromkeys(frame for frame in (innermost, caller, test_frame(death.stack)) if frame)
    crowds = _crowds(death, directory, room)
    read = [reading.sentence for reading in death.readings]
    return Detail(
        where=[row for frame in frames for row in folded_rows((frame,), directory)[:1]],
        facts=[fact for fact in death.evidence if fact.partition(": ")[2] not in death.said and fact not in read],
        lost=[text + origin for text, origin in lost_lines(death)],
        stack=stack_view(death.stack, directory),
        life=[(step, stack_view(step.stack, directory)) for step in steps_of(death.bug)] if death.bug else [],
        crowds=crowds,
        threads_left_out=len(death.threads) - sum(crowd.threads for crowd in crowds),
        words=_tail(death.last_words, _LONGEST_WORDS),
        other_words=[(other, _tail(other.last_words, share)) for other in quoted],
        words_left_out=len(with_output) - len(quoted),
        steps=[_command_and_purpose(step) for step in death.next],
    )


def _crowds(death: Death, directory: str, room: int) -> list[Crowd]:
    """Those that a reading names come first, then the main thread, those in the project's own code, and the rarest."""
    named = {id for reading in death.readings for id in reading.threads}

    def rank(threads: list[Thread]) -> tuple[bool, bool, bool, int]:
        is_main = any(thread.id == death.pid for thread in threads)
        is_ours = any(layer(frame) == "code" and not frame.package for frame in threads[0].stack)
        return named.isdisjoint(thread.id for thread in threads), not is_main, not is_ours, len(threads)

    crowds = []
    groups = sorted(_alike(death.threads), key=rank)
    largest = max(groups, key=len, default=None)  # where the threads went, so it stays whatever the room
    for threads in groups:
        if room > 0 or threads is largest:
            crowds.append(_crowd(threads, death.pid, directory))
            room -= crowds[-1].stack.size + 10 * _ROW_MARKUP
    return crowds


def _alike(threads: Iterable[Thread]) -> Iterable[list[Thread]]:
    groups: dict[object, list[Thread]] = {}
    for thread in threads:
        key = tuple((frame.path, frame.function or frame.offset, frame.line) for frame in thread.stack)
        groups.setdefault(key, []).append(thread)
    return groups.values()


def _crowd(threads: list[Thread], pid: int | None, directory: str) -> Crowd:
    stack = stack_view(threads[0].stack, directory)
    if threads[1:]:
        stack = stack._replace(folded=without_values(stack.folded), whole=without_values(stack.whole))
    names = dict.fromkeys("main thread" if thread.id == pid else thread.name for thread in threads)
    own = tuple(frame for frame in threads[0].stack if layer(frame) in ("code", "stdlib"))
    top = folded_rows(own[:1], directory) or stack.folded or stack.whole
    return Crowd(
        threads=len(threads),
        names=some([name for name in names if name]),
        ids=some([str(thread.id) for thread in threads], most=8),
        top=top[0] if top else Row("(no stack)"),
        stack=stack,
    )


def _tail(words: str, most: int) -> list[str]:
    lines = words[-most:].splitlines()
    return ["…", *lines] if len(words) > most else lines


def _command_and_purpose(step: str) -> tuple[str, str]:
    command, separator, purpose = step.rpartition("  # ")
    return (command, purpose) if separator else (step, "")
