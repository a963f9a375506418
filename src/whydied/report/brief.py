"""A result cut down to what a script or a coding agent reads first. What stays has the keys of the whole."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from whydied.model.bug import Site
from whydied.model.death import Death, Leak, Report, RunFacts, Trend
from whydied.model.finding import Finding
from whydied.model.stack import Frame, Stack
from whydied.report.death import equal_deaths
from whydied.report.stack import folded_rows

_KEYS: dict[type, Sequence[str]] = {
    Death: (
        *("role", "worker", "signal", "exit_code", "fault_address", "test", "phase", "cause", "summary", "library"),
        *("said", "stack", "bug", "evidence", "suspects", "advice", "next", "fingerprint", "source"),
    ),
    Finding: ("question", "verdict", "summary", "culprits", "deaths", "trials"),
    Leak: ("resource", "test", "amount"),
    Trend: ("resource", "total", "tests", "shared", "subject"),
    RunFacts: ("name", "command", "status", "tests", "python"),
}
"""Any other type keeps all of its keys."""
_FRAME_KEYS = ("role", "kind", "function", "file", "line", "distribution", "version", "repeats", "code", "values")
_MOST = {"deaths": 3, "tolerated": 0, "groups": 3, "leaks": 5, "suspects": 5, "culprits": 5, "victims": 5}
_MOST_OF_OTHERS = 20
_LONGEST_TEXT = 300


def brief(value: Any) -> Any:
    if isinstance(value, Frame):
        return _frame(value)
    if isinstance(value, Struct):
        return _record(value)
    if isinstance(value, dict):
        return {key: brief(item) for key, item in value.items()}
    return [brief(item) for item in value] if isinstance(value, tuple | list) else value


def _record(value: Struct) -> dict[str, Any]:
    """`omitted` says how many entries each list has lost."""
    kept: dict[str, Any] = {}
    omitted = {}
    for key in _KEYS.get(type(value), value.__struct_fields__):
        whole, most = getattr(value, key), _MOST.get(key, _MOST_OF_OTHERS)
        if isinstance(value, Death | Site) and key == "stack":
            kept[key] = _folded(whole)
        elif isinstance(value, Report) and key == "deaths":
            kept[key] = [_record(group[0]) | {"count": len(group)} for group in equal_deaths(whole)[:most]]
        elif key in ("said", "evidence"):
            kept[key] = [_cut(line) for line in whole[:most]]
        elif isinstance(whole, dict):
            kept[key] = dict(list(whole.items())[:most])
        else:
            kept[key] = brief(whole[:most] if isinstance(whole, tuple) and key != "command" else whole)
        if isinstance(whole, tuple | dict) and len(whole) > len(kept[key]):
            omitted[key] = len(whole) - len(kept[key])
    return kept | {"omitted": omitted} if omitted else kept


def _folded(stack: Stack) -> list[dict[str, Any]]:
    """The frames that a terminal shows, with code and values where it shows those."""
    rows = folded_rows(stack, "")
    return [_frame(stack[row.depth], has_details=bool(row.code or row.values)) for row in rows if row.depth is not None]


def _frame(frame: Frame, *, has_details: bool = True) -> dict[str, Any]:
    """Without the keys that are empty. Its library stands in where it has no source file."""
    keys = [key for key in _FRAME_KEYS if has_details or key not in ("code", "values")]
    keys += [] if frame.file else ["module", "offset"]
    kept = {key: value for key in keys if (value := getattr(frame, key, None))}
    if "values" in kept:
        kept["values"] = dict(list(frame.values.items())[:6])
    return {key: _cut(value) if key in ("function", "code") else value for key, value in kept.items()}


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
