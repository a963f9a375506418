"""A lane for each process, and its usage against the limits. The scripts draw them."""

import json
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from whydied.diagnose.roles import Family
from whydied.model.death import Death, Report
from whydied.model.journal import Journal, Test
from whydied.model.limit import Limit
from whydied.model.run import Evidence, Limits, Sample
from whydied.model.wording import amount
from whydied.report.death import headline
from whydied.report.html.deaths import DeathView, shorten
from whydied.report.text import printable

_TITLES = {"threads": "Threads", "memory": "Memory", "files": "Descriptors", "gpu-memory": "GPU memory"}
_UNITS = {"threads": 1, "memory": 1 << 16, "files": 1, "gpu-memory": 1 << 20}
"""Readings are stored in these steps, and only when they change."""
_TICK = 1e-5
_FAR = 5
"""A limit this many times the peak would flatten the lines, so it is only named."""
_ID_BYTES = 2_500_000
_ID_LENGTHS = (1000, 240, 170, 120, 80, 50, 30)
_LONGEST_HEADLINE = 280
_MOST_CHILDREN = 24
_NOT_RESIDENT = {"ulimit -v": "address space", "ulimit -d": "data segments"}

Points = list[tuple[float, int]]


class Mark(NamedTuple):
    """A death on the timeline."""

    time: float
    death: Death
    view: DeathView
    target: str
    """The id of its explanation."""


@dataclass
class ProcessLane:
    """One process's row of the timeline."""

    name: str
    pid: int | None
    start: float
    end: float
    journal: Journal | None = None
    usage: dict[str, Points] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    leaks: dict[int, dict[str, str]] = field(default_factory=dict)
    """By the test's position and the resource, how much it leaked, in words."""

    @property
    def tests(self) -> list[Test]:
        return self.journal.tests if self.journal else []

    def end_of(self, test: Test) -> float:
        """A victim ends at its death, though its process is still sampled while its stacks are read."""
        return test.end or max(test.start, self.marks[-1].time if self.marks else self.end)

    def peak(self, resource: str) -> str:
        return amount(resource, _peak(line), bare=True) if (line := self.usage.get(resource)) else ""

    @property
    def fate(self) -> str:
        if self.marks:
            return headline(self.marks[0].death)
        if self.journal and self.journal.recycled:
            return f"Recycled ({self.journal.recycled.source})"
        if self.journal and self.journal.cut:
            return "Its journal is incomplete"
        return f"In flight: {self.tests[-1].id}" if self.tests and self.tests[-1].end is None else ""


class Plot(NamedTuple):
    """One resource over time, below the lanes."""

    resource: str
    title: str
    caption: str
    peak: int
    limit: int | None
    """None when there is none near enough to draw."""
    total: Points
    """Of all the lanes, when the limit is on that."""


class Timeline(NamedTuple):
    """All that the page needs to draw a run over time."""

    lanes: list[ProcessLane]
    plots: list[Plot]
    data: str
    """JSON, packed so that no text of the user's is ever parsed as part of the page."""
    ids: str
    """The same for the tests' ids, lane after lane."""
    longest_id: int | None
    """Set when ids were shortened to this."""


def timeline(report: Report, evidence: Evidence, deaths: list[DeathView]) -> Timeline:
    lanes = _runner_lanes(evidence)
    _mark_leaks(lanes, report)
    _mark_deaths(lanes, deaths)
    origin = evidence.started.time
    if report.run and report.run.status is None:
        _prolong_tests_in_flight(lanes, evidence)
    lanes.sort(key=_lane_order)
    plots = [_plot(name, lanes, report, evidence) for name in _TITLES if any(lane.usage.get(name) for lane in lanes)]
    data = {
        "tick": _TICK,
        "end": _ticks(max((lane.end for lane in lanes), default=origin), origin),
        "lanes": [_lane_data(lane, origin) for lane in lanes],
        "plots": [_plot_data(plot, origin) for plot in plots],
    }
    return Timeline(lanes, plots, _pack(data), *_pack_ids([test.id for lane in lanes for test in lane.tests]))


