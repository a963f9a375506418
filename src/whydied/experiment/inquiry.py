"""What every step of an experiment is given: the death, the lab, and what is known so far."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from dataclasses import replace as replace_fact
from datetime import date
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from whydied.diagnose import attribution
from whydied.diagnose.identity import strikes_anyone
from whydied.experiment.commands import pasteable
from whydied.experiment.deps.catalog import Catalog
from whydied.experiment.deps.other_python import OtherPython
from whydied.experiment.target import Target
from whydied.experiment.trials.compare import compare, trials_needed
from whydied.experiment.trials.lab import Lab, design_of
from whydied.experiment.trials.oracle import count_in, death_in
from whydied.experiment.trials.witness import Call
from whydied.experiment.workload import spec_of
from whydied.model.death import Death
from whydied.model.explanations import MemoryBug
from whydied.model.facts import FIXES, WORKAROUNDS, Change, Compared, Count, Fact, Reproducer, Topic
from whydied.model.knowledge import Knowledge
from whydied.model.reading import Reading, ReadingKind
from whydied.model.run import Evidence
from whydied.model.side import Side
from whydied.model.stack import Frame, Stack
from whydied.model.trial import Known, Trial, TrialSpec, Workload
from whydied.model.watch import Watch
from whydied.store.store import Store

_MOST_TRIES = 40


class Step(NamedTuple):
    """Something that could be done next. The planner takes the one that is worth most for its time."""

    topic: Topic
    run: Callable[[], Iterable[Fact]]
    """Yields each fact as soon as it is known."""
    worth: float = 1
    """Roughly the chance that it adds to the answer, and less for what adds little."""
    seconds: float = 0
    """Zero for a step that runs no trial."""
    says: str | None = None
    detail: Hashable = None
    """Tells it from other steps on the topic. Each is taken once."""

    @property
    def key(self) -> Hashable:
        return self.topic, self.detail


class Good(NamedTuple):
    """Something from before the death, to compare with."""

    side: Side | date
    run: Evidence | None = None


@dataclass
class Inquiry:
    """Steps read what is known, and add to it only through the facts that they yield."""

    lab: Lab
    store: Store
    target: Target
    downloads: bool = True
    """Whether anything may be fetched."""
    good: Good | None = None
    earlier: Known | None = None
    """What an earlier investigation of this death came to."""
    is_width_free: bool = False
    """The user has not said how many trials run at once."""
    known: Knowledge = field(default_factory=Knowledge)
    _specs: dict[tuple[int, Workload, str | None], TrialSpec] = field(default_factory=dict)

    def study(self, target: Target) -> None:
        """Takes up a target, whose death may be new."""
        self.target, self.lab.reference = target, target.death
        self.lab.deadlock_patience = target.deadlock_patience
        if self.is_width_free:
            self.lab.choose_width(target)

    @property
    def death(self) -> Death:
        assert self.target.death is not None
        return self.target.death

    @cached_property
    def catalog(self) -> Catalog:
        """Raises InputError where other releases cannot be tried."""
        return Catalog(self.target, self.lab.say, downloads=self.downloads)

    @cached_property
    def other_python(self) -> OtherPython:
        """Raises InputError where other interpreters cannot be tried."""
        return OtherPython(self.target, self.lab.say, downloads=self.downloads)

    def reading(self, *kinds: ReadingKind) -> Reading | None:
        return next((each for each in self.death.readings if each.kind in kinds), None)

    def spec(self, workload: Workload, death: Death | None = None) -> TrialSpec:
        """With its price as measured, where it has been."""
        key = id(self.target), workload, (death or self.death).test if self.target.death else None
        if key not in self._specs:
            self._specs[key] = spec_of(self.target, workload, death)
        return replace(self._specs[key], seconds=self.lab.price(self._specs[key]))

    def spec_of(self, reproducer: Reproducer) -> TrialSpec:
        return self.spec(reproducer.workload, reproducer.death)

    def count(self, reproducer: Reproducer) -> Count:
        """Over all trials of it so far, or as it was found if a search has run it under another name."""
        seen = count_in(self.lab.trials_of(self.spec_of(reproducer)), reproducer.death)
        return seen if seen.deaths else reproducer.count

    def reproducer(self, workload: Workload, death: Death | None = None) -> Reproducer:
        """Of a workload that has died, with its trials so far."""
        death = death or self.death
        spec = self.spec(workload, death)
        seen = count_in(self.lab.trials_of(spec), death)
        return Reproducer(workload=workload, death=death, count=seen, command=self.command(spec))

    def command(self, spec: TrialSpec) -> str:
        return pasteable(spec, self.target, self.lab.log.path.with_suffix(f".{design_of(spec)[:6]}.txt"))

    def seconds(self, spec: TrialSpec, trials: float = 1) -> float:
        return max(self.lab.price(spec), 0.01) * math.ceil(trials / self.lab.width)

    def seconds_to_compare(self, reproducer: Reproducer) -> float:
        return self.seconds(self.spec_of(reproducer), trials_needed(self.lab, self.count(reproducer)))

    def tries_to_die(self, reproducer: Reproducer) -> int:
        """In which to expect another death like those so far."""
        seen = self.count(reproducer)
        return 1 if seen.is_steady and seen.trials > 2 else min(_MOST_TRIES, math.ceil(3 / seen.rate))

    def watch(self, reproducer: Reproducer, watch: Watch) -> Trial:
        """A trial that the probe has looked into, and if possible one that died."""
        spec = replace(self.spec_of(reproducer), watch=watch)
        return self.lab.look(spec, self.tries_to_die(reproducer), lambda trial: death_in(trial, reproducer.death))

    def compare(
        self,
        change: Change,
        reproducer: Reproducer,
        *,
        control: TrialSpec | None = None,
        package: Frame | None = None,
        screen_only: bool = False,
    ) -> Compared:
        """`control` stands in for the reproducer's own trial, and `package` for the one that the call was into."""
        spec, call = control or self.spec_of(reproducer), self._call(reproducer, change, package)
        result = compare(self.lab, reproducer.workload, spec, reproducer.death, change, call, screen_only=screen_only)
        if result.verdict != "cured" or change.kind not in (*FIXES, *WORKAROUNDS):
            return result
        whole = self.target.trial()
        changed = whole if change.install else change.apply(whole)
        line = None if changed.watch else " && ".join(filter(None, [change.install, self.command(changed)]))
        return replace_fact(result, command=line)

    def _call(self, reproducer: Reproducer, change: Change, package: Frame | None) -> Call:
        """The one that does the harm, as far as is known. A death that only met old damage does not show it."""
        found, death, tests = self.known.explanation, reproducer.death, reproducer.workload.tests
        lines: Stack = found.python_lines if found else ()
        if not isinstance(found, MemoryBug) and not strikes_anyone(death):
            lines = attribution.dying_lines(death) or lines
        owner = found.owner if found else None if strikes_anyone(death) else self.target.owner(death.stack)
        is_replaced = change.kind in ("leave-out", "without", "sibling") or self.target.journal is None
        guilty = None if is_replaced else self.known.guilty_test
        watched = (guilty,) if guilty and guilty != death.test and (tests is None or guilty in tests) else ()
        return Call(watched, next(iter(lines), None), package or owner)
