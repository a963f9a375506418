"""Runs the trials that a question asks for: within a budget, on record, and resumably."""

import hashlib
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Generic, NamedTuple, Protocol, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from whydied.diagnose.sameness import variant
from whydied.experiment.trials.hurry import Hurry
from whydied.experiment.trials.local import Executor
from whydied.experiment.trials.validity import CureStandard, Problem, Standard
from whydied.model import InputError, codec
from whydied.model.death import Death
from whydied.model.finding import Rate, Tally
from whydied.model.trial import Trial, TrialSpec
from whydied.model.wording import count, some
from whydied.search.statistics import interval
from whydied.store.trial_log import TrialLog

D = TypeVar("D")
_RETRIES = 2
_MOST_VOID = 8
"""So many trials in a row in which the victim had no turn are no accident."""


class Budget(NamedTuple):
    """When an experiment must stop. None is no limit."""

    seconds: float | None = None
    trials: int | None = None


class Stopped(Exception):
    """The budget is spent, or the user has had enough. Each question then gives its best answer so far."""


class Invalid(InputError):
    """Trials that cannot test what they were meant to."""

    def __init__(self, trial: Trial, spec: TrialSpec) -> None:
        super().__init__(f"No valid trial could be run: {trial.problem}")
        self.trial, self.spec = trial, spec


class Void(Invalid):
    """A trial that ran, but is evidence of nothing for the question at hand."""

    def __init__(self, trial: Trial, spec: TrialSpec, flaw: Problem) -> None:
        super().__init__(replace(trial, problem=flaw.text), spec)
        self.flaw = flaw


class SearchState(Protocol):
    """What a search thinks so far, and how many more trials it expects to need."""

    @property
    def belief(self) -> str: ...

    @property
    def remaining(self) -> int | None: ...


class Display(Protocol):
    """Where an experiment tells of its progress."""

    def say(self, text: str) -> None: ...

    def update(self, trials: int, deaths: int, belief: str, seconds_left: float | None) -> None: ...


class Lab:
    """Runs the trials of one experiment, or recalls them from its log, until the budget is spent."""

    def __init__(
        self,
        executor: Executor,
        local: Executor,
        trial_log: TrialLog,
        display: Display,
        budget: Budget,
        confidence: float,
    ) -> None:
        self.trial_log, self.say, self.confidence = trial_log, display.say, confidence
        self.width = executor.width
        self.counts_trials = budget.trials is not None or executor is not local
        """Whether every run of the tests must be a trial: to fit the budget, or to be on the cluster."""
        self.random = random.Random(trial_log.seed)
        self.spent = self.deaths = 0
        self.stopped: str | None = None
        self.believe: Callable[[], SearchState] | None = None
        self._executor, self._local, self._display, self._budget = executor, local, display, budget
        self._start = time.monotonic()
        self._started_trials = 0
        self.seen: list[Death] = []
        """The deaths of all trials so far."""
        self._records: dict[str, list[bool]] = {}
        self._durations: deque[float] = deque(maxlen=20)
        self._approximations: dict[str, list[str]] = {}
        self._hurry = Hurry(_design)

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

    def record(self, spec: TrialSpec, name: str = "") -> Tally:
        """How often anything has died so far in trials of this spec, whatever they were watched for."""
        results = self._records.get(_essence(spec), [])
        return self.tally(name, sum(results), len(results))

    def caveats(self) -> tuple[str, ...]:
        """A sentence for each option that trials could only approximate."""
        return tuple(
            f"In {len(each)} of {count(self.spent, 'trial')}, {each[0]}" for each in self._approximations.values()
        )

    def remember(self, spec: TrialSpec, *, died: bool) -> None:
        self._records.setdefault(_essence(spec), []).append(died)

    def run(self, specs: Sequence[TrialSpec]) -> Iterator[tuple[int, Trial]]:
        """A valid trial for each spec, with the spec's index, as they end. Raises Invalid or Stopped."""
        waiting, failures = deque(enumerate(specs)), Counter[int]()
        running: dict[Future[Trial], int] = {}
        while waiting or running:
            while waiting and len(running) < self.width and not self.stopped:
                index, spec = waiting[0]
                if (trial := self.trial_log.recall(_design(spec))) is not None:
                    yield waiting.popleft()[0], self._count(spec, trial)
                elif self._budget.trials is None or self._started_trials < self._budget.trials:
                    self._started_trials += 1
                    executor = self._local if spec.keep_in else self._executor
                    running[self._hurry.submit(spec, executor)] = waiting.popleft()[0]
                else:
                    break
            if waiting and not running:
                raise Stopped(self.stopped or f"The budget of {count(self._started_trials, 'trial')} is spent.")
            for future in self._finished(running):
                index, trial = running.pop(future), _result(future)
                if self._hurry.has_cut(future, trial):
                    self.say("A trial stalled where others had crashed, and is run again with the full time.")
                    waiting.appendleft((index, specs[index]))
                elif trial.problem is None:
                    self.trial_log.add(_design(specs[index]), trial)
                    yield index, self._count(specs[index], trial)
                elif trial.lasting or failures[index] >= _RETRIES:
                    raise Invalid(trial, specs[index])
                else:
                    failures[index] += 1
                    waiting.appendleft((index, specs[index]))

    def _finished(self, running: dict[Future[Trial], int]) -> set[Future[Trial]]:
        while running:
            self._show()
            if done := wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                self.check_time(spare=len(done))
                return done
            self.check_time()
            self._executor.check()
        return set()

    def check_time(self, spare: int = 0) -> None:
        """`spare` trials have just ended, and should be counted before we stop."""
        if self._budget.seconds is not None and time.monotonic() - self._start > self._budget.seconds:
            self.stopped = "The time budget is spent."
            if not spare:
                raise Stopped(self.stopped)

    def _count(self, spec: TrialSpec, trial: Trial) -> Trial:
        self.remember(spec, died=bool(trial.deaths))
        self._hurry.note(spec, trial)
        self.seen += trial.deaths
        self.spent += 1
        self.deaths += bool(trial.deaths)
        self._durations.append(trial.seconds)
        for option, caveat in trial.approximations.items():
            self._approximations.setdefault(option, []).append(caveat)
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


