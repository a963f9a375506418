"""Any result as a JSON document."""

import re

import msgspec

from whydied.model import codec


def to_json(document: object) -> bytes:
    """A byte that is not UTF-8 is written as the text of its escape, since strict parsers refuse a lone surrogate."""
    escapes = rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\."
    data = re.sub(escapes, lambda match: b"\\" + match[1] if match[1] else match[0], codec.encode(document))
    return msgspec.json.format(data, indent=2) + b"\n"
