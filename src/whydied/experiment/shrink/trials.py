"""All that shrinking asks of the experiment that it is part of."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from whydied.experiment.deps.uv import Unavailable
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.trials.lab import Invalid, Standing
from whydied.experiment.workload import spec_of
from whydied.model import InputError
from whydied.model.facts import Count, Reproducer
from whydied.model.finding import Tally
from whydied.model.trial import Trial, TrialSpec

_FEW_TESTS = 10


class Rejected(InputError):
    """A trial that is no evidence for its script."""


def is_small_enough(inquiry: Inquiry) -> bool:
    """Whether to go on without proving which tests are to blame. For a flaky death, that costs more than cutting."""
    best = inquiry.known.reproducer
    if best is None or best.workload.tests is None or best.workload.files is None:
        return False
    tests = best.workload.tests
    files = {*best.workload.files, *map(inquiry.target.files.get, tests)}
    return len(files) == 1 and len(tests) <= (0 if _is_steady(inquiry, best) else _FEW_TESTS)


def _is_steady(inquiry: Inquiry, reproducer: Reproducer) -> bool:
    return inquiry.count(reproducer).is_steady and not reproducer.workload.provokers


class Trials:
    """`reproducer` is the smallest trial of the tests that dies of the bug, and `death` is how it does."""

    def __init__(self, inquiry: Inquiry) -> None:
        best = inquiry.known.reproducer
        assert best is not None
        self._inquiry, self._best, self.death = inquiry, best, best.death
        self._lab, self._spent_before = inquiry.lab, inquiry.lab.spent
        self.target, self.reproducer, self.downloads = inquiry.target, inquiry.spec_of(best), inquiry.downloads
        self.say, self.confidence = inquiry.lab.say, inquiry.lab.confidence
        self.seconds = spec_of(self.target, best.workload, best.death).seconds
        """What the reproducer takes, going by the run that died. So it is the same when the experiment resumes."""
        self.imported = best.workload.files or ()
        """The test files that the death needs beside those of its tests."""
        self.is_steady = _is_steady(inquiry, best)
        self.tests_fail = any(trial.failed for trial in inquiry.lab.trials_of(self.reproducer))
        self.is_resumed = bool(inquiry.lab.log.resumed)

    def run(self, spec: TrialSpec, times: int = 1) -> list[Trial]:
        """Raises Rejected if the spec gives no valid trial."""
        try:
            return self._lab.run([spec] * times)
        except Invalid as invalid:
            raise Rejected(str(invalid)) from None

    def with_the_fix(self, spec: TrialSpec) -> TrialSpec | None:
        """With the releases that an investigation has shown to fix the tests, if there are any and they can be had."""
        earlier = self._inquiry.earlier
        with suppress(InputError, Unavailable):
            return (
                self._inquiry.catalog.environments.trial(spec, earlier.releases)
                if earlier and earlier.releases
                else None
            )
        return None

    def until_stopped(self) -> AbstractContextManager[None]:
        """Leaves the block early when the budget is spent."""
        return self._lab.until_stopped()

    def tries_to_die(self) -> int:
        """In how many trials to expect a death like the reproducer's."""
        return self._inquiry.tries_to_die(self._best)

    def tally(self, name: str, deaths: int, trials: int) -> Tally:
        return self._lab.tally(name, Count(deaths, trials))

    def show(self, progress: Callable[[], str]) -> None:
        self._lab.believe = lambda: Standing(progress(), None)

    @property
    def is_stopped(self) -> bool:
        return bool(self._lab.stopped)

    @property
    def spent(self) -> int:
        return self._lab.spent - self._spent_before
