"""What refers to an object: a cycle that leaves it to the collector, or more than its reference count admits."""

from __future__ import annotations

import gc
import sys
from types import FrameType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, Callable

_MOST_OBJECTS = 5000
_MOST_HOLDERS = 50


def cycle_around(value: object, garbage: list[object]) -> str | None:
    """The nearest cycle that `value` is in or that holds it, as in "Builder.steps -> list -> method -> Builder"."""
    shared = {id(vars(module)) for module in list(sys.modules.values()) if isinstance(module, ModuleType)}

    def held_by(holder: object) -> list[object]:
        return [] if isinstance(holder, (type, ModuleType)) or id(holder) in shared else gc.get_referents(holder)

    holders: dict[int, list[object]] = {}
    for holder in [*garbage, value, *(path[-1] for path in _paths(value, held_by))]:
        for held in held_by(holder):
            holders.setdefault(id(held), []).append(holder)

    def holders_of(held: object) -> list[object]:
        return holders.get(id(held), [])

    for start in [value, *(path[-1] for path in _paths(value, holders_of))][:_MOST_HOLDERS]:
        if not isinstance(start, dict):  # the object whose attributes these are comes next
            for path in (path for path in _paths(start, holders_of) if path[-1] is start):
                return " -> ".join(_names(path[::-1]))
    return None


def _paths(start: object, neighbours: Callable[[object], Iterable[object]]) -> Iterator[list[object]]:
    """The shortest path to each object that can be reached. That may be `start` again."""
    paths = [[start]]
    seen: set[int] = set()
    for path in paths:
        for each in neighbours(path[-1]):
            if id(each) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(each))
                paths.append([*path, each])
                yield paths[-1]


def _names(path: list[Any]) -> Iterator[str]:
    while path:
        holder, *path = path
        try:
            attributes = object.__getattribute__(holder, "__dict__")
        except AttributeError:
            attributes = {}
        if path and path[0] is attributes:
            del path[0]
        name = next((f".{name}" for name, value in attributes.items() if path and value is path[0]), "")
        yield type(holder).__name__ + name


def is_miscounted(values: list[object], index: int) -> bool:
    """Whether more references to that item exist than it has counted, so that some code gave one away."""
    return _unexplained(values, index) < _unexplained([[]], 0)


def _unexplained(values: list[object], index: int) -> int:
    holders = [each for each in gc.get_referrers(values[index]) if not isinstance(each, FrameType)]
    found = list(map(id, gc.get_referents(*holders))).count(id(values[index]))
    return sys.getrefcount(values[index]) - found
