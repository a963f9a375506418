"""A death as labelled lines, which the terminal colours and other formats take as they are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from whydied.diagnose.frames import layer, phase_on, test_frame
from whydied.diagnose.readings.waits import is_idle
from whydied.model.bug import Bug
from whydied.model.death import Death
from whydied.model.shell import join, on_one_line
from whydied.model.stack import Thread, Wait
from whydied.model.wording import brief, count
from whydied.report.bug import steps_of
from whydied.report.lost import lost_lines
from whydied.report.stack import Row, all_rows, folded_rows, without_values
from whydied.report.text import printable

LABEL_WIDTH = 7
_MOST_THREADS = 2
_CELL_LINES = 8
_MOST_PLACES = _MOST_VICTIMS = 3
_MOST_SUSPECTS = 5
_PHASES = {
    "startup": "at start-up",
    "collection": "during collection",
    "between-tests": "between tests",
    "shutdown": "at interpreter shutdown",
}


class StyledLine(NamedTuple):
    """One line of a report, in the parts that a terminal colours differently."""

    label: str
    text: str
    aside: str = ""
    """The less important end of the line."""

    def __str__(self) -> str:
        return printable(f"{self.label:<{LABEL_WIDTH}}{self.text}{self.aside}".rstrip())


def labelled(label: str, lines: Iterable[str | tuple[str, str]]) -> Iterator[StyledLine]:
    for line in lines:
        yield StyledLine(label, line) if isinstance(line, str) else StyledLine(label, *line)
        label = ""


def equal_deaths(deaths: Iterable[Death]) -> list[list[Death]]:
    groups: dict[str, list[Death]] = {}
    for death in deaths:
        groups.setdefault(death.fingerprint, []).append(death)
    return list(groups.values())


def headline(death: Death) -> str:
    if death.cause == "hang":
        how = "Hang"
    elif death.exit_code is not None:
        how = f"Exit {death.exit_code if death.exit_code < 2**31 else hex(death.exit_code)}"
    else:
        how = death.signal or "Process lost"
    where = f"in {death.test}" if death.test else _PHASES.get(death.phase or "", "")
    if death.test and death.phase:
        where += f" ({death.phase})"
    elif not death.test and death.test_file:
        where = f"{where} of {death.test_file}" if death.phase == "collection" else f"in {death.test_file}"
        where += f" (test number {death.test_position})" if death.test_position else ""
    elif not where and death.command:
        where = f"in {' '.join(death.command)[:100]}"
    who = [f"child process {death.pid or ''}".strip()] if death.role == "child" else []
    who += [f"worker {death.worker or ''}".strip()] if death.worker or death.role == "worker" else []
    return ", ".join(filter(None, [f"{how} {where}".strip(), " of ".join(who)]))


def times(group: list[Death]) -> str:
    return f"  ({len(group)} times)" if len(group) > 1 else ""


def where_to_read(deaths: Sequence[Death]) -> str:
    command = "log" if deaths[0].source else "show"
    return f'"whydied {command} --full" has each of the {len(deaths):,} deaths, with its last words.'


def _stacks(death: Death, directory: str, full: bool) -> Iterator[StyledLine]:
    rows = (all_rows if full else folded_rows)(death.stack, directory)
    if death.bug:
        yield from bug_lines(death.bug, directory, full=full)
    else:
        yield from labelled("Where", table(rows))
    sharing = {id for reading in death.readings if reading.kind == "shared-call" for id in reading.threads}
    if not full and death.cause == "hang":
        yield from _other_threads(_part_of_the_hang(death), directory, death.waits)
    elif not full and sharing:
        yield from _other_threads([thread for thread in death.threads if thread.id in sharing], directory)
    elif not full:
        yield from _python_side(death, directory)
    for thread in death.threads if full else ():
        yield StyledLine("", "", f"Thread {thread.id} {thread.name or ''}".rstrip() + " was in:")
        yield from labelled("", table(all_rows(thread.stack, directory)))


def bug_lines(bug: Bug, directory: str, *, full: bool) -> Iterator[StyledLine]:
    for step in steps_of(bug):
        rows = all_rows(step.stack, directory) if full else folded_rows(step.stack, directory, most=8)
        yield from labelled(step.label, [step.sentence, *table(rows)])


def death_lines(
    group: list[Death], directory: str, *, full: bool = False, is_tolerated: bool = False
) -> Iterator[StyledLine]:
    """What happened, then what was seen, then what is only suspected."""
    death = group[0]
    yield tolerated_line(group) if is_tolerated else StyledLine("DIED", headline(death), times(group))
    yield from labelled("", _places(group, full))
    if death.role == "child" and death.test and death.command:
        yield StyledLine("", f"The child ran: {brief(on_one_line(join(death.command)), 1000 if full else 110)}")
    yield from labelled("Also", _other_victims(group, full))
    address = f", address {death.fault_address}" if death.fault_address and death.signal == "SIGSEGV" else ""
    yield StyledLine("Cause", death.summary, f"  [{death.cause}{address}]")
    yield from labelled(
        "Said", [*(death.last_words.splitlines() if full else death.said), *lost_lines(death, full=full)]
    )
    yield from _stacks(death, directory, full)
    if cell := next((frame.cell for frame in reversed(death.stack) if frame.cell), None):
        source = cell.source.split("\n")
        yield StyledLine("", "", "The cell:")
        yield from labelled("", source if full or len(source) <= _CELL_LINES else [*source[:_CELL_LINES], "..."])
    yield from labelled("Lead", _leads(death, full))
    yield from labelled("Note", _notes(death, full))
    yield from labelled("Open", death.unknowns)
    yield from labelled("Advice", [death.advice] if death.advice else [])
    for other in group[1:] if full else ():
        yield from brief_lines(other, other.last_words.splitlines())


def tolerated_line(group: list[Death], place: str = "") -> StyledLine:
    return StyledLine("Note", f"Tolerated, since it failed nothing: {headline(group[0])}", f"{times(group)}{place}")


def blame_of(death: Death) -> str | None:
    """The sentence that goes before its suspects."""
    if death.blame or not death.suspects:
        return death.blame
    return "If not this test itself, then perhaps:" if death.test else "Perhaps left by:"


def _leads(death: Death, full: bool) -> Iterator[str | tuple[str, str]]:
    yield from (reading.sentence for reading in death.readings)
    yield from filter(None, [blame_of(death)])
    # Where a limit was reached, the report's leak lists the same tests.
    named = death.suspects if full else death.suspects[:_MOST_SUSPECTS] if death.limit is None else ()
    yield from ((f"  {suspect.test}", f"  {suspect.reason}") for suspect in named)
    yield from death.related_warnings


def _notes(death: Death, full: bool) -> list[str]:
    sentences = [reading.sentence for reading in death.readings]
    facts = [fact for fact in death.evidence if fact not in sentences]
    if full:
        return [*facts, *death.background, f"Its fingerprint is {death.fingerprint}."]
    return [fact for fact in facts if not fact.startswith(("It printed:", "Its last line was:", "The kernel raised"))]


def brief_lines(death: Death, words: Iterable[str], label: str = "Also") -> Iterator[StyledLine]:
    """What is a death's own, when another stands for its cause and its stack."""
    yield StyledLine(label, headline(death))
    yield from labelled("Said", words)


