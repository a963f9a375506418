"""The secrets of a live run: ours, and those that its processes were given or have set."""

import os
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from whydied.model.run import AnyEvent, Finished, Launched, Limits, Sample
from whydied.probe.protocol import SECRETS_PIPE, LineKind
from whydied.store.masking import Masker, secrets_of

_WITHOUT_USERS_TEXT = (Sample, Limits, Launched, Finished)
_IDS = tuple(f'["{kind}",' for kind in (LineKind.TEST, LineKind.AGAIN, LineKind.ABSENT))
_STRING = r'"(?:[^"\\]|\\.)*"'


class RunSecrets:
    """Every event passes through here on its way to the store and to the report."""

    def __init__(self, command: Iterable[str], scratch: Path) -> None:
        self.known = secrets_of(command)
        self._masker = Masker(self.known)
        self._in_ids = self.known.copy()
        """A value that one test sets does not change the ids of others."""
        self._lock = threading.RLock()  # stacks arrive on a thread of their own
        self._pipe: int | None = None
        with suppress(OSError, AttributeError):  # Windows has no named pipes of this kind
            os.mkfifo(scratch / SECRETS_PIPE, 0o600)
            self._pipe = os.open(scratch / SECRETS_PIPE, os.O_RDWR | os.O_NONBLOCK)

    def listen(self) -> None:
        """Take in what the probes have told us, which also makes room in the pipe."""
        with self._lock:
            data = b""
            with suppress(OSError):
                while self._pipe is not None:
                    data += os.read(self._pipe, 1 << 16)
            self._learn(data)

    def learn_environment(self, pid: int) -> None:
        """A process that is no Python has no probe to tell us."""
        with self._lock, suppress(OSError):
            self._learn(Path(f"/proc/{pid}/environ").read_bytes())

    def learn_command(self, command: Iterable[str]) -> None:
        with self._lock:
            self.known.learn({}, command)

    def _learn(self, variables: bytes) -> None:
        for entry in dict.fromkeys(filter(None, variables.split(b"\0"))):
            name, _, value = entry.decode("utf-8", "surrogateescape").partition("=")
            self.known.learn({name: value})

    def mask(self, text: str) -> str:
        with self._lock:
            self.listen()
            return self._masker.text(text)

    def mask_event(self, event: AnyEvent) -> AnyEvent:
        if isinstance(event, _WITHOUT_USERS_TEXT):
            return event
        with self._lock:
            self.listen()
            return self._masker.value(event)

    def mask_journals(self, folder: Path) -> None:
        """A process may have been handed a secret under no name, or before any probe knew it for one."""
        with self._lock:
            self.listen()
            for path in sorted(folder.iterdir()) if self.known.variables else ():
                text = path.read_text(encoding="ascii", errors="ignore")
                if self.known.mask(text) != text:
                    draft = folder.with_name(f".{path.name}")
                    draft.touch(0o600)
                    draft.write_text("\n".join(map(self._mask_line, text.split("\n"))), encoding="ascii")
                    draft.replace(path)

    def _mask_line(self, line: str) -> str:
        secrets = self._in_ids if line.startswith(_IDS) else self.known
        if secrets.mask(line) == line:
            return line
        import json

        kind, comma, rest = line.partition(",")
        return kind + comma + re.sub(_STRING, lambda match: json.dumps(secrets.mask(json.loads(match[0]))), rest)

    def close(self) -> None:
        with self._lock:
            if self._pipe is not None:
                os.close(self._pipe)
                self._pipe = None
