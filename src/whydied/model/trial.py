"""An experiment: the trials that it runs, and its result."""

from typing import Literal

from msgspec import Struct

from whydied.model import FORMAT
from whydied.model.bug import Guarded
from whydied.model.conclusion import Conclusion
from whydied.model.death import Death
from whydied.model.finding import Finding
from whydied.model.journal import Outcome as TestOutcome
from whydied.model.spec import MemoryCheck, RunSpec
from whydied.model.watch import Observation, Watch

Excuse = Literal["did not run", "is skipped", "does not get past its setup"]
"""What happened to a test that was not put to the test. These words are stored."""


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What part of the user's command a trial runs, and how. It names no path outside the checkout, and is stored."""

    tests: tuple[str, ...] | None = None
    """Run just these, in this order, in one process. None is the whole command."""
    files: tuple[str, ...] | None = None
    """Collect only these and the files of the tests. None collects all that the command does."""
    provokers: tuple[str, ...] = ()
    check: MemoryCheck | None = None
    without: tuple[str, ...] | None = None
    """As in `TrialSpec`."""
    is_script: bool = False
    """The command has no tests, and cannot be made smaller."""


class Sandbox(Struct, frozen=True, kw_only=True):
    """A trial in it has a working folder, a HOME and a TMPDIR of its own, and reports its escapes."""

    mode: Literal["enforced", "watched", "off"] = "enforced"
    """`watched` refuses nothing. With `off` the kernel has no part, and only Python's own writes are seen."""
    sees_home: bool = False
    """Its HOME has links to what the real one holds."""


class TrialSpec(Struct, frozen=True, kw_only=True):
    """All that is needed to run one trial, here or on another machine."""

    run: RunSpec
    directory: str
    variables: dict[str, str | None] = {}
    """Changes to the environment; None unsets."""
    victim: str | None = None
    seconds: float = 0
    """How long it is expected to take. Zero is unknown."""
    keep_in: str | None = None
    """A store that gets the trial's run, if something dies in it."""
    watched: tuple[str, ...] = ()
    """Tests that died in another command, and so must be put to the test in this one."""
    without: tuple[str, ...] | None = None
    """Run in a copy of the directory that lacks these files, and with an empty temporary folder."""
    watch: Watch | None = None
    script: str | None = None
    """Source for the command to run. It needs a sandbox."""
    sandbox: Sandbox | None = None
    has_checker_log: bool = False
    """It runs on a scratch build or under valgrind, and so on this machine. Their reports are collected."""
    first: "TrialSpec | None" = None
    """Run that before this one, which then finds the files that it left."""
    aliases: dict[str, str] = {}
    """For text above that names a place on this machine, a name that means the same on any."""


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What happened in one trial."""

    seconds: float
    deaths: tuple[Death, ...] = ()
    """Without their bulk."""
    problem: str | None = None
    """Why it is invalid: it did not do what it was meant to test."""
    lasting: bool = False
    """The problem will not go away by trying again."""
    status: int | None = None
    tests: int = 0
    failed: int = 0
    victim: TestOutcome | None = None
    """How the spec's victim ended, if it did."""
    untested: dict[str, Excuse] = {}
    """The watched tests that were not put to the test, each with what happened to it instead."""
    failing: dict[str, str] = {}
    """The tests that ran and failed, each with the start of its message. There are at most 200."""
    rewritten: tuple[str, ...] = ()
    """A few of the files that were there before, and that its Python replaced or removed."""
    unprobed: bool = False
    """The probe saw no test begin."""
    libraries: tuple[str, ...] = ()
    """The native code that its dying processes had loaded, and on a scratch build, any of them."""
    executable: str | None = None
    """The Python that ran the tests."""
    kept: str | None = None
    """The name of its run in the store."""
    observations: tuple[Observation, ...] = ()
    bindings: tuple[tuple[str, str, str], ...] = ()
    """Under LD_DEBUG=bindings: a library, a symbol that its package defines, and the outside library that served it."""
    approximations: dict[str, str] = {}
    """The options that could not be carried out as asked, each with what was done instead."""
    escapes: tuple[str, ...] = ()
    """What it tried in a sandbox that would otherwise have reached the user's files, services or processes."""
    checker_log: str = ""
    """What the sanitizers or valgrind wrote."""
    guarded: Guarded | None = None
    """How much the memory checker saw, if the trial ran under it."""


class Known(Struct, frozen=True, kw_only=True):
    """What an investigation leaves for later experiments on the same death."""

    fingerprint: str
    workload: Workload
    """The best reproducer."""
    death: Death
    """As it dies there."""
    count: tuple[int, int] = (0, 0)
    """Its deaths and trials."""
    releases: dict[str, str | None] = {}
    """The packages of a release that fixes it."""


class Findings(Struct, frozen=True, kw_only=True):
    """The result of an experiment."""

    format: int = FORMAT
    findings: tuple[Finding, ...] = ()
    death: Death | None = None
    """The one under study."""
    run: str | None = None
    ruled_out: tuple[str, ...] = ()
    open: tuple[str, ...] = ()
    """What an investigation did not settle."""
    stopped: str | None = None
    """Why the experiment ended early."""
    conclusion: Conclusion | None = None
    """Of an investigation that had a death to study."""
    trials: int = 0
    """All that the experiment took."""
