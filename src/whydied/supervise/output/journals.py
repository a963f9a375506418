"""Follows the journals of a live run."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from whydied.model.journal import Journal
from whydied.probe.protocol import CUT_JOURNAL_FILE, JOURNAL_FILE
from whydied.read.journal import JournalReader


class _File(Struct):
    """How far one process's journal has been read."""

    reader: JournalReader = field(default_factory=JournalReader)
    position: int = 0
    live: bool = True
    must_keep: bool = False


class Journals:
    """The journals of a run's processes, by pid, read as they grow."""

    def __init__(self, folder: Path, every: list[Journal], on_new: Callable[[], None] = lambda: None) -> None:
        """`every` gains each journal as it appears."""
        self._on_new = on_new
        self.folder = folder
        self.every = every
        self._files: dict[int, _File] = {}

    def refresh(self, pid: int) -> Journal | None:
        """The journal of the process that has this pid now, read up to date."""
        file = self._files.get(pid) or _File()
        known = len(file.reader.journals)
        found = self._read(JOURNAL_FILE.format(pid=pid), file)
        cut = not found and self._read(CUT_JOURNAL_FILE.format(pid=pid), file)
        journals = file.reader.journals
        if found or cut:
            self._files[pid] = file
        if not journals:
            return None
        if len(journals) > known:
            file.live = True
            self.every += journals[known:]
            self._on_new()
        if not found and file.live:
            journals[-1].cut = True
        return journals[-1] if file.live else None

    def _read(self, name: str, file: _File) -> bool:
        try:
            with open(f"{self.folder}/{name}", "rb", buffering=0) as source:
                file.position -= file.reader.unread_partial()
                source.seek(file.position)
                while block := source.read(1 << 16):
                    file.position += len(block)
                    file.reader.feed(block)
        except OSError:
            return False
        return True

    def live(self) -> list[Journal]:
        """The journals of the processes that have not been retired, all read up to date."""
        pids = {pid for pid, file in self._files.items() if file.live}
        with suppress(OSError):
            stems = (name.partition(".")[0] for name in os.listdir(self.folder))
            pids |= {int(stem) for stem in stems if stem.isdecimal()} - self._files.keys()
        return [journal for pid in sorted(pids) if (journal := self.refresh(pid))]

    def known(self) -> list[Journal]:
        """The same, as last read."""
        return [file.reader.journals[-1] for file in self._files.values() if file.live and file.reader.journals]

    def stamp(self, pid: int) -> int:
        """A cheap way to tell whether the process has moved on. In a loop, its journal changes without growing."""
        try:
            status = os.stat(f"{self.folder}/{JOURNAL_FILE.format(pid=pid)}")
        except OSError:
            return -1
        return status.st_size + status.st_mtime_ns

    def is_runner(self, pid: int) -> bool:
        journal = self.refresh(pid)
        return journal is not None and journal.runner is not None

    def retire(self, pid: int, *, keep: bool) -> None:
        """The process has ended. A suite may start thousands of Pythons, and the uneventful ones go."""
        journal = self.refresh(pid)
        if journal is None:
            return
        file = self._files[pid]
        file.live = False
        is_first = len(journal.ancestors) == 1 and journal is self.every[0]
        killed_upwards = any(kill.target in (0, *journal.ancestors) for kill in journal.kills)
        file.must_keep |= keep or is_first or killed_upwards or any(each.runner for each in file.reader.journals)
        if checked := journal.checked:  # what the memory checker missed there weakens the whole run's result
            file.must_keep |= bool(checked.problem or checked.over_budget or checked.too_large)
        if not file.must_keep:
            with suppress(OSError):
                os.unlink(f"{self.folder}/{JOURNAL_FILE.format(pid=pid)}")
                del self._files[pid]
                self.every[:] = [each for each in self.every if each.pid != pid]
