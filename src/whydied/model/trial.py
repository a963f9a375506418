"""An experiment: the trials that it runs, and its result."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from whydied.model import FORMAT
from whydied.model.bug import Guarded
from whydied.model.conclusion import Conclusion
from whydied.model.death import Death
from whydied.model.finding import Finding
from whydied.model.journal import Outcome as TestOutcome
from whydied.model.spec import RunSpec
from whydied.model.watch import Observation, Watch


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
    keep_in: str | None = None
    """A store that gets the trial's run, if something dies in it."""
    # A stored trial is found by a digest of its spec, which a field that is unset does not change.
    watched: tuple[str, ...] | UnsetType = UNSET
    """Tests that died in another command, and so must be put to the test in this one."""
    without: tuple[str, ...] | UnsetType = UNSET
    """Run in a copy of the directory that lacks these files, and with an empty temporary folder."""
    watch: Watch | UnsetType = UNSET
    script: str | UnsetType = UNSET
    """Source for the command to run. It needs a sandbox."""
    sandbox: Sandbox | UnsetType = UNSET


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
    untested: dict[str, str] = {}
    """The watched tests that were not put to the test, each with what happened to it instead."""
    failing: dict[str, str] = {}
    """The watched tests that ran and failed, each with the start of its message."""
    unprobed: bool = False
    """The probe saw no test begin."""
    libraries: tuple[str, ...] = ()
    """The native code that its dying processes had loaded."""
    executable: str | None = None
    """The Python that ran the tests."""
    kept: str | None = None
    """The name of its run in the store."""
    observations: tuple[Observation, ...] = ()
    bindings: tuple[tuple[str, str, str], ...] = ()
    """Under LD_DEBUG=bindings: the library, the symbol, and the installed library of another folder that served it."""
    approximations: dict[str, str] = {}
    """The options that could not be carried out as asked, each with what was done instead."""
    escapes: tuple[str, ...] = ()
    """What it tried in a sandbox that would otherwise have reached the user's files, services or processes."""
    guarded: Guarded | None = None
    """How much the memory checker saw, if the trial ran under it."""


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
