"""Notes which installed packages are imported, and which have native code loaded."""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .notes import Notes


class LoadWatcher:
    """A package whose import failed is not among the modules, though it may have loaded its libraries."""

    def __init__(self, notes: Notes) -> None:
        self._notes, self._modules = notes, 0
        self._noted: set[tuple[str, bool]] = set()
        self._open = open  # tests mock it
        atexit.register(self.look)

    def test_begins(self, test: str) -> None:
        pass

    def test_ends(self) -> None:
        if len(sys.modules) != self._modules:
            self.look()

    def look(self) -> None:
        self._modules = len(sys.modules)
        files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
        try:
            with self._open("/proc/self/maps", errors="replace") as maps:
                files += [line[line.find("/") :].strip() for line in maps if ".so" in line]
        except OSError:
            pass
        new = {}
        for file in files:
            if isinstance(file, str) and "-packages" in file:
                # Two folders deep, since packages may share a namespace.
                folder = os.sep.join(os.path.dirname(file).rpartition("-packages")[2].split(os.sep)[:3]) or file
                new[folder, file.endswith(".py")] = file
        self._notes.add("loaded", callees=[file for key, file in new.items() if key not in self._noted])
        self._noted.update(new)
