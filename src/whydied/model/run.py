"""The events that the supervisor recorded of a run. Facts only."""

from collections import Counter
from typing import Literal, TypeVar

from msgspec import Struct, field

from whydied.model.bug import Bug
from whydied.model.build import Build
from whydied.model.conclusion import Conclusion
from whydied.model.finding import Finding
from whydied.model.journal import Checked, Journal, Time
from whydied.model.limit import Limit
from whydied.model.lost import LostRecord
from whydied.model.spec import RunSpec
from whydied.model.stack import Stack, Thread, Wait


class Machine(Struct, frozen=True, kw_only=True):
    """The hardware, system and limits that a run had."""

    system: str
    release: str
    architecture: str
    cpu: str | None = None
    cores: int | None = None
    """Those that the run was allowed to use."""
    cpu_quota: float | None = None
    """In cores."""
    memory: int | None = None
    libc: str | None = None
    distribution: str | None = None
    image: str | None = None
    gpu_driver: str | None = None
    rlimits: dict[str, int | None] = {}
    """Soft limits; None is unlimited."""
    limits: dict[str, int] = {}
    """Those of cgroups and of the kernel, by source."""


class Environment(Struct, frozen=True):
    """A run's environment variables, without their secrets."""

    values: dict[str, str] = {}
    digests: dict[str, str] = {}
    """For every other variable: enough to tell that it changed, too little to recover it."""


class Package(Struct, frozen=True, omit_defaults=True):
    """An installed distribution."""

    name: str
    version: str
    roots: tuple[tuple[str, str], ...] = ()
    """Path and import name of each folder or file that it owns. Read only after a death."""
    requires: tuple[str, ...] = ()
    """Its requirements, less those of its extras. Also read only after a death."""
    build: Build | None = None
    """If it has native code. Also read only after a death."""
    checkout: str | None = None
    """The folder that it was installed from, if it was. Also read only after a death."""


Instruction = Literal["unsupported", "trap", "invalid"]
"""What SIGILL struck: one from an extension that this CPU lacks, a compiler's trap, or bytes that are no code."""


class Sender(Struct, frozen=True):
    """The process that sent a signal."""

    pid: int
    command: str | None = None
    in_run: bool = False
    """It is one of the run's own processes, perhaps the one that died."""
    stack: Stack = ()
    """The Python frames that sent the signal, innermost first, where they are known."""


class Delivery(Struct, frozen=True, kw_only=True):
    """A signal as the kernel first delivered it, before any handler raised it again."""

    signal: str
    code: int
    """si_code: above zero when the kernel raised it."""
    address: int | None = None
    sender: Sender | None = None
    stack_exhausted: bool = False
    bad_jump: bool = False
    """The instruction pointer itself was outside any code."""
    mapped_file: str | None = None
    """The file that was mapped at `address`."""
    protected: bool = False
    """A SIGBUS that was for protected memory, as on macOS."""
    full_file_system: str | None = None
    """Where the file system of `mapped_file` is mounted, if it had no room left."""
    instruction: Instruction | None = None


class Stall(Struct, frozen=True):
    """Why we ended a process."""

    seconds: float
    cpu: float | None
    """Cores that it kept busy just before."""
    runnable: bool = False
    """Whether some thread had a core, or was waiting for one, each time that we looked."""
    spinning: tuple[int, ...] = ()
    """The threads that ran and yet kept coming back to the same state, where a tracer could see that."""


class Event(Struct, frozen=True, kw_only=True, tag_field="event"):
    """One line of a run's record. Its tag is stored, and never changes."""

    time: Time


class Started(Event, frozen=True, kw_only=True, tag="started"):
    """A run's first event: what was asked for, and where."""

    format: int
    whydied: str
    spec: RunSpec
    directory: str
    machine: Machine
    environment: Environment
    commit: str | None = None
    """That of the git checkout which the directory is in."""


class Launched(Event, frozen=True, kw_only=True, tag="launched"):
    """The command's own process has been created."""

    pid: int
    traced: bool


