"""The tested Python's packages, and throwaway environments that start as copies of them.

A trial may write to a package's files, as PLY and Numba do, so an environment must share no file with the user's.
Each file is copied once, and the environments hold hard links to that copy. Folders are real: the kernel resolves
`..` after following a link, so from a linked folder an RPATH such as `$ORIGIN/../nvidia/lib` would lead back.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from copy import copy as shallow_copy
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from whydied.experiment.checkout import is_environment
from whydied.experiment.commands import with_variables
from whydied.model import InputError
from whydied.model.trial import TrialSpec
from whydied.read.home import cache_home

Tree = dict[str, os.DirEntry[str]]
"""The files below a folder, by relative path."""

_BYTECODE = "__pycache__"
_DATA = ("etc", "include", "share")
_ASK = """
import json, platform, site, sys, sysconfig
sites = [*site.getsitepackages(), site.getusersitepackages()]
abi = sysconfig.get_config_var("SOABI").replace("cpython-", "cp").split("-")
abis = [abi[0], abi[0].rstrip("d")] if abi[0][:2] == "cp" else ["_".join(abi[:2])]
sites = [each for each in sys.path if each in sites]
print(json.dumps([platform.python_version(), sys.prefix, sys.base_prefix, abis, sites]))
"""
_SCRIPT = """#!/bin/sh
'''exec' "$(dirname -- "$0")/python" "$0" "$@"
' '''
import sys
from importlib.metadata import EntryPoint

if __name__ == "__main__":
    sys.exit(EntryPoint("", {target!r}, "").load()())
"""


class Installation:
    """A Python and what is installed for it. It is only ever read."""

    def __init__(self, executable: str) -> None:
        if sys.platform == "win32":
            raise InputError("Throwaway environments are not available on Windows.")
        try:
            answer = subprocess.run([executable, "-c", _ASK], capture_output=True, check=True, timeout=60).stdout
            version, prefix, base, abis, sites = json.loads(answer.splitlines()[-1])
        except (OSError, ValueError, IndexError, subprocess.SubprocessError):
            raise InputError(f"Cannot ask {executable} where its packages are.") from None
        self.executable, self.sites = executable, [Path(site) for site in sites]
        self.version: str = version.rstrip("+")
        self.abis: list[str] = abis
        self.prefix: str = prefix
        self.base: str = base
        self.interpreter = executable
        """The one that its clones run."""
        self.is_free_threaded = self.abis[-1].endswith("t")
        self.key = digest(version, base)
        """The same for any environment of this interpreter."""
        self.packages = {
            name_of(each): each for each in reversed([*distributions(path=sites)]) if each.metadata["Name"]
        }
        self.versions = {name: each.version for name, each in self.packages.items()}

    def on(self, other: "Installation", *, without: Container[str]) -> "Installation":
        """These packages for another interpreter. Those that it is `without` count as not installed."""
        moved = shallow_copy(self)
        moved.interpreter, moved.version, moved.abis, moved.key = other.executable, other.version, other.abis, other.key
        moved.versions = {name: version for name, version in self.versions.items() if name not in without}
        return moved

    def compiled_packages(self) -> list[str]:
        """Those with native code that is tied to the interpreter's ABI."""
        tied = (item for item in self.packages.items() if "-none-" not in (item[1].read_text("WHEEL") or ""))
        return sorted(name for name, each in tied if any(file.suffix == ".so" for file in files_of(each)))

    @cached_property
    def identity(self) -> str:
        """A digest that changes whenever an installed file does."""
        files = (each for pair in self._trees for tree in pair for name, each in tree.items() if _BYTECODE not in name)
        return digest(self.executable, sorted((each.path, _signature(each)) for each in files))

    @cached_property
    def _trees(self) -> list[tuple[Tree, Tree]]:
        return [_trees(site) for site in self.sites]

    def clone(self, folder: Path, copies: Path, omitted: Container[str], releases: Sequence[Path] = ()) -> None:
        """An environment that lacks some files, and has the packages in the sites `releases`. `copies` is a cache."""
        made = subprocess.run(
            [self.interpreter, "-Im", "venv", "--without-pip", folder], capture_output=True, text=True
        )
        if made.returncode:
            raise InputError(
                f"Cannot make an environment from {self.interpreter}: {(made.stderr + made.stdout).strip()}"
            )
        if os.path.exists(settings := os.path.join(self.prefix, "pip.conf")):  # it may hold a password
            (folder / "pip.conf").symlink_to(settings)
        copies.mkdir(parents=True, exist_ok=True)
        self._require_space(copies)
        for packages, others in (*map(_trees, releases), *self._trees):
            _fill(site_of(folder), packages, omitted, str(copies))
            _fill(folder, others, omitted, str(copies))
        for each in distributions(path=[str(site_of(folder))]):
            for point in each.entry_points.select(group="console_scripts"):
                script = folder / "bin" / os.path.basename(point.name)
                if not script.is_symlink():  # which `python` is
                    script.write_text(_SCRIPT.format(target=point.value))
                    script.chmod(0o755)

    def _require_space(self, copies: Path) -> None:
        """A full disk would harm more than the experiment."""
        have = set(os.listdir(copies))
        files = {_signature(each): each for pair in self._trees for tree in pair for each in tree.values()}
        size = sum(each.stat().st_size for signature, each in files.items() if signature not in have)
        if 2 * size > shutil.disk_usage(copies).free:
            raise InputError(
                f"A copy of your environment, {size >> 20} MiB, would take over half of the free space at {copies}. "
                "Set XDG_CACHE_HOME to a folder on a larger disk."
            )

    def moved(self, trial: TrialSpec, folder: Path, alias: str | None = None) -> TrialSpec:
        """The same trial in a clone. `alias` tells what the clone holds, in the same way on any machine."""
        programs = os.path.realpath(os.path.dirname(self.executable))

        def relocated(word: str) -> str:
            """Moves a path such as `.venv/bin/pytest`, which no PATH would change."""
            parent, name = os.path.split(os.path.join(trial.directory, word))
            is_beside_python = os.sep in word and os.path.realpath(parent) == programs
            return str(folder / "bin" / name) if is_beside_python and (folder / "bin" / name).exists() else word

        run = replace(trial.run, command=tuple(map(relocated, trial.run.command)))
        variables = activation(folder)
        aliases = dict.fromkeys([str(variables["PATH"]), str(folder)], alias) if alias else {}
        return with_variables(replace(trial, run=run, aliases=aliases), variables)


