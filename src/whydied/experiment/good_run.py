"""Finds a stored run of the same command from before the death, to compare with."""

from collections.abc import Iterator
from math import inf

from whydied.diagnose.changes import changes, side_of
from whydied.diagnose.run import diagnose
from whydied.experiment.inquiry import Good, Inquiry, Step
from whydied.experiment.target import Target
from whydied.model.facts import Fact
from whydied.model.side import Side
from whydied.store.run import latest_runs
from whydied.store.store import Store


def steps(inquiry: Inquiry) -> Iterator[Step]:
    def look() -> list[Fact]:
        """For the latest run of the same command that did not die, and differs in something that we can change."""
        target = inquiry.target
        inquiry.good = next((good for good in _good_runs(target, inquiry.store) if _differs(good, target)), None)
        return []

    if inquiry.good is None:
        yield Step("good-run", look)


def last_good_commit(target: Target, store: Store, *, if_all_else_is_equal: bool = False) -> str | None:
    ours = target.evidence.started.commit if target.evidence else None
    for good in _good_runs(target, store):
        if good.run and (commit := good.run.started.commit) and commit != ours:
            return None if if_all_else_is_equal and _differs(good, target) else commit
    return None


def _differs(good: Good, target: Target) -> bool:
    assert target.report is not None and isinstance(good.side, Side)
    return any(
        change.kind in ("package", "interpreter", "setting") for change in changes(good.side, side_of(target.report))
    )


def _good_runs(target: Target, store: Store) -> Iterator[Good]:
    """The runs of the same command that passed before the death, the latest first."""
    ours = target.report.run if target.report else None
    command, end = (ours.command, ours.start) if ours else (target.spec.command, inf)
    for evidence in latest_runs(store, lambda started: started.time < end and started.spec.command == command):
        report = diagnose(evidence)
        if report.run and report.run.status in (0, 1) and not report.deaths:
            yield Good(side_of(report), evidence)
