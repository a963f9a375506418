"""Other builds of CPython: those on this machine, and those that uv or conda can fetch into our cache."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from whydied.experiment.deps.installation import Installation, cache_folder, digest, prune
from whydied.experiment.deps.uv import Unavailable, find_uv, one_line
from whydied.model import InputError
from whydied.read.home import home_folder
from whydied.read.packages.options import without_credentials

_KEEP_DAYS = 30
_MOST_SECONDS = 300
_CONDA_SETTINGS = (".condarc", ".conda/.condarc", ".conda/condarc", ".mambarc", ".mamba", ".config", ".netrc")


class Python(NamedTuple):
    """One interpreter, which may have to be fetched first."""

    version: Version
    is_free_threaded: bool
    fetch: Callable[[], str]
    """Returns its executable. Raises Unavailable."""
    venv: str
    """A shell line for the user that makes a virtual environment of it, once a folder is appended."""
    in_place: str | None = None
    """A shell line that puts it into the user's own environment, where that can be done."""

    @property
    def name(self) -> str:
        return f"{self.version}{'t' * self.is_free_threaded}"


def python_at(path: str) -> Python:
    """Raises InputError."""
    executable = shutil.which(path)
    if executable is None:
        raise InputError(f"{path} is not a program. --python takes the path or the name of a Python.")
    found = Installation(os.path.abspath(executable))
    if not found.abis[0].startswith("cp") or Version(found.version).release < (3, 8):
        raise InputError(f"{path} is not CPython 3.8 or newer.")
    return _installed(found.executable, found.version, found.is_free_threaded)


def _installed(path: str, version: str, is_free_threaded: bool) -> Python:
    return Python(Version(version), is_free_threaded, lambda: path, f"{shlex.quote(path)} -m venv")


