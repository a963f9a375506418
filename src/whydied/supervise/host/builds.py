"""Tells from its files how an installed package's native code came to be."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

from whydied.model.build import Build, Origin, minor_of
from whydied.stacks import elf

_NATIVE = re.compile(r"\.(so(\.[\d.]+)?|pyd|dylib)$")
_TAG = re.compile(r"^Tag: *(\S+)", re.MULTILINE)
_PYTHON = re.compile(r"^Classifier: Programming Language :: Python :: (3\.\d+) *$", re.MULTILINE)
_VENDORED = re.compile(r"-[0-9a-f]{8}\.so")
"""auditwheel names the libraries that it copies into a wheel so."""
_MOST_FILES = 50


def build_of(name: str, version: str, site: Path, files: Collection[str], read: Callable[[str], str]) -> Build | None:
    """`files` are relative to `site`, and `read` gives a file of the package's metadata."""
    native = sorted(filter(_NATIVE.search, files))
    if not native:
        return None
    tags = _TAG.findall(read("WHEEL"))
    origin = _origin(version, tags, native, read)
    paths = [str(site / file) for file in native[:_MOST_FILES]] if origin in ("source", "checkout") else []
    compilers = dict.fromkeys(each for path in paths for each in elf.compilers(path))
    if origin == "source" and _is_from_manylinux(compilers):
        origin, paths, compilers = "wheel", [], {}
    own = set(map(os.path.basename, native))
    return Build(
        package=name,
        version=version,
        origin=origin,
        tag=next(iter(tags), None),
        compilers=tuple(compilers),
        libraries=tuple(dict.fromkeys(each for path in paths for each in elf.needed(path) if each not in own)),
        newest_python=newest_python(read("METADATA")),
    )


def newest_python(metadata: str) -> str | None:
    return max(_PYTHON.findall(metadata.partition("\n\n")[0]), key=minor_of, default=None)


def _origin(version: str, tags: list[str], native: list[str], read: Callable[[str], str]) -> Origin:
    """The public index refuses a plain `linux` tag, so that marks a local build. Others label theirs, as +cpu."""
    installer = read("INSTALLER").strip()
    if installer == "conda":
        return "conda"
    if installer in ("debian", "dpkg", "rpm", "apk"):
        return "system"
    if re.search(r'"(dir|vcs)_info"', read("direct_url.json")):
        return "checkout"
    if read("uv_build.json"):
        return "source"
    if "+" in version or any(map(_VENDORED.search, native)) or any(re.search("(many|musl)linux", t) for t in tags):
        return "wheel"
    if any("-linux_" in tag for tag in tags):
        return "source" if installer else "system"
    return "wheel" if any(tag.endswith("-any") for tag in tags) else "unknown"


def _is_from_manylinux(compilers: Collection[str]) -> bool:
    """Some projects only rename their wheel, and leave the plain tag inside. The images' compiler gives them away."""
    return any("(Red Hat " in each for each in compilers) and not os.path.exists("/etc/system-release")
