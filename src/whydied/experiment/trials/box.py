"""The sandbox for a script that nobody has read: folders of its own, limits, and a kernel that keeps it inside."""

import os
import signal
import site
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from whydied.experiment.trials import cleanup, layer
from whydied.experiment.trials.escapes import Escapes
from whydied.experiment.trials.isolation import Isolation
from whydied.experiment.trials.leftovers import COPY
from whydied.experiment.trials.seccomp import Attempt, Monitor, system_call
from whydied.model import InputError
from whydied.model.trial import TrialSpec
from whydied.version import IMPORT_ROOT

SCRIPT = "repro.py"
_MOST_MEMORY = 4 << 30
_GRACE = 3
_INTERVAL = 0.2
_NO_WALL = "the kernel offers neither Landlock nor an overlay mount"

_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_WRITES_SINCE = {1: 0b1_1111_1111_0010, 2: 1 << 13, 3: 1 << 14}
"""By Landlock's version: to write, remove or make a file of any kind; to move it to another folder; to truncate it."""
_SCOPES_SINCE, _SIGNALS_AND_ABSTRACT_SOCKETS = 6, 0b11


class Runaway(BaseException):
    """It is no Exception, since the supervisor goes on after those."""


def why_unavailable(directory: str) -> str | None:
    """None if the sandbox can be enforced on this machine."""
    if sys.platform != "linux":
        return "it needs Linux"
    if not _landlock_version() and not layer.is_available(directory):
        return _NO_WALL
    code = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import _try; _try()"
    if subprocess.run([sys.executable, "-E", "-P", "-c", code, IMPORT_ROOT], capture_output=True).returncode:
        return "system calls cannot be watched with seccomp, which takes Linux 5.5 on x86-64 or ARM64"
    return None


def _try() -> None:
    """Succeeds if a call can be read, and then be let through."""
    monitor = Monitor(lambda attempt: attempt.target == os.devnull)
    if (child := os.fork()) == 0:
        try:
            monitor.enter()
            os.open(os.devnull, os.O_WRONLY)
            os._exit(0)
        finally:
            os._exit(1)
    sys.exit(os.waitpid(child, 0)[1] != 0)


class Box:
    """Set up by the trial's own process, which stays outside it."""

    def __init__(self, spec: TrialSpec, folder: Path, isolation: Isolation) -> None:
        assert spec.sandbox
        self._folder, self._mode = folder, spec.sandbox.mode
        if self._mode == "enforced" and not isolation.covered and not _landlock_version():
            raise InputError(f"there is no sandbox: {_NO_WALL}")
        home, real_home = folder / COPY / "~", os.path.realpath(Path.home())
        _make_home(home, real_home if spec.sandbox.sees_home else None)
        if not spec.without:
            _enter_empty_folder(folder / COPY / "work")
        if spec.script:
            Path(SCRIPT).write_text(spec.script, encoding="utf-8")
        temporary = isolation.temporary or str(folder / COPY)
        labels = {real_home: "~", temporary: "$TMPDIR", str(folder / COPY): "..", str(home): "~", os.getcwd(): "."}
        if layer.is_under(str(folder), [real_home]):
            del labels[real_home]  # or the probe's files would pass for the user's
        self._writable = [str(folder), temporary, *isolation.covered]
        escapes = self._escapes = Escapes(folder, labels, self._writable, isolation.shared)
        self._monitor = None if self._mode == "off" else Monitor(lambda a: escapes.allows(a) or self._mode == "watched")

    def enter(self) -> None:
        """Called in the forked child, just before it becomes the command."""
        if self._monitor:
            self._monitor.enter()
        if self._mode == "enforced" and (version := _landlock_version()):
            _restrict(version, [*self._writable, "/dev", "/proc"])

    def close(self) -> tuple[str, ...]:
        """Its escapes. The probe adds those that make no system call here, such as `rmtree` of a folder we lack."""
        for change in cleanup.writes(self._folder):
            if change.action == "remove" or not self._monitor:
                action = change.action.replace("append", "write")
                self._escapes.allows_change(Attempt(action, change.path, action == "create"), exists=change.mode != 0)
        self._escapes.remove_shared_memory()
        return tuple(sorted(self._escapes.found))


def _make_home(home: Path, real: str | None) -> None:
    """With links to what the `real` one holds, if that is given."""
    home.mkdir(parents=True)
    os.environ |= {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1"}
    for kind in () if real else ("CACHE", "CONFIG", "DATA", "STATE"):
        os.environ.pop(f"XDG_{kind}_HOME", None)
    for entry in Path(real).glob("*") if real else ():
        (home / entry.name).symlink_to(entry)


def _enter_empty_folder(work: Path) -> None:
    """It is a git repository, as the reader's folder may be, so that a stray `git commit` shows."""
    for name in ("objects", "refs"):
        (work / ".git" / name).mkdir(parents=True)
    (work / ".git/HEAD").write_text("ref: refs/heads/main\n")
    os.chdir(work)


def _landlock_version() -> int:
    with suppress(OSError):
        return system_call(_LANDLOCK_CREATE, None, 0, 1)
    return 0


def _restrict(version: int, writable: Iterable[str]) -> None:
    """The monitor covers what Landlock does not: chmod, sockets, and in older versions truncation and signals."""
    writes = sum(rights for since, rights in _WRITES_SINCE.items() if version >= since)
    handled = struct.pack("QQQ", writes, 0, _SIGNALS_AND_ABSTRACT_SOCKETS if version >= _SCOPES_SINCE else 0)
    rules = system_call(_LANDLOCK_CREATE, handled, len(handled), 0)
    for folder in writable:
        system_call(_LANDLOCK_ADD, rules, 1, struct.pack("=Qi", writes, os.open(folder, os.O_PATH)), 0)
    system_call(_LANDLOCK_RESTRICT, rules, 0)


@contextmanager
def limited(spec: TrialSpec) -> Iterator[None]:
    """The hang timeout spares a script that keeps printing, and `ulimit -v` would rule the memory checker out."""
    deadline = time.monotonic() + _GRACE * (spec.run.hang_timeout or 0) + 10
    most = spec.run.imitation.max_memory or min(_MOST_MEMORY, psutil.virtual_memory().total // 2)

    def look(*_: object) -> None:
        with suppress(psutil.Error):
            used = max((each.memory_info().rss for each in psutil.Process().children(recursive=True)), default=0)
            if used > most or time.monotonic() > deadline:
                raise Runaway

    def tick() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not done.wait(_INTERVAL):
            signal.pthread_kill(supervisor, signal.SIGVTALRM)

    if not hasattr(signal, "pthread_kill"):
        raise InputError("Running a shrunken script needs a timer signal, and is not available on Windows.")
    signal.signal(signal.SIGVTALRM, look)  # the supervisor takes a timer's SIGALRM, to pass it on
    supervisor, done = threading.get_ident(), threading.Event()
    (ticker := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        signal.signal(signal.SIGVTALRM, lambda *_: None)
        done.set()
        ticker.join()
