"""What the code under test is, so that trials of different code are never mixed."""

import hashlib
import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress

import msgspec

import whydied
from whydied.supervise.packages import list_packages

_SOURCES = (".py", ".pyx", ".so", ".pyd", ".dylib", ".toml", ".ini", ".cfg", ".sh")
_SKIPPED = {"__pycache__", "node_modules", "site-packages"}
_MOST_FILES = 20_000
_HEAD = 1 << 20


class Checkout(msgspec.Struct, frozen=True):
    whydied: str
    files: dict[str, str] | None
    """A digest of each; None if the folder does not exist."""
    python: str | None
    packages: dict[str, str]


def survey(directory: str, python: str | None) -> Checkout:
    files = {name: _digest(os.path.join(directory, name)) for name in _sources(directory)}
    version, packages = None, {}
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        if python is not None:
            ask = [python, "-c", "import sys; print(sys.version.split()[0], *sys.path[1:], sep='\\n')"]
            version, *path = subprocess.run(ask, capture_output=True, text=True, timeout=60).stdout.splitlines()
            packages = {package.name: package.version for package in list_packages(path, with_roots=False)}
    return Checkout(whydied.__version__, files if os.path.isdir(directory) else None, version, packages)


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
    for name, digest in (ours.files or {}).items():
        if theirs.files.get(name) != digest:
            yield f"{name} {'differs' if name in theirs.files else 'is missing'}"


def _sources(directory: str) -> list[str]:
    names: list[str] = []
    for visited, (parent, folders, files) in enumerate(os.walk(directory)):
        is_environment = parent != directory and ("pyvenv.cfg" in files or "conda-meta" in folders)
        folders[:] = [] if is_environment else sorted(f for f in folders if f[0] != "." and f not in _SKIPPED)
        names += [os.path.relpath(os.path.join(parent, f), directory) for f in sorted(files) if f.endswith(_SOURCES)]
        if len(names) + visited > _MOST_FILES:
            break
    return names


def _digest(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return f"{os.path.getsize(path)}:{hashlib.blake2b(file.read(_HEAD), digest_size=8).hexdigest()}"
    return "unreadable"
