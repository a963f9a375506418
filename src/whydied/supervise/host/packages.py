"""Lists what another Python has installed, from its sys.path, without running it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from whydied.model.run import Package

_METADATA = re.compile(r"(?P<name>.+?)-(?P<version>\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info")
_REQUIREMENT = re.compile(r"^Requires-Dist:([^;@\n]*(?:;.*)?)$", re.MULTILINE)
"""One that names a URL is left out, since that may hold a password."""
_MESON_EXTENSION = re.compile(r'"([^"]+\.so)": *\{\s*"destination": *"\{py_platlib\}/(\w+)')


def list_packages(path: Iterable[str], *, with_roots: bool) -> tuple[Package, ...]:
    packages: dict[str, Package] = {}
    for folder in dict.fromkeys(path):
        with suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                if match := _METADATA.fullmatch(entry):
                    name = re.sub(r"[-_.]+", "-", match["name"]).lower()
                    if name not in packages:  # the first on the path wins, as for import
                        package = Package(name, match["version"])
                        packages[name] = _in_full(package, Path(folder, entry).absolute()) if with_roots else package
    return tuple(sorted(packages.values(), key=lambda package: package.name))


def _in_full(package: Package, metadata: Path) -> Package:
    from whydied.supervise.host.builds import build_of  # a run in which nothing dies does without it

    name, version = package.name, package.version
    files = {line.partition(",")[0] for line in _read(metadata / "RECORD").splitlines()}
    build = build_of(name, version, metadata.parent, files, lambda file: _read(metadata / file))
    checkout, is_editable = _checkout(metadata)
    roots = _roots(metadata, name, files, checkout if is_editable else None)
    return Package(name, version, roots, _requires(metadata), build, os.path.realpath(checkout) if checkout else None)


def _roots(metadata: Path, name: str, files: set[str], project: Path | None) -> tuple[tuple[str, str], ...]:
    """`project` is the checkout of an editable install."""
    site = metadata.parent
    declared = _read(metadata / "top_level.txt").split()
    roots = {site / top: top for top in declared if not files}
    for file in files:
        top, _, rest = file.partition("/")
        if top.endswith((".dist-info", ".pth", "__pycache__", "..")) or not top:
            continue
        # Distributions share a namespace package such as `nvidia`, or add an extension to another's package.
        is_shared = ("/" in rest or (rest.endswith(".so") and "." not in top)) and f"{top}/__init__.py" not in files
        roots[site / top / rest.partition("/")[0] if is_shared else site / top] = top.partition(".")[0]
    if project:
        roots |= _built_by_meson(project)
        for top in declared or [name.replace("-", "_")]:
            for parent in (project, project / "src", project / "python", *project.glob("build/*")):
                if (parent / top).is_dir():
                    roots[parent / top] = top
    # Python names a file by the path that it imported, and the kernel by the real one.
    spellings = {(spelling, top) for root, top in roots.items() for spelling in (str(root), os.path.realpath(root))}
    return tuple(sorted(spellings))


def _requires(metadata: Path) -> tuple[str, ...]:
    headers = (_read(metadata / "METADATA") or _read(metadata / "PKG-INFO")).partition("\n\n")[0]
    return tuple(line.strip() for line in _REQUIREMENT.findall(headers) if not re.search(r"\bextra *==", line))


def _built_by_meson(project: Path) -> dict[Path, str]:
    """meson-python imports each extension from the build folder, where nothing else tells its package."""
    plans = (_read(plan) for plan in project.glob("build/*/meson-info/intro-install_plan.json"))
    return {Path(path): top for plan in plans for path, top in _MESON_EXTENSION.findall(plan)}


def _checkout(metadata: Path) -> tuple[Path | None, bool]:
    """The folder that it was installed from, and whether the install is editable."""
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        origin = msgspec.json.decode(_read(metadata / "direct_url.json"))
        if "dir_info" in origin:
            from urllib.parse import unquote, urlparse

            folder = Path(unquote(urlparse(origin["url"]).path, errors="surrogateescape"))
            return folder, origin["dir_info"] == {"editable": True}
    return None, False


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