class TrialOracle(Generic[D]):
    """What a search asks: for each design, did the death under study happen in a fresh trial?

    A trial that falls short of the standard is run again. `log` and `trials` hold only those that met it.
    """

    standard: type[Standard] = Standard
    patience = _MOST_VOID

    def __init__(self, lab: Lab, reference: Death | None, build: Callable[[D], TrialSpec]) -> None:
        self._lab, self._standard, self.build = lab, self.standard(reference), build
        self.width = lab.width
        self.log: list[tuple[D, bool]] = []
        self.trials: list[Trial] = []
        self.void: list[Trial] = []
        self._forms, self._others = Counter[str](), Counter[str]()

    def __call__(self, designs: Sequence[D]) -> list[bool]:
        return ask(self._lab, [(self, design) for design in designs])

    def note(self, design: D, trial: Trial) -> bool:
        """Raises Void if the trial does not count."""
        spec = self.build(design)
        if flaw := self._standard.flaw(spec, trial, is_changed=self.is_changed(design)):
            void = Void(trial, spec, flaw)
            self.void.append(void.trial)
            raise void
        death = self._standard.studied(spec, trial)
        if trial.deaths:
            (self._forms if death else self._others)[variant(death or trial.deaths[0])] += 1
        self.log.append((design, death is not None))
        self.trials.append(trial)
        return death is not None

    def is_changed(self, design: D) -> bool:
        return bool(design)

    def tally(self, name: str, where: Callable[[D], bool] = lambda _: True) -> Tally:
        results = [died for design, died in self.log if where(design)]
        return self._lab.tally(name, sum(results), len(results))

    def dodge(self, where: Callable[[D], bool]) -> str | None:
        """What kept the victim from the death in these designs, if it never simply passed there."""
        spared = [(design, trial) for (design, died), trial in zip(self.log, self.trials, strict=True) if not died]
        endings = {self._standard.bad_ending(self.build(design), trial) for design, trial in spared if where(design)}
        return None if None in endings else min(filter(None, endings), default=None)

    def notes(self) -> list[str]:
        """What the counts hide: the forms that the death took, other deaths, and trials that did not count."""
        notes, forms, others = [], self._forms, self._others
        if len(forms) > 1:
            counted = [f"{form} ({times})" for form, times in forms.most_common()]
            notes.append(f"It died in {len(forms)} ways, which were counted as one bug: {some(counted, 5)}.")
        if others:
            what = some([form for form, _ in others.most_common()])
            notes.append(f"In {others.total()} of the trials something else died, which counted as no death: {what}.")
        if reasons := Counter(trial.problem for trial in self.void):
            notes.append(f"{count(reasons.total(), 'trial')} did not count: {reasons.most_common(1)[0][0]}.")
        return notes


class CureOracle(TrialOracle[D]):
    """For trials in a changed setting. A victim that is skipped, fails or dies otherwise there has not been cured."""

    standard = CureStandard


def ask(lab: Lab, questions: Sequence[tuple[TrialOracle[D], D]]) -> list[bool]:
    """For each design, whether it died in a trial that its oracle accepts. Raises Invalid or Stopped."""
    died: dict[int, bool] = {}
    tries = 0
    while waiting := [number for number in range(len(questions)) if number not in died]:
        tries += 1
        for index, trial in lab.run([oracle.build(design) for oracle, design in (questions[n] for n in waiting)]):
            oracle, design = questions[waiting[index]]
            try:
                died[waiting[index]] = oracle.note(design, trial)
            except Void as void:
                if void.flaw.lasting or tries >= oracle.patience:
                    raise
    return [died[number] for number in range(len(questions))]


def _design(spec: TrialSpec) -> str:
    return hashlib.blake2b(codec.encode(spec, order="deterministic"), digest_size=8).hexdigest()


def _essence(spec: TrialSpec) -> str:
    """Without what only says how to look at the trial."""
    watch = spec.watch
    changes = watch if watch and (watch.serial or watch.follow or watch.first or watch.references) else UNSET
    run = replace(spec.run, hang_timeout=None)
    return _design(replace(spec, run=run, victim=None, keep_in=None, watched=UNSET, without=UNSET, watch=changes))


def _result(future: Future[Trial]) -> Trial:
    try:
        return future.result()
    except Exception as error:
        return Trial(seconds=0.0, problem=f"it could not be run: {error!r}")
