"""Runs the trials that a question asks for: within a budget, on record, and resumably."""

import hashlib
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from whydied.diagnose.sameness import outcome
from whydied.experiment.local import Executor
from whydied.model import InputError
from whydied.model.death import Death
from whydied.model.finding import Rate, Tally
from whydied.model.trial import Trial, TrialSpec
from whydied.model.wording import count
from whydied.search.statistics import interval
from whydied.store.notebook import Notebook

D = TypeVar("D")
_RETRIES = 2


class Budget(NamedTuple):
    seconds: float | None = None
    trials: int | None = None


class Stopped(Exception):
    """The budget is spent, or the user has had enough. Each question then gives its best answer so far."""


class Invalid(InputError):
    """Trials that cannot test what they were meant to."""

    def __init__(self, trial: Trial, spec: TrialSpec) -> None:
        super().__init__(f"No valid trial could be run: {trial.problem}")
        self.trial, self.spec = trial, spec


class Belief(Protocol):
    @property
    def belief(self) -> str: ...

    @property
    def remaining(self) -> int | None: ...


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def update(self, trials: int, deaths: int, belief: str, seconds_left: float | None) -> None: ...


class Lab:
    def __init__(
        self,
        executor: Executor,
        local: Executor,
        notebook: Notebook,
        display: Display,
        budget: Budget,
        confidence: float,
    ) -> None:
        self.notebook, self.say, self.confidence = notebook, display.say, confidence
        self.width = executor.width
        self.random = random.Random(notebook.seed)
        self.spent = self.deaths = 0
        self.stopped: str | None = None
        self.believe: Callable[[], Belief] | None = None
        self._executor, self._local, self._display, self._budget = executor, local, display, budget
        self._start = time.monotonic()
        self._started_trials = 0
        self._durations: deque[float] = deque(maxlen=20)

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """Leaves the block early, without an exception, when the experiment must stop."""
        try:
            yield
        except Stopped as reason:
            self.stopped = str(reason)
        except KeyboardInterrupt:
            self.stopped = "It was interrupted."
        finally:
            self.believe = None

    def tally(self, name: str, deaths: int, trials: int, fingerprint: str | None = None) -> Tally:
        return Tally(name, deaths, trials, Rate(*interval(deaths, trials, self.confidence)), fingerprint)

    def run(self, specs: Sequence[TrialSpec]) -> Iterator[tuple[int, Trial]]:
        """A valid trial for each spec, with the spec's index, as they end. Raises Invalid or Stopped."""
        waiting, failures = deque(enumerate(specs)), Counter[int]()
        running: dict[Future[Trial], int] = {}
        while waiting or running:
            while waiting and len(running) < self.width and not self.stopped:
                index, spec = waiting[0]
                if (trial := self.notebook.recall(_design(spec))) is not None:
                    yield waiting.popleft()[0], self._count(trial)
                elif self._budget.trials is None or self._started_trials < self._budget.trials:
                    self._started_trials += 1
                    running[(self._local if spec.keep_in else self._executor).submit(spec)] = waiting.popleft()[0]
                else:
                    break
            if waiting and not running:
                raise Stopped(self.stopped or f"The budget of {count(self._started_trials, 'trial')} is spent.")
            for future in self._finished(running):
                index, trial = running.pop(future), _result(future)
                if trial.problem is None:
                    self.notebook.add(_design(specs[index]), trial)
                    yield index, self._count(trial)
                elif trial.lasting or failures[index] >= _RETRIES:
                    raise Invalid(trial, specs[index])
                else:
                    failures[index] += 1
                    waiting.appendleft((index, specs[index]))

    def _finished(self, running: dict[Future[Trial], int]) -> set[Future[Trial]]:
        while running:
            self._show()
            if done := wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                self._check_time(spare=len(done))
                return done
            self._check_time(spare=0)
            self._executor.check()
        return set()

    def _check_time(self, spare: int) -> None:
        """`spare` trials have just ended, and should be counted before we stop."""
        if self._budget.seconds is not None and time.monotonic() - self._start > self._budget.seconds:
            self.stopped = "The time budget is spent."
            if not spare:
                raise Stopped(self.stopped)

    def _count(self, trial: Trial) -> Trial:
        self.spent += 1
        self.deaths += bool(trial.deaths)
        self._durations.append(trial.seconds)
        return trial

    def _show(self) -> None:
        state = self.believe() if self.believe else None
        left = None
        if state and state.remaining is not None and self._durations:
            remaining = state.remaining
            if self._budget.trials is not None:
                remaining = min(remaining, self._budget.trials - self._started_trials + self.width)
            left = remaining * sum(self._durations) / len(self._durations) / self.width
            if self._budget.seconds is not None:
                left = max(0.0, min(left, self._budget.seconds - (time.monotonic() - self._start)))
        self._display.update(self.spent, self.deaths, state.belief if state else "", left)


class Oracle(Generic[D]):
    """What a search asks: for each design, did the death under study happen in a fresh trial?"""

    def __init__(self, lab: Lab, reference: Death | None, build: Callable[[D], TrialSpec]) -> None:
        self._lab, self._reference, self.build = lab, reference, build
        self.width = lab.width
        self.log: list[tuple[D, bool]] = []
        self.trials: list[Trial] = []

    def __call__(self, designs: Sequence[D]) -> list[bool]:
        died = [False] * len(designs)
        for index, trial in self._lab.run([self.build(design) for design in designs]):
            died[index] = self.note(designs[index], trial)
        return died

    def note(self, design: D, trial: Trial) -> bool:
        died = outcome(trial, self._reference) == "same"
        self.log.append((design, died))
        self.trials.append(trial)
        return died

    def tally(self, name: str, where: Callable[[D], bool] = lambda _: True) -> Tally:
        results = [died for design, died in self.log if where(design)]
        return self._lab.tally(name, sum(results), len(results))

    def notes(self) -> list[str]:
        others = [trial.deaths[0] for trial in self.trials if outcome(trial, self._reference) == "other"]
        if not others:
            return []
        summary = Counter(death.summary for death in others).most_common(1)[0][0]
        return [f"In {len(others)} of the trials something else died, which counted as no death: {summary}."]


class FairOracle(Oracle[D]):
    """For trials in a changed setting. A victim that fails or is skipped there has not shown that it survives."""

    _usual: frozenset[str] = frozenset()

    def note(self, design: D, trial: Trial) -> bool:
        if trial.victim in ("failed", "skipped") and not trial.deaths:
            if not self.is_changed(design):
                self._usual |= {trial.victim}
            elif trial.victim not in self._usual:
                problem = f"the victim {'fails' if trial.victim == 'failed' else 'is skipped'} there"
                raise Invalid(replace(trial, problem=problem), self.build(design))
        return super().note(design, trial)

    def is_changed(self, design: D) -> bool:
        return bool(design)


def _design(spec: TrialSpec) -> str:
    return hashlib.blake2b(msgspec.json.encode(spec, order="deterministic"), digest_size=8).hexdigest()


def _result(future: Future[Trial]) -> Trial:
    try:
        return future.result()
    except Exception as error:
        return Trial(seconds=0.0, problem=f"it could not be run: {error!r}")
