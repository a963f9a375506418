"""Fetches debug files from the servers in DEBUGINFOD_URLS, into the cache that gdb uses too."""

import os
import shutil
import struct
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from whydied.read.home import cache_home

PATIENCE = 20.0
"""Seconds for all the downloads of one stack. A frame that misses out keeps its offset and build id."""
_SILENCE = 5.0
_ELF_SECTIONS = struct.Struct("=4s36xQ10xHH2x")
"""From the header of a 64-bit ELF file: its magic, and the offset, entry size and length of its section table."""


@cache
def _take_servers() -> list[str]:
    """While the variable is set, libdw asks the servers too, and with no limit of ours."""
    return os.environ.pop("DEBUGINFOD_URLS", "").split()


class Debuginfod:
    """Asks for the debug files of one snapshot, within one deadline for them all."""

    def __init__(self) -> None:
        self._servers = dict.fromkeys(_take_servers())
        self._deadline = time.monotonic() + PATIENCE
        self._asked: set[str] = set()

    def fetch(self, build_id: str) -> str | None:
        """The path of the debug file. Each id is answered once."""
        if not _take_servers() or build_id in self._asked:
            return None
        self._asked.add(build_id)
        caches = cache_home()
        path = Path(os.environ.get("DEBUGINFOD_CACHE_PATH") or f"{caches}/debuginfod_client", build_id, "debuginfo")
        for server in list(self._servers):
            if not _is_whole(path) and time.monotonic() < self._deadline:
                with suppress(OSError):
                    self._download(server, build_id, path)
        return str(path) if _is_whole(path) else None

    def _download(self, server: str, build_id: str, path: Path) -> None:
        """On a thread, since no socket's timeout bounds a name lookup or a reply that trickles."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft, finished = path.with_suffix(f".{os.getpid()}"), threading.Event()
        try:
            with open(draft, "wb") as file:
                thread = threading.Thread(target=self._receive, args=(server, build_id, file, finished), daemon=True)
                thread.start()
                thread.join(self._deadline - time.monotonic())
                has_finished = finished.is_set()
            if has_finished and _is_whole(draft):
                draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _receive(self, server: str, build_id: str, file: IO[bytes], finished: threading.Event) -> None:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import urlopen

        try:
            with urlopen(f"{server.rstrip('/')}/buildid/{build_id}/debuginfo", timeout=_SILENCE) as response:
                shutil.copyfileobj(response, file)
                if not response.length:  # what Content-Length still promises: a body that ends early raises nothing
                    finished.set()
        except HTTPError:
            pass
        except (OSError, HTTPException, ValueError):
            self._servers.pop(server, None)


def _is_whole(path: Path) -> bool:
    """A reply need not give its length, but the section table ends an ELF file."""
    with suppress(OSError, struct.error), open(path, "rb") as file:
        magic, offset, size, count = _ELF_SECTIONS.unpack(file.read(_ELF_SECTIONS.size))
        return bool(magic == b"\x7fELF" and offset + size * count <= path.stat().st_size)
    return False
