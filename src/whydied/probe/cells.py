"""Keeps the source of each cell that IPython runs, which is otherwise only in the memory of the process."""

from __future__ import annotations

import os

from .patching import around
from .protocol import CELLS_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, Callable


def note_cells(compilerop: ModuleType, scratch: str) -> None:
    import json
    from contextlib import suppress

    def cache(original: Callable[..., str], compiler: Any, code: str, /, *args: Any, **kwargs: Any) -> str:
        name = original(compiler, code, *args, **kwargs)
        cell = [name, code, kwargs.get("raw_code") or code, os.environ.get("JPY_SESSION_NAME")]
        with suppress(OSError), open(os.path.join(scratch, CELLS_FILE), "a", encoding="ascii") as file:
            file.write(json.dumps([*cell, os.getcwd()]) + "\n")
        return name

    around(compilerop.CachingCompiler, "cache", cache)
