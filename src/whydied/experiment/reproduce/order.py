"""Which other tests does the death need?"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations

from msgspec.structs import replace

from whydied.diagnose.fingerprint import BYSTANDER_CAUSES
from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.reproduce.forks import pays_to_fork, search_forks
from whydied.experiment.reproduce.imports import find_imports
from whydied.experiment.reproduce.kinship import nearest_first
from whydied.experiment.reproduce.nearby import suspects_of
from whydied.experiment.trials.lab import Invalid, design_of
from whydied.experiment.trials.leftovers import written
from whydied.experiment.trials.oracle import BlameOracle, death_in
from whydied.experiment.workload import is_narrow
from whydied.model.death import Death
from whydied.model.facts import Change, Compared, Fact, Note, Order, Reproducer
from whydied.model.trial import TrialSpec, Workload
from whydied.model.wording import count
from whydied.probe.plan import without_group
from whydied.search.comparison import accusation, rounds_needed
from whydied.search.oracle import dies
from whydied.search.subset import Design, SubsetAnswer, SubsetSearch

_MOST_CONTRIBUTORS = 10
_MOST_CULPRITS = 4
_MOST_HINTS = 8
_SUREST_RATE = 0.8
"""Forks die more regularly than fresh processes."""


def steps(inquiry: Inquiry) -> Iterator[Step]:
    known, best = inquiry.known, inquiry.known.reproducer
    if best is None or best.workload.is_script or known.hoard:
        return
    order, tests, seen = known.latest(Order), best.workload.tests, inquiry.count(best)
    rate = seen.rate if seen.is_steady else max(seen.deaths, 1) / (seen.trials + 2)  # sampling stopped at a death
    if tests is None:
        if inquiry.target.journal and inquiry.target.journal.worker and inquiry.death.test:
            yield Step("workers", partial(_one_process, inquiry, best), 0.1, inquiry.seconds_to_compare(best))
        return
    if not tests and len(best.workload.files or ()) == 1:
        return  # it dies as one file is collected
    if not known.explanation and known.suspected_bug and not _has_padded(inquiry):
        return  # the comparison that ties the checker's report to the death names the test too
    bug = known.memory_bug.bug if known.memory_bug else None
    named = {site.test for site in (bug.freed, bug.used) if site} if bug else None
    if order is None and (named is None or set(tests) - named):
        trials = (2 + math.log2(len(tests) + 1)) / rate**1.5 + 2 * rounds_needed(rate, inquiry.lab.errors.next)
        run = partial(find_tests, inquiry, best.workload, best.death)
        is_named = known.explanation and known.explanation.test and set(tests) <= {known.guilty_test, best.death.test}
        if is_named and known.remedy:
            return
        yield Step(
            "order",
            run,
            0.1 if is_named else 1,
            0.7 * inquiry.seconds(inquiry.spec_of(best), trials),
            detail=best.workload,
        )
    elif order and order.verdict == "found" and order.route == "process" and order.count.is_steady and not known.remedy:
        rest = _without(inquiry, order.culprits)
        if (len(order.culprits) == 1 or order.each_is_enough) and len(order.culprits) < _MOST_CULPRITS and rest.tests:
            run = partial(_another, inquiry, order, rest)
            yield Step("order", run, 0.12, inquiry.seconds(inquiry.spec(rest), 2), detail=rest)


def _has_padded(inquiry: Inquiry) -> bool:
    return any(each.change.kind == "padding" for each in inquiry.known.all(Compared))


def find_tests(inquiry: Inquiry, workload: Workload, death: Death) -> Iterator[Fact]:
    """Searches the tests of a workload that come before the one in which `death` is expected."""
    return _TestSearch(inquiry, workload, death).facts()


def _without(inquiry: Inquiry, culprits: Sequence[str]) -> Workload:
    rest = [test for test in inquiry.target.history if test not in culprits]
    return Workload(tests=(*rest, *inquiry.target.victim) if rest else (), files=())


def _another(inquiry: Inquiry, order: Order, rest: Workload) -> Iterator[Fact]:
    """A search shows that one test is enough. Another may be enough too."""
    if death_in(inquiry.lab.look(inquiry.spec(rest)), inquiry.death):
        for fact in find_tests(inquiry, rest, inquiry.death):
            if isinstance(fact, Order) and fact.verdict == "found" and len(fact.culprits) == 1:
                culprits = sorted((*order.culprits, *fact.culprits), key=inquiry.target.history.index)
                yield dataclasses.replace(order, culprits=tuple(culprits), each_is_enough=True)


def _one_process(inquiry: Inquiry, whole: Reproducer) -> Iterator[Fact]:
    replay = inquiry.spec(Workload(tests=(*inquiry.target.history, *inquiry.target.victim)))
    yield inquiry.compare(Change("one-process", (), lambda _: replay), whole)


class _Replays(BlameOracle[Design]):
    """A design is the earlier tests that run before the victim, by their place. All collect the same files."""

    def __init__(self, inquiry: Inquiry, workload: Workload, death: Death, purpose: str = "order") -> None:
        tests = workload.tests or ()
        self.victim = tests[-1:] if tests and tests[-1] == death.test else ()
        self.earlier = tests[: len(tests) - len(self.victim)]
        self.workload, self._spec = workload, inquiry.spec(workload, death)
        super().__init__(inquiry.lab, f"{purpose} {design_of(self._spec)}", death, self._replay)

    def tests(self, design: Design) -> tuple[str, ...]:
        return (*(self.earlier[index] for index in design), *self.victim)

    def due(self, deaths: int, needed: Design = ()) -> int:
        """The trials of these tests in which that many deaths are to be expected."""
        seen = self.count(lambda design: set(needed) <= set(design))
        return math.ceil(deaths * seen.trials / max(seen.deaths, 1))

    def _replay(self, design: Design) -> TrialSpec:
        run = self._spec.run
        return replace(self._spec, run=replace(run, replay=replace(run.replay, tests=self.tests(design))))


class _TestSearch:
    """Before it says that no earlier test is needed, it looks for what they left behind, and what they import."""

    def __init__(self, inquiry: Inquiry, workload: Workload, death: Death) -> None:
        self._inquiry, self._lab, self._target = inquiry, inquiry.lab, inquiry.target
        self._workload, self._death, self._spent = workload, death, inquiry.lab.spent
        self._notes: list[Note] = []
        self._doubt: Note | None = None
        self._is_by_file = False

    def facts(self) -> Iterator[Fact]:
        inquiry = self._inquiry
        replays, answer = self._by_forks() or self._search(self._workload)
        if answer.verdict == "alone" and replays.earlier:
            replays, answer = self._without_leftovers(replays, answer)
        needed = {"alone": (), "found": answer.culprits}.get(answer.verdict, answer.dying)
        if answer.verdict == "found" and (dodge := replays.dodge(lambda design: not set(needed) <= set(design))):
            self._notes.append(Note("dodge", (dodge,)))
        blamed = self._hints(replays, measured=True)[:_MOST_CONTRIBUTORS] if answer.verdict == "cumulative" else None
        found = self._reproducer(replays, needed) if replays.count().deaths else None
        suspects = [replays.earlier[i] for i in answer.suspects]
        order = Order(
            verdict=answer.verdict,
            victim=self._death.test,
            culprits=tuple(dict.fromkeys(replays.earlier[i] for i in (answer.culprits if blamed is None else blamed))),
            route="file" if self._is_by_file else "process",
            size=len(answer.dying),
            count=found.count if found else replays.count(),
            command=found.command if found else None,
            notes=(*self._notes, *replays.notes()),
            doubt=self._doubt or (Note("unconfirmed", (suspects,)) if suspects else Note("belief", (answer.belief,))),
        )
        if found and answer.verdict == "alone" and not is_narrow(self._target, found.workload):
            order, found = find_imports(inquiry, order, found)
        yield from [found] if found else []
        yield dataclasses.replace(order, spent=self._lab.spent - self._spent)

    def _by_forks(self) -> tuple[_Replays, SubsetAnswer] | None:
        """None unless forks name suspects, and fresh processes confirm them."""
        inquiry, lab = self._inquiry, self._lab
        everyone = _Replays(inquiry, self._workload, self._death)
        if self._workload.check or self._workload.provokers or not pays_to_fork(lab, self._target, everyone.earlier):
            return None
        lab.say(f"Searching the {len(everyone.earlier):,} tests before the death, in forks of one process.")
        with lab.until_stopped(), suppress(Invalid):
            spec = inquiry.spec(self._workload)
            if suspects := search_forks(lab, self._target, spec, everyone.earlier, self._hints(everyone)):
                lab.say("Forks gave a suspect. Trying it in fresh processes.")
                workload = replace(self._workload, tests=everyone.tests(suspects.tests), files=())
                replays = _Replays(inquiry, workload, self._death)
                tests = tuple(range(len(suspects.tests)))
                comparison = accusation(tests, [*combinations(tests, len(tests) - 1)], min(suspects.rate, _SUREST_RATE))
                if comparison.run(replays, lab.random("forks"), lab.errors) == "shown":
                    return replays, SubsetAnswer("found", tests, tests, 0, "")
                lab.say("They do not confirm it.")
        return None

    def _search(self, workload: Workload) -> tuple[_Replays, SubsetAnswer]:
        """A test that keeps dying before the victim's turn is left out, and the search begins again."""
        lab, replays = self._lab, _Replays(self._inquiry, workload, self._death)
        if not lab.stopped:
            lab.say(f"Searching {count(len(replays.earlier), 'earlier test')}." if replays.earlier else "Replaying it.")
        search = SubsetSearch(len(replays.earlier), replays, lab.random("order"), lab.errors, self._hints(replays))
        try:
            with lab.until_stopped():
                lab.believe = lambda: search.answer
                search.run()
        except Invalid as invalid:
            intruder = without_group(invalid.flaw.subject or "") if invalid.flaw.kind == "intruder" else None
            rest = tuple(test for test in replays.earlier if without_group(test) != intruder)
            if rest == replays.earlier:
                raise
            self._notes.append(Note("intruder", (intruder, invalid.trial.deaths[0].summary)))
            return self._search(replace(workload, tests=(*rest, *replays.victim)))
        return replays, search.answer

    def _hints(self, replays: _Replays, *, measured: bool = False) -> list[int]:
        """With `measured`, only tests whose leak is known to bear on this death."""
        target, names = self._target, [suspect.test for suspect in self._inquiry.death.suspects]
        if not measured:
            names += [*suspects_of(self._inquiry), *(leak.test or "" for leak in target.leaks)]
            near = [] if self._death.cause in BYSTANDER_CAUSES else nearest_first(target)
            is_several_files = len({target.files.get(test) for test in replays.earlier}) > 1
            names += near[:_MOST_HINTS] if is_several_files else []
        position = {test: index for index, test in enumerate(replays.earlier)}
        return [position[name] for name in dict.fromkeys(names) if name in position]

    def _without_leftovers(self, replays: _Replays, alone: SubsetAnswer) -> tuple[_Replays, SubsetAnswer]:
        """The victim dies alone, but in a checkout where the earlier tests have already run."""
        lab, target = self._lab, self._target
        run = target.report.run if target.report else None
        times = written(target.directory, [(run.start, run.start + (run.seconds or 0))] if run else [])
        clean, files = replace(replays.workload, without=tuple(sorted(times))), sorted(times)
        lab.say("Trying it alone without the files that tests have written.")
        try:
            with lab.until_stopped():
                if dies(_Replays(self._inquiry, clean, self._death, "clean"), (), replays.due(4)):
                    return replays, alone
            clean_replays, answer = self._search(clean)
        except Invalid as invalid:
            self._notes.append(Note("leftovers-untried", (invalid.flaw,)))
            return replays, alone
        if answer.verdict in ("not-reproduced", "inconclusive"):
            self._doubt = Note("leftovers", ([*files, "the temporary files"],))
            return replays, dataclasses.replace(alone, verdict="inconclusive")
        if answer.verdict != "alone":
            theirs = self._written_by([clean_replays.earlier[index] for index in answer.culprits], times)
            self._notes.append(Note("by-file", (theirs or [*files, "the temporary files"],)))
            self._is_by_file = True
        return clean_replays, answer

    def _written_by(self, tests: Sequence[str], times: dict[str, float]) -> list[str]:
        assert self._target.journal is not None
        spans = [(test.start, test.end or math.inf) for test in self._target.journal.tests if test.id in tests]
        tick = 0.01  # a file's time comes from a coarse clock, which lags
        return [name for name, time in times.items() if any(start - tick <= time <= end for start, end in spans)]

    def _reproducer(self, replays: _Replays, needed: Design) -> Reproducer:
        """The shortest command that dies, with a rate from trials of that very command."""
        inquiry, lab, death = self._inquiry, self._lab, self._death
        tests, collected = replays.tests(needed), replays.workload.files
        if collected is not None:
            collected = tuple(sorted({*collected, *filter(None, map(self._target.files.get, replays.earlier))}))
        wide, narrow = (replace(replays.workload, tests=tests, files=files) for files in (collected, ()))
        with lab.until_stopped(), suppress(Invalid):  # the runner may not take these ids as arguments
            spec = inquiry.spec(narrow, death)
            if death_in(lab.look(spec, min(15, max(3, replays.due(3, needed))), lambda t: death_in(t, death)), death):
                lab.sample(spec, 3)
                return inquiry.reproducer(narrow, death)
        seen = replays.count(needed.__eq__)
        return dataclasses.replace(inquiry.reproducer(wide, death), count=seen if seen.deaths else replays.count())
