"""Masks secrets in what leaves this machine: those of the environment, and those that can be told by their shape."""

import os
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

import msgspec

from whydied.model.death import Report
from whydied.model.run import Evidence, Started
from whydied.probe.secrets import Secrets, is_secret

MASK = "<secret>"
_NAME = r"(?:token|secret|passw(?:or)?d|passphrase|(?:api|access|private|secret)[-_]?key|credentials?)"
_OPTION = re.compile(rf"(?i)--?[\w-]{{0,40}}{_NAME}")
_SHAPES = re.compile(
    r"\b(?:gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|pypi-Ag|sk-(?:ant|proj)-|[sr]k_live_|AIza)[\w-]{16,}"
    r"|\b(?:hf_|npm_|sk-)[A-Za-z0-9]{30,}|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|\beyJ[\w-]{8,4096}\.[\w-]{8,}\.[\w-]{8,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=:,]*"
)
_LABELLED = re.compile(
    rf"""(?ix)
    ( ://[^\s/:@]{{0,200}}: (?=[^\s/@]{{1,200}}@)
    | \b(?:bearer|authorization:\ basic)\ (?=[\w.~+/=-]{{12}})
    | {_NAME}["']?(?:=|:\ )["']?
    | (?<!\S)--[\w-]{{0,40}}{_NAME}\ ["']?(?!-)
    ) (?!<(?:secret|password)\b) [^\s"'@&\]]{{4,}}"""
)
_NUMBERS_ONLY = re.compile(rb'\["(phase|done|usage)",')


class Masker:
    def __init__(self, started: Started) -> None:
        """Knows the secrets of today's environment, those that --record-env kept, and those on the command line."""
        words = started.spec.command
        given = [value for name, value in pairwise(words) if _OPTION.fullmatch(name)]
        given += [word.partition("=")[2] for word in words if re.search(rf"(?i){_NAME}=", word) and " " not in word]
        environments = [os.environ, started.environment.values, *({"ARGUMENT_TOKEN": value} for value in given)]
        self._known = [Secrets(environment) for environment in environments]

    def text(self, text: str) -> str:
        for secrets in self._known:
            text = secrets.mask(text)
        return _LABELLED.sub(rf"\1{MASK}", _SHAPES.sub(MASK, text))

    def value(self, value: Any) -> Any:
        """Anything that JSON can hold."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            is_variables = "digests" in value and isinstance(value.get("values"), dict)
            masked = {key: self.value(item) for key, item in value.items()}
            if is_variables:
                masked["values"] |= {name: MASK for name, item in value["values"].items() if is_secret(name, str(item))}
            return masked
        if isinstance(value, list):
            follows_option = [False, *(isinstance(item, str) and bool(_OPTION.fullmatch(item)) for item in value)]
            return [
                MASK if hidden and isinstance(item, str) else self.value(item)
                for item, hidden in zip(value, follows_option, strict=False)
            ]
        return value

    def lines(self, data: bytes) -> bytes:
        """JSON lines. One that is damaged or cut cannot be checked, and goes."""
        kept = []
        for line in data.split(b"\n")[:-1]:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                kept.append(
                    line if _NUMBERS_ONLY.match(line) else msgspec.json.encode(self.value(msgspec.json.decode(line)))
                )
        return b"".join(line + b"\n" for line in kept)


def masked(report: Report, evidence: Evidence) -> Report:
    document = msgspec.json.decode(msgspec.json.encode(report))
    return msgspec.convert(Masker(evidence.started).value(document), Report)


def mask_test_ids(evidence: Evidence) -> None:
    mask = Masker(evidence.started).text
    for test in (test for journal in evidence.journals for test in journal.tests):
        test.id = mask(test.id)
