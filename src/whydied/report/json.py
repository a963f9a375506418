"""Any result as a JSON document."""

import msgspec


def to_json(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"