def _runner_lanes(evidence: Evidence) -> list[ProcessLane]:
    family = Family(evidence)
    samples: dict[int, list[Sample]] = defaultdict(list)
    for sample in evidence.all(Sample):
        samples[id(family.journal(sample.pid, sample.time))].append(sample)
    runners = family.runners
    has_workers = any(journal.worker for journal in runners)
    lanes = []
    for journal in runners or [journal for journal in evidence.journals if id(journal) in samples]:
        name = journal.worker or ("controller" if has_workers and not journal.tests else "main")
        end = max([journal.start, journal.last_entry, *(sample.time for sample in samples[id(journal)])])
        usage = {resource: _usage(resource, journal, samples[id(journal)]) for resource in _TITLES}
        lanes.append(ProcessLane(name, journal.pid, journal.start, end, journal, usage))
    return lanes


def _lane_order(lane: ProcessLane) -> tuple[object, ...]:
    """The controller, then gw2 before gw10, then the processes that ran no tests."""
    return lane.journal is None, lane.name != "controller", len(lane.name), lane.name, lane.start


def _usage(resource: str, journal: Journal, samples: list[Sample]) -> Points:
    """The probe's readings between tests, and the supervisor's during them."""
    own = journal.readings
    readings = zip(own.times, own.column(resource), strict=True) if resource in own.COLUMNS else ()
    sampled = [(sample.time, getattr(sample, resource.replace("-", "_")) or 0) for sample in samples]
    return sorted(point for point in (*readings, *sampled) if point[1] > 0)


def _mark_leaks(lanes: list[ProcessLane], report: Report) -> None:
    subjects = {trend.resource: trend.subject for trend in report.trends}
    leaked: dict[tuple[str | None, str | None], dict[str, str]] = defaultdict(dict)
    for leak in report.leaks:
        leaked[leak.worker, leak.test][leak.resource] = amount(leak.resource, leak.amount, subjects.get(leak.resource))
    for lane in lanes:
        worker = lane.journal.worker if lane.journal else None
        lane.leaks = {index: found for index, test in enumerate(lane.tests) if (found := leaked.get((worker, test.id)))}


def _mark_deaths(lanes: list[ProcessLane], views: list[DeathView]) -> None:
    """A process that ran no tests gets a lane by dying. When many do, the rest share one."""
    runners = list(lanes)
    marks = [
        Mark(death.time, death, view, view.id_of(index))
        for view in views
        for index, death in enumerate(view.deaths)
        if death.time is not None
    ]
    for mark in marks:
        time, death, *_ = mark
        lane = next((lane for lane in reversed(runners) if lane.pid == death.pid and lane.start <= time), None)
        if lane is None:
            if len(lanes) - len(runners) < _MOST_CHILDREN:
                lanes.append(ProcessLane(death.role, death.pid, time, time))
            elif lanes[-1].pid is not None:
                lanes.append(ProcessLane("others", None, time, time))
            lane = lanes[-1]
        lane.marks.append(mark)
        lane.start, lane.end = min(lane.start, time), max(lane.end, time)


def _prolong_tests_in_flight(lanes: list[ProcessLane], evidence: Evidence) -> None:
    """A quiet test writes nothing, so it ran for as long as anything was recorded."""
    end = max([*(event.time for event in evidence.events), *(lane.end for lane in lanes)], default=0.0)
    for lane in lanes:
        if lane.journal and not lane.journal.cut and lane.journal.position().test and not lane.marks:
            lane.end = end