class Interpreter(Event, frozen=True, kw_only=True, tag="interpreter"):
    """A Python that ran tests or died. A later event for the same executable replaces an earlier one."""

    executable: str
    version: str
    packages: tuple[Package, ...] = ()


class Ending(Event, frozen=True, kw_only=True, tag="ending"):
    """A process ended in a way that may be a death. Diagnosis decides."""

    id: int
    pid: int
    ancestors: tuple[int, ...] = ()
    """Parent first, up to the command itself."""
    born: float | None = None
    command: tuple[str, ...] = ()
    forked: bool = False
    """It never called exec, so the command is its parent's."""
    signal: str | None = None
    exit_code: int | None = None
    delivery: Delivery | None = None
    last_words: str = ""
    shared_words: bool = False
    """The last words come from a stream that other processes wrote to as well."""
    words_diverted: bool = False
    """Its stderr went to some other process, where we could not follow."""
    dump: str = ""
    """What faulthandler wrote."""
    dumped_code: Stack = ()
    """Each place that the dump names, with its source."""
    lost_output: tuple[LostRecord, ...] = ()
    core: str | None = None
    limits: tuple[Limit, ...] = ()
    libraries: tuple[str, ...] = ()
    checked: Checked | None = None
    """The memory checker's counts at this time."""
    stall: Stall | None = None
    self_interrupted: bool = False
    """It raised SIGINT on itself at this time, and ended later."""
    cancelled: bool = False
    """CI cancelled the job at this time. The process went on, and ended later."""
    presumed: bool = False
    """Never stored: diagnosis infers it, where the supervisor was killed too."""


class BrokenChunk(Struct, frozen=True):
    """The first header on glibc's main heap that cannot be one."""

    after: int
    """The usable bytes of the block before it."""
    holds: str | None
    """What it reads as, in words."""


class Stacks(Event, frozen=True, kw_only=True, tag="stacks"):
    """Where the threads of an `Ending` were, or why that is unknown. Reading them takes time, so it comes apart."""

    ending: int
    executable: str | None = None
    threads: tuple[Thread, ...] = ()
    """The thread that died comes first."""
    bug: Bug | None = None
    problem: str | None = None
    gap: str | None = None
    """A sentence on what the first thread's native frames lack."""
    missing: tuple[int, ...] = ()
    """Threads that were alive, and did not stop for us."""
    waits: tuple[Wait, ...] = ()
    lacks_gil: bool = False
    """The interpreter has a GIL, and the first thread was seen not to hold it."""
    smashed: Stack | None = None
    """If a return address of the first thread was overwritten: the frame that it belongs to, unless that is gone."""
    thrown: Stack = ()
    """Under the memory checker, where the first thread's C++ exception was thrown."""
    broken_chunk: BrokenChunk | None = None


class CrashReport(Event, frozen=True, kw_only=True, tag="crash-report"):
    """What macOS wrote about an `Ending`. One that came late follows `Finished`."""

    ending: int
    file: str
    exception: str = ""
    signal: str | None = None
    address: int | None = None
    protected: bool = False
    """The address was mapped, and the access was not allowed."""
    stack_exhausted: bool = False
    in_handler: bool = False
    """A handler raised the signal again. Its frames are left out."""
    termination: str = ""
    """Why the system ended it, unless that was just a signal."""
    message: str = ""
    threads: tuple[Thread, ...] = ()
    """Their native frames. The thread that died comes first."""


class Sample(Event, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag="sample"):
    """A process seen from outside, perhaps in the middle of a test."""

    pid: int
    threads: int | None = None
    memory: int | None = None
    files: int | None = None
    mappings: int | None = None
    shared_memory: int | None = None
    """In use in /dev/shm, by anyone."""
    gpu_memory: int | None = None
    """On all devices, with its children. It has samples of its own."""


class GpuHolder(Struct, frozen=True, omit_defaults=True):
    """A process with memory on a GPU."""

    pid: int
    used: int
    owner: int | None = None
    """The test process that it is, or descends from. None for another program."""
    name: str | None = None