def _victim(death: Death) -> str | None:
    """A log may know only the file, or the command."""
    logged = death.source and (death.test_file or " ".join(death.command)[:100])
    return death.test or logged or _PHASES.get(death.phase or "")


def _other_victims(group: list[Death], full: bool) -> Iterator[tuple[str, str]]:
    first = group[0]
    tests = [test for test in dict.fromkeys(map(_victim, group)) if test and test != _victim(first)]
    shown = tests if full else tests[:_MOST_VICTIMS]
    yield from ((test, "") for test in shown)
    hidden = len(tests) - len(shown)
    has_other_words = any(death.last_words not in ("", first.last_words) for death in group)
    if hidden:
        yield f"and {count(hidden, 'more test')}", ""
    if not full and (hidden or has_other_words):
        yield "", where_to_read(group)


def _places(group: list[Death], full: bool) -> Iterator[tuple[str, str]]:
    """Where logs show these deaths."""
    logged = [death for death in group if death.source]
    for death in logged if full else logged[:_MOST_PLACES]:
        spans = [f"{what} {low}" + (f"-{high}" if high > low else "") for what, (low, high) in death.lines.items()]
        yield death.source or "", f"  lines: {', '.join(spans)}"
    if not full and logged[_MOST_PLACES:]:
        yield "", f"and {len(logged) - _MOST_PLACES:,} more"