def _plot(resource: str, lanes: list[ProcessLane], report: Report, evidence: Evidence) -> Plot:
    measured = [lane for lane in lanes if lane.usage.get(resource)]
    peak = max(_peak(lane.usage[resource]) for lane in measured)
    caption = f"peak {amount(resource, peak, bare=True)}"
    limit = _tightest(resource, report, evidence)
    if limit is None:
        return Plot(resource, _TITLES[resource], caption, peak, None, [])
    total = _total(resource, measured) if limit.shared and len(measured) > 1 else []
    if total:
        caption += f", {amount(resource, _peak(total), bare=True)} together"
    caption += f" · limit {amount(resource, limit.value, bare=True)} ({limit.source})"
    if limit.source in _NOT_RESIDENT:
        caption += f", on {_NOT_RESIDENT[limit.source]}, while the lines show resident memory"
    if limit.used and (limit.shared or limit.source in _NOT_RESIDENT) and limit.fullness > 1 / _FAR:
        caption += f", {limit.fullness:.0%} in use{' by all who share it' if limit.shared else ''}"
    if limit.value > _FAR * max(peak, _peak(total)):
        return Plot(resource, _TITLES[resource], f"{caption}, off the scale", peak, None, [])
    return Plot(resource, _TITLES[resource], caption, max(peak, _peak(total)), limit.value, total)


def _tightest(resource: str, report: Report, evidence: Evidence) -> Limit | None:
    """The limit that killed, or else the one that last had the least room."""
    fatal = [death.limit for death in report.deaths if death.limit and death.limit.resource == resource]
    latest = {event.pid: event.limits for event in evidence.all(Limits)}
    known = [limit for limits in latest.values() for limit in limits if limit.resource == resource]
    return min(fatal or known, key=lambda limit: limit.value - (limit.used or 0), default=None)


def _total(resource: str, lanes: list[ProcessLane]) -> Points:
    changes: Points = []
    for lane in lanes:
        points = [(lane.start, 0), *lane.usage[resource], (lane.end, 0)]
        changes += [(time, after - before) for (_, before), (time, after) in pairwise(points)]
    total, sums = 0, []
    for time, change in sorted(changes, key=lambda change: change[0]):
        total += change
        sums.append((time, total))
    return sums


def _peak(points: Points) -> int:
    return max((value for _, value in points), default=0)


def _lane_data(lane: ProcessLane, origin: float) -> dict[str, object]:
    phases = lane.journal.phases if lane.journal else []
    return {
        "name": printable(lane.name),
        "pid": lane.pid,
        "start": _ticks(lane.start, origin),
        "end": _ticks(lane.end, origin),
        "starts": _differences(_ticks(test.start, origin) for test in lane.tests),
        "lengths": [_ticks(lane.end_of(test), test.start) for test in lane.tests],
        "outcomes": [test.outcome for test in lane.tests],
        "phases": [(_ticks(time, origin), phase) for time, phase in phases],
        "usage": {resource: _line(resource, points, origin) for resource, points in lane.usage.items()},
        "leaks": list(lane.leaks.items()),
        "marks": [
            {
                "time": _ticks(time, origin),
                "text": shorten(printable(headline(death)), _LONGEST_HEADLINE),
                "number": view.number,
                "target": target,
                "tolerated": view.tolerated,
            }
            for time, death, view, target in lane.marks
        ],
    }


def _plot_data(plot: Plot, origin: float) -> dict[str, object]:
    return {
        "resource": plot.resource,
        "unit": _UNITS[plot.resource],
        "peak": plot.peak,
        "limit": plot.limit,
        "total": _line(plot.resource, plot.total, origin),
    }


def _line(resource: str, points: Points, origin: float) -> dict[str, list[int]]:
    rounded = [(_ticks(time, origin), round(value / _UNITS[resource])) for time, value in points]
    changes = rounded[:1] + [after for before, after in pairwise(rounded) if after[1] != before[1]]
    return {"times": _differences(time for time, _ in changes), "values": _differences(value for _, value in changes)}


def _ticks(time: float, origin: float) -> int:
    return round((time - origin) / _TICK)


def _differences(numbers: Iterable[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *numbers])]


def _pack_ids(ids: Sequence[str]) -> tuple[str, int | None]:
    """Ids repeat each other and pack well. Those that do not, such as digests, lose their middles until they fit."""
    texts = [printable(name) for name in ids]
    for most in _ID_LENGTHS:
        packed = _pack([shorten(text, most) for text in texts])
        if len(packed) <= _ID_BYTES:
            break
    return packed, most if any(len(text) > most for text in texts) else None


def _pack(value: object) -> str:
    return b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()
