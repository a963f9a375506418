"""The two releases between which a death came, in words and as a requirement."""

from typing import NamedTuple

from packaging.version import Version

from whydied.model.finding import Culprit, Tally
from whydied.model.wording import some

_MOST_EXCLUDED = 3


class Boundary(NamedTuple):
    name: str
    versions: list[str | None]
    """From the good side's to the bad side's. None is absence."""
    last_good: int
    first_bad: int
    partners: list[Culprit]
    """What had to change with it."""
    tallies: list[Tally]

    @property
    def culprit(self) -> Culprit:
        return Culprit(self.name, self.versions[self.last_good], self.versions[self.first_bad])

    def sentence(self) -> str:
        culprit, gap = self.culprit, self.versions[self.last_good + 1 : self.first_bad]
        if culprit.good is None or culprit.bad is None:
            return f"It dies when {self.name} is {'installed' if culprit.bad else 'missing'}."
        text = f"{self.name} {culprit.bad} is the first release with which it dies"
        text += f", unless it is {some(list(map(str, gap)))}, which could not be tried." if gap else "."
        if self.partners:
            text += (
                f" It cannot be had without changing {some([p.name for p in self.partners])}, where the fault may lie."
            )
        return text

    def pin(self) -> str | None:
        """It keeps out the releases that could not be tried too."""
        culprit, excluded = self.culprit, self.versions[self.last_good + 1 :]
        if culprit.good is None or culprit.bad is None:
            return None if culprit.bad else self.name
        if len(excluded) <= _MOST_EXCLUDED:
            return self.name + ",".join(f"!={version}" for version in excluded)
        return f"{self.name}{'<=' if Version(culprit.good) < Version(culprit.bad) else '>='}{culprit.good}"
