"""What every question is given, and what it gives back. A question is a function from an Inquiry to an Answer."""

from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum, auto
from typing import NamedTuple, TypeVar, get_args

from whydied.diagnose.pointers import dying_lines
from whydied.experiment.lab import Lab
from whydied.experiment.target import Target
from whydied.model.conclusion import Kind
from whydied.model.finding import Finding
from whydied.model.reading import ReadingKind
from whydied.model.run import Evidence
from whydied.model.side import Side
from whydied.model.stack import Frame, Stack
from whydied.model.trial import TrialSpec
from whydied.store.store import Store


class Priority(IntEnum):
    """Steps go in this order, whatever they cost. So do workarounds, from those that suit production down."""

    REPRODUCE = auto()
    POINTED = auto()
    """The evidence points straight at it."""
    NARROW = auto()
    """A cheap reproducer makes every later trial cheap."""
    EXPLAIN = auto()
    LIKELY = auto()
    POSSIBLE = auto()
    LOOK_BACK = auto()
    LAST_RESORT = auto()
    """It only hides the bug."""


class Explanation(NamedTuple):
    """A kind of bug that has been shown, with as much as is known of its place."""

    kind: Kind
    does: str
    """What the code does wrong, as the rest of a sentence that begins with its name."""
    owner: Frame | None = None
    """A frame of the package at fault, or of the project's own native code."""
    test: str | None = None
    lines: Stack = ()
    inside: Frame | None = None
    shown: tuple[str, ...] = ()
    who: str = "Native code"
    """For when there is no owner."""
    advice: str | None = None


class Good(NamedTuple):
    """Something from before the death, to compare with."""

    side: Side | date
    run: Evidence | None = None


class Workaround(NamedTuple):
    """A change to the whole command that may keep the death off, and has yet to be verified."""

    name: str
    trial: TrialSpec
    command: str | None = None
    """Where the trial's own spelling is not the user's. Empty if no command can spell it."""
    priority: Priority = Priority.LIKELY
    sentence: str | None = None
    """What to do, in the imperative."""
    may_fail: bool = False
    """A test is known to come to the same call under it, and to end in an exception."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What one question came to. A question that has more to tell later ones returns a subclass."""

    finding: Finding | None = None
    reproducer: TrialSpec | None = None
    """A trial that is known to die, for later questions to use."""
    workarounds: tuple[Workaround, ...] = ()
    """The best first."""
    ruled_out: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    """What could not be tried, and why."""
    target: Target | None = None
    """Another death to study from now on."""
    good: Good | None = None
    """Something to compare with from now on."""
    explanation: Explanation | None = None
    shown: tuple[str, ...] = ()
    """Observations that are worth reading, whatever the explanation."""


A = TypeVar("A", bound=Answer)


@dataclass
class Inquiry:
    """What is known so far. Questions read it, and change it only through their answers."""

    lab: Lab
    store: Store
    target: Target
    downloads: bool = True
    """Whether anything may be fetched."""
    good: Good | None = None
    reproducer: TrialSpec | None = None
    """The cheapest trial that is known to die."""
    answers: list[Answer] = field(default_factory=list)

    def add(self, answer: Answer) -> None:
        self.answers.append(answer)
        self.target = answer.target or self.target
        self.good = answer.good or self.good
        self.reproducer = answer.reproducer or self.reproducer

    def latest(self, kind: type[A]) -> A | None:
        """The last answer of that class."""
        return next((answer for answer in reversed(self.answers) if isinstance(answer, kind)), None)

    @property
    def explanation(self) -> Explanation | None:
        found = (answer.explanation for answer in self.answers if answer.explanation)
        return min(found, key=lambda each: get_args(Kind).index(each.kind), default=None)

    @property
    def dies_alone(self) -> bool:
        return any((each.question, each.verdict) == ("tests", "alone") for each in self.findings)

    @property
    def first_line(self) -> Frame | None:
        """The one that does the harm, as far as is known."""
        if self.explanation:
            return next(iter(self.explanation.lines), None)
        return next(iter(dying_lines(self.target.death)), None) if self.target.death else None

    def has_reading(self, kind: ReadingKind) -> bool:
        return self.target.death is not None and any(each.kind == kind for each in self.target.death.readings)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(answer.finding for answer in self.answers if answer.finding)

    @property
    def ruled_out(self) -> tuple[str, ...]:
        return tuple(each for answer in self.answers for each in answer.ruled_out)

    @property
    def doubts(self) -> tuple[str, ...]:
        return tuple(each for answer in self.answers for each in answer.doubts)
