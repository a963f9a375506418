"""Masks secrets in a live run and in whole events and reports, and makes a masked command one that can be run again."""

import os
import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from whydied.model import InputError, codec
from whydied.model.run import AnyEvent, Evidence, Finished, Launched, Limits, Sample, Sender, Started
from whydied.model.shell import PLACEHOLDER, runnable, variable_for
from whydied.model.spec import RunSpec
from whydied.model.stack import Frame
from whydied.probe.protocol import SECRETS_PIPE, LineKind
from whydied.probe.secrets import Secrets, is_secret, is_secret_option
from whydied.probe.secrets.shapes import MASK, TOKENS, mask_shapes

T = TypeVar("T")

_OUR_WORDS = {"event", "kind", "phase", "role", "cause", "question", "verdict", "resource", "signal", "fingerprint"}
_SHELL_LINES = {"command", "next"}
_SWITCHES = {"", "0", "1", "true", "false", "yes", "no", "on", "off"}
_LITERAL = re.compile(r"""b?['"]|-?\d{6}""")
_KNOWN_FRAMES = 4096
"""The runner's are the same in every death."""
_decode = codec.decoder(Any)
_NUMBERS_ONLY = (b'["phase",', b'["done",', b'["usage",')
_WITHOUT_USERS_TEXT = (Sample, Limits, Launched, Finished)
_IDS = tuple(f'["{kind}",' for kind in (LineKind.TEST, LineKind.AGAIN, LineKind.ABSENT))
_STRING = r'"(?:[^"\\]|\\.)*"'


def secrets_of(command: Iterable[str]) -> Secrets:
    """Those of our environment and of the command, with the tokens in it that only their shape gives away."""
    words = tuple(command)
    secrets = Secrets(os.environ, words)
    secrets.learn({}, [f"--token={token}" for word in words for token in TOKENS.findall(secrets.mask(word))])
    return secrets


class Masker:
    """Masks every text within a value: the secrets that it knows, and those that can be told by their shape."""

    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self._masked_frame = lru_cache(_KNOWN_FRAMES)(self._mask_frame)

    @classmethod
    def of(cls, started: Started | None = None) -> "Masker":
        """Knows today's environment and command line, and whatever a run has stored unmasked."""
        secrets = secrets_of([*(started.spec.command if started else ()), *sys.argv[1:]])
        secrets.learn(started.environment.values if started else {})
        return cls(secrets)

    def text(self, text: str) -> str:
        return mask_shapes(self.secrets.mask(text))

    def shell_line(self, line: str) -> str:
        """Labels are left alone: the command's own are known, and one in a test's id must stay for it to run."""
        self.secrets.learn({}, [line])
        return runnable(TOKENS.sub(MASK, self.secrets.mask(line)))

    def value(self, value: T) -> T:
        """A Struct, or anything that JSON can hold."""
        masked: T = self._walk(value, "", {})
        return masked

    def _walk(self, value: Any, key: str, seen: dict[str, str]) -> Any:
        if key in _OUR_WORDS and isinstance(value, str):
            return value
        if isinstance(value, Sender):  # its command is a description, and no line to run
            return replace(value, command=value.command and self.text(value.command), stack=self.value(value.stack))
        if isinstance(value, str):
            if key in _SHELL_LINES:
                return self.shell_line(value)
            if value not in seen:
                seen[value] = self.text(value)
            return seen[value]
        if isinstance(value, Frame):
            return self._masked_frame(value, len(self.secrets.variables))
        if isinstance(value, msgspec.Struct):
            return replace(value, **{name: self._walk(item, name, seen) for name, item in _filled(value)})
        if isinstance(value, dict) and value.get("kind") in ("python", "native") and key != "values":
            return {name: self._in_frame(item, name, seen) for name, item in value.items()}
        if isinstance(value, dict):
            return {name: self._entry(name, item, key, seen) for name, item in value.items()}
        if isinstance(value, list | tuple):
            if key == "command":
                self.secrets.learn({}, map(str, value))
            items = [self._walk(item, key if key == "next" else "", seen) for item in value]
            for index, word in enumerate(items[1:], 1):
                if _is_short_secret(items[index - 1], word):
                    items[index] = MASK
            return items if isinstance(value, list) else tuple(items)
        return value

    def _mask_frame(self, frame: Frame, _secrets: int) -> Frame:
        """The answer holds until another secret is learnt."""
        return replace(frame, **{name: self._in_frame(item, name, {}) for name, item in _filled(frame)})

    def _in_frame(self, value: Any, key: str, seen: dict[str, str]) -> Any:
        """A variable may have any name, such as that of a key whose values are our own words."""
        if key != "values" or not isinstance(value, dict):
            return self._walk(value, key, seen)
        return {
            name: f"<secret:{name}>" if _holds_secret(name, str(text)) else self._walk(text, "", seen)
            for name, text in value.items()
        }

    def _entry(self, name: Any, item: Any, key: str, seen: dict[str, str]) -> Any:
        is_setting = key == "values" and isinstance(item, str) and item.lower() not in _SWITCHES
        return f"<secret:{name}>" if is_setting and is_secret(name, item) else self._walk(item, name, seen)

    def lines(self, data: bytes) -> bytes:
        """JSON lines. One that is damaged or cut cannot be checked, and goes."""
        kept = []
        for line in data.split(b"\n"):  # after a death in a loop, the last line has no end
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                is_plain = line.startswith(_NUMBERS_ONLY) and line.endswith(b"]")
                kept.append(line if is_plain else self._line(_decode(line)))
        return b"".join(line + b"\n" for line in kept)

    def _line(self, record: Any) -> bytes:
        if isinstance(record, list):  # a journal's, which begins with its kind
            for words in (each for each in record if isinstance(each, list)):
                self.secrets.learn({}, map(str, words) if record[0] == "python" else ())
            return codec.encode([*record[:1], *self.value(record[1:])])
        return codec.encode(self.value(record))


