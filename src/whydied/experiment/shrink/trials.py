"""All that shrinking asks of the experiment that it is part of."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from whydied.experiment.first_death import Standing
from whydied.experiment.inquiry import Inquiry
from whydied.experiment.lab import Invalid
from whydied.experiment.odds import tries_to_die
from whydied.model import InputError
from whydied.model.finding import Tally
from whydied.model.trial import Trial, TrialSpec


class Rejected(InputError):
    """A trial that is no evidence for its script."""


class Trials:
    """`reproducer` is the smallest trial of the tests that dies as `target` did."""

    def __init__(self, inquiry: Inquiry) -> None:
        assert inquiry.reproducer is not None
        self._lab, self._spent_before = inquiry.lab, inquiry.lab.spent
        self.target, self.reproducer, self.downloads = inquiry.target, inquiry.reproducer, inquiry.downloads
        self.say, self.confidence = inquiry.lab.say, inquiry.lab.confidence
        self.is_resumed = bool(inquiry.lab.trial_log.resumed)

    def run(self, spec: TrialSpec, times: int = 1) -> list[Trial]:
        """Raises Rejected if the spec gives no valid trial."""
        try:
            return [trial for _, trial in self._lab.run([spec] * times)]
        except Invalid as invalid:
            raise Rejected(str(invalid)) from None

    def until_stopped(self) -> AbstractContextManager[None]:
        """Leaves the block early when the budget is spent."""
        return self._lab.until_stopped()

    def tries_to_die(self) -> int:
        """In how many trials to expect a death like the reproducer's."""
        return tries_to_die(self._lab, self.reproducer)

    def tally(self, name: str, deaths: int, trials: int) -> Tally:
        return self._lab.tally(name, deaths, trials)

    def show(self, progress: Callable[[], str]) -> None:
        self._lab.believe = lambda: Standing(progress(), None)

    @property
    def is_stopped(self) -> bool:
        return bool(self._lab.stopped)

    @property
    def spent(self) -> int:
        return self._lab.spent - self._spent_before
