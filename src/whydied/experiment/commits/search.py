"""Searches the first parents. Where that ends at a merge, it goes on in the branch that was merged."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Protocol

from whydied.experiment.commits.repository import Repository
from whydied.model import InputError
from whydied.model.finding import Culprit, Verdict
from whydied.model.wording import count
from whydied.search.comparison import ErrorBudget
from whydied.search.releases import ReleaseSearch


class Trials(Protocol):
    """What the search needs to know of commits."""

    width: int

    def __call__(self, commits: Sequence[str], /) -> list[bool]:
        """Whether a fresh trial of each died."""

    def can_test(self, commit: str) -> bool:
        """Whether it builds, and its tests run."""

    def dies_like(self, commit: str, dying: str) -> bool:
        """Whether it dies within as many trials as the other would need."""


class CommitSearch:
    """A search that can report its result so far whenever it is stopped."""

    def __init__(self, repository: Repository, line: list[str], say: Callable[[str], None]) -> None:
        self._repository, self._say = repository, say
        self.verdict: Verdict = "inconclusive"
        self.range = line
        """A commit that survives, and after it those that may have brought the death."""
        self._current: ReleaseSearch | None = None

    @property
    def belief(self) -> str:
        return self._current.answer.belief if self._current else ""

    @property
    def remaining(self) -> int | None:
        return self._current.answer.remaining if self._current else None

    def run(self, trials: Trials, random: Random, errors: ErrorBudget) -> None:
        line: list[str] | None = self.range
        while line and self._search(line, trials, random, errors):
            line = self._merged_branch(trials)

    def _search(self, line: list[str], trials: Trials, random: Random, errors: ErrorBudget) -> bool:
        self._say(f"Searching {count(len(line) - 1, 'commit')}.")
        search = ReleaseSearch(len(line), _ByPosition(trials, line), lambda n: trials.can_test(line[n]), random, errors)
        self._current = search
        try:
            answer = search.run()
        finally:
            if self.verdict != "found" or search.answer.verdict == "found":
                self.range = line[search.answer.good : search.answer.bad + 1]
        if self.verdict != "found":
            if answer.verdict == "good-dies":
                good = self._repository.title(line[0])
                raise InputError(f"It dies at the good commit too, {good}. Give an earlier --good.")
            self.verdict = answer.verdict
        return answer.verdict == "found"

    def _merged_branch(self, trials: Trials) -> list[str] | None:
        """If the branch dies by itself. Otherwise it was the merge that brought the death."""
        merge = self.range[-1]
        first, *others = self._repository.parents(merge) or [""]
        for tip in others if len(self.range) == 2 else ():
            if trials.can_test(tip) and trials.dies_like(tip, merge):
                line = self._repository.line(self._repository.base(first, tip), tip)
                return line if trials.can_test(line[0]) else None
        return None

    def culprits(self) -> tuple[Culprit, ...]:
        subject, parents = self._repository.subject, self._repository.parents
        suspects = self.range[1:] if self.verdict == "found" else []
        return tuple(Culprit(subject(each), next(iter(parents(each)), None), each) for each in suspects)


class _ByPosition:
    """The search counts commits from the good one."""

    def __init__(self, trials: Trials, line: list[str]) -> None:
        self._trials, self._line, self.width = trials, line, trials.width

    def __call__(self, positions: Sequence[int]) -> list[bool]:
        return self._trials([self._line[position] for position in positions])
