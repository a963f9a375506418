"""Values for the sections on leaks, experiments and the machine."""

from typing import NamedTuple

from whydied.model.death import Leak, Report, Trend
from whydied.model.growth import Allocation, Growth
from whydied.model.run import Machine
from whydied.model.wording import amount, size
from whydied.report.facts.growth import held_part
from whydied.report.html.deaths import StackView, shorten, stack_view
from whydied.report.leaks import forecast, summary, thread_creators

_MOST_LEAKS, _MOST_CREATORS = 100, 5
_LONGEST_ID = 300
_IN_BYTES = ("/dev/shm", "AS", "DATA", "STACK", "CORE", "FSIZE", "MEMLOCK")


class LeakView(NamedTuple):
    """The leaks of one resource, as the page shows them."""

    summary: str
    forecast: str | None
    span: str
    points: str
    """Of a polyline in a box of 100 by 20."""
    tests: list[tuple[str, str, str]]
    """The amount, the test and its worker."""
    tests_left_out: int
    creators: list[tuple[int, StackView]]


class SiteView(NamedTuple):
    """One place at which memory or descriptors grew, and what keeps them."""

    amount: str
    site: Allocation
    stack: StackView
    held: str | None
    """How much the holder keeps, where that is only a part."""


def site_views(growth: Growth, directory: str) -> list[SiteView]:
    return [
        SiteView(
            amount=amount(growth.resource, site.amount),
            site=site,
            stack=stack_view(site.stack, directory),
            held=held_part(growth, site),
        )
        for site in growth.sites[:_MOST_CREATORS]
    ]


def leak_views(report: Report, directory: str) -> list[LeakView]:
    return [_leak_view(trend, report, directory) for trend in report.trends]


def _leak_view(trend: Trend, report: Report, directory: str) -> LeakView:
    leaks = [leak for leak in report.leaks if leak.resource == trend.resource]
    low, high, last = min(trend.points), max(trend.points), max(len(trend.points) - 1, 1)
    points = [(100 * i / last, 20 * (high - point) / (high - low or 1)) for i, point in enumerate(trend.points)]
    return LeakView(
        summary=summary(trend),
        forecast=None if any(death.blame for death in report.deaths) else forecast(trend),
        span=" → ".join(amount(trend.resource, trend.points[end], bare=True) for end in (0, -1)),
        points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points),
        tests=[_leak_row(leak) for leak in leaks[:_MOST_LEAKS]],
        tests_left_out=max(0, trend.tests - _MOST_LEAKS),
        creators=[(total, stack_view(stack, directory)) for total, stack in thread_creators(leaks)[:_MOST_CREATORS]],
    )


def _leak_row(leak: Leak) -> tuple[str, str, str]:
    test = shorten(leak.test or "(outside any test)", _LONGEST_ID)
    return amount(leak.resource, leak.amount, bare=True), test, leak.worker or ""


def machine_facts(machine: Machine) -> dict[str, str]:
    limits = {**machine.limits, **machine.rlimits}
    facts = {
        "System": f"{machine.system} {machine.release} {machine.architecture}",
        "Distribution": ", ".join(filter(None, [machine.distribution, machine.libc])),
        "Image": machine.image,
        "CPU": machine.cpu,
        "Cores": machine.cores,
        "CPU quota": machine.cpu_quota,
        "Memory": machine.memory and size(machine.memory),
        "GPU driver": machine.gpu_driver,
        "Limits": "; ".join(f"{name} {_limit(name, value)}" for name, value in limits.items() if value is not None),
    }
    return {name: str(value) for name, value in facts.items() if value}


def _limit(name: str, value: int) -> str:
    return size(value) if name in _IN_BYTES or "memory" in name else f"{value:,}"
