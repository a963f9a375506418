"""Finds the sites at which memory or descriptors pile up, and what holds them."""

from __future__ import annotations

import ctypes
import gc
import time
from _thread import start_new_thread
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from .holders import Heap, name_of
from .ledgers import Blocks, Descriptors
from .notes import is_probes, is_projects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ..journal import JournalWriter
    from .notes import Notes

_MOST_SITES = 4
_SMALLEST_SHARE = 0.1
_SAMPLE = 2000
_CRUMB = 0.02
_LEAST_IN_EACH_HALF = 0.15
_PAUSE = 0.002
_USAGE = {"memory": 1, "files": 2}


class _Pick(NamedTuple):
    """A block or a descriptor, with the amount and the number of those that it stands for."""

    key: int
    amount: int
    blocks: float


class GrowthWatcher:
    """Compares the ledger before the first mark with the ledger after the last, or when the ceiling is reached.

    With a mark between those, only the sites that grew on both sides of it count.
    """

    def __init__(self, notes: Notes, journal: JournalWriter, wanted: dict[str, Any]) -> None:
        self._notes, self._journal, self._marks = notes, journal, wanted.get("marks", [])
        self._column, self._limit, self._ceiling = _USAGE[wanted["resource"]], wanted.get("limit", 0), 0
        self._ledger: Any = Blocks() if wanted["resource"] == "memory" else Descriptors(journal.meter, self._check)
        self._tallies: list[Counter[Any]] = []
        self._is_done, self._first, self._sleep = False, 0, time.sleep
        if not self._marks:  # a script
            self._begin()

    def test_begins(self, test: str) -> None:
        if self._marks and not self._is_done:
            if test == self._marks[0]:
                self._begin()
            self._ledger.start()

    def test_ends(self) -> None:
        if self._tallies and not self._is_done and self._notes.masked_test in self._marks[1:]:
            if self._notes.masked_test == self._marks[-1]:
                self._report()
            else:
                self._tallies.append(self._tally())

    def _begin(self) -> None:
        self._tallies.append(self._tally())
        self._first = self._usage()
        if self._limit:
            self._ceiling = (self._first + self._limit) // 2
            if isinstance(self._ledger, Blocks):
                self._notes.save({"taken": 0, "sites": []})
                self._pending = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._report_in_main_thread)
                start_new_thread(self._poll, ())
        self._ledger.start()

    def _usage(self) -> int:
        return self._journal.meter.peek()[self._column]

    def _is_at_ceiling(self) -> bool:
        return bool(self._ceiling and not self._is_done and self._usage() + self._ledger.overhead() >= self._ceiling)

    def _check(self) -> None:
        if self._is_at_ceiling():
            self._report()

    def _poll(self) -> None:
        """The main thread is asked to report, as that stops the test. If it is in a long call, this thread does."""
        while not self._is_at_ceiling():
            self._sleep(_PAUSE)
        ctypes.pythonapi.Py_AddPendingCall(self._pending, None)
        self._sleep(5 * _PAUSE)
        self._check()

    def _report_in_main_thread(self, _: object) -> int:
        if not self._is_done:
            self._is_done = True
            self._notes.save({"taken": self._usage() - self._first, "sites": []})
            self._report()
        return 0

    def _tally(self) -> Counter[Any]:
        self._ledger.stop()
        if not self._ceiling:  # there, garbage is what takes the room
            gc.collect()
        amounts: Counter[Any] = Counter()
        self._ledger.read()
        for _, amount, site in self._ledger.entries():
            amounts[site] += amount
        return amounts

    def _report(self) -> None:
        """The sites are saved first, since the search for their holders takes memory too."""
        self._is_done, ledger = True, self._ledger
        taken = max(self._usage() - self._first - ledger.overhead(), 1)
        self._tallies.append(self._tally())
        groups = self._groups()
        samples = [self._sample(self._without_crumbs(group)) for group in groups]
        sites = [self._describe(group, sample) for group, sample in zip(groups, samples)]
        self._notes.save({"taken": taken, "sites": sites}, with_mappings=True)
        with suppress(Exception):  # it may run out of time or memory, or meet an object that resists a look
            self._add_holders(sites, samples)
            self._notes.save({"taken": taken, "sites": sites})

    def _add_holders(self, sites: list[dict[str, Any]], samples: list[list[_Pick]]) -> None:
        keys = {each.key for sample in samples for each in sample}
        owners = self._ledger.owners(keys, heap := Heap(keys))
        for site, sample in zip(sites, samples):
            held = [(owners[each.key], each) for each in sample if each.key in owners]
            whole = sum(each.amount for each in sample) or 1
            site["is_unheld"] = sum(each.amount for _, each in held) < whole / 4
            if site["is_unheld"]:
                continue
            if 2 * sum(site["types"].values()) < site["blocks"]:  # an array's data is no object, but the array is
                kinds = {id(owner): (name_of(type(owner)), each.blocks) for owner, each in held}
                site["types"] = _commonest(kinds.values())
            holder = heap.holder([(owner, each.amount) for owner, each in held])
            if 2 * holder["amount"] >= whole:
                site["holder"] = {**holder, "amount": holder["amount"] * site["amount"] // whole}

    def _sample(self, group: set[Any]) -> list[_Pick]:
        """Every large block, and small ones at even steps. To follow millions would take more memory than is left."""
        step = sum(self._tallies[-1][site] for site in group) // _SAMPLE
        picks, amounts = [], 0
        for key, amount, site in self._ledger.entries():
            if site in group and amount >= step:
                picks.append(_Pick(key, amount, 1))
            elif site in group:
                amounts += amount
                if amounts >= step:
                    picks.append(_Pick(key, step, step / amount))
                    amounts -= step
        return picks

    def _groups(self) -> list[list[Any]]:
        """Stacks that end at one line of the project's. Or, if many lines share a leak, at one place beneath them."""
        stacks = {site: self._ledger.stack(site) for site in {site for tally in self._tallies for site in tally}}
        by_line: dict[object, list[Any]] = {}
        by_callee: dict[object, list[Any]] = {}
        for site, (native, python) in stacks.items():
            if not (python and is_probes(python[0][0])) and not any("<frozen importlib" in each[0] for each in python):
                by_line.setdefault(_own_line(python) or python[:1] or native, []).append(site)
                callee = python[0] if python and not is_projects(python[0][0]) else None
                by_callee.setdefault((native, callee) if native else site, []).append(site)
        lines, callees = (
            sorted(filter(self._recurs, each.values()), key=self._growth, reverse=True)[:_MOST_SITES]
            for each in (by_line, by_callee)
        )
        groups = callees if callees and self._growth(callees[0]) > sum(map(self._growth, lines[:2])) * 1.2 else lines
        return [group for group in groups if self._growth(group) >= _SMALLEST_SHARE * self._growth(groups[0])]

    def _growth(self, group: list[Any], since: int = 0, until: int = -1) -> int:
        return sum(self._tallies[until][site] - self._tallies[since][site] for site in group)

    def _without_crumbs(self, group: list[Any]) -> set[Any]:
        """A line also leaves a few small objects, such as floats that a free list has passed on."""
        least = _CRUMB * max(self._growth([site]) for site in group)
        return {site for site in group if self._growth([site]) >= least}

    def _recurs(self, group: list[Any]) -> bool:
        parts = [self._growth(group, index, index + 1) for index in range(len(self._tallies) - 1)]
        return min(parts) > max(0, _LEAST_IN_EACH_HALF * sum(parts))

    def _describe(self, group: list[Any], sample: list[_Pick]) -> dict[str, Any]:
        native, python = self._ledger.stack(max(group, key=lambda site: self._growth([site])))
        lines = {_own_line(self._ledger.stack(site)[1]) for site in group if self._growth([site]) > 0}
        return {
            "amount": self._growth(group),
            "blocks": round(sum(each.blocks for each in sample)),
            "native": native,
            "python": [each for each in python if not is_probes(each[0])],
            "other_lines": max(len(lines - {None}) - 1, 0),
            "types": _commonest((self._ledger.type_of(each.key), each.blocks) for each in sample),
        }


def _commonest(kinds: Iterable[tuple[str | None, float]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for kind, count in kinds:
        counts.update({kind: round(count)} if kind else {})
    return dict(counts.most_common(_MOST_SITES))


def _own_line(python: tuple[tuple[str, int, str], ...]) -> tuple[str, int, str] | None:
    return next((each for each in python if is_projects(each[0])), None)
