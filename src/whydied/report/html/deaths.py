"""Each kind of death, with its stacks cut to what a page can carry."""

from collections.abc import Iterable
from typing import NamedTuple

from whydied.diagnose.frames import layer, test_frame
from whydied.model.death import Death, Report
from whydied.model.stack import Stack, Thread
from whydied.model.wording import count, some
from whydied.report.bug import Step, steps_of
from whydied.report.death import equal_deaths, main_thread
from whydied.report.lost import lost_lines
from whydied.report.stack import Row, all_rows, folded_rows, without_values

_MOST_DETAILED = 16
_MOST_FRAMES = 200
_LONGEST_NAME = 300
_LONGEST_WORDS = 20_000
_SMALLEST_OTHER = 3000
"""Bytes of room for each death after the first of its kind."""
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


class Occurrence(NamedTuple):
    """What is one death's own, though others share its cause."""

    name: str
    """Within the ids of the page: `4`, or `4-2` for the second of that kind."""
    death: Death
    where: list[Row]
    """The innermost frame that can be the user's problem, the innermost such in Python, and the test's own."""
    meanwhile: list[Row]
    """The same for the main thread, if another died."""
    facts: list[str]
    """Less those that only quote what it said."""
    lost: list[str]
    words: list[str]


class Detail(NamedTuple):
    """What the page shows of one kind of death when it is opened."""

    first: Occurrence
    others: list[Occurrence]
    """As many as there is room for."""
    stack: StackView
    life: list[tuple[Step, StackView]]
    """Of the block that a memory checker saw misused."""
    crowds: list[Crowd]
    threads_left_out: int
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

    @property
    def left_out(self) -> int:
        """How many of the later ones have no place of their own on the page."""
        return len(self.deaths) - 1 - len(self.detail.others if self.detail else ())

    def id_of(self, index: int) -> str:
        """Of the element that explains this one of its deaths."""
        if index >= len(self.deaths) - self.left_out:
            return f"death-{self.number}-more"
        return f"death-{_name(self.number, index)}"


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
            detail=_detail(number, group, directory, room) if number <= _MOST_DETAILED else None,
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


def _name(number: int, index: int) -> str:
    return f"{number}-{index + 1}" if index else str(number)


def _detail(number: int, group: list[Death], directory: str, room: int) -> Detail:
    death, others = group[0], group[1 : 1 + room // _SMALLEST_OTHER]
    share = min(_LONGEST_WORDS, room // 2 // max(1, len(others)))
    crowds = _crowds(death, directory, room)
    return Detail(
        first=_occurrence(_name(number, 0), death, directory, _LONGEST_WORDS),
        others=[_occurrence(_name(number, n), other, directory, share) for n, other in enumerate(others, start=1)],
        stack=stack_view(death.stack, directory),
        life=[(step, stack_view(step.stack, directory)) for step in steps_of(death.bug)] if death.bug else [],
        crowds=crowds,
        threads_left_out=len(death.threads) - sum(crowd.threads for crowd in crowds),
        steps=[_command_and_purpose(step) for step in death.next],
    )


def _occurrence(name: str, death: Death, directory: str, longest_words: int) -> Occurrence:
    read, main = [reading.sentence for reading in death.readings], main_thread(death)
    return Occurrence(
        name=name,
        death=death,
        where=_key_rows(death.stack, directory),
        meanwhile=_key_rows(main.stack, directory) if main else [],
        facts=[fact for fact in death.evidence if fact.partition(": ")[2] not in death.said and fact not in read],
        lost=[text + origin for text, origin in lost_lines(death)],
        words=_tail(death.last_words, longest_words),
    )


def _key_rows(stack: Stack, directory: str) -> list[Row]:
    innermost = next((frame for frame in stack if layer(frame) == "code"), None)
    caller = next((frame for frame in stack if frame.kind == "python" and layer(frame) == "code"), None)
    frames = dict.fromkeys(frame for frame in (innermost, caller, test_frame(stack)) if frame)
    return [row for frame in frames for row in folded_rows((frame,), directory)[:1]]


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
