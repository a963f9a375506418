"""The user's package index, through uv."""

import configparser
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path

from packaging.version import Version

from whydied.model import InputError
from whydied.probe.secrets import Secrets
from whydied.read.packages.entry import parse_version

_UNREACHABLE = re.compile(r"Failed to fetch|error sending request|Request failed|Failed to read `--find-links`")
_PIN = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)
_OFF_SWITCHES = ("", "0", "false", "no", "off")


class Unavailable(Exception):
    """The index has no such release, or none that can be installed here."""


class Index:
    def __init__(self, python: str, directory: str) -> None:
        self._uv, self._python, self._directory = _find_uv(), python, directory
        self._environment = {
            name: value for name, value in os.environ.items() if name not in ("UV_CONSTRAINT", "PYTHONPATH")
        }
        pip = _pip_settings(Path(python).parent.parent)
        self._options = list(_as_options(pip))
        if "cert" in pip:
            self._environment.setdefault("SSL_CERT_FILE", pip["cert"])
        chosen = sorted(
            (name, value) for name, value in os.environ.items() if re.match("UV_.*(INDEX|LINKS|CONFIG)", name)
        )
        self.identity = hashlib.blake2b(ascii((self._options, chosen, directory)).encode(), digest_size=4).hexdigest()
        """Two indexes may have different files under one name and version."""

    def make_environment(self, folder: Path) -> None:
        try:
            self._run("venv", "--no-project", "--python", self._python, str(folder))
        except Unavailable as error:
            raise InputError(f"uv cannot make an environment from {self._python}: {error}") from None

    def install(self, name: str, version: str, folder: Path) -> None:
        """One release alone. Raises Unavailable."""
        self._pip("install", "--no-deps", "--compile-bytecode", "--target", str(folder), "--", f"{name}=={version}")

    def resolve(self, requirements: Iterable[str], *options: str, preferred: Mapping[str, str] = {}) -> dict[str, str]:
        """uv keeps the versions that it finds in its output file wherever it can. Raises Unavailable."""
        with tempfile.TemporaryDirectory() as folder:
            wanted, pins = Path(folder, "wanted.in"), Path(folder, "pins.txt")
            wanted.write_text("\n".join(requirements))
            pins.write_text(
                "".join(f"{name}=={version}\n" for name, version in preferred.items() if is_version(version))
            )
            self._pip("compile", "--no-header", "--no-annotate", "--output-file", str(pins), *options, str(wanted))
            return dict(_PIN.findall(pins.read_text()))

    def releases(self, name: str, low: str, high: str) -> list[str]:
        """Those strictly between, oldest first. Asking uv for one after another respects all of its configuration."""
        found: list[str] = []
        while True:
            ceiling = found[-1] if found else high
            try:
                found.append(self.resolve([f"{name}>{low},<{ceiling}"], "--no-deps")[name])
            except (Unavailable, KeyError) as error:  # none is left, or the next is so broken that uv stopped at it
                named = re.findall(rf"(?i){re.sub('-', '[-_.]', name)}(?:==| v|-)(\d[\w.!]*\w)", str(error))
                between = [
                    each for each in named if is_version(each) and Version(low) < Version(each) < Version(ceiling)
                ]
                if not between:
                    return found[::-1]
                found.append(max(between, key=Version))

    def as_of(self, day: date, packages: Mapping[str, str]) -> dict[str, str]:
        """The newest release of each on that day, up to the one given. A package that had none is left out."""
        try:
            wanted = [f"{name}<={Version(version).public}" for name, version in packages.items()]
            return self.resolve(wanted, "--no-deps", "--exclude-newer", day.isoformat())
        except Unavailable:
            if len(packages) == 1:
                return {}
        items = list(packages.items())
        return self.as_of(day, dict(items[::2])) | self.as_of(day, dict(items[1::2]))

    def _pip(self, command: str, *arguments: str) -> None:
        self._run("pip", command, "--python", self._python, *self._options, *arguments)

    def _run(self, *arguments: str) -> None:
        command = [self._uv, "--quiet", "--color=never", "--no-python-downloads", *arguments]
        result = subprocess.run(
            command, cwd=self._directory, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if result.returncode:
            words = re.sub(r"[\s\u2500-\u25ff\xd7]+", " ", result.stderr.decode(errors="replace")).strip()
            message = re.sub(r"://[^/@ ]+@", "://", Secrets(os.environ).mask(words.removeprefix("error: ")))
            if _UNREACHABLE.search(message) and "Failed to build" not in message:
                raise InputError(f"Cannot reach the package index: {message[:400]}")
            raise Unavailable(message)


def is_version(text: str) -> bool:
    return parse_version(text) is not None


def _find_uv() -> str:
    with suppress(ImportError, FileNotFoundError):
        import uv

        return uv.find_uv_bin()
    if program := shutil.which("uv"):
        return program
    raise InputError('Trying other releases needs uv. Install "whydied[deps]", or put uv on PATH.')


def _pip_settings(prefix: Path) -> dict[str, str]:
    """uv reads none of pip's configuration, but that is where most people's index is named."""
    home, environ = Path.home(), os.environ
    folders = [*(Path(each, "pip") for each in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")), Path("/etc")]
    folders += [home / ".pip", Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip"), prefix]
    files = [folder / ("pip.ini" if sys.platform == "win32" else "pip.conf") for folder in folders]
    chosen = environ.get("PIP_CONFIG_FILE")
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read([] if chosen == os.devnull else [*files, *filter(None, [chosen])])
    pairs = [pair for section in ("global", "install") if parser.has_section(section) for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _as_options(pip: Mapping[str, str]) -> Iterator[str]:
    """A place that does not exist is a warning to pip and an error to uv. What is set for uv itself wins."""

    def places(name: str) -> list[str]:
        words = pip.get(name, "").split()
        return [word for word in words if word.startswith("http") or os.path.exists(word.removeprefix("file://"))]

    if any(re.fullmatch("UV_(.*INDEX(_URL)?|FIND_LINKS|CONFIG_FILE)", name) for name in os.environ):
        return
    if pip.get("no-index", "").lower() not in _OFF_SWITCHES:
        yield "--no-index"
    else:
        yield from (f"--index-url={url}" for url in pip.get("index-url", "").split())
        if extras := [f"--extra-index-url={url}" for url in places("extra-index-url")]:
            yield from (*extras, "--index-strategy=unsafe-best-match")  # which is how pip chooses
    yield from (f"--find-links={place}" for place in places("find-links"))
    yield from (f"--allow-insecure-host={host}" for host in pip.get("trusted-host", "").split())