def _filled(struct: msgspec.Struct) -> list[tuple[str, Any]]:
    return [(name, item) for name, item in msgspec.structs.asdict(struct).items() if item]


def _holds_secret(variable: str, text: str) -> bool:
    """A type, a length or a small number gives nothing away."""
    return _LITERAL.match(text) is not None and is_secret(re.sub(r"\W", "_", variable), text)


def _is_short_secret(option: object, word: object) -> bool:
    """A secret that is too short to be looked for everywhere can still be masked in its place."""
    if not (isinstance(option, str) and isinstance(word, str)):
        return False
    return is_secret_option(option) and word.isalnum() and not os.path.exists(word)


def masked(document: T, evidence: Evidence | None = None) -> T:
    return Masker.of(evidence.started if evidence else None).value(document)


def mask_test_ids(evidence: Evidence) -> None:
    mask = Masker.of(evidence.started).text
    for test in (test for journal in evidence.journals for test in journal.tests):
        test.id = mask(test.id)


def masked_xml(document: bytes, evidence: Evidence) -> bytes:
    """Done last, so that two tests whose ids differ only in a secret stay two."""
    from xml.etree.ElementTree import fromstring, tostring

    mask, root = Masker.of(evidence.started).text, fromstring(document)
    for element in root.iter():
        element.text = element.text and mask(element.text)
        element.attrib = {name: text if name == "time" else mask(text) for name, text in element.attrib.items()}
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def restored(text: str, run: str | None) -> str:
    """A word of a stored command, or a stored setting, with its secrets taken from our variables and arguments."""
    if not re.search(PLACEHOLDER, text):
        return text
    secrets = secrets_of(sys.argv[1:])

    def restore(match: re.Match[str]) -> str:
        value = secrets.unmask(match[0])
        if value != match[0] or not match[2]:
            return value
        if (given := os.environ.get(variable_for(match))) is not None:
            return given
        raise InputError(
            f"Run {run} was given a secret, which is not stored: {text}. "
            f"Set {match[2]} to it and try again, or give the whole command after --."
        )

    return re.sub(PLACEHOLDER, restore, text)


class RunSecrets:
    """The secrets of a live run: ours, and those that its processes were given or have set. Every event passes here."""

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

    def mask_spec(self, spec: RunSpec) -> RunSpec:
        """Only secrets with a name are masked here, so that an experiment can put each of them back."""
        mask, tests = self.known.mask, spec.replay.tests
        replay = replace(spec.replay, tests=tests and tuple(map(mask, tests)))
        if check := spec.check_memory:
            spec = replace(spec, check_memory=replace(check, tests=tuple(map(mask, check.tests))))
        return replace(spec, command=tuple(map(mask, spec.command)), replay=replay)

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
