"""Runs trials: within a budget, on record, and never twice for one purpose."""

import hashlib
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from random import Random
from statistics import fmean
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from whydied.diagnose.identity import is_same_bug
from whydied.experiment.target import PATIENCE, Target
from whydied.experiment.trials.jobs import Collisions, default_jobs
from whydied.experiment.trials.local import Executor
from whydied.model import InputError, codec
from whydied.model.death import Death
from whydied.model.facts import Count, Flaw
from whydied.model.finding import Tally
from whydied.model.trial import Trial, TrialSpec
from whydied.model.wording import count, duration
from whydied.report.facts.notes import describe_flaw
from whydied.search.comparison import ErrorBudget
from whydied.search.statistics import rate_of
from whydied.store.trial_log import TrialLog

_RETRIES = 2
_LEAST_PATIENCE, _LEAST_MEASURED_PATIENCE = 15.0, 5.0
_STALLED = 10
"""A trial has stalled once it makes no progress for this many times the whole time that it should take."""
_STALLED_AGAIN = 3
"""Or for this many times, once its like has been given all that time and has hung as the bug under study does."""
_LONG_TRIAL = 20.0


class Budget(NamedTuple):
    """When an experiment must stop. None is no limit."""

    seconds: float | None = None
    trials: int | None = None


class Stopped(Exception):
    """The budget is spent, or the user has had enough. The experiment then gives its best answer so far."""


class Paused(Exception):
    """A step has had its share of the time. When it is run again, it reads its trials back and goes on from there."""

    seconds_to_go: float | None = None
    """Set by what was under way, if that can tell."""


class Invalid(InputError):
    """Trials that cannot test what they were meant to."""

    def __init__(self, trial: Trial, spec: TrialSpec, flaw: Flaw | None = None) -> None:
        self.flaw = flaw or Flaw("unusable", detail=trial.problem)
        self.trial, self.spec = replace(trial, problem=describe_flaw(self.flaw)), spec
        super().__init__(f"No valid trial could be run: {self.trial.problem}")


class Progress(Protocol):
    """What a search thinks so far, and how many more trials it expects to need."""

    @property
    def belief(self) -> str: ...

    @property
    def remaining(self) -> int | None: ...


class Standing(NamedTuple):
    """The progress of a step that runs no search."""

    belief: str
    remaining: int | None = None


class Display(Protocol):
    """Where an experiment tells of its progress."""

    def say(self, text: str) -> None: ...

    def update(self, trials: int, deaths: int, belief: str, seconds_left: float | None) -> None: ...


class Cursor:
    """A reader's place in the trials of one purpose. With no purpose, it reads every trial that anyone has run."""

    def __init__(self, purpose: str = "") -> None:
        self.purpose, self.read = purpose, Counter[str]()


class _Running(NamedTuple):
    """A trial under way."""

    place: int
    spec: TrialSpec
    design: str
    patience: float | None
    start: float


