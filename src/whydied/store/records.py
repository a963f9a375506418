"""Opens stored runs and logs as records for history."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from whydied.diagnose.changes import side_of
from whydied.diagnose.kinship import Traits
from whydied.diagnose.leads import can_have_leads, rank
from whydied.diagnose.leaks.growth import module_of
from whydied.diagnose.run import sketch
from whydied.model import InputError
from whydied.model.death import Death
from whydied.model.history import Ranked, Record
from whydied.model.log import Log
from whydied.model.run import Ending
from whydied.store.logs import read_logs
from whydied.store.masking import masked
from whydied.store.run import load_run
from whydied.store.store import Store

_MOST_RANKED = 50
_MOST_RANKINGS = 30
"""Of equal deaths. More would add time, and little else."""


def read_records(names: Sequence[str], store: Store, on_error: Callable[[InputError], None]) -> Iterator[Record]:
    is_sized, seen = False, Counter[str]()

    def is_ranked(death: Death) -> bool:
        seen[death.fingerprint] += 1
        return seen[death.fingerprint] <= _MOST_RANKINGS

    for name in names:
        if not store.is_run(name):
            yield from (_from_log(log, is_ranked) for log in read_logs([name], on_error))
            continue
        try:
            record = _from_run(name, store.find(name), is_ranked, with_tests=not is_sized)
        except InputError as error:
            on_error(error)
        else:
            is_sized |= bool(record.tests and not record.deaths)
            yield record


def _from_run(name: str, folder: Path, is_ranked: Callable[[Death], bool], *, with_tests: bool) -> Record:
    """Journals are most of a run. Of the runs in which nothing ended badly, one is enough to tell the suite's size."""
    evidence = load_run(folder, journals=False)
    if with_tests or evidence.last(Ending):
        evidence = load_run(folder, brief=True)
    report, histories, rankings = sketch(evidence, is_ranked)
    report = masked(report, evidence)
    assert report.run is not None
    return Record(
        name=name,
        time=report.run.start,
        deaths=tuple(replace(death, threads=(), last_words="") for death in report.deaths),
        histories=histories,
        rankings=tuple(tuple(ranking[:_MOST_RANKED]) for ranking in rankings),
        tests=sum(report.run.tests.values()),
        finished=report.run.status in (0, 1),
        side=side_of(report),
    )


def _from_log(log: Log, is_ranked: Callable[[Death], bool]) -> Record:
    histories = log.histories or ((),) * len(log.deaths)
    return Record(
        name=log.name,
        time=log.time,
        deaths=log.deaths,
        histories=histories,
        rankings=tuple(
            _ranking(*pair) if is_ranked(pair[0]) else () for pair in zip(log.deaths, histories, strict=True)
        ),
        tests=sum(map(len, log.orders)),
        finished=log.finished,
        side=log.side,
    )


def _ranking(death: Death, history: tuple[str, ...]) -> tuple[Ranked, ...]:
    """A log tells nothing of a test but its name."""
    ranking = rank(death, history, lambda test: Traits(module_of(test))) if can_have_leads(death) else []
    return tuple(ranking[:_MOST_RANKED])
