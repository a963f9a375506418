"""Small text files, as people save them."""

import codecs
from pathlib import Path

from whydied.model import InputError

MOST_BYTES = 64 << 20


def encoding_of(head: bytes) -> str:
    """PowerShell's `>` writes UTF-16, and Notepad adds a mark to UTF-8."""
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_text(path: Path, errors: str = "replace") -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise InputError(
            f"{path} is larger than {MOST_BYTES >> 20} MiB, which is the most that we read of such a file."
        )
    encoding = encoding_of(data)
    text = data.decode(encoding, "replace" if encoding == "utf-16" else errors)
    return text.replace("\r\n", "\n").replace("\r", "\n")