def activation(folder: Path) -> dict[str, str | None]:
    """The variables that make shells and installers use this environment."""
    return {
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
        "VIRTUAL_ENV": str(folder),
        "UV_PROJECT_ENVIRONMENT": str(folder),
        "UV_NO_SYNC": "1",
        **dict.fromkeys(("UV_PYTHON", "UV_SYSTEM_PYTHON", "PIP_PYTHON", "PIP_PREFIX", "PIP_TARGET", "PIP_USER")),
    }


def cache_folder(name: str) -> Path:
    return cache_home() / "whydied" / name


def prune(cache: Path, days: int) -> bool:
    """Removes the folders that have not been used for so long, and says whether there were any."""
    old = []
    with suppress(OSError):
        old = [folder for folder in cache.iterdir() if is_unused(folder, days)]
    for folder in old:
        shutil.rmtree(folder, ignore_errors=True)
    return bool(old)


def is_unused(folder: Path, days: int) -> bool:
    return folder.stat().st_mtime < time.time() - days * 86400


def digest(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=6).hexdigest()


def name_of(distribution: Distribution) -> str:
    return canonicalize_name(distribution.metadata["Name"])


def site_of(prefix: Path) -> Path:
    return next(prefix.glob("lib/py*/site-packages"))


def files_of(distribution: Distribution) -> list[Path]:
    """Debian's and some of conda's packages list no files, only what they put at the top."""
    site, name = Path(str(distribution.locate_file(""))), name_of(distribution)
    if distribution.read_text("RECORD"):
        return [Path(os.path.normpath(site / file)) for file in distribution.files or ()]
    tops = {*(distribution.read_text("top_level.txt") or name.replace("-", "_")).split(), name}
    roots = [
        path
        for path in site.iterdir()
        if path.name.partition(".")[0] in tops or canonicalize_name(path.name.partition("-")[0]) in tops
    ]
    return [path for root in roots for path in (root, *root.rglob("*"))]


def _trees(site: Path) -> tuple[Tree, Tree]:
    """The site's files, and the prefix's libraries and data, as from conda and from wheels such as MKL's."""
    prefix, others = site.parent.parent.parent, {}
    if site.parent.parent.name == "lib" and site.parent.name.startswith("py"):
        is_own = is_environment(str(prefix))  # and not /usr
        tops = [
            each for each in os.scandir(prefix / "lib") if not each.name.startswith("py") and (is_own or each.is_file())
        ]
        others = dict(_walk(tops, f"lib{os.sep}", frozenset()))
        if (prefix / "pyvenv.cfg").exists():
            others |= _walk([each for each in os.scandir(prefix) if each.name in _DATA], "", frozenset())
    return dict(_walk(list(os.scandir(site)), "", frozenset([os.path.realpath(site)]))), others


def _walk(
    entries: list[os.DirEntry[str]], prefix: str, above: frozenset[str]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in entries:
        if entry.is_file() and entry.name != ".lock":
            yield prefix + entry.name, entry
        elif entry.is_dir() and os.access(entry, os.R_OK) and (real := os.path.realpath(entry)) not in above:
            yield from _walk(list(os.scandir(entry)), f"{prefix}{entry.name}{os.sep}", above | {real})


def _fill(target: Path, files: Tree, omitted: Container[str], copies: str) -> None:
    """The first to provide a file wins, so namespace packages are merged."""
    made = set()
    for name, entry in sorted(files.items(), key=lambda item: _BYTECODE in item[0]):
        place = os.path.join(target, name)
        parent = os.path.dirname(place)
        package, is_bytecode, _ = place.partition(os.sep + _BYTECODE)
        # Bytecode alone would leave a removed package behind as an empty namespace.
        if entry.path in omitted or (is_bytecode and package not in made):
            continue
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError, PermissionError):
            if parent not in made:
                os.makedirs(parent, exist_ok=True)
                made.add(parent)
            if not os.path.lexists(place):
                _place(entry, place, copies)


def _place(entry: os.DirEntry[str], place: str, copies: str) -> None:
    if entry.name.endswith(".pth"):  # an installer edits these in place
        shutil.copy2(entry, place)
        return
    copy = os.path.join(copies, _signature(entry))
    with suppress(OSError):
        if os.stat(copy).st_mtime_ns == entry.stat().st_mtime_ns:
            os.link(copy, place)
            return
        os.unlink(copy)  # a trial wrote to it
    shutil.copy2(entry, place)
    with suppress(OSError):
        os.link(place, copy)


def _signature(entry: os.DirEntry[str]) -> str:
    stat = entry.stat()
    return f"{stat.st_dev}-{stat.st_ino}-{stat.st_ctime_ns}"
