"""Makes the command a cgroup inside our own, so that the limits on us still hold, and leaves ours as it was.

In cgroup v2, a group that holds processes cannot give its children limits. So its processes wait in a child with no
limits, `ASIDE`, until the last run that needs this has ended. A trial may have its limit from a recorded run, which the
user did not ask for, and so moves only whydied's own processes. Runs take turns by a lock on the group's folder.
"""

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from whydied.supervise.limits.cgroups import ASIDE, Cgroup, memory_file, read

_PREFIX = "whydied-"
_TRIES, _PAUSE = 100, 0.01
_LOCK_PATIENCE = 30.0


class Groups:
    """One run's groups: with v1 one for each controller, and with v2 one for all."""

    def __init__(self, stack: ExitStack, may_move_shell: bool) -> None:
        self._stack = stack
        self._may_move = _is_visible if may_move_shell else _is_ours
        self._name = f"{_PREFIX}{os.getpid()}-{os.urandom(3).hex()}"  # pids repeat between namespaces
        self._made: set[Path] = set()

    def limit(self, ours: Cgroup, value: int) -> Path | None:
        """The group that now has this limit, or None where there can be none."""
        home, group = ours.folder, ours.folder / self._name
        if not _may_divide(ours):
            return None
        try:
            with ExitStack() as undo:
                is_new = group not in self._made
                if is_new:
                    if ours.version == 2:
                        undo.enter_context(_janitor(group))
                    undo.callback(_release, group)
                with _turn(home):
                    if is_new:
                        _remove_abandoned(home)
                        group.mkdir()
                        fcntl.flock(undo.enter_context(_opened(group)), fcntl.LOCK_EX)  # says that it is in use
                    if ours.version == 2:
                        _enable(home, ours.controller, self._may_move)
                (group / ("pids.max" if ours.controller == "pids" else memory_file(ours))).write_text(str(value))
                self._stack.enter_context(undo.pop_all())
        except OSError:
            return None
        self._made.add(group)
        if ours.controller == "memory":
            with suppress(OSError):  # swap would turn the death into a crawl
                swap = ("memory.memsw.limit_in_bytes", value) if ours.version == 1 else ("memory.swap.max", 0)
                (group / swap[0]).write_text(str(swap[1]))
        return group


def _may_divide(ours: Cgroup) -> bool:
    home = ours.folder
    if ours.version == 1 or ours.controller in _enabled(home):
        return os.access(home, os.W_OK) and read(home / "cgroup.type").strip() in ("", "domain")
    # The machine's root has no type. What is switched on there, others come to rely on.
    return (
        read(home / "cgroup.type").strip() == "domain"
        and ours.controller in read(home / "cgroup.controllers").split()
        and all(os.access(home / name, os.W_OK) for name in ("", "cgroup.procs", "cgroup.subtree_control"))
    )


def _enabled(home: Path) -> list[str]:
    return read(home / "cgroup.subtree_control").split()


def _enable(home: Path, controller: str, may_move: Callable[[str], bool]) -> None:
    if controller in _enabled(home):
        return
    if not all(map(may_move, read(home / "cgroup.procs").split())):
        raise PermissionError("the group has processes that must stay in it")
    (home / ASIDE).mkdir(exist_ok=True)
    (home / ASIDE / "cgroup.procs").write_text("0")  # with a child in use, `home` cannot turn into a threaded domain
    for _ in range(_TRIES):  # they may be forking
        if not _move(home, home / ASIDE, only=may_move):
            break
    (home / "cgroup.subtree_control").write_text(f"+{controller}")


def _is_visible(pid: str) -> bool:
    """0 is read for a process of another pid namespace, and written for ourselves."""
    return pid != "0"


def _is_ours(pid: str) -> bool:
    """Whether it is whydied, such as the experiment above a trial, or was started by it."""
    try:
        process, python = psutil.Process(int(pid)), psutil.Process().exe()
        return any(
            each.pid == os.getpid()
            or ("whydied" in map(os.path.basename, each.cmdline()[1:3]) and each.exe() == python)
            for each in (process, *process.parents())
        )
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess) and _is_visible(pid)


def _move(source: Path, destination: Path, only: Callable[[str], bool] = _is_visible) -> int:
    """Returns how many processes moved."""
    moved = 0
    for pid in filter(only, read(source / "cgroup.procs").split()):
        with suppress(OSError):
            (destination / "cgroup.procs").write_text(pid)
            moved += 1
    return moved


def _release(group: Path) -> None:
    """Removes the group, and if it was the last, undoes all else."""
    home = group.parent
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(_turn(home))
        for folder, _, _ in os.walk(group, topdown=False):  # the command may have made groups of its own
            _remove(Path(folder), home / ASIDE if (home / ASIDE).exists() else home)
        _restore(home)


def tidy(ours: Cgroup) -> None:
    """After a supervisor was killed together with its janitor."""
    if (ours.folder / ASIDE).exists():
        with suppress(OSError), _turn(ours.folder):
            _restore(ours.folder)


def _restore(home: Path) -> None:
    if (home / ASIDE).exists() and not _remove_abandoned(home):
        with suppress(OSError):
            (home / "cgroup.subtree_control").write_text("-memory -pids")  # a group with processes had none
            _remove(home / ASIDE, home)


def _remove(group: Path, refuge: Path) -> None:
    """Daemons that the suite left go to `refuge`. Dying processes take a moment to leave."""
    for _ in range(_TRIES):
        _move(group, refuge)
        with suppress(OSError):
            group.rmdir()
        if not group.exists():
            return
        time.sleep(_PAUSE)


def _remove_abandoned(home: Path) -> int:
    """Returns how many groups are left. The kernel refuses to remove one that holds processes."""
    left = 0
    for group in home.glob(f"{_PREFIX}[0-9]*"):
        try:
            with _opened(group) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                group.rmdir()
        except OSError:
            left += 1
    return left


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _turn(home: Path) -> Iterator[None]:
    """Raises BlockingIOError rather than wait for ever on a run that is stopped."""
    deadline = time.monotonic() + _LOCK_PATIENCE
    with _opened(home) as descriptor:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE)
        yield


@contextmanager
def _janitor(group: Path) -> Iterator[None]:
    """A process that releases the group if we are killed before we can."""
    waiting, alive = os.pipe()
    try:
        pid = os.fork()
    except OSError:
        os.close(waiting)
        os.close(alive)
        raise
    if pid == 0:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            os.setsid()
            os.dup2(waiting, 0)
            os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            os.read(0, 1)
            _release(group)
        finally:
            os._exit(0)
    os.close(waiting)
    try:
        yield
    finally:
        os.close(alive)  # it also finishes a release that a signal cut short
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
