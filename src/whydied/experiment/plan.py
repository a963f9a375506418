"""Chooses the next step: the one that is worth most for each second, among those that fit in the time left."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from whydied.experiment.inquiry import Inquiry, Step
from whydied.experiment.trials.lab import Paused
from whydied.model import InputError
from whydied.model.facts import Compared, Fact, Skipped
from whydied.model.trial import Workload

Source = Callable[[Inquiry], Iterable[Step]]
"""Says which steps the evidence so far calls for. It runs no trial."""

_SHORTEST_TURN = 15.0
_LARGEST_SHARE = 0.6
"""Of the time left, which one step may take while others wait."""
_OPTIMISM = 0.5
"""Prices are estimates, and a step that fails ends early. So one is begun if this share of its price fits."""
_FAR_QUICKER = 0.4
_WORTH_TELLING = 0.15
"""A step that is worth less is not missed when there is no time for it."""


class _Pause(NamedTuple):
    """A step that has had its turn, and is not finished."""

    step: Step
    spent: float
    price: float
    """Of the rest. A step that cannot tell is taken to need twice as long again, and so lets others go first."""


class Planner:
    """Takes steps until none is left that fits."""

    def __init__(self, inquiry: Inquiry, sources: Sequence[Source], until: Callable[[], object] = bool) -> None:
        self._inquiry, self._lab, self._sources, self._until = inquiry, inquiry.lab, sources, until
        self._done: set[Hashable] = set()
        self._undecided: dict[Hashable, Workload | None] = {}
        """Each with the reproducer that it had. It is offered again once there is another."""
        self._paused: dict[Hashable, _Pause] = {}
        self._facts: dict[Hashable, list[Fact]] = {}

    def run(self) -> None:
        with self._lab.until_stopped():  # Ctrl-C may also come between two steps
            self._run()

    def _run(self) -> None:
        lab, steps = self._lab, list[Step]()
        while not self._until():
            offered = (step for source in self._sources for step in source(self._inquiry) if self._is_open(step))
            steps = list(map(self._resumed, offered))
            room = 0 if lab.stopped else max(lab.seconds_left, 0)
            fitting = [step for step in steps if self._fits(step, room)]
            if not fitting:
                self._give_up(steps)
                return
            step = max(fitting, key=lambda step: step.worth / self._price(step))
            has_rivals = any(other.topic != step.topic and other.worth > _WORTH_TELLING for other in fitting)
            turn = min(max(2 * self._price(step), _SHORTEST_TURN), _LARGEST_SHARE * room) if has_rivals else math.inf
            self._take(step, turn)

    def _is_open(self, step: Step) -> bool:
        return step.key not in self._done or self._undecided.get(step.key, self._workload) != self._workload

    def _resumed(self, step: Step) -> Step:
        """A paused step keeps the reproducer that it had, and so its trials, unless another is far quicker."""
        pause = self._paused.get(step.key)
        return step._replace(run=pause.step.run) if pause and step.seconds > _FAR_QUICKER * pause.step.seconds else step

    def _fits(self, step: Step, room: float) -> bool:
        """One that was paused may need only a few more trials."""
        return _OPTIMISM * step.seconds <= room or (room > 0 and step.key in self._paused)

    @property
    def _workload(self) -> Workload | None:
        reproducer = self._inquiry.known.reproducer
        return reproducer.workload if reproducer else None

    def _price(self, step: Step) -> float:
        pause = self._paused.get(step.key)
        return max(pause.price if pause else step.seconds, 1e-6)

    def _take(self, step: Step, turn: float) -> None:
        lab, known, key = self._lab, self._inquiry.known, step.key
        stale = set(map(id, self._facts.get(key, ())))  # it learns them again
        known.facts[:] = [fact for fact in known.facts if id(fact) not in stale]
        facts = self._facts[key] = []
        start, earlier = lab.clock(), self._paused.pop(key, None)
        lab.pause_at, workload = start + turn, self._workload
        if step.says:
            lab.say(step.says)
        try:
            with lab.until_stopped():
                for fact in step.run():
                    facts.append(fact)
                    known.facts.append(fact)
                self._done.add(key)
        except Paused as pause:
            spent = (earlier.spent if earlier else 0) + lab.clock() - start
            self._paused[key] = _Pause(step, spent, pause.seconds_to_go or max(step.seconds, 2 * spent))
        except InputError as error:
            if self._inquiry.target.death is None:
                raise
            self._done.add(key)
            known.facts.append(Skipped(topic=step.topic, error=str(error)))
        finally:
            lab.pause_at = math.inf
        if not step.seconds:
            self._done.add(key)
        self._undecided.pop(key, None)
        if any(isinstance(fact, Compared) and fact.verdict == "undecided" for fact in facts):
            self._undecided[key] = workload

    def _give_up(self, steps: list[Step]) -> None:
        missed = sorted((step for step in steps if step.worth > _WORTH_TELLING), key=lambda step: -step.seconds)
        for topic, seconds in {step.topic: step.seconds for step in missed}.items():
            self._inquiry.known.facts.append(Skipped(topic=topic, seconds=seconds))
        if missed and not self._lab.stopped:
            self._lab.stopped = "The time budget has no room for the next step."


def chance(prior: float, misses: int, rate: float | None = None, trials: int = 1) -> float:
    """That one of the next trials hits, after that many have not, if some trial ever will with the chance `prior`.

    Many deaths come every time, and the others at any rate, or about at `rate` where the evidence suggests one.
    Sampling stops at a death, so such a rate is more often too high than too low.
    """
    rates = {1.0: 0.45, 0.5: 0.2, 0.2: 0.2, 0.05: 0.15}
    if rate is not None:
        rates = {1.0: 0.4, min(rate, 0.99): 0.35, rate / 2.5: 0.25}
    weights = {each: prior * weight * (1 - each) ** misses for each, weight in rates.items()}
    hits = sum((1 - (1 - each) ** trials) * weight for each, weight in weights.items())
    return hits / (1 - prior + sum(weights.values()))
