"""Runs uv against the places that it is given, and no others."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from typing import Any

from whydied.model import InputError
from whydied.probe.secrets import Secrets
from whydied.read.packages.options import without_credentials

_STEERING = re.compile(
    r"""PYTHONPATH|UV_(CONSTRAINT|OVERRIDE|EXCLUDE|RESOLUTION|PRERELEASE|REQUIRE_HASHES|CONFIG_FILE|NO_CONFIG|LINK_MODE
    |WORKING_DIR\w*|PROJECT|(DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|INDEX_STRATEGY|FIND_LINKS|TORCH_BACKEND)""",
    re.VERBOSE,
)


class Unavailable(Exception):
    """The index has no such release, or none that can be installed here."""


class Uv:
    """The uv program. Its configuration goes through a pipe, since a command line or a file would expose passwords."""

    def __init__(self, directory: str, certificate: str | None) -> None:
        self._program, self._directory = find_uv(), directory
        self._variables = {"SSL_CERT_FILE": certificate} if certificate else {}
        self._variables |= {name: value for name, value in os.environ.items() if not _STEERING.fullmatch(name)}

    def pip(self, configuration: dict[str, Any], *arguments: str) -> None:
        """Raises Unavailable."""
        options = ("--quiet", "--color=never", "--config-file=/dev/stdin", "--no-python-downloads")
        result = subprocess.run(
            [self._program, *options, "pip", *arguments],
            cwd=self._directory,
            env=self._variables,
            input="\n".join(_toml_pairs(configuration)).encode(),
            capture_output=True,
        )
        if result.returncode:
            raise Unavailable(one_line(result.stderr))


def one_line(output: bytes) -> str:
    """An installer's complaint, without its secrets and its drawing."""
    text = Secrets(dict(os.environ)).mask(without_credentials(output.decode(errors="replace")))
    return re.sub(r"[\s\u2500-\u25ff\xd7]+", " ", text).strip().removeprefix("error: ")


def _toml_pairs(table: dict[str, Any]) -> list[str]:
    return [f"{json.dumps(key)} = {_toml(value)}" for key, value in table.items()]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_toml_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, default=str, ensure_ascii=False)


def find_uv() -> str:
    with suppress(ImportError, FileNotFoundError):
        import uv

        return uv.find_uv_bin()
    if program := shutil.which("uv"):
        return program
    raise InputError('Trying other releases needs uv. Install "whydied[deps]", or put uv on PATH.')
