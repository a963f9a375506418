"""Which of a script's attempts would change something of its reader's, were it run without a sandbox."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from whydied.experiment.trials.layer import is_under
from whydied.experiment.trials.seccomp import Attempt

_SHARED_MEMORY = "/dev/shm"
_OWN_PROCESS = re.compile(r"/proc/\d+/|/memfd:")
_COUNTER = re.compile(r"\d{3,}")


class Escapes:
    """Judges each attempt. `found` has those that reach outside, in words that are the same from trial to trial."""

    def __init__(self, folder: Path, labels: Mapping[str, str], writable: Iterable[str], shared: list[str]) -> None:
        """`labels` name the folders that stand in for the reader's. The rest of `folder` is the probe's."""
        self.found: set[str] = set()
        self.made: set[str] = set()
        """The files and folders that the script made for itself, under names that are nobody else's."""
        self._folder, self._writable, self._shared = str(folder), list(writable), shared
        self._sockets: dict[str, tuple[str, str | None]] = {}
        self._labels = dict(sorted(labels.items(), key=lambda pair: -len(pair[0])))

    def allows(self, attempt: Attempt) -> bool:
        """What lands in a stand-in or a layer is allowed, though it is an escape all the same."""
        action, target, _ = attempt
        if action == "signal":
            is_own = _is_boxed(abs(int(target)))
        elif action == "connect":
            is_own = self._is_own(target) or self._is_own_address(target)
        elif action == "create" and os.path.lexists(target):
            return True  # it will fail by itself
        else:
            return self.allows_change(attempt, exists=os.path.lexists(target))
        if not is_own:
            self.found.add("signal another process" if action == "signal" else f"connect to {self._name(target)}")
        return is_own

    def allows_change(self, attempt: Attempt, *, exists: bool) -> bool:
        action, path, is_private = attempt
        is_device = path.startswith("/dev/") and action == "write" and Path(path).is_char_device()
        if self._is_own(path) or is_device or _OWN_PROCESS.match(path):
            return True
        parent = os.path.dirname(path)
        is_temporary = is_private and self._labels.get(parent) == "$TMPDIR"
        if is_temporary or (parent == _SHARED_MEMORY and not exists and action != "remove"):
            self.made.add(path)
            return True
        if "__pycache__" not in path and not (parent == _SHARED_MEMORY and not exists):
            self.found.add(f"{action} {_COUNTER.sub('N', self._name(f'{parent}/*' if is_private else path))}")
        is_allowed = is_under(path, self._writable) and not is_under(path, self._shared)
        if is_private and is_allowed:
            self.made.add(path)
        return is_allowed

    def _is_own(self, path: str) -> bool:
        is_probes = path.startswith(f"{self._folder}/") and not is_under(path, self._labels)
        return is_probes or not self.made.isdisjoint(map(str, (path, *Path(path).parents)))

    def _is_own_address(self, address: str) -> bool:
        """The search takes longer than a client's timeout may allow, so a socket is remembered while it is open."""
        descriptor, socket = self._sockets.get(address, ("", None))
        if socket and _link(descriptor) == socket:
            return True
        self._sockets = {name: (path, _link(path)) for name, path in _own_addresses().items()}
        return address in self._sockets

    def _name(self, path: str) -> str:
        folder = next((each for each in self._labels if is_under(path, [each])), None)
        return self._labels[folder] + path[len(folder) :] if folder else path

    def remove_shared_memory(self) -> None:
        for path in [path for path in self.made if os.path.dirname(path) == _SHARED_MEMORY]:
            with suppress(OSError):
                os.unlink(path)


def _is_boxed(pid: int) -> bool:
    """This process adopts orphans, so all in the sandbox descend from it. For `kill`, 0 and -1 reach beyond them."""
    try:
        return pid > 1 and any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    except psutil.NoSuchProcess:
        return True
    except psutil.Error:
        return False


def _own_addresses() -> dict[str, str]:
    """Those of the sockets that the script's own processes have bound, on this machine, each with its descriptor."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            for each in process.net_connections("all"):
                address = f"localhost:{each.laddr[1]}" if each.laddr and isinstance(each.laddr, tuple) else each.laddr
                if isinstance(address, str) and (address not in found or each.status == psutil.CONN_LISTEN):
                    found[address] = f"/proc/{process.pid}/fd/{each.fd}"
    return found


def _link(path: str) -> str | None:
    with suppress(OSError):
        return os.readlink(path)
    return None
