"""What diagnosis concludes. These values are the JSON that users read, so their keys never change."""

from typing import Literal

from msgspec import Struct

from whydied.model import FORMAT
from whydied.model.bug import Bug, Guarded
from whydied.model.build import Build
from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.journal import Phase
from whydied.model.limit import Limit, Resource
from whydied.model.lost import LostRecord
from whydied.model.reading import Reading
from whydied.model.requirement import BrokenRequirement
from whydied.model.run import Environment, Instruction, Machine, Sender
from whydied.model.stack import Stack, Thread, Wait

MOST_SUSPECTS = 200

Role = Literal["main", "worker", "child"]
Cause = Literal[
    "memory-fault",
    "heap-corruption",
    "stack-overflow",
    "failed-check",
    "uncaught-exception",
    "illegal-instruction",
    "arithmetic-fault",
    "bus-error",
    "thread-exhaustion",
    "out-of-memory",
    "file-descriptor-exhaustion",
    "shared-memory-exhaustion",
    "gpu-out-of-memory",
    "duplicate-runtime",
    "unsafe-fork",
    "early-exit",
    "killed",
    "hang",
    "unknown",
]


class Suspect(Struct, frozen=True):
    """An earlier test that the evidence points to. Only an experiment makes it a culprit."""

    test: str
    reason: str


class Death(Struct, frozen=True, kw_only=True):
    """One process that died: how, where, and why as far as the evidence shows."""

    role: Role = "main"
    worker: str | None = None
    pid: int | None = None
    command: tuple[str, ...] = ()
    time: float | None = None
    signal: str | None = None
    exit_code: int | None = None
    fault_address: str | None = None
    sender: Sender | None = None
    test: str | None = None
    phase: Phase | None = None
    cause: Cause = "unknown"
    summary: str = ""
    """The cause in one sentence."""
    library: str | None = None
    last_words: str = ""
    said: tuple[str, ...] = ()
    """The few lines of the last words that matter most."""
    stack: Stack = ()
    thread: int | None = None
    """The id of the thread that died."""
    threads: tuple[Thread, ...] = ()
    """The other threads."""
    waits: tuple[Wait, ...] = ()
    """In a hang, each wait for a lock whose holder could be read."""
    limit: Limit | None = None
    suspects: tuple[Suspect, ...] = ()
    """The likeliest first. With `blame` they are measured, and without it they are at most five leads."""
    fingerprint: str = ""
    evidence: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Risky things that the process had loaded or done. They need not be the cause."""
    blame: str | None = None
    """What the measurements say about whose fault it was."""
    advice: str | None = None
    next: tuple[str, ...] = ()
    """Shell lines, each with a comment that says what it is for."""
    core: str | None = None
    executable: str | None = None
    source: str | None = None
    """The log that shows it."""
    lines: dict[str, tuple[int, int]] = {}
    """In that log, the first and last line that show its `signal`, `status`, `test`, `worker`, `stack`, `message`..."""
    unknowns: tuple[str, ...] = ()
    """What that log cannot tell."""
    background: tuple[str, ...] = ()
    """True of the process, though nothing ties it to this death. That may go for some of the `warnings` too."""
    bug: Bug | None = None
    """What a memory checker saw."""
    readings: tuple[Reading, ...] = ()
    """What the stacks show, the most telling first. Each one's sentence is in `evidence` too."""
    test_file: str | None = None
    """The victim's file, also when its name is unknown."""
    test_position: int | None = None
    """Where a log has dots and no name: which of that file's tests it was, counting from 1."""
    lost_output: tuple[LostRecord, ...] = ()
    """The warnings and log records that pytest never got to show, oldest first."""
    broken_requirements: tuple[BrokenRequirement, ...] = ()
    """Those of the packages on its stack. Each has a sentence in `warnings` too."""
    builds: tuple[Build, ...] = ()
    """How each native package on its stack came to be. One that was built from source has a sentence in `warnings`."""
    full_file_system: str | None = None
    """The mount point that had no room for a mapped file. The code that touched the file is then not at fault."""
    instruction: Instruction | None = None
    """What kind a SIGILL struck, if it was seen."""

    @property
    def stacks(self) -> dict[int | None, Stack]:
        """Of all its threads, by id."""
        return {self.thread: self.stack} | {thread.id: thread.stack for thread in self.threads}

    @property
    def related_warnings(self) -> tuple[str, ...]:
        return tuple(warning for warning in self.warnings if warning not in self.background)

    @property
    def met_damage(self) -> bool:
        """Whether the code on its stack may only have touched what other code broke."""
        return any(reading.kind in ("earlier-damage", "freed-object") for reading in self.readings)

    @property
    def shows_mistake(self) -> bool:
        """Whether its stack shows the very mistake that it died of, so that no damage need be looked for."""
        return any(reading.kind in ("no-gil", "smashed-stack", "after-python") for reading in self.readings)

    @property
    def is_deadlocked(self) -> bool:
        return any(reading.kind in ("deadlock", "forked-wait") for reading in self.readings)

    @property
    def is_in_background(self) -> bool:
        """Whether it came in a thread of the project's that is older than the victim, and may strike in any test."""
        return any(reading.kind == "background-thread" for reading in self.readings)


class Leak(Struct, frozen=True, kw_only=True):
    """What one test left behind of one resource."""

    resource: Resource
    test: str | None
    amount: int
    creator: Stack = ()
    worker: str | None = None


class Trend(Struct, frozen=True, kw_only=True):
    """The leaks of one resource, taken together."""

    resource: Resource
    total: int
    tests: int
    shared: str | None
    """The fixture or file that the leaking tests have in common."""
    points: tuple[int, ...]
    """Evenly spaced readings from the process that leaked most."""
    subject: str | None = None
    """For references, to what."""
    limit: Limit | None = None
    tests_left: int | None = None
    """How many more tests fit under that limit at this rate."""


class RunFacts(Struct, frozen=True, kw_only=True):
    """What ran, where, and how it ended."""

    name: str | None
    command: tuple[str, ...]
    directory: str
    start: float
    seconds: float | None
    status: int | None
    """The command's own exit status; None when the run was cut short or is still going."""
    live: bool = False
    traced: bool
    tests: dict[str, int]
    """How many ended with each outcome."""
    in_flight: tuple[str, ...]
    """Tests that began and never ended."""
    python: str | None
    executable: str | None
    packages: dict[str, str]
    machine: Machine
    environment: Environment
    guarded: Guarded | None = None
    """Null unless it ran under the memory checker."""


class Report(Struct, frozen=True, kw_only=True):
    """All that is known of a run, or of some logs. Every format renders this."""

    format: int = FORMAT
    deaths: tuple[Death, ...] = ()
    tolerated: tuple[Death, ...] = ()
    leaks: tuple[Leak, ...] = ()
    trends: tuple[Trend, ...] = ()
    notices: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    """What keeping the suite alive came to: recycling, retries, and pools that ignored their cap."""
    run: RunFacts | None = None
    findings: tuple[Finding, ...] = ()
    """What experiments have found about the run since."""
    conclusions: tuple[Conclusion, ...] = ()
    """What investigations came to: one for each kind of death that had one."""
