"""What stands out in the arguments of a call. Text and bytes are never quoted."""

from __future__ import annotations

import math
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_SMALL_NEGATIVE = -1000
_LIMITS = {(1 << bits) - less for bits in (31, 32, 63, 64) for less in (0, 1)}
"""Of C's integers. Any other large number may be a seed, a date or an address."""
_LARGEST_SCANNED = 1 << 24
_MOST_ITEMS = 100_000
_DEEP = 500
_CONTAINERS = (list, tuple, set, dict)


def oddities(arguments: dict[str, object]) -> Iterator[str]:
    sizes = {name: len(value) for name, value in arguments.items() if _is_array(value) and value.ndim}  # type: ignore[arg-type, attr-defined]
    for name, value in arguments.items():
        try:
            odd = _oddity(value) or _out_of_range(value, {other: n for other, n in sizes.items() if other != name})
        except Exception:
            continue
        if odd:
            yield f"{'an argument' if name[0] in '-0123456789' else name} {odd}"


def _is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _oddity(value: Any) -> str | None:
    if _is_closed(value):
        return "is closed, or a view of something closed"
    if isinstance(value, float):
        return None if math.isfinite(value) and abs(value) < 1e100 else f"is {value!r}"
    if isinstance(value, int):  # -1 and -2 are everyday axes
        shown = f"{value:,}" if value.bit_length() < 80 else f"a number of {value.bit_length():,} bits"
        if _SMALL_NEGATIVE < value < -2:
            return f"is negative ({value})"
        return f"is {shown}" if value < -2 or value in _LIMITS else None
    if _is_array(value):
        return _array_oddity(value)
    if isinstance(value, (str, bytes, bytearray, memoryview, *_CONTAINERS)) and not len(value):
        return "is empty"
    return _container_oddity(value) if type(value) in _CONTAINERS else None


def _is_closed(value: Any) -> bool:
    for _ in range(8):
        if isinstance(value, memoryview):
            if "released" in repr(value):
                return True
            value = value.obj
        elif _is_array(value):
            value = value.base
        else:
            break
    return not isinstance(value, type) and hasattr(type(value), "closed") and value.closed is True


def _array_oddity(array: Any) -> str | None:
    numpy = sys.modules["numpy"]
    if not array.size:
        return f"is empty, with shape {array.shape}"
    if array.dtype.kind in "fc" and array.size < _LARGEST_SCANNED:
        for name, test in (("NaN", numpy.isnan), ("infinity", numpy.isinf)):
            if found := int(test(array).sum()):
                return f"holds {name} in {found:,} of {array.size:,} places"
    return None


def _out_of_range(value: Any, sizes: dict[str, int]) -> str | None:
    """An array of integers beside other arrays may be indices into them."""
    if not (sizes and _is_array(value) and value.dtype.kind in "iu" and value.size):
        return None
    name = max(sizes, key=sizes.__getitem__)
    beyond = int(((value < 0) | (value >= sizes[name])).sum())
    if not beyond or beyond > max(1, value.size // 10):  # many would be data, and no indices
        return None
    worst = int(value.max() if value.max() >= sizes[name] else value.min())
    return f"holds {worst:,}, which is out of range as an index into {name} ({sizes[name]:,} long)"


def _container_oddity(container: Any) -> str | None:
    level, seen = [container], 0
    for _ in range(_DEEP):
        items = [item for each in level for item in (each.values() if type(each) is dict else each)]
        if any(item is container for item in items):
            return "contains itself"
        if odd := next((item for item in items if isinstance(item, float) and not math.isfinite(item)), None):
            return f"holds {odd!r}"
        level, seen = [item for item in items if type(item) in _CONTAINERS], seen + len(items)
        if not level or seen > _MOST_ITEMS:
            return None
    return f"is nested more than {_DEEP} deep"
