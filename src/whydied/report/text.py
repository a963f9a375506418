"""Keeps users' text from acting on whatever shows it."""

import re

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text as text: nothing in it can move the cursor, recolour, or start a line of its own."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
