"""The end of what a process wrote."""

import os
import stat
from collections import deque

TAIL = 1 << 18
"""Bytes kept. faulthandler's dump of a hundred threads must not push the message before it out."""

_MOMENT = 0.01


def file_tail(path: str | os.PathLike[str]) -> str:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL))
            # A child that kept its offset while pytest truncated the file leaves a hole.
            return file.read(TAIL).replace(b"\0", b"").decode(errors="replace")
    except OSError:
        return ""


class Tail:
    """The last bytes of a stream, and roughly when they came."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[float, bytearray]] = deque()
        self._size = 0

    def add(self, now: float, data: bytes) -> None:
        if not self._chunks or now - self._chunks[-1][0] > _MOMENT or len(self._chunks[-1][1]) > TAIL:
            self._chunks.append((now, bytearray()))
        self._chunks[-1][1].extend(data)
        self._size += len(data)
        while self._size - len(self._chunks[0][1]) > TAIL or len(self._chunks) > 5000:
            self._size -= len(self._chunks.popleft()[1])

    def since(self, time: float) -> bytes:
        return b"".join(data for start, data in list(self._chunks) if start + _MOMENT >= time)[-TAIL:]
