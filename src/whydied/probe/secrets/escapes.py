"""The ways in which programs spell a value when they print or send it.

The probe loads this into every Python, so it imports nothing: `base64` alone would bring in `re` and libz.
"""

from __future__ import annotations

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
_BASE64 = _LETTERS + "+/"
_UNRESERVED = _LETTERS + "_.-~"
_LONGEST_BASE64 = 256
_SHORTEST_LINE = 20
_JSON = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\b": "\\b", "\f": "\\f"}
_XML = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def spellings(value: str) -> dict[str, str]:
    """By a name for each. Several may be equal."""
    data = value.encode("utf-8", "surrogateescape")
    found = {} if not value.strip(_UNRESERVED) else _escaped(value, data)
    if len(data) <= _LONGEST_BASE64:
        found.update({f"base64_{shift}": _base64(data, shift) for shift in (0, 2, 4)})
    if "\n" in value:  # a logger may put a prefix before each
        lines = (line.strip() for line in value.splitlines())
        found.update({f"line{n}": line for n, line in enumerate(lines, 1) if len(line) >= _SHORTEST_LINE})
    return found


def _escaped(value: str, data: bytes) -> dict[str, str]:
    in_url, in_id = _url(data), value.encode("unicode_escape").decode()
    in_xml = "".join([_XML.get(each, each) for each in value])
    return {
        "stripped": value.strip(),
        "shell": value.replace("'", "'\"'\"'"),
        "bash": value.replace("'", "'\\''"),
        "repr": repr(value)[1:-1],
        "quoted": repr(f'{value}"')[1:-2],  # within a text that has both kinds of quote
        "ascii": ascii(value)[1:-1],
        "bytes": repr(data)[2:-1],
        "quoted_bytes": repr(data + b'"')[2:-2],
        "id": in_id,
        "repr_id": repr(in_id)[1:-1],
        "json": "".join([_json(each, each > "~") for each in value]),
        "json_utf8": "".join([_json(each, False) for each in value]),
        "url": in_url,
        "path": in_url.replace("%2F", "/"),
        "form": in_url.replace("%20", "+"),
        "unquoted": _unquoted(data),
        "xml": in_xml,
        "html": in_xml.replace('"', "&quot;").replace("'", "&#x27;"),
    }


def _url(data: bytes) -> str:
    return "".join([chr(byte) if chr(byte) in _UNRESERVED else f"%{byte:02X}" for byte in data])


def _unquoted(data: bytes) -> str:
    head, *parts = data.split(b"%")
    for part in parts:
        is_escape = len(part) >= 2 and not part[:2].strip(b"0123456789abcdefABCDEF")
        head += bytes([int(part[:2], 16)]) + part[2:] if is_escape else b"%" + part
    return head.decode("utf-8", "replace")


def _json(character: str, escape: bool) -> str:
    if character in _JSON or not (escape or character < " "):
        return _JSON.get(character, character)
    code = ord(character)
    units = (code,) if code < 0x10000 else (0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF))
    return "".join([f"\\u{unit:04x}" for unit in units])


def _base64(data: bytes, shift: int) -> str:
    """The digits that the value alone decides. `shift` depends on how much comes before it, as "user:" does."""
    number, bits = int.from_bytes(data, "big"), 8 * len(data) - shift
    return "".join([_BASE64[number >> low & 63] for low in range(bits - 6, -1, -6)])
