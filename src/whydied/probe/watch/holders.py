"""Finds the chain of references that keeps objects alive. It tells types and names from the source, and no values."""

from __future__ import annotations

import gc
import re
import sys
import time
import types
import weakref
from collections import Counter
from functools import lru_cache

from .notes import is_probes, is_projects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any

_PATIENCE = 10
"""Seconds of processor time."""
_SAMPLE = 200
_MOST_SOURCE = 4 << 20
_LONGEST_CHAIN = 9
_DEAD_ENDS = frozenset({str, bytes, int, float, types.FrameType})
_NO_HIDDEN_POINTERS = frozenset(
    {str, bytes, int, float, tuple, types.FunctionType, types.CodeType, types.MethodType, types.BuiltinFunctionType}
    | {types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType, types.FrameType}
)
_NOT_OWNERS = (type, types.ModuleType, weakref.ref, *weakref.ProxyTypes)


class Heap:
    """The objects that a global, a fixture or a running function leads to, each by its shortest way."""

    def __init__(self, wanted: Collection[int]) -> None:
        """Of numbers and text, which lead nowhere, only those at the wanted addresses are noted."""
        self._wanted = wanted
        self.tracked = {id(each): each for each in gc.get_objects()}
        self._reached: list[object] = []
        self._parents: dict[int, object] = {}
        self._roots: dict[int, tuple[str, str | None, int | None, str]] = {}
        """The name, the file, the line if it is known, and the name in that file."""
        self._end = time.process_time() + _PATIENCE

    def check_time(self) -> None:
        if time.process_time() > self._end:
            raise TimeoutError

    def walk(self) -> list[object]:
        """Modules stand in the order in which they were finished, so one that defines a name precedes its users."""
        modules = [(name, each) for name, each in list(sys.modules.items()) if type(each) is types.ModuleType]
        for _, module in modules:
            self._parents[id(module)] = self._parents[id(vars(module))] = None
        self._parents[id(sys.modules)] = None
        for name, module in modules:
            file = vars(module).get("__file__")
            for key, value in list(vars(module).items()) if not is_probes(str(file)) else ():
                if key not in ("__loader__", "__spec__"):  # pytest's loader leads to its session
                    self._add_root(value, f"{name}.{key}", file, None, key)
        for each in self.tracked.values():
            if type(each).__name__ == "FixtureDef" and (result := getattr(each, "cached_result", None)):
                fixture: Any = each
                self._add_root(result[0], f"the fixture {fixture.argname}", *_definition(fixture.func))
            elif type(each).__name__ == "Session" and type(each).__module__ == "_pytest.main":
                self._add_root(each, "pytest's session", None, None, "")
        self._spread(0)
        done = len(self._reached)
        for frame in _running():
            code = frame.f_code
            for key, value in list(frame.f_locals.items()):
                self._add_root(value, f"{key} in {code.co_name}()", code.co_filename, None, "")
        self._spread(done)
        return self._reached

    def has_reached(self, address: int) -> bool:
        return address in self._parents

    def with_pointers(self) -> Iterator[object]:
        """Those that may point to more than the collector is told of. The list grows as others are adopted."""
        kinds = ((each, type(each)) for each in self._reached)
        return (each for each, kind in kinds if kind not in _NO_HIDDEN_POINTERS and not issubclass(kind, _NOT_OWNERS))

    def adopt(self, value: object, parent: object) -> list[object]:
        """For an object that only native memory leads to. Returns all that are new."""
        done = len(self._reached)
        self._add(value, parent)
        self._spread(done)
        return self._reached[done:]

    def _add_root(self, value: object, name: str, file: str | None, line: int | None, key: str) -> None:
        if id(value) not in self._parents:
            self._roots[id(value)] = name, file, line, key
            self._add(value, None)

    def _add(self, value: object, parent: object) -> None:
        if id(value) not in self._parents and (type(value) not in _DEAD_ENDS or id(value) in self._wanted):
            self._parents[id(value)] = parent
            self._reached.append(value)

    def _spread(self, done: int) -> None:
        while done < len(self._reached):
            parent, done = self._reached[done], done + 1
            if not _is_probes_own(type(parent)):  # type: ignore[arg-type]
                for child in _children(parent):
                    self._add(child, parent)
            self.check_time()

    def _path(self, value: object) -> list[object]:
        path = [value]
        while (parent := self._parents[id(path[-1])]) is not None:
            path.append(parent)
        return path[::-1]

    def holder(self, owners: list[tuple[object, int]]) -> dict[str, Any]:
        """The root that keeps most of these objects, each of which comes with the amount that it owns."""
        total = sum(amount for _, amount in owners)
        owners = sorted(owners, key=lambda pair: -pair[1])
        sample = [(self._path(each), amount) for each, amount in owners[:: len(owners) // _SAMPLE + 1]]
        amounts: Counter[int] = Counter()
        for path, amount in sample:
            amounts[id(path[0])] += amount
        root, amount = amounts.most_common(1)[0]
        paths = [path for path, _ in sample if id(path[0]) == root]
        path = min((pair for pair in sample if id(pair[0][0]) == root), key=lambda pair: (-pair[1], len(pair[0])))[0]
        # The links that most paths share end at the container that grows.
        shared = [
            each
            for depth, each in enumerate(path[: max(len(path) - 1, 1)])
            if 2 * sum(len(other) > depth and other[depth] is each for other in paths) > len(paths)
        ]
        name, keeper, line, key = self._roots[root]
        if key and not _is_in_source(key, str(keeper)):
            name, key = name.replace(key, "[...]"), ""
        place = keeper, line, key
        links = [(name, name_of(type(path[0]))), *_links(path)]
        for depth, each in enumerate(shared):
            file = _file_of(each if issubclass(type(each), type) else type(each))
            if function := _function_in(each):
                place = _definition(function)
                keeper = place[0]
            elif is_projects(file) or "-packages" in file:
                keeper = file
            if depth and issubclass(type(shared[depth - 1]), type) and path[depth] is not path[-1]:
                place = _file_of(shared[depth - 1]), None, _attribute(shared[depth - 1], each, path[depth + 1])[1:]
        if len(links) > _LONGEST_CHAIN:
            links[_LONGEST_CHAIN - 4 : -3] = [("", "...")]
        return {
            "chain": links,
            "amount": total * amount // (sum(amounts.values()) or 1),
            "place": place,
            "keeper": keeper,
        }


def name_of(kind: type) -> str:
    module = getattr(kind, "__module__", None)
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


def _file_of(kind: Any) -> str:
    module = sys.modules.get(name) if isinstance(name := getattr(kind, "__module__", None), str) else None
    return str(vars(module).get("__file__")) if type(module) is types.ModuleType else ""


@lru_cache(maxsize=None)
def _is_probes_own(kind: type) -> bool:
    return is_probes(_file_of(kind))


def _running() -> Iterator[types.FrameType]:
    frame: types.FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if not is_probes(frame.f_code.co_filename):
                yield frame
            frame = frame.f_back


def _children(value: object) -> list[object]:
    """The collector is not told of the keys of a dict that has only text for keys."""
    return [*value, *value.values()] if type(value) is dict else gc.get_referents(value)


def _attributes(value: object) -> dict[str, object]:
    try:
        return vars(value) if issubclass(type(value), type) else object.__getattribute__(value, "__dict__")
    except Exception:
        return {}


def _is_in_source(name: object, file: str) -> bool:
    """Of that file or the project's. An attribute whose name was made at run time may be a secret."""
    modules = [each for each in list(sys.modules.values()) if type(each) is types.ModuleType]
    files = [path for path in (str(vars(each).get("__file__")) for each in modules) if is_projects(path)]
    return any(str(name).encode(errors="replace") in _words_in(path) for path in (file, *files))


@lru_cache(maxsize=None)
def _words_in(path: str) -> frozenset[bytes]:
    try:
        with open(path, "rb") as file:
            return frozenset(re.findall(rb"[\w\x80-\xff]+", file.read(_MOST_SOURCE)))
    except OSError:
        return frozenset()


def _function_in(value: object) -> types.FunctionType | None:
    """The function itself, or the one that a cache wraps."""
    inner = _attributes(value).get("__wrapped__", value)
    return inner if type(inner) is types.FunctionType else None


def _definition(function: Any) -> tuple[str | None, int | None, str]:
    code = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno, code.co_name) if code else (None, None, "")


def _attribute(parent: object, child: object, grandchild: object) -> str:
    """The name under which the parent has the child. If that is its own namespace, the name of the grandchild."""
    attributes = _attributes(parent)
    is_namespace = child is attributes or (issubclass(type(parent), type) and type(child) is dict)
    wanted = grandchild if is_namespace else child
    file = _file_of(parent if issubclass(type(parent), type) else type(parent))
    names = [key for key, value in attributes.items() if value is wanted and _is_in_source(key, file)]
    for kind in type(parent).__mro__:
        for key, slot in vars(kind).items():
            if type(slot) is types.MemberDescriptorType and getattr(parent, key, None) is wanted:
                names.append(key)
    return next((f".{key}" for key in names if isinstance(key, str) and key.isidentifier()), "")


def _links(path: list[object]) -> Iterator[tuple[str, str]]:
    depth = 1
    while depth < len(path):
        parent, child, following = path[depth - 1], path[depth], path[min(depth + 1, len(path) - 1)]
        name = _attribute(parent, child, following)
        if name and type(child) is dict and (child is _attributes(parent) or issubclass(type(parent), type)):
            child, depth = following, depth + 1
        is_item = issubclass(type(parent), (dict, list, tuple, set, frozenset)) or type(parent).__name__ == "deque"
        yield name or ("[...]" if is_item else ""), name_of(type(child))
        depth += 1
