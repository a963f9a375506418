"""Measures this process between tests, in a few microseconds however many threads it has."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .descriptors import Opener

UNKNOWN = -1
_NOTABLE_MEMORY = 1 << 18


class Meter:
    def __init__(self, files: Opener) -> None:
        self._files = files
        self._stat, self._listdir, self._pread = os.stat, os.listdir, getattr(os, "pread", None)
        self._page = os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 0
        # From 3.12 on the singletons are immortal.
        self._references = getattr(sys, "getrefcount", None) if sys.version_info < (3, 12) else None
        self._open: dict[str, int | None] = {}
        self._children = f"/proc/self/task/{os.getpid()}/children"
        self._last = (0, 0, 0, 0)
        self.grew = False
        """Whether the last reading found more of something than the one before."""

    def read(self) -> str:
        """Threads, memory, descriptors, children, and the references to None, True and False, as JSON."""
        statm, children = self._contents("/proc/self/statm"), self._contents(self._children)
        threads, files = self.threads(), self._descriptors()
        memory = (int(statm[1]) - int(statm[2])) * self._page if statm else UNKNOWN  # resident, less files' pages
        processes = UNKNOWN if children is None else len(children)
        last, self._last = self._last, (threads, memory, files, processes)
        self.grew = threads > last[0] or memory > last[1] + _NOTABLE_MEMORY or files > last[2] or processes > last[3]
        count = self._references
        references = f"{count(None)},{count(True)},{count(False)}" if count else "-1,-1,-1"
        return f"[{threads},{memory},{files},{processes},{references}]"

    def threads(self) -> int:
        try:
            return self._stat("/proc/self/task").st_nlink - 2  # a folder has a link from each folder inside it
        except OSError:
            return UNKNOWN

    def _descriptors(self) -> int:
        try:
            return self._stat("/proc/self/fd").st_size or len(self._listdir("/proc/self/fd")) - 1  # before Linux 6.2
        except OSError:
            return UNKNOWN

    def _contents(self, path: str) -> list[bytes] | None:
        try:
            if path not in self._open:
                self._open[path] = None
                self._open[path] = self._files.open(path, os.O_RDONLY)
            descriptor = self._open[path]
            if descriptor is not None and self._pread is not None:
                return bytes(self._pread(descriptor, 4096, 0)).split()
        except OSError:
            if self._open[path] is not None:  # a test closed it
                del self._open[path]
        return None

    def close(self) -> None:
        for descriptor in self._open.values():
            try:
                if descriptor is not None:
                    self._files.close(descriptor)
            except OSError:
                pass
        self._open.clear()
