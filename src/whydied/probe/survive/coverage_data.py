"""Lets the generations add to one data file, when coverage.py was started before the runner.

Left alone, coverage.py erases the file in each new process. Only its private attributes can prevent that. In
parallel mode each process has a file of its own, and only needs to save it.
"""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager
from typing import Any, Callable, Iterator


class CoverageData:
    """The measurements that were running as a suite began."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._running = list(getattr(getattr(sys.modules.get("coverage"), "Coverage", None), "_instances", ()))

    def begin(self) -> None:
        """Erase the data of an earlier run now, unless told to append, so that whatever is found later is ours."""
        with self._guard():
            for data in self._shared():
                data._start_using()
            if any(coverage._data._no_disk for coverage in self._running):
                self._say("coverage.py has no data file, so it will see only the last test process.")

    def resume(self) -> None:
        """Make this process add to what the others have saved."""
        with self._guard():
            for data in self._shared():
                data._reset()
                data._pid = os.getpid()
                data.read()
            for coverage in self._running:
                coverage._warn_unimported_source = False  # another process may have imported it

    def save(self) -> None:
        with self._guard():
            for coverage in self._running:
                coverage._warn_no_data = False
                coverage.save()

    def _shared(self) -> list[Any]:
        files = [coverage._data for coverage in self._running]
        return [data for data in files if data._suffix is not True and not data._no_disk]

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._running = []
            self._say(f"coverage.py's data may lack some test processes: {error!r}")
