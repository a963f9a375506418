"""Leaks as labelled lines."""

from collections.abc import Iterator, Sequence

from whydied.diagnose.frames import layer
from whydied.model.death import Leak, Report, Trend
from whydied.model.wording import amount, count
from whydied.report.death import Line, labelled, table
from whydied.report.stack import folded_rows

BARS = "▁▂▃▄▅▆▇█"
_TOP = 3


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
    end = "the count reaches zero"
    if limit := trend.limit:
        end = f"the limit of {amount(limit.resource, limit.value, bare=True)} ({limit.source})"
    return f"At this rate, {end} " + (
        f"after about {count(left, 'more test')}." if left else "with the next such test."
    )


def leak_lines(trend: Trend, report: Report, *, full: bool) -> Iterator[Line]:
    leaks = [leak for leak in report.leaks if leak.resource == trend.resource]
    yield Line("LEAK", summary(trend))
    first, last = (amount(trend.resource, value, bare=True) for value in (trend.points[0], trend.points[-1]))
    yield Line("Trend", f"{sparkline(trend.points)}  {first} → {last}")
    if (outlook := forecast(trend)) and not any(death.blame for death in report.deaths):
        yield Line("", outlook)
    if trend.tests:
        shown = leaks if full else leaks[:_TOP]
        rows: list[str | tuple[str, str]] = [
            (_who(leak), f"  +{amount(leak.resource, leak.amount, bare=True)}") for leak in shown
        ]
        yield from labelled("By", rows + ([("", f"and {len(leaks) - len(shown)} more")] if leaks[len(shown) :] else []))
    if trend.resource in ("mappings", "shared-memory") and trend.tests:
        yield Line("", "", "This is sampled from outside, so each amount goes to the longest test of its interval.")
    creator = next((leak.creator for leak in leaks if leak.creator), ())
    creator = tuple(frame for frame in creator if layer(frame) != "interpreter")
    yield from labelled("From", table(folded_rows(creator, report.run.directory if report.run else "")))


def _who(leak: Leak) -> str:
    return leak.test or "(collection)"
