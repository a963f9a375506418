"""The Python that runs the suites of our tests: ours, or the one that WHYDIED_TEST_PYTHON names."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

RUNNERS = ("pytest", "pytest-xdist")
EXECUTABLE = os.path.abspath(os.environ.get("WHYDIED_TEST_PYTHON") or sys.executable)

_DESCRIBE = "import json, sys; print(json.dumps([sys.version_info[:3], sys.path[1:]]))"
_version, _PATH = json.loads(subprocess.check_output([EXECUTABLE, "-c", _DESCRIBE]))
VERSION = tuple(_version)
_MARKERS = {"python_version": "{}.{}".format(*VERSION), "python_full_version": "{}.{}.{}".format(*VERSION), "extra": ""}


def _find(name):
    return next(iter(importlib.metadata.distributions(name=name, path=_PATH)), None)


def has(name, version="0"):
    """Whether that distribution is installed, in that version or a later one."""
    distribution = _find(name)
    return distribution is not None and Version(distribution.version) >= Version(version)


def needed_by(*names):
    """These distributions, and all that they depend on."""
    needed = set(names)
    for name in names:
        for requirement in map(Requirement, _find(name).requires or ()):
            marker = requirement.marker
            if marker is None or any(marker.evaluate(_MARKERS | {"extra": extra}) for extra in ("", "toml")):
                needed |= needed_by(requirement.name) if has(requirement.name) else set()
    return needed


def copy(names, folder):
    folder.mkdir(exist_ok=True)
    for distribution in map(_find, names):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            source = Path(distribution.locate_file(name))
            if source.is_dir():
                shutil.copytree(source, folder / name, dirs_exist_ok=True)
            else:
                shutil.copy2(source, folder / name)


def make_environment(root):
    """One with copies of the runners and no other plugin. Returns its interpreter."""
    subprocess.run([EXECUTABLE, "-m", "venv", "--without-pip", root], check=True)
    copy(needed_by(*RUNNERS), next(root.glob("lib/python*/site-packages")))
    script = root / "bin" / "pytest"
    script.write_text(f"#!{root}/bin/python\nimport pytest\nif __name__ == '__main__': raise SystemExit(pytest.main())")
    script.chmod(0o755)
    return root / "bin" / "python"
