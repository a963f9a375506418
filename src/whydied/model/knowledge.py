"""All that an investigation knows, and what follows from it without another trial."""

from dataclasses import dataclass, field
from typing import TypeVar, get_args

from whydied.model.conclusion import Kind
from whydied.model.explanations import Explanation, Hoard, MemoryBug
from whydied.model.facts import (
    FIXES,
    WORKAROUNDS,
    AlsoSeen,
    Change,
    Compared,
    Fact,
    Order,
    Releases,
    Reproducer,
    WholeRun,
)
from whydied.model.stack import Frame

F = TypeVar("F", bound=Fact)
_REMEDIES = (*FIXES, *WORKAROUNDS)


@dataclass
class Knowledge:
    """Facts in the order in which they were learned."""

    facts: list[Fact] = field(default_factory=list)

    def all(self, kind: type[F]) -> list[F]:
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def latest(self, kind: type[F]) -> F | None:
        return next((fact for fact in reversed(self.facts) if isinstance(fact, kind)), None)

    @property
    def reproducer(self) -> Reproducer | None:
        """The best one. The checker's is, once its report is tied to the death, since a crash can merely move."""
        return next((each for each in reversed(self.all(Reproducer)) if each.workload.check), self.plain_reproducer)

    @property
    def plain_reproducer(self) -> Reproducer | None:
        """The best one in which the death itself comes."""
        return next((each for each in reversed(self.all(Reproducer)) if not each.workload.check), None)

    @property
    def explanation(self) -> Explanation | None:
        """Of those that are shown, the one that explains the others. Of one kind, the latest knows most."""
        shown = (each for each in reversed(self.all(Explanation)) if each.is_shown)
        return min(shown, key=lambda each: get_args(Kind).index(each.kind), default=None)

    @property
    def memory_bug(self) -> MemoryBug | None:
        return next((each for each in reversed(self.all(MemoryBug)) if each.is_shown), None)

    @property
    def hoard(self) -> Hoard | None:
        """Once the line that takes the memory is known, a run until the kill can add little."""
        return next((each for each in self.all(Hoard) if each.is_shown), None)

    @property
    def suspected_bug(self) -> MemoryBug | None:
        """A checker's report that has not been cleared."""
        cleared = [each.death.bug for each in self.all(AlsoSeen)]
        return next((each for each in self.all(MemoryBug) if each.bug not in cleared), None)

    @property
    def dies_alone(self) -> bool:
        """Whether no other test is needed, as for any script."""
        if order := self.latest(Order):
            return order.verdict == "alone"
        return self.reproducer is not None and self.reproducer.workload.is_script

    @property
    def guilty_test(self) -> str | None:
        """The test that does the damage, which need not be the victim."""
        order, found = self.latest(Order), self.explanation
        needed = order.culprits[-1] if order and order.verdict == "found" and order.route != "import" else None
        # A count that one test lowered may reach zero only in another.
        if found and found.test and not (needed and isinstance(found, MemoryBug) and found.kind == "refcount"):
            return found.test
        if needed:
            return needed
        if order is None or order.verdict != "alone":
            return None
        best = self.reproducer
        is_by_chance = best and best.death.is_in_background and not (best.count.is_steady and best.count.trials > 2)
        return None if is_by_chance else order.victim

    @property
    def guilty_package(self) -> Frame | None:
        """The one whose other release cures it. An extension that was built for another release is at fault anyway."""
        found, cured = self.explanation, self.curing_releases
        owner = found.owner if found else None
        return cured.package if cured and not (owner and found and found.kind == "abi-mismatch") else owner

    @property
    def curing_releases(self) -> Releases | None:
        return next((each for each in self.all(Releases) if each.cure and self._stands(each.cure)), None)

    @property
    def curing_python(self) -> Compared | None:
        """The comparison that shows the bug to be the interpreter's."""
        return self.remedy if self.remedy and self.remedy.change.kind == "python" else None

    @property
    def remedy(self) -> Compared | None:
        """The best fix or workaround that cured the reproducer, unless the whole command still dies of the bug."""
        cures = [each for each in self.all(Compared) if each.verdict == "cured" and each.change.kind in _REMEDIES]
        return min(filter(self._stands, cures), key=lambda each: _REMEDIES.index(each.change.kind), default=None)

    def has_wheel(self, package: str) -> bool:
        """Whether a wheel was found for this Python, of a release that had been built from source."""
        changes = (each.change for each in self.all(Compared))
        return any(each.kind == "wheel" and each.culprits[0].name == package for each in changes)

    def whole_run(self, change: Change) -> WholeRun | None:
        return next((each for each in self.all(WholeRun) if each.change == change), None)

    def _stands(self, cure: Compared) -> bool:
        whole, found = self.whole_run(cure.change), self.explanation
        is_hidden = self.memory_bug and not cure.workload.check
        if cure.change.kind == "python" and (is_hidden or (found and found.where)):
            return False  # a later step has found the bug, which that Python only hides
        return whole is None or not whole.is_same_bug
