"""The file that `shrink` writes: a header, and the best script so far."""

import os
import re
import zlib
from pathlib import Path

from whydied.model import InputError
from whydied.report.text import printable
from whydied.store.masking import Masker

_SIGNATURE = re.compile(r"^# Written by whydied shrink \(([0-9a-f]{8})\)\.\n\n", re.MULTILINE)


class ScriptFile:
    """It is ours only while its code is as we left it."""

    def __init__(self, path: Path) -> None:
        self.path, self.earlier = path, None
        if path.is_dir() or not path.absolute().parent.is_dir():
            raise InputError(f"Cannot write {path}: give --output a file in a folder that exists.")
        if path.exists():
            text = path.read_text(encoding="utf-8", errors="replace")
            signed = _SIGNATURE.search(text)
            if text and not (signed and signed[1] == _checksum(text[signed.end() :])):
                raise InputError(f"{path} exists, and is not as whydied shrink left it. Give --output another file.")
            self.earlier = text[signed.end() :] if signed else None

    def write(self, source: str, metadata: list[str], remarks: list[str]) -> None:
        lines = ["/// script", *metadata, "///", *remarks]
        header = "".join(f"# {printable(Masker.of().text(line))}\n" for line in lines)
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            draft.write_text(
                f"{header}# Written by whydied shrink ({_checksum(source)}).\n\n{source}", encoding="utf-8"
            )
            draft.replace(self.path)
        except OSError as error:
            raise InputError(f"Cannot write {self.path}: {error.strerror}.") from None


def _checksum(source: str) -> str:
    return f"{zlib.crc32(source.encode()):08x}"
