"""Which library served each symbol, as glibc's loader lists it."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from whydied.diagnose.frames import is_checker_module, is_interpreter_module
from whydied.model.trial import TrialSpec
from whydied.stacks.elf import definitions

LISTING = {"LD_DEBUG": "bindings"}
_BINDING = re.compile(r"binding file (/.*?) \[\d+\] to (/.*?) \[\d+\]: \w+ symbol `(\w+)'")
_HOME = re.compile(r".*-packages/[^/.]+")
"""It takes in `numpy.libs` with `numpy`."""
_MOST = 200
"""For each pair of libraries."""


def variables(spec: TrialSpec, folder: Path) -> dict[str, str]:
    return {"LD_DEBUG_OUTPUT": str(folder / "bindings")} if spec.variables.items() >= LISTING.items() else {}


def read(folder: Path) -> tuple[tuple[str, str, str], ...]:
    """Those into or out of an installed package, in which the user was served from outside though it has the symbol."""
    bound: dict[tuple[str, str], set[str]] = defaultdict(set)
    for file in folder.glob("bindings.*"):
        with file.open(errors="surrogateescape") as lines:
            for match in filter(None, map(_BINDING.search, lines)):
                bound[match[1], match[2]].add(match[3])
    loaded = {path for pair in bound for path in pair}

    @cache
    def own(home: str) -> set[str]:
        return {symbol for path in loaded if _home(path) == home for symbol in definitions(path)}

    return tuple(
        (user, symbol, server)
        for (user, server), symbols in sorted(bound.items())
        if _home(user) != _home(server) and (_HOME.match(user) or _HOME.match(server))
        if not is_interpreter_module(server) and not is_checker_module(server)
        for symbol in sorted(symbols & own(_home(user)))[:_MOST]
    )


def _home(path: str) -> str:
    return match[0] if (match := _HOME.match(path)) else path
