"""What an experiment has learned, as values. Steps make these, and `report/` puts them into words.

`explanations.py` has the facts that name a kind of bug.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from whydied.model import side
from whydied.model.bug import Complaint, Guarded
from whydied.model.conclusion import Line
from whydied.model.death import Death
from whydied.model.finding import Culprit, Finding, Verdict
from whydied.model.stack import Frame, Stack
from whydied.model.trial import Excuse, TrialSpec, Workload

Topic = Literal[
    "death",
    "reproducer",
    "provoke",
    "order",
    "workers",
    "memory",
    "references",
    "holders",
    "lifetime",
    "gil",
    "race",
    "fork",
    "deadlock",
    "shutdown",
    "binaries",
    "builds",
    "rebuild",
    "clashes",
    "compiled",
    "bounds",
    "input",
    "lines",
    "upgrade",
    "downgrade",
    "python",
    "good-run",
    "settings",
    "isolation",
    "whole-run",
]
"""What a step of an investigation is about."""


class Count(NamedTuple):
    """How often some trials died of the bug under study."""

    deaths: int = 0
    trials: int = 0

    @property
    def rate(self) -> float:
        """An estimate that is never quite 0 or 1."""
        return (self.deaths + 0.5) / (self.trials + 1)

    @property
    def is_steady(self) -> bool:
        return self.deaths == self.trials > 0


NO_TRIALS = Count()

FlawKind = Literal[
    Excuse,
    "fails",
    "dies-otherwise",
    "intruder",
    "misses-call",
    "other-arguments",
    "misses-package",
    "rewrites",
    "no-cgroup",
    "unusable",
]


class Flaw(NamedTuple):
    """Why a trial does not show what it was meant to."""

    kind: FlawKind
    subject: str | None = None
    """The test, package or file that it is about."""
    detail: str | None = None
    """An exception's message, or the error that kept the trial from running."""


class Note(NamedTuple):
    """A remark on a search. `report/facts/notes.py` has a sentence for each kind, with places for the values."""

    kind: str
    values: tuple[object, ...] = ()


ChangeKind = Literal[
    "wheel",
    "python",
    "upgrade",
    "lock",
    "spawn",
    "import-order",
    "requirement",
    "downgrade",
    "switch",
    "settings",
    "other-python",
    "isolation",
    "leave-out",
    "one-process",
    "without",
    "padding",
    "keep",
    "keep-longer",
    "sibling",
    "bounds",
]
FIXES: tuple[ChangeKind, ...] = (
    "wheel",
    "python",
    "upgrade",
    "lock",
    "spawn",
    "import-order",
    "requirement",
    "downgrade",
)
"""These remove the cause. The best comes first."""
WORKAROUNDS: tuple[ChangeKind, ...] = ("switch", "settings", "other-python", "isolation", "leave-out")
"""These only keep the death off, and may do so by avoiding the call that dies."""
PYTHONS: tuple[ChangeKind, ...] = ("python", "other-python")
"""Another interpreter. With the second, more than the interpreter changes, and the change's name is a note on that."""
Outcome = Literal["cured", "persists", "different", "invalid", "undecided"]


class Change(NamedTuple):
    """What a comparison does to its control."""

    kind: ChangeKind
    culprits: tuple[Culprit, ...]
    """The packages, settings, options or tests that it changes."""
    apply: Callable[[TrialSpec], TrialSpec]
    name: str | None = None
    """Of a group of settings, or the requirement to install."""
    install: str | None = None
    """The shell line that installs it."""


@dataclass(frozen=True, kw_only=True)
class Fact:
    """One thing that a step has learned."""


@dataclass(frozen=True, kw_only=True)
class Compared(Fact):
    """A control and a change, run in random turns. Only `cured` supports a claim, and only `persists` rules one out."""

    change: Change
    verdict: Outcome
    workload: Workload
    control: Count = NO_TRIALS
    changed: Count = NO_TRIALS
    p_value: float | None = None
    flaw: Flaw | None = None
    """Why it is `different` or `invalid`. With `cured`: the test now raises, or no longer makes the call."""
    has_lapsed: bool = False
    """The probe could not always carry the change out."""
    command: str | None = None
    """The user's whole command with the change, if it cures and a shell line can spell it."""