def main_thread(death: Death) -> Thread | None:
    """Where another thread died. That one's stack does not show what set it going, and this one's often does."""
    threads = (thread for thread in death.threads if thread.id == death.pid or test_frame(thread.stack))
    return next(threads, None) if phase_on(death.stack) is None else None


def _python_side(death: Death, directory: str) -> Iterator[StyledLine]:
    main = main_thread(death)
    if main and death.stack and death.phase == "shutdown" and all(layer(frame) != "code" for frame in main.stack):
        yield StyledLine("", "", "It was another thread that died, while the main thread was shutting Python down.")
    elif main and (rows := folded_rows(main.stack, directory, most=8)):
        yield StyledLine(
            "" if death.stack else "Where", "", "It was another thread that died. Meanwhile, the main thread was in:"
        )
        yield from labelled("", table(rows))


def _part_of_the_hang(death: Death) -> list[Thread]:
    """The threads that hold or await the locks, where those are known. Otherwise, all that are not idle."""
    named = {id for reading in death.readings for id in reading.threads} if death.waits else set()
    return [thread for thread in death.threads if (thread.id in named if named else not is_idle(thread.stack))]


def _other_threads(threads: Iterable[Thread], directory: str, waits: Sequence[Wait] = ()) -> Iterator[StyledLine]:
    """A hung thread is often waiting for another. Those in the project's own code come first, then the rarest."""
    alike: dict[tuple[Row, ...], list[Thread]] = {}
    for thread in threads:
        if any(layer(frame) == "code" for frame in thread.stack):
            alike.setdefault(tuple(without_values(folded_rows(thread.stack, directory, most=6))), []).append(thread)

    def rank(rows: tuple[Row, ...]) -> tuple[bool, int]:
        return not any(layer(frame) == "code" and not frame.package for frame in alike[rows][0].stack), len(alike[rows])

    ranked = sorted(alike, key=rank)
    for rows in ranked[:_MOST_THREADS]:
        one = f"thread {alike[rows][0].id}" if waits else "another thread"
        who = f"{one} was" if len(alike[rows]) == 1 else f"{len(alike[rows]):,} other threads were"
        yield StyledLine("", "", f"Meanwhile, {who} in:")
        alone = folded_rows(alike[rows][0].stack, directory, most=6) if len(alike[rows]) == 1 else None
        yield from labelled("", table(alone or list(rows)))
    if rest := sum(len(alike[rows]) for rows in ranked[_MOST_THREADS:]):
        yield StyledLine("", "", f"... and {count(rest, 'more thread')}")


def step_lines(steps: Iterable[str]) -> Iterator[StyledLine]:
    """Commands with one purpose, such as those for each of several deaths, stand together under one comment."""
    serving: dict[str, list[str]] = {}
    for command, _, purpose in (step.rpartition("  # ") for step in dict.fromkeys(steps)):
        serving.setdefault(purpose, []).append(on_one_line(command))
    width = min(72, max((len(commands[0]) for commands in serving.values()), default=0))
    lines: list[str | tuple[str, str]] = []
    for purpose, (first, *others) in serving.items():
        lines += [(first.ljust(width), f"  # {purpose}"), *others]
    return labelled("Next", lines)


def table(rows: list[Row]) -> Iterator[tuple[str, str]]:
    frames = [row for row in rows if row.kind != "note"]
    first = min(44, max((len(row.function) for row in frames), default=0))
    second = min(48, max((len(row.where) for row in frames), default=0))
    for row in rows:
        if row.kind == "note":
            yield "", row.function
        else:
            yield row.function.ljust(first), f"  {row.where.ljust(second)}  {row.owner}".rstrip()
            yield from [(f"  {row.code}", "")] if row.code else ()
            yield from [("", f"  {row.values}")] if row.values else ()
