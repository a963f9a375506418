"""Puts a pytest session in a keeper's care."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .keeper import Keeper, refuse

if TYPE_CHECKING:
    from ..journal import Journal


def keep(manager: Any, journal: Journal, keeper: Keeper) -> None:
    try:
        sys.modules["pluggy"].HookimplMarker("pytest")(wrapper=True)
    except TypeError:
        refuse("keeping a suite alive needs pluggy 1.2 or newer.")
    from .pytest_generation import Generation

    logbook = keeper.enter()
    if logbook is not None:
        manager.register(Generation(journal, logbook, keeper), "whydied-generation")
