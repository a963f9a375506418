"""What the code under test is, so that trials of different code are never mixed."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob
from itertools import chain, filterfalse

import msgspec

from whydied.store.trial_log import digest
from whydied.supervise.host.packages import list_packages
from whydied.version import __version__

_SOURCES = re.compile(r"\.(py|pyx|so|pyd|dylib|toml|ini|cfg|sh)$")
_BUILT = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib|py|c|cc|cpp|cxx|cu|h|hpp|rs|f|f90|pyx|pxd)$")
_INSTALLED = re.compile(r"(site|dist)-packages$|/lib(64)?/python[\d.t]+(/lib-dynload)?$")
_SKIPPED = {"__pycache__", "node_modules", "site-packages"}
_MOST_FILES = 20_000


class Checkout(msgspec.Struct, frozen=True):
    """The code under test on one machine."""

    whydied: str
    files: dict[str, str] | None
    """A digest of each; None if the folder does not exist."""
    python: str | None
    packages: dict[str, str]
    path: list[str] = []
    """Where that Python looks for modules."""
    builds: list[str] = []
    """The paths of the code that a rebuild or a reinstallation changes, with no new version to show for it."""


def survey(directory: str, python: str | None) -> Checkout:
    names = sources(directory, re.compile(f"{_SOURCES.pattern}|{_BUILT.pattern}"))
    files = {name: digest(os.path.join(directory, name)) for name in filter(_SOURCES.search, names)}
    version, path = interpreter(python)
    packages = {package.name: package.version for package in list_packages(path, with_roots=False)}
    builds = [*(os.path.join(directory, name) for name in filter(_BUILT.search, names)), *_elsewhere(directory, path)]
    return Checkout(__version__, files if os.path.isdir(directory) else None, version, packages, path, builds)


def mismatches(ours: Checkout, theirs: Checkout) -> Iterator[str]:
    if theirs.whydied != ours.whydied:
        yield f"whydied is {theirs.whydied} there and {ours.whydied} here"
    if theirs.python != ours.python:
        yield f"the tested Python is {theirs.python or 'missing'} there and {ours.python} here"
    for name in sorted(ours.packages.keys() | theirs.packages.keys()) if theirs.python else ():
        if (there := theirs.packages.get(name, "missing")) != (here := ours.packages.get(name, "missing")):
            yield f"{name} is {there} there and {here} here"
    if theirs.files is None:
        yield "the checkout does not exist at the same path"
        return
    for name, here in (ours.files or {}).items():
        if theirs.files.get(name) != here:
            yield f"{name} {'differs' if name in theirs.files else 'is missing'}"


def _elsewhere(directory: str, modules: list[str]) -> list[str]:
    """The installers' records, and the code in the other folders that Python or the loader searches."""
    search = (os.environ.get(name, "").split(os.pathsep) for name in ("LD_LIBRARY_PATH", "PYTHONPATH"))
    path = [os.path.join(directory, each) for each in (*modules, *chain(*search)) if each]
    found = [record for each in path for record in glob(os.path.join(escape(each), "*.dist-info", "RECORD"))]
    for folder in dict.fromkeys(map(os.path.normpath, filterfalse(_INSTALLED.search, path))):
        found += [os.path.join(folder, name) for name in sources(folder, _BUILT)] if folder != directory else []
    return found


def is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def interpreter(python: str | None) -> tuple[str | None, list[str]]:
    """That Python's version and module search path."""
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        if python is not None:
            ask = [python, "-c", "import sys; print(sys.version.split()[0], *sys.path[1:], sep='\\n')"]
            version, *path = subprocess.run(ask, capture_output=True, text=True, timeout=60).stdout.splitlines()
            return version, path
    return None, []


def sources(directory: str, kinds: re.Pattern[str] = _SOURCES) -> list[str]:
    names: list[str] = []
    for visited, (parent, folders, files) in enumerate(os.walk(directory)):
        kept = (name for name in folders if name[0] != "." and name not in _SKIPPED)
        folders[:] = sorted(name for name in kept if not is_environment(os.path.join(parent, name)))
        names += [os.path.relpath(os.path.join(parent, f), directory) for f in sorted(files) if kinds.search(f)]
        if len(names) + visited > _MOST_FILES:
            break
    return names