class Pythons:
    """Finds the interpreters that can stand in for the user's own."""

    def __init__(self, own: Installation, say: Callable[[str], None], *, downloads: bool) -> None:
        self._own, self._say, self._downloads, self._cache = own, say, downloads, cache_folder("pythons")
        self._unreachable: dict[str, Unavailable] = {}
        self._conda = os.environ.get("MAMBA_EXE") or os.environ.get("CONDA_EXE")
        self._conda = self._conda or next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        prune(self._cache, _KEEP_DAYS)

    def find(self, release: str, *, is_free_threaded: bool) -> Iterator[Python | Unavailable]:
        """The newest that begins with `release` from each source, or why that source cannot be asked.

        The source of the user's own Python comes first, since its builds differ least from it.
        """
        if self._downloads and self._conda and self._channel:
            try:
                yield self._from_conda(self._conda, self._channel, release, is_free_threaded)
            except Unavailable as error:
                yield error
        fitting = [
            each
            for each in self._listed
            if release in (each["version"], "{}.{}".format(*Version(each["version"]).release))
            and each["variant"] == ("freethreaded" if is_free_threaded else "default")
            and (each["path"] or (self._downloads and not (self._conda and self._channel)))
        ]
        fitting.sort(key=lambda each: (Version(each["version"]), bool(each["path"])), reverse=True)
        if fitting and not fitting[0]["path"]:
            version, key = fitting[0]["version"], fitting[0]["key"]
            venv = f"uv venv --seed --python {version}{'t' * is_free_threaded}"
            yield Python(Version(version), is_free_threaded, partial(self._fetch_with_uv, version, key), venv)
        for each in [each for each in fitting if each["path"]][:1]:
            yield _installed(os.path.abspath(each["path"]), each["version"], is_free_threaded)

    @cached_property
    def _listed(self) -> list[dict[str, Any]]:
        """What uv finds here or could fetch. pyenv's shims run only the releases that are selected."""
        pyenv = Path(os.environ.get("PYENV_ROOT") or home_folder() / ".pyenv")
        folders = [each for each in os.get_exec_path() if Path(each).name != "shims"]
        path = os.pathsep.join([*folders, *map(str, sorted(pyenv.glob("versions/3*/bin")))])
        command = [find_uv(), "python", "list", "cpython", "--all-versions", "--offline", "--output-format=json"]
        try:
            return list(json.loads(_run(command, PATH=path)))
        except Unavailable as error:
            raise InputError(f"uv cannot list the Pythons of this machine: {error}") from None

    def _fetch_with_uv(self, version: str, key: str) -> str:
        folder = self._cache / key
        command = [find_uv(), "python", "install", "--quiet", "--no-bin", f"--install-dir={folder}", key]
        self._install("uv", version, folder, command)
        return str(folder / key / "bin" / "python3")

    @cached_property
    def _channel(self) -> str | None:
        """The one that the user's Python came from, if it is conda's."""
        for file in Path(self._own.base, "conda-meta").glob("python-[0-9]*.json"):
            return without_credentials(json.loads(file.read_bytes()).get("url") or "").rsplit("/", 2)[0]
        return None

    def _from_conda(self, conda: str, channel: str, release: str, is_free_threaded: bool) -> Python:
        major, minor = Version(release).release[:2]
        build = f"=*_cp{major}{minor}{'t' * is_free_threaded}" if minor >= 13 else ""
        source, wanted = ("--override-channels", f"--channel={channel}"), release + ".*" * (release.count(".") == 1)
        create = [conda, "create", "--yes", "--quiet", *source]
        dry_run = [*create, f"--prefix={self._cache / 'dry-run'}", "--dry-run", "--json", f"python={wanted}{build}"]
        try:
            packages = json.loads(_run(dry_run, **self._conda_variables))["actions"]["LINK"]
        except (Unavailable, ValueError, KeyError) as error:
            is_absent = re.search(r"solver_problems|PackagesNotFound", str(error))
            reason = "finds none in its channel" if is_absent else f"cannot search its channel: {error}"
            raise Unavailable(f"{os.path.basename(conda)} {reason}") from None
        version = next(each["version"] for each in packages if each["name"] == "python")
        spec = f"python={version}{build}"

        def fetch() -> str:
            folder = self._cache / f"conda-{version}-{digest(channel, spec)}"
            self._install(os.path.basename(conda), version, folder, [*create, f"--prefix={folder}", spec])
            return str(folder / "bin" / "python")

        def line(verb: str, prefix: str) -> str:
            name = "conda-forge" if channel.endswith("/conda-forge") else channel
            return shlex.join([os.path.basename(conda), verb, "-y", "-p", prefix, "-c", name, spec])

        prefix, is_conda_environment = f"./.python-{version}", self._own.prefix == self._own.base
        venv = f"{line('create', prefix)} && {prefix}/bin/python -m venv"
        in_place = line("install", self._own.prefix) if is_conda_environment else None
        return Python(Version(version), is_free_threaded, fetch, venv, in_place)

    @cached_property
    def _conda_variables(self) -> dict[str, str]:
        """micromamba lists each environment in ~/.conda, so it gets a home that has only the user's settings."""
        home = self._cache / "conda-home"
        with suppress(OSError):
            (home / ".conda").mkdir(parents=True, exist_ok=True)
            os.utime(home)
        for name in _CONDA_SETTINGS:
            with suppress(OSError):
                (home / name).symlink_to((home_folder() / name).resolve(strict=True))
        return {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache"), "CONDA_PKGS_DIRS": str(home / "packages")}

    def _install(self, tool: str, version: str, folder: Path, command: list[str]) -> None:
        """An interpreter cannot be moved, so it is installed in its place and then marked as whole."""
        if tool in self._unreachable:
            raise self._unreachable[tool]
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            with open(self._cache / "lock", "w") as lock:
                os.lockf(lock.fileno(), os.F_LOCK, 0)
                if not (folder / "whydied-ready").exists():
                    self._say(f"Downloading Python {version} with {tool}, into {self._cache}.")
                    shutil.rmtree(folder, ignore_errors=True)
                    _run(command, **self._conda_variables if tool != "uv" else {})
                    (folder / "whydied-ready").touch()
            os.utime(folder)
        except OSError as error:
            raise InputError(f"Cannot write to {self._cache}: {error.strerror}. Set XDG_CACHE_HOME.") from None
        except Unavailable as error:
            cause = re.split(r"(?i)\b(?:cause|caused by): ", str(error))[-1]  # uv gives the root cause last
            self._unreachable[tool] = Unavailable(f"{tool} could not download Python: {cause}")
            raise self._unreachable[tool] from None


def _run(command: list[str], **variables: str) -> bytes:
    """Raises Unavailable."""
    try:
        result = subprocess.run(
            command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"it took over {_MOST_SECONDS} s") from None
    except OSError as error:
        raise Unavailable(f"{command[0]}: {error.strerror}") from None
    if result.returncode:
        raise Unavailable(one_line(result.stderr or result.stdout))
    return result.stdout
