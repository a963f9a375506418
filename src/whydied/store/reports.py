"""A stored run or a bundle, with all that is known about it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.next_steps import with_conclusion
from whydied.diagnose.run import diagnose
from whydied.model.death import Report
from whydied.model.run import Evidence
from whydied.store.bundle import load_series, write_bundle
from whydied.store.crash_reports import add_late_reports
from whydied.store.masking import masked
from whydied.store.run import load_run
from whydied.store.store import Store
from whydied.store.trial_log import Series, conclusions_about, distinct, findings_about, series_about


def open_report(name: str | None, store: Store) -> tuple[Report, Evidence]:
    """Findings made here replace those on the same question that a bundle brought."""
    place = store.find(name)
    evidence = load_run(place)
    add_late_reports(evidence, place)
    findings = {each.question: each for each in (*evidence.findings, *findings_about(store, evidence.started.time))}
    stored = (*evidence.conclusions, *conclusions_about(store, evidence.started.time))
    conclusions = {each.fingerprint: each for each in stored}
    for brought in evidence.conclusions:  # a machine on which it never died has nothing to add
        if brought.reproducer and not conclusions[brought.fingerprint].reproducer:
            conclusions[brought.fingerprint] = brought
    report = diagnose(evidence, leads=True)
    deaths = tuple(
        with_conclusion(death, conclusions.get(death.fingerprint), has_script="shrink" in findings)
        for death in report.deaths
    )
    report = replace(report, deaths=deaths, findings=tuple(findings.values()), conclusions=tuple(conclusions.values()))
    return masked(report, evidence), evidence


def pack(run: Path, store: Store, output: Path, *, with_cores: bool = False, brought: Sequence[Series] = ()) -> None:
    """With the findings and trials that the store has of it, and those that were `brought` in bundles."""
    report, evidence = open_report(str(run), store)
    own = load_series(run)[0] if evidence.foreign else []
    series = distinct([*brought, *own, *series_about(store, evidence.started.time)])
    write_bundle(run, report.findings, output, with_cores=with_cores, conclusions=report.conclusions, series=series)