@dataclass(frozen=True, kw_only=True)
class Reproducer(Fact):
    """A workload that has died of the bug here."""

    workload: Workload
    death: Death
    """As it dies there. Under the memory checker, that is at the damage."""
    count: Count
    command: str


@dataclass(frozen=True, kw_only=True)
class Measured(Fact):
    """How often a workload dies."""

    workload: Workload
    count: Count
    command: str | None = None
    forms: tuple[tuple[Death, int], ...] = ()
    """One death of each fingerprint, with the number of trials that had it."""
    notes: tuple[Note, ...] = ()
    is_open: bool = False
    """The trials were cut short, or none of them counted."""


@dataclass(frozen=True, kw_only=True)
class Provoked(Fact):
    """How often it died with each provoker. `best` is the one that later trials use."""

    counts: tuple[tuple[str, Count], ...]
    plain: Count
    best: str | None = None
    p_value: float | None = None
    """Of a comparison that shows `best` to help, if one was made."""
    command: str | None = None
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Order(Fact):
    """Which other tests the death needs."""

    verdict: Verdict
    victim: str | None
    culprits: tuple[str, ...] = ()
    route: Literal["process", "file", "import"] = "process"
    """How a culprit reaches the victim: through their process, by a file that it leaves, or by being imported."""
    each_is_enough: bool = False
    size: int = 0
    """Of the smallest set of tests that died."""
    count: Count = NO_TRIALS
    command: str | None = None
    spent: int = 0
    notes: tuple[Note, ...] = ()
    doubt: Note | None = None
    """Why it is inconclusive."""


@dataclass(frozen=True, kw_only=True)
class CleanCheck(Fact):
    """The death came under the memory checker too, and the checker saw no bug before it."""

    guarded: Guarded


BuildKind = Literal["debug", "address", "thread"]


@dataclass(frozen=True, kw_only=True)
class Rebuilt(Fact):
    """What the reproducer showed on a scratch build of the user's project, or why there is no such build."""

    kind: BuildKind
    library: Frame
    is_stripped: bool
    """The user's own build of it has no debug information."""
    backend: str | None = None
    error: str | None = None
    command: str | None = None
    """The reproducer on that build. With an error, the line that would make one."""
    count: Count = NO_TRIALS
    lines: tuple[Line, ...] = ()
    """Those of the bug, if it showed them."""
    inside: Frame | None = None
    complaint: Complaint | None = None
    has_run_valgrind: bool = False


DroppedBy = Literal["scope", "temporary", "del", "rebinding", "collector", "shutdown", "release"]
"""`release` is any other loss of the last reference."""


@dataclass(frozen=True, kw_only=True)
class Dropped(Fact):
    """An object of the project's making, with which the process survives if it is kept alive."""

    type: str
    made: Frame
    owner: Frame | None
    """A frame of the package with native code that defines the type."""
    test: str | None
    by: DroppedBy
    at: Frame | None
    """The project's line that was running as it went, unless the collector chose the time."""
    function: str | None
    """The one whose scope ended."""
    cycle: str | None
    is_on_other_thread: bool
    proof: Compared

    @property
    def can_wait(self) -> bool:
        """Whether its finalizer was seen to do no harm later, on the main thread."""
        return self.proof.change.kind == "keep-longer"


@dataclass(frozen=True, kw_only=True)
class Calls(Fact):
    """Where the guilty test calls the guilty package, for when no stack points to such a line."""

    package: Frame
    lines: Stack


@dataclass(frozen=True, kw_only=True)
class Valued(Fact):
    """The stack of a trial in which the variables of native frames were read."""

    stack: Stack


@dataclass(frozen=True, kw_only=True)
class Compiled(Fact):
    """The Python source of the code that a compiler such as Numba made at run time, and that does the harm."""

    line: Frame
    is_exact: bool
    """It is the line that fails. Otherwise it is the `def` of the function that was called."""


@dataclass(frozen=True, kw_only=True)
class Inputs(Fact):
    """What is known of the values that the death came with."""

    parameters: tuple[Culprit, ...] = ()
    """Those that a comparison has shown to decide it."""
    odd: str | None = None
    """The arguments that stand out, as the probe put it."""
    caught: tuple[str, Frame] | None = None
    """An exception that was raised and caught shortly before."""


