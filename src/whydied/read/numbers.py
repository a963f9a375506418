"""JSON puts no bound on a number, and one that no run could record overflows the arithmetic of a report."""

import re

import msgspec

_HUGE = re.compile(rb"\d{100}|\d[eE]\+?\d{3}")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def checked(document: bytes) -> bytes:
    if _HUGE.search(document) and _HUGE.search(_STRING.sub(b"", document)):
        raise msgspec.ValidationError("a number is out of range")
    return document
