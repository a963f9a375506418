"""The packages that bear on a death, the likeliest first."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from whydied.diagnose import attribution
from whydied.diagnose.frames import is_installed, layer, test_frame
from whydied.experiment.target import Target
from whydied.model.facts import Order
from whydied.model.knowledge import Knowledge
from whydied.model.stack import Frame, Stack
from whydied.read.uses import imports_in

_MOST = 5
_MOST_BENEATH = 3
_NAME = re.compile(r"[\w.-]*")


def candidates(target: Target, known: Knowledge) -> list[Frame]:
    """A frame of each. The guilty package is often on no stack, so those that the tests import count too."""
    found = known.explanation or known.suspected_bug
    assert target.death is not None
    if hoard := known.hoard:
        return [hoard.owner] if hoard.owner and hoard.owner.distribution else []
    stacks = [each.stack for death in target.deaths for each in death.threads if attribution.own_line(each.stack)]
    stacks += [death.stack for death in target.deaths if death.role == "child"]
    around = [frame for stack in stacks for frame in stack if frame.distribution in target.native_packages]
    # A death at exit may have no test or line.
    used = imported(target, known) if own_files(target, known) else target.libraries
    frames = [*filter(None, [found.owner if found else None]), *target.death.stack, *around, *used]
    usable = [frame for frame in frames if frame.distribution and is_installed(frame) and layer(frame) == "code"]
    firsts = sorted({frame.distribution: frame for frame in reversed(usable)}.values(), key=usable.index)
    firsts.sort(key=lambda each: attribution.is_carrier(each) and not (found and each is found.owner))
    return [*firsts[:_MOST], *_beneath(target, firsts[:_MOST])[:_MOST_BENEATH]]


def _beneath(target: Target, packages: list[Frame]) -> list[Frame]:
    """The loaded native packages that these are built on, as gevent is on greenlet. The nearest come first.

    NumPy lies beneath nearly everything, so that says nothing against it.
    """
    names = [str(each.distribution) for each in packages]
    for name in names:  # which grows
        for line in target.packages[name].requires if name in target.packages else ():
            required = canonicalize_name(_NAME.findall(line)[0])
            names += [] if required in names else [required]
    loaded = {each.distribution: each for each in target.libraries if is_installed(each) and layer(each) == "code"}
    return [loaded[name] for name in names[len(packages) :] if name in loaded and name != "numpy"]


def imported(target: Target, known: Knowledge) -> list[Frame]:
    """The native packages that the tests' files import. Those whose names stand in the lines come first."""
    code = " ".join(line.code or "" for line in (known.explanation.lines if known.explanation else ()))
    names = [pair for path in own_files(target, known) for pair in _imports(path)]
    names.sort(key=lambda pair: not re.search(rf"\b{re.escape(pair[1])}\b", code))
    return _native(target, [module for module, _ in names])


def native_imports(target: Target, path: str) -> list[Frame]:
    """A frame of each package with native code that a file imports."""
    return list({each.distribution: each for each in _native(target, [name for name, _ in _imports(path)])}.values())


def native_callees(target: Target, callees: Stack) -> list[Frame]:
    """Of the modules that a line calls, the project's own extensions and the packages with native code."""
    own = [replace(frame, kind="native", module=frame.file) for frame in callees if frame.path.endswith(".so")]
    own = [frame for frame in own if not is_installed(frame) and layer(frame) == "code"]
    return [*own, *(frame for frame in callees if frame.distribution in target.native_packages and is_installed(frame))]


def own_files(target: Target, known: Knowledge) -> list[str]:
    """The files of the lines and tests that bear on the death."""
    found, order = known.explanation, known.latest(Order)
    assert target.death is not None
    tests = [*filter(None, [known.guilty_test]), *(order.culprits if order else ()), *target.victim]
    frames = [*(found.lines if found else ()), *attribution.dying_lines(target.death), test_frame(target.death.stack)]
    paths = [frame.path for frame in frames if frame]
    paths += [target.path_of(target.files.get(test, test)) for test in tests]
    paths += [os.path.join(os.path.dirname(path), "conftest.py") for path in paths]
    return [path for path in dict.fromkeys(paths) if path.endswith(".py") and os.path.isfile(path)]


def _native(target: Target, modules: list[str]) -> list[Frame]:
    frames = (frame for module in dict.fromkeys(modules) for frame in target.owners.of_module(module))
    return [frame for frame in frames if frame.distribution in target.native_packages]


def _imports(path: str) -> list[tuple[str, str]]:
    """Each module, with the name that it is used by."""
    with suppress(OSError):
        return _imports_as_of(path, os.stat(path).st_mtime)
    return []


@cache
def _imports_as_of(path: str, modified: float) -> list[tuple[str, str]]:
    return [(module, name) for name, module in imports_in(Path(path).read_text(errors="replace"))]
