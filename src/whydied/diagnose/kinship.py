"""What earlier tests have in common with a death. A report ranks its leads by this, and experiments their workloads."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from whydied.diagnose.identity import may_be_damage
from whydied.model.death import Death

Tie = Literal["file", "fixture", "package", "folder", "other-package", "recent"]

_WEIGHTS: dict[Tie, int] = {"file": 3, "fixture": 3, "package": 2, "folder": 1, "other-package": 1, "recent": 1}
_LAST_TESTS = 8


class Traits(NamedTuple):
    """What one test may have in common with another."""

    file: str
    fixtures: Iterable[str] = ()
    """Those that outlive it."""
    packages: Iterable[str] = ()
    """Those with native code that it uses."""


class Kin(NamedTuple):
    """The earlier tests that have one tie to a death, in the order in which they ran."""

    tie: Tie
    name: str
    tests: list[str]

    @property
    def weight(self) -> int:
        """How likely it is that the culprit is among them, beside other ties."""
        return _WEIGHTS[self.tie]


def kin_of(
    death: Death, history: Sequence[str], traits: Callable[[str], Traits], also: Iterable[str] = ()
) -> list[Kin]:
    """The tests of `history` that share something with the victim, with its stack, or with the tests in `also`."""
    members: dict[tuple[Tie, str], list[str]] = defaultdict(list)
    for test in history:
        for tie in _ties(traits(test)):
            members[tie].append(test)
    shared = {tie for test in filter(None, (death.test, *also)) for tie in _ties(traits(test))}
    shared |= {("package", frame.distribution) for frame in death.stack if frame.distribution}
    kin = [Kin(*tie, members[tie]) for tie in sorted(shared)]
    if may_be_damage(death) or not death.test:  # any native code may have done it
        others = (tie for tie in members if tie[0] == "package" and tie not in shared)
        kin += [Kin("other-package", tie[1], members[tie]) for tie in others]
    kin.append(Kin("recent", "", list(history[-_LAST_TESTS:])))
    return [each for each in kin if each.tests]


def _ties(traits: Traits) -> Iterator[tuple[Tie, str]]:
    yield "file", traits.file
    yield "folder", os.path.dirname(traits.file)
    yield from (("fixture", name) for name in traits.fixtures)
    yield from (("package", name) for name in traits.packages)
