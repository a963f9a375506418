"""The differences between two sides, as labelled lines."""

import shlex
from collections.abc import Iterator, Sequence

from whydied.diagnose.changes import is_native, title
from whydied.model.side import UNRECORDED, Change, Changes, Side
from whydied.model.wording import count, size
from whydied.report.death import StyledLine, labelled, step_lines

_WIDEST_NAME, _WIDEST_VALUES = 32, 40
_IN_BYTES = ("memory", "/dev/shm", "_AS", "_DATA", "_STACK", "_CORE", "_FSIZE", "_MEMLOCK")


def change_lines(result: Changes, good: Side, bad: Side) -> Iterator[StyledLine]:
    found = result.changes
    order = ", most suspicious first" if found[1:] else ""
    number = count(len(found), "change") if found else "No change"
    yield StyledLine("DIFF", f"{number} from {title(good)} to {title(bad)}{order}")
    yield from _table(found, good, bad)
    yield from labelled("Note", result.notes)
    if any(UNRECORDED in (change.good, change.bad) for change in found):
        yield StyledLine("Note", 'To store the value of a setting, use "whydied run --record-env NAME".')
    yield from step_lines(_steps(found, good, bad))


def _table(found: Sequence[Change], good: Side, bad: Side) -> Iterator[StyledLine]:
    values = [f"{_value(change, change.good)} → {_value(change, change.bad)}" for change in found]
    kinds = max((len(change.kind) for change in found), default=0)
    names = min(_WIDEST_NAME, max((len(change.name) for change in found), default=0))
    width = max((len(value) for value in values if len(value) <= _WIDEST_VALUES), default=0)
    for change, value in zip(found, values, strict=True):
        start = f"{change.kind:<{kinds}}  {change.name:<{names}}  "
        reason = _reason(change, good, bad)
        yield StyledLine("", start + value.ljust(width), f"  {reason}") if reason else StyledLine("", start + value)


def _value(change: Change, value: str | None) -> str:
    if value is None:
        return "(absent)" if change.kind == "package" else "(unset)"
    if not value:
        return "(some version)" if change.kind == "package" else "(empty)"
    is_size = change.kind == "limit" and change.name.endswith(_IN_BYTES) and value.isdecimal()
    return size(int(value)) if is_size else value


def _reason(change: Change, good: Side, bad: Side) -> str | None:
    if change.kind != "package":
        return None
    if change.name in bad.on_stack:
        return "on the death's stack"
    return "native code" if is_native(change.name, good, bad) else None


def _steps(found: Sequence[Change], good: Side, bad: Side) -> list[str]:
    """A step for each experiment that applies, in the order of the changes that it would test."""
    before, after = shlex.quote(good.name), shlex.quote(bad.name)
    target = after if bad.is_run else "-- pytest"
    named = target if bad.is_run else f"--bad {after} {target}"  # a run's own packages are the default
    deps = f"whydied bisect deps --good {before} {named}  # find the release that brought the death"
    env = f"whydied bisect env --good {before} {target}  # find the setting that decides it"
    steps = []
    for change in found:
        if change.kind == "package" and change.name not in good.local | bad.local:
            steps.append(deps)
        elif change.kind in ("setting", "limit") or (change.kind, change.name) == ("cpu", "cores"):
            steps.append(env)
    return steps or [f"whydied bisect env {target}  # try the settings that often decide a death"]
