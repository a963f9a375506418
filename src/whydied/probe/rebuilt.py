"""Makes Python load a project's native libraries from a scratch build, however the project is installed.

It is copied into that build as `site/sitecustomize.py`, beside the unpacked `wheel`, and imports nothing of the probe.
The project's Python files stay the user's own.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location


class RebuiltFinder:
    """It goes ahead of the finders that editable installs add."""

    def __init__(self, wheel: str) -> None:
        self._wheel = wheel
        self._paths = {os.path.join(folder, name) for folder, _, names in os.walk(wheel) for name in names}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = os.path.join(self._wheel, *name.split("."))
        files = (base + suffix for base in (os.path.join(stem, "__init__"), stem) for suffix in EXTENSION_SUFFIXES)
        return next((spec_from_file_location(name, file) for file in files if file in self._paths), None)

    def redirect_ctypes(self) -> None:
        ctypes = __import__("_ctypes")
        dlopen, libraries = ctypes.dlopen, {os.path.basename(path): path for path in self._paths if ".so" in path}
        vars(ctypes)["dlopen"] = lambda name, *mode: dlopen(libraries.get(os.path.basename(name or ""), name), *mode)
        if "ctypes" in sys.modules:  # the probe was first
            vars(sys.modules["ctypes"])["_dlopen"] = ctypes.dlopen


def _main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    __import__("_whydied_loaded").start([])
    finder = RebuiltFinder(os.path.join(os.path.dirname(here), "wheel"))
    sys.meta_path.insert(0, finder)
    try:
        finder.redirect_ctypes()
    finally:
        # Run the sitecustomize that this one shadows. If there is none, `site` swallows the ImportError.
        sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
        __import__(sys.modules.pop("sitecustomize").__name__)


if __name__ == "sitecustomize":
    _main()
