"""Lists what another Python has installed, from its sys.path, without running it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from whydied.model.run import Package

_METADATA = re.compile(r"(?P<name>.+?)-(?P<version>\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info")
_LIMITS_A_VERSION = re.compile(r"^Requires-Dist:([^;@\n]*[<>=].*)", re.MULTILINE)


def list_packages(path: Iterable[str], *, with_roots: bool) -> tuple[Package, ...]:
    packages: dict[str, Package] = {}
    for folder in dict.fromkeys(path):
        with suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                if match := _METADATA.fullmatch(entry):
                    name = re.sub(r"[-_.]+", "-", match["name"]).lower()
                    if name not in packages:  # the first on the path wins, as for import
                        roots = _roots(Path(folder, entry).absolute(), name) if with_roots else ()
                        requires = _requires(Path(folder, entry)) if with_roots else ()
                        packages[name] = Package(name, match["version"], roots, requires)
    return tuple(sorted(packages.values(), key=lambda package: package.name))


def _roots(metadata: Path, name: str) -> tuple[tuple[str, str], ...]:
    site = metadata.parent
    files = {line.partition(",")[0] for line in _read(metadata / "RECORD").splitlines()}
    declared = _read(metadata / "top_level.txt").split()
    roots = {site / top: top for top in declared if not files}
    for file in files:
        top, _, rest = file.partition("/")
        if top.endswith((".dist-info", ".pth", "__pycache__", "..")) or not top:
            continue
        # Several distributions share a namespace package such as `nvidia` or `google`.
        is_shared = "/" in rest and f"{top}/__init__.py" not in files
        roots[site / top / rest.partition("/")[0] if is_shared else site / top] = top.partition(".")[0]
    if project := _editable_project(metadata):
        for top in declared or [name.replace("-", "_")]:
            for parent in (project, project / "src", project / "python", *project.glob("build/*")):
                if (parent / top).is_dir():
                    roots[parent / top] = top
    # Python names a file by the path that it imported, and the kernel by the real one.
    spellings = {(spelling, top) for root, top in roots.items() for spelling in (str(root), os.path.realpath(root))}
    return tuple(sorted(spellings))


def _requires(metadata: Path) -> tuple[str, ...]:
    headers = (_read(metadata / "METADATA") or _read(metadata / "PKG-INFO")).partition("\n\n")[0]
    return tuple(line.strip() for line in _LIMITS_A_VERSION.findall(headers) if not re.search(r"\bextra *==", line))


def _editable_project(metadata: Path) -> Path | None:
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        origin = msgspec.json.decode(_read(metadata / "direct_url.json"))
        if origin["dir_info"]["editable"]:
            from urllib.parse import unquote, urlparse

            return Path(unquote(urlparse(origin["url"]).path, errors="surrogateescape"))
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