class Lab:
    """The trials of one experiment."""

    def __init__(
        self,
        executor: Executor,
        local: Executor,
        log: TrialLog,
        display: Display,
        budget: Budget,
        errors: ErrorBudget,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.log, self.say, self.errors, self.clock = log, display.say, errors, clock
        self.width, self.confidence = executor.width, errors.confidence
        self.counts_trials = budget.trials is not None or executor is not local
        """Whether every run of the tests must be a trial: to fit the budget, or to be on the cluster."""
        self.reference: Death | None = None
        """The death under study."""
        self.deadlock_patience: float | None = None
        self.keep_core_in: str | None = None
        """A store that is still to get a trial which died, with its core."""
        self.spent = self.deaths = 0
        self.stopped: str | None = None
        self.pause_at = math.inf
        """No trial is started after this time."""
        self.believe: Callable[[], Progress] | None = None
        self._executor, self._local, self._display, self._budget = executor, local, display, budget
        self._end = clock() + (budget.seconds or math.inf)
        self._started = 0
        self._fresh = Cursor("fresh")
        self._trials: dict[tuple[str, str], list[Trial]] = defaultdict(list)
        for each in (*log.others, *log.resumed):
            self._trials[each.design, ""].append(each.trial)
        for each in (each for each in log.resumed if each.purpose):
            self._trials[each.design, each.purpose].append(each.trial)
        self._uncounted = {id(each.trial) for each in log.resumed}
        self._slow: set[str] = set()
        self._survivals: dict[Hashable, float] = {}
        """The longest, in seconds, for each pace."""
        self._collisions: Collisions | None = None
        self._durations: deque[float] = deque(maxlen=20)
        self._approximations: dict[str, list[str]] = defaultdict(list)

    @property
    def seconds_left(self) -> float:
        return self._end - self.clock()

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

    def choose_width(self, target: Target) -> None:
        """Runs as many trials at once as suits the target, until they are seen to disturb each other."""
        if not (self._collisions and self._collisions.were_found):
            self.width = default_jobs(target)
            self._collisions = Collisions(target) if self.width > 1 else None

    def random(self, purpose: str) -> Random:
        """The same for one purpose each time, so that a search which is run again asks for the same trials."""
        return Random(f"{self.log.seed} {purpose}")

    def trials_of(self, spec: TrialSpec, purpose: str = "") -> list[Trial]:
        return self._trials.get((design_of(spec), purpose), [])

    def price(self, spec: TrialSpec) -> float:
        """In seconds: as measured, or else as expected."""
        trials = self.trials_of(spec)[-5:]
        return fmean(trial.seconds for trial in trials) if trials else spec.seconds

    def tally(self, name: str, seen: Count) -> Tally:
        return Tally(name, *seen, rate_of(*seen, self.confidence))

    def caveats(self) -> tuple[str, ...]:
        """A sentence for each option that trials could only approximate."""
        each_option = self._approximations.values()
        return tuple(f"In {len(each)} of {count(self.spent, 'trial')}, {each[0]}" for each in each_option)

    def batch(self, wanted: int) -> int:
        """How many of these trials to ask for at once. A batch that the budget cuts returns none of its results."""
        left = wanted if self._budget.trials is None else self._budget.trials - self._started
        return max(min(wanted, self.width, left), 1)

    def look(self, spec: TrialSpec, tries: int = 1, until: Callable[[Trial], object] = bool) -> Trial:
        """The first trial of this spec that will do, or else the last of that many. It may be an old one."""
        cursor = Cursor()
        while tries:
            for trial in self.run([spec] * self.batch(tries), cursor):
                tries -= 1
                if until(trial):
                    return trial
        return trial

    def sample(self, spec: TrialSpec, trials: int) -> None:
        """Sees to it that the spec has that many trials."""
        self.look(spec, trials, until=lambda _: False)

    def run(self, specs: Sequence[TrialSpec], cursor: Cursor | None = None) -> list[Trial]:
        """The cursor's next valid trial of each spec, which by default is a fresh one.

        Raises Invalid, Paused or Stopped, once the trials under way have ended or the budget has.
        """
        cursor = cursor or self._fresh
        found: dict[int, Trial] = {}
        waiting: deque[int] = deque()
        designs = list(map(design_of, specs))
        for place, design in enumerate(designs):
            if (index := cursor.read[design]) < len(stored := self._trials[design, cursor.purpose]):
                cursor.read[design] += 1
                found[place] = stored[index]
                if id(stored[index]) in self._uncounted:
                    self._uncounted.remove(id(stored[index]))
                    self._count(stored[index])
            else:
                waiting.append(place)
        running: dict[Future[Trial], _Running] = {}
        accompanied: set[Future[Trial]] = set()
        doubted: dict[int, Trial] = {}
        failures, error = Counter[int](), None
        while running or (waiting and not error):
            width = 1 if doubted else self.width
            while waiting and len(running) < width and not (error := error or self._refusal(specs[waiting[0]])):
                place = waiting.popleft()
                self._start(place, specs[place], designs[place], running)
            accompanied.update(running if len(running) > 1 else ())
            for future in self._finished(running):
                job, trial = running.pop(future), _result(future)
                if self._is_doubtful(job, trial, future in accompanied, doubted.pop(job.place, None)):
                    doubted[job.place] = trial
                    waiting.appendleft(job.place)
                elif self._has_stalled(job, trial):
                    self.say("A trial stalled, and is run again with more time.")
                    waiting.appendleft(job.place)
                elif trial.problem is None:
                    found[job.place] = self._add(job.design, trial, cursor)
                    self._note_pace(job.spec, trial)
                elif trial.lasting or failures[job.place] >= _RETRIES:
                    error = error or Invalid(trial, job.spec)
                else:
                    failures[job.place] += 1
                    waiting.appendleft(job.place)
        if error:
            raise error
        return [found[place] for place in range(len(specs))]

    def check_time(self) -> None:
        if self.seconds_left < 0:
            raise Stopped("The time budget is spent.")

    def _refusal(self, spec: TrialSpec) -> Exception | None:
        """A trial that the budget cuts short shows nothing, so none is started that cannot fit."""
        if self.stopped:
            return Stopped(self.stopped)
        if self._budget.trials is not None and self._started >= self._budget.trials:
            return Stopped(f"The budget of {count(self._started, 'trial')} is spent.")
        if self.clock() > self.pause_at:
            return Paused()
        if (price := self.price(spec)) > self.seconds_left:
            is_short = price > _LONG_TRIAL
            return Stopped(
                f"The time budget has no room for a trial of {duration(price)}."
                if is_short
                else "The time budget is spent."
            )
        return None

    def _start(self, place: int, spec: TrialSpec, design: str, running: dict[Future[Trial], _Running]) -> None:
        patience, cores = self._patience(spec, design), None if spec.sandbox else self.keep_core_in
        run = replace(spec.run, hang_timeout=patience or spec.run.hang_timeout, keep_core=bool(cores))
        timed = replace(spec, run=run, keep_in=spec.keep_in or cores)
        executor = self._local if timed.keep_in or spec.has_checker_log else self._executor
        self._started += 1
        running[executor.submit(timed)] = _Running(place, spec, design, patience, self.clock())

    def _patience(self, spec: TrialSpec, design: str) -> float | None:
        """A hang timeout that is shorter than the spec's: from how long its like took, or else from its price."""
        given, usual = spec.run.hang_timeout or 0, math.inf
        if survived := self._survivals.get(_pace(spec)):
            usual = max(_LEAST_MEASURED_PATIENCE, (_STALLED_AGAIN if self._has_hung(design) else _STALLED) * survived)
        elif given >= PATIENCE and spec.seconds:
            usual = max(_LEAST_PATIENCE, _STALLED * max(spec.seconds, self.price(spec)))
        usual = usual * _STALLED if design in self._slow else min(usual, self.deadlock_patience or math.inf)
        return usual if usual < given and not spec.keep_in else None

    def _has_hung(self, design: str) -> bool:
        hangs = (death for trial in self._trials[design, ""] for death in trial.deaths if death.cause == "hang")
        return any(self.reference and is_same_bug(self.reference, hang) for hang in hangs)

    def _note_pace(self, spec: TrialSpec, trial: Trial) -> None:
        if not (trial.deaths or trial.failed or trial.untested or trial.victim == "skipped"):
            one_round = max(trial.seconds - (spec.run.conditions.loop or 0), 0.1)
            self._survivals[_pace(spec)] = max(one_round, self._survivals.get(_pace(spec), 0))

    def _is_doubtful(self, job: _Running, trial: Trial, was_accompanied: bool, repeats: Trial | None) -> bool:
        """Whether another trial may have disturbed this one, which is then run again by itself."""
        if self._collisions is None or job.spec.script:  # a script that is being cut is expected to go wrong
            return False
        if was_accompanied:
            return bool(self._collisions.unexplained(trial))
        if mishap := self._collisions.note_alone(trial, repeats):
            self.say(f"{mishap} in a trial beside another, and not by itself. Trials now run one at a time.")
            self.width = 1
        return False

    def _has_stalled(self, job: _Running, trial: Trial) -> bool:
        """Such a trial may only have been slow to survive, unless it hangs as the bug under study does."""
        hang = next((death for death in trial.deaths if death.cause == "hang"), None)
        if hang is None or job.patience is None or trial.seconds < job.patience:
            return False
        is_early = job.patience == self.deadlock_patience
        if self.reference and is_same_bug(self.reference, hang) and (hang.is_deadlocked or not is_early):
            return False
        if job.design in self._slow and not is_early:
            return False
        self._slow.add(job.design)
        return True

    def _finished(self, running: dict[Future[Trial], _Running]) -> set[Future[Trial]]:
        while running:
            if done := wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                self._show(None)
                return done
            self._show(next(iter(running.values())))
            self.check_time()
            self._executor.check()
        return set()

    def _add(self, design: str, trial: Trial, cursor: Cursor) -> Trial:
        if trial.kept and self.keep_core_in:
            self.keep_core_in = None
            self.say(f'Run {trial.kept} has the core of a trial. "whydied debug {trial.kept}" opens it.')
        self.log.add(design, cursor.purpose, trial)
        for purpose in {"", cursor.purpose}:
            self._trials[design, purpose].append(trial)
        cursor.read[design] += 1
        self._count(trial)
        return trial

    def _count(self, trial: Trial) -> None:
        self.spent += 1
        self.deaths += bool(trial.deaths)
        self._durations.append(trial.seconds)
        for option, caveat in trial.approximations.items():
            self._approximations[option].append(caveat)

    def _show(self, job: _Running | None) -> None:
        state = self.believe() if self.believe else Standing("")
        belief, left = state.belief, None
        if job and (elapsed := self.clock() - job.start) > _LONG_TRIAL:
            expected = f" of about {duration(price)}" if (price := self.price(job.spec)) > elapsed else ""
            belief = "; ".join(filter(None, [belief, f"this trial has run for {duration(elapsed)}{expected}"]))
        if state.remaining is not None and self._durations:
            remaining = min(state.remaining, (self._budget.trials or math.inf) - self._started + self.width)
            left = max(0.0, min(remaining * fmean(self._durations) / self.width, self.seconds_left))
        self._display.update(self.spent, self.deaths, belief, left)


def design_of(spec: TrialSpec) -> str:
    """A digest of what a trial runs, wherever the checkout lies."""
    text = codec.encode(replace(spec, seconds=0, keep_in=None, directory="", aliases={}), order="deterministic")
    for place, alias in (*spec.aliases.items(), (f"{spec.directory}/", "")):
        text = text.replace(codec.encode(place)[1:-1], alias.encode())
    return hashlib.blake2b(text, digest_size=8).hexdigest()


def _pace(spec: TrialSpec) -> Hashable:
    """What decides how long a trial takes, whatever its releases and variables."""
    run = spec.run
    return run.command, run.replay.tests, run.conditions, run.check_memory, bool(spec.watch), spec.script


def _result(future: Future[Trial]) -> Trial:
    try:
        return future.result()
    except Exception as error:
        return Trial(seconds=0.0, problem=f"it could not be run: {error!r}")
