"""JSON between our own processes and in the store, which keeps the bytes of names that are not UTF-8.

Python holds such a byte as a lone surrogate. msgspec refuses those, and the slower `json` spells them as escapes.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

import msgspec

T = TypeVar("T")


def encode(value: object, *, order: Literal["deterministic"] | None = None) -> bytes:
    try:
        return msgspec.json.encode(value, order=order)
    except UnicodeEncodeError:
        import json

        return json.dumps(msgspec.to_builtins(value, order=order), separators=(",", ":")).encode()


def decoder(kind: Any) -> Callable[[bytes], Any]:
    """For many documents of one type, which may be a union. It raises msgspec's errors."""
    quick = msgspec.json.Decoder(kind).decode

    def decode(data: bytes) -> Any:
        try:
            return quick(data)
        except msgspec.DecodeError as error:
            if b"\\ud" not in data:
                raise
            import json

            try:
                return msgspec.convert(json.loads(data), kind, str_keys=True)
            except (json.JSONDecodeError, UnicodeError):
                raise error from None

    return decode


def decode(data: bytes, kind: type[T]) -> T:
    value: T = decoder(kind)(data)
    return value
