"""Has live processes write their Python stacks, before we kill them."""

import os
import time
from contextlib import suppress
from pathlib import Path

from whydied.probe.protocol import DUMP_FILE, LAST_SIGNAL, REFUSES_FILE
from whydied.supervise import procfs

_DUMP_PATIENCE = 2.0
_QUIET = 0.15
"""Seconds without growth after which a dump is taken to be whole."""


def ask_for_dumps(pids: list[int], scratch: Path) -> None:
    """A program that has its own use for the signal is not asked, and goes without a stack."""

    if LAST_SIGNAL is None:
        return
    willing = [
        pid
        for pid in pids
        if not ((scratch / REFUSES_FILE.format(pid=pid)).exists() or procfs.blocks(pid, LAST_SIGNAL))
    ]
    files = {pid: scratch / DUMP_FILE.format(pid=pid) for pid in willing}
    before = last = _sizes(files)
    for pid in before:
        with suppress(OSError):
            os.kill(pid, LAST_SIGNAL)
    deadline = time.monotonic() + _DUMP_PATIENCE
    while before and time.monotonic() < deadline:
        time.sleep(_QUIET)
        sizes = _sizes(files)
        if sizes == last and all(size > before.get(pid, -1) for pid, size in sizes.items()):
            return
        last = sizes


def _sizes(files: dict[int, Path]) -> dict[int, int]:
    sizes = {}
    for pid, file in files.items():
        with suppress(OSError):
            sizes[pid] = file.stat().st_size
    return sizes
