"""What a run was asked to do. It is stored with the run, and travels whole to each trial."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

MOST_SPARED = 16
MOST_PACKAGES = 100


class Imitation(Struct, frozen=True, kw_only=True):
    """Another machine's cores and limits."""

    cpus: int | None = None
    max_threads: int | None = None
    max_memory: int | None = None
    rlimits: dict[str, int] = {}
    """Soft limits, by the names that `Machine` uses."""


class Replay(Struct, frozen=True, kw_only=True):
    """The tests and seeds with which to repeat an earlier run."""

    tests: tuple[str, ...] | None = None
    """Run just these, in this order, in one process."""
    seeds: dict[str, int | str] = {}


class Survival(Struct, frozen=True, kw_only=True):
    """How to keep the suite alive."""

    keep_going: bool = False
    retry: int = 0
    recycle: bool = False
    recycle_threads: int | None = None
    recycle_memory: int | None = None
    recycle_files: int | None = None
    recycle_every: int | None = None
    serial: str | None = None
    explain: bool = False
    """Even without `keep_going`, have the runner report the victim."""


class Conditions(Struct, frozen=True, kw_only=True):
    """Changes that no variable can make, which bring some deaths on and keep others off."""

    start_method: str | None = None
    frequent_gc: bool = False
    contention: bool = False
    loop: float | None = None
    """Run the tests again and again in one process, for this many seconds."""
    pause_threads: bool = False
    """Threads other than the main one pause briefly after some unlocks."""
    parallel_threads: int | None = None
    """Run each test's body in this many threads at once."""
    switch_often: bool = False
    """Threads take turns at the GIL as often as they can."""
    gc_elsewhere: bool = False
    """Garbage is collected on other threads than the one that made it."""
    hold_exit: bool = False
    """Python shuts down while daemon threads are inside native code, and the process then stays for a moment."""


class MemoryCheck(Struct, frozen=True, kw_only=True):
    """Which blocks the memory checker guards, how it lays them out, and which misuses it lets pass."""

    underflow: bool = False
    """Put the guard page before each block, and not after it."""
    exact: int | None = None
    """Blocks of this size give up their alignment, so that even one byte too many faults."""
    no_slack: bool = False
    """Blocks of every size do so, except those of code that is known to need its alignment."""
    light: bool = False
    """Leave Python's allocator on. Its objects of up to 512 bytes go unguarded."""
    tests: tuple[str, ...] = ()
    """After collection, guard only what these allocate. Each is a test id, or a function, class, file or folder."""
    sizes: tuple[int, int] | None = None
    """Guard only blocks of this many bytes, both ends included."""
    packages: tuple[str, ...] = ()
    """Guard only what is allocated during a call into one of these, given by import name."""
    tolerate: Literal["reads", "all"] | None = None
    """`reads` lets a short read past a block's end pass. `all` pads the blocks, never reuses them, and never stops."""
    spare: tuple[int, ...] = ()
    """Treat blocks of these sizes as `tolerate="all"` does, and guard the others."""

    def __post_init__(self) -> None:
        if self.underflow and (self.exact or self.no_slack or self.tolerate == "reads"):
            raise ValueError(
                "--check-underflow moves the guard page before each block, and --check-size, --check-no-slack and "
                "--check-tolerate reads are about the other end. Use them in separate runs."
            )
        if len(self.spare) > MOST_SPARED or len(self.packages) > MOST_PACKAGES:
            raise ValueError(f"The memory checker takes at most {MOST_SPARED} sizes and {MOST_PACKAGES} packages.")


class RunSpec(Struct, frozen=True, kw_only=True):
    """A command, and every choice about how to run it."""

    command: tuple[str, ...]
    trace: bool = True
    keep_core: bool = False
    keep_status: bool = False
    record_env: tuple[str, ...] = ()
    hang_timeout: float | None = None
    imitation: Imitation = Imitation()
    replay: Replay = Replay()
    conditions: Conditions = Conditions()
    survival: Survival = Survival()
    threads: int | Literal["auto"] | None = None
    check_memory: MemoryCheck | UnsetType = UNSET
    record_text: bool | UnsetType = UNSET
    native_values: bool | UnsetType = UNSET
    """Whether gdb reads the variables of native frames. Unset, it does so in a run, and not in a trial."""
