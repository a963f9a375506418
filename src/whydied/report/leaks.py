"""Leaks as labelled lines."""

from collections import Counter
from collections.abc import Iterator, Sequence

from whydied.diagnose.frames import layer
from whydied.model.death import Leak, Report, Trend
from whydied.model.stack import Stack
from whydied.model.wording import amount, count
from whydied.report.death import StyledLine, labelled, table
from whydied.report.stack import folded_rows

BARS = "▁▂▃▄▅▆▇█"
_TOP, _TOP_CREATORS = 3, 2


def sparkline(points: Sequence[int]) -> str:
    low, span = min(points), max(points) - min(points) or 1
    return "".join(BARS[(point - low) * (len(BARS) - 1) // span] for point in points)


def summary(trend: Trend) -> str:
    what = amount(trend.resource, trend.total, trend.subject)
    if not trend.tests:
        return f"{what}, outside any test"
    who = f"{'dropped' if trend.subject else 'left'} by {count(trend.tests, 'test')}"
    return f"{what}, {who} {trend.shared or ''}".rstrip()


def forecast(trend: Trend) -> str | None:
    if trend.tests_left is None:
        return None
    left = int(float(f"{trend.tests_left:.2g}"))
    more = count(left, "more test")
    end = "the count reaches zero"
    if limit := trend.limit:
        end = f"it reaches the limit of {amount(limit.resource, limit.value, bare=True)} ({limit.source})"
    return f"At this rate, {end} {f'after about {more}' if left else 'in the next test'}."


def leak_lines(trend: Trend, report: Report, *, full: bool) -> Iterator[StyledLine]:
    leaks = [leak for leak in report.leaks if leak.resource == trend.resource]
    yield StyledLine("LEAK", summary(trend))
    first, last = (amount(trend.resource, value, bare=True) for value in (trend.points[0], trend.points[-1]))
    yield StyledLine("", f"{sparkline(trend.points)}  {first} → {last}")
    if (outlook := forecast(trend)) and not any(death.blame for death in report.deaths):
        yield StyledLine("", outlook)
    if trend.tests:
        shown, sign = leaks if full else leaks[:_TOP], "-" if trend.subject else "+"
        rows: list[str | tuple[str, str]] = [
            (_who(leak), f"  {sign}{amount(leak.resource, leak.amount, bare=True)}") for leak in shown
        ]
        yield from labelled(
            "Test", rows + ([("", f"and {len(leaks) - len(shown)} more")] if leaks[len(shown) :] else [])
        )
    if trend.resource in ("mappings", "shared-memory", "gpu-memory") and trend.tests:
        yield StyledLine(
            "", "", "This is sampled from outside, so each amount goes to the longest test of its interval."
        )
    yield from _creator_lines(leaks, report.run.directory if report.run else "", full)


def thread_creators(leaks: list[Leak]) -> list[tuple[int, Stack]]:
    """The threads and the stack of each piece of code that started some, however many tests called it. Most first."""
    totals: Counter[object] = Counter()
    stacks: dict[object, Stack] = {}
    for leak in leaks:
        if stack := tuple(frame for frame in leak.creator if layer(frame) != "interpreter"):
            caller = next((frame for frame in stack if layer(frame) == "code"), stack[0])
            key = caller.path, caller.function or caller.offset
            totals[key] += leak.amount
            stacks.setdefault(key, stack)
    return [(total, stacks[key]) for key, total in totals.most_common()]


def _creator_lines(leaks: list[Leak], directory: str, full: bool) -> Iterator[StyledLine]:
    totals = thread_creators(leaks)
    shown = totals if full else totals[:_TOP_CREATORS]
    for total, stack in shown:
        rows = table(folded_rows(stack, directory))
        heading = [("", f"{count(total, 'thread')}:")] if len(totals) > 1 else []
        yield from labelled("Start", [*heading, *rows])
    if rest := totals[len(shown) :]:
        yield StyledLine(
            "", "", f"and {count(sum(total for total, _ in rest), 'thread')} from {count(len(rest), 'other place')}"
        )


def _who(leak: Leak) -> str:
    return leak.test or "(collection)"
