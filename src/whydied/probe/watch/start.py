"""Turns on the watchers that a trial asks for."""

from __future__ import annotations

import json
import os
import re

from ..protocol import WATCH
from .notes import Notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..journal import JournalWriter


def start_watching(journal: JournalWriter) -> None:
    # A notebook's cell is in a folder that is named for its kernel's process.
    folder, wanted = json.loads(re.sub(r"/ipykernel_\d+/", f"/ipykernel_{os.getpid()}/", os.environ[WATCH]))
    notes = Notes(folder, journal)
    try:
        _start(wanted, notes, journal)
    except Exception as error:  # the trial must not pass for one that was watched
        notes.add("broken", repr(error))


def _start(wanted: dict[str, Any], notes: Notes, journal: JournalWriter) -> None:
    for module in wanted.get("first", ()):
        _import_first(module, notes)
    if wanted.get("origins"):
        from .origins import watch_origins

        watch_origins(notes)
    if wanted.get("objects") or wanted.get("keep"):
        from .lifetimes import ObjectKeeper, ObjectWatcher

        journal.watchers.append(ObjectKeeper(notes, **wanted["keep"]) if "keep" in wanted else ObjectWatcher(notes))
    if wanted.get("parameters"):
        from .parameters import ParameterPlugin

        journal.plugins.append(lambda: ParameterPlugin(notes, journal))
    if wanted.get("outline"):
        journal.plugins.append(lambda: _outline_plugin(notes, any_text="text" in wanted))
    if wanted.get("checkout"):
        from .checkout import CheckoutWatcher

        journal.watchers.append(CheckoutWatcher(notes, *wanted["checkout"]))
    loads = None
    if wanted.get("loaded"):
        from .loaded import LoadWatcher

        journal.watchers.append(loads := LoadWatcher(notes))
    if wanted.get("variables"):
        from .variables import VariableWatcher

        VariableWatcher(notes, any_text="text" in wanted)
    elif wanted.get("line"):
        from .line import LineWatcher

        journal.watchers.append(watcher := LineWatcher(notes, *wanted["line"], makers=wanted.get("makers", False)))
        if loads:  # a child may end with no test and no exit hook
            watcher.on_first_look = loads.look
    elif wanted.get("raises"):
        from .raises import RaiseWatcher

        journal.watchers.append(RaiseWatcher(notes, *wanted["raises"]))
    elif wanted.get("uses"):
        from .uses import UseWatcher

        journal.watchers.append(UseWatcher(notes))
    elif wanted.get("growth"):
        from .growth import GrowthWatcher

        journal.watchers.append(GrowthWatcher(notes, journal, wanted["growth"]))
    elif wanted.get("references"):
        from .references import ReferenceWatcher

        journal.watchers.append(ReferenceWatcher(notes, wanted["references"]))
    elif wanted.get("miscounts"):
        from .miscounts import MiscountWatcher

        journal.watchers.append(MiscountWatcher(notes, wanted["miscounts"]))
    elif wanted.get("serial") or wanted.get("follow"):
        from .serial import Turnstile

        lines = wanted.get("serial") or wanted["follow"]
        journal.watchers.append(Turnstile(notes, lines, wanted.get("packages", []), is_locked="serial" in wanted))


def _outline_plugin(notes: Notes, *, any_text: bool) -> object:
    from .outline import OutlinePlugin

    return OutlinePlugin(notes, any_text=any_text)


def _import_first(module: str, notes: Notes) -> None:
    try:
        __import__(module)
    except Exception as error:
        notes.add("failed", f"{module} could not be imported first: {type(error).__name__}")