@dataclass(frozen=True, kw_only=True)
class Releases(Fact):
    """The other releases of one package that were tried."""

    package: Frame
    is_newer: bool
    results: tuple[tuple[str, Compared], ...] = ()
    """By release, leading away from the installed one."""
    cure: Compared | None = None
    neighbour: str | None = None
    """The release nearest to the cure that dies."""
    gap: tuple[str, ...] = ()
    """Those between the two, which could not be tried. Any of them may be the boundary."""
    held_back_by: tuple[str, ...] = ()
    without_wheel: tuple[str, ...] = ()
    """Where none cures, those beyond the last that could be tried."""
    left_alone: str | None = None
    """Why no release of it may be fetched."""
    is_finished: bool = True


class FirstBadRelease(NamedTuple):
    """The last good release of a package and the first bad one, with the trials of each."""

    release: Culprit
    partners: tuple[Culprit, ...]
    """The packages that had to change with it."""
    good: Count
    bad: Count
    gap: tuple[str, ...]
    """The releases between the two, which could not be tried."""
    previews: tuple[str, ...]
    """The pre-releases between the two, which were not tried."""
    pin: str | None


@dataclass(frozen=True, kw_only=True)
class ChangedPackages(Fact):
    """Which of the packages that changed since a good run brought the death, and with which release."""

    verdict: Verdict
    good: str
    """The name of the good side."""
    differs: bool
    """Whether any package that can be tried differs from it."""
    enough: tuple[str, ...]
    """The fewest changes that were seen to make it die."""
    releases: tuple[FirstBadRelease, ...]
    culprits: tuple[Culprit, ...]
    """Those of `releases`, and the packages whose release is not settled."""
    pin: str | None
    install: str | None
    count: Count
    spent: int
    notes: tuple[Note, ...]


@dataclass(frozen=True, kw_only=True)
class Commits(Fact):
    """Which commit brought the death."""

    verdict: Verdict
    range: tuple[str, ...]
    """A commit that survives, and after it those that may have brought the death."""
    ends: tuple[tuple[str, Count], tuple[str, Count]]
    """The title and the trials of the first and the last of those."""
    culprits: tuple[Culprit, ...]
    """Each with its subject, its parent and its id. There are several if only the last of them can be tested."""
    spent: int
    notes: tuple[Note, ...]


@dataclass(frozen=True, kw_only=True)
class Settings(Fact):
    """The settings that were tried."""

    results: tuple[Compared, ...]
    good_run: str | None = None
    """The run whose settings they are. Otherwise they are the usual suspects."""
    unrecorded: tuple[str, ...] = ()
    is_finished: bool = True


@dataclass(frozen=True, kw_only=True)
class WholeRun(Fact):
    """One run of the user's whole command with a change that cured the reproducer."""

    change: Change
    tests: int = 0
    death: Death | None = None
    is_same_bug: bool = False
    broken: tuple[str, ...] = ()
    """The tests that fail, and had passed in the run that died."""
    failing: int = 0
    flaw: Flaw | None = None


@dataclass(frozen=True, kw_only=True)
class Verified(Fact):
    """Two commands that the user gave, compared."""

    verdict: Verdict
    before: Count
    after: Count
    p_value: float
    rarer: float
    """The least factor by which the death has become rarer. Up to 1, nothing has been shown."""
    failure: Flaw | None = None
    """A test that died now fails, and so may not get as far as the crash."""
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Since(Fact):
    """What differs today from the run that died."""

    changes: tuple[side.Change, ...]
    """`good` is how it was then, and `bad` how it is now."""
    files: tuple[str, ...]
    """The project's sources and libraries that were written after it."""


@dataclass(frozen=True, kw_only=True)
class AlsoSeen(Fact):
    """Another death or another bug, which trials came across and which is not the one under study."""

    death: Death


@dataclass(frozen=True, kw_only=True)
class Skipped(Fact):
    """A step that failed, or for which there was no time."""

    topic: Topic
    error: str | None = None
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Reported(Fact):
    """The finding of `shrink`."""

    finding: Finding