class GpuMemory(Event, frozen=True, kw_only=True, tag="gpu-memory"):
    """One GPU, whenever its use has changed."""

    device: int
    total: int
    used: int
    holders: tuple[GpuHolder, ...] = ()
    grown: int = 0
    """Where NVML does not name our processes: what has been taken since they loaded CUDA."""

    @property
    def limit(self) -> Limit:
        return Limit("gpu-memory", self.total, self.used, f"GPU {self.device}", shared=True)

    def by_owner(self) -> Counter[int]:
        held: Counter[int] = Counter()
        for holder in self.holders:
            if holder.owner:
                held[holder.owner] += holder.used
        return held


class Limits(Event, frozen=True, kw_only=True, tag="limits"):
    """The limits of a process that lives. Only the latest for each matters."""

    pid: int
    limits: tuple[Limit, ...]


class Pressure(Event, frozen=True, kw_only=True, tag="pressure"):
    """The use of a memory limit at which the kernel would kill the supervisor too."""

    limit: Limit
    pid: int | None = None
    """The test process that held most, if the limit was near."""


class Survivor(Struct, frozen=True, array_like=True):
    """A thread that was still there when its process began its last test, or ended."""

    id: int
    born: float
    ended: float | None
    creator: int | None
    """An index into the creators beside it."""


class Survivors(Event, frozen=True, kw_only=True, tag="survivors"):
    """A process's surviving threads, and the stacks that started them."""

    pid: int
    threads: tuple[Survivor, ...]
    creators: tuple[Stack, ...]


class Use(Struct, frozen=True, array_like=True):
    """What the source of one test function names, by itself or through its helpers and fixtures."""

    function: str
    modules: tuple[str, ...]
    arguments: tuple[str, ...]
    """Among them are its fixtures."""


class Uses(Event, frozen=True, kw_only=True, tag="uses"):
    """The tests of one file, which a process had run before it crashed. It is read after the command has ended."""

    file: str
    """As their ids spell it."""
    tests: tuple[Use, ...]


class Interrupted(Event, frozen=True, kw_only=True, tag="interrupted"):
    """The supervisor itself was told to stop."""

    signal: str
    sender: Sender | None = None


class Notice(Event, frozen=True, kw_only=True, tag="notice"):
    """Something that the user should know about the run itself, such as a gap in its evidence."""

    text: str
    printed: bool = False
    """It was shown when it happened."""
    approximates: str | None = None
    """The option that could not be carried out as asked."""


class Finished(Event, frozen=True, kw_only=True, tag="finished"):
    """A run's last event. A run that lacks it is live, or its supervisor was killed."""

    status: int
    """The command's own, as a shell would give it."""


AnyEvent = (
    Started
    | Launched
    | Interpreter
    | Ending
    | Stacks
    | CrashReport
    | Sample
    | GpuMemory
    | Limits
    | Pressure
    | Survivors
    | Uses
    | Interrupted
    | Notice
    | Finished
)
E = TypeVar("E", bound=Event)


class Evidence(Struct):
    """Everything known about one run."""

    name: str | None
    started: Started
    events: list[AnyEvent] = field(default_factory=list)
    journals: list[Journal] = field(default_factory=list)
    live: bool = False
    """It is still being recorded."""
    foreign: bool = False
    """It came in a bundle, so nothing that it names may be run unasked."""
    has_moved: bool = False
    """Its paths have been changed to those of the checkout here."""
    place: str = ""
    """The folder or bundle that it was read from."""
    findings: tuple[Finding, ...] = ()
    """Those that the bundle brought."""
    conclusions: tuple[Conclusion, ...] = ()

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next((event for event in reversed(self.events) if isinstance(event, kind)), None)

    def absent_tests(self) -> list[str]:
        """Those of a replay that no runner had. A script may start several, each with a part of the tests."""
        lists = [journal.absent for journal in self.journals if journal.absent is not None]
        nowhere = set.intersection(*map(set, lists)) if lists else set()
        return [name for name in lists[0] if name in nowhere] if nowhere else []
