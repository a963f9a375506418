"""Where a stack points a maintainer: to which line of theirs, and to whose code."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import asdict

from whydied.diagnose.frames import is_glue, is_in_site_packages, is_installed, is_projects_file, is_test_code, layer
from whydied.model.conclusion import MOST_LINES, Line, LineRole, WhereToFix
from whydied.model.death import Death
from whydied.model.stack import GENERATED, Frame, Stack

F = TypeVar("F", bound=Frame)

_CARRIERS = frozenset({"numpy", "cffi"})
"""Other packages' data and calls pass through these, so they are on many a stack that is not their doing."""
_COMPILERS = frozenset({"numba", "llvmlite"})


def own_line(stack: Stack) -> Frame | None:
    """The innermost Python frame of the project's or its tests'. Failing that, of a package's."""
    frames = [frame for frame in stack if frame.kind == "python" and layer(frame) == "code" and frame.line]
    own = [frame for frame in frames if not is_installed(frame) or is_test_code(frame)]
    # Packages generate code under names like <string>, which nobody can open.
    written = [frame for frame in own if frame.code or frame.cell or not frame.path.startswith("<")]
    return next(iter(written or own or frames), None)


def native_line(stack: Stack, directory: str) -> Frame | None:
    """The innermost frame in the project's own native source. It has its `code`, unless the file is gone or newer."""
    own = [f for f in stack if f.line and is_own_native(f, directory) and layer(f) == "code" and not is_glue(f)]
    # The command may have run in a folder of the checkout that does not hold the sources.
    elsewhere = (frame for frame in own if frame.in_project and not is_in_site_packages(frame.source))
    return next((frame for frame in own if is_projects_file(frame.source, directory)), next(elsewhere, None))


def native_lines(stack: Stack, directory: str, role: LineRole = "used") -> tuple[Line, ...]:
    """The project's native line within the innermost call that its Python made, if there is one."""
    return with_roles((role, [native_line(called(stack), directory)]))


def own_lines(*stacks: Stack) -> Stack:
    return distinct(map(own_line, stacks))


def distinct(frames: Iterable[F | None], most: int | None = MOST_LINES) -> tuple[F, ...]:
    places: dict[tuple[str, int | None], F] = {}
    for frame in filter(None, frames):
        places.setdefault((frame.source, frame.line), frame)
    return tuple(places.values())[:most]


def with_roles(*parts: tuple[LineRole, Iterable[Frame | None]]) -> tuple[Line, ...]:
    """The lines of an explanation, of which a conclusion shows the first few. One with two roles keeps the first."""
    lines = (Line(**{**asdict(frame), "role": role}) for role, frames in parts for frame in frames if frame)
    return distinct(lines, most=None)


def dying_lines(death: Death) -> Stack:
    """A native thread has no line of its own, so those of the threads that set it to work stand in."""
    return own_lines(death.stack) or own_lines(*(thread.stack for thread in death.threads))[:1]


def called(stack: Stack) -> Stack:
    """The frames of packages and native libraries that `own_line` had called."""
    line = own_line(stack)
    inner = stack[: stack.index(line) + is_installed(line)] if line else stack
    return tuple(frame for frame in inner if layer(frame) == "code")


def inside(stack: Stack) -> Frame | None:
    """The innermost native function that is not the system's or the interpreter's. A name is better than none."""
    native = [frame for frame in called(stack) if frame.kind == "native"]
    named = [frame for frame in native if frame.module == native[0].module and frame.function]
    return min(named, key=is_glue, default=native[0] if native else None)


def is_own_native(frame: Frame, directory: str) -> bool:
    """Whether its library was built in the checkout, installed from it, or compiled from a source file in it."""
    is_built_here = is_projects_file(frame.path, directory)
    has_source_here = bool(frame.code or frame.is_stale) and is_projects_file(frame.source, directory)
    return frame.kind == "native" and (frame.in_project or is_built_here or has_source_here)


def owner(stack: Stack, directory: str) -> Frame | None:
    """A frame of the package, or of the project's own native code, that was at work."""
    if is_in_compiled_python(stack):
        return None
    frames = [f for f in called(stack) if (f.distribution and is_installed(f)) or is_own_native(f, directory)]
    return next((frame for frame in frames if not is_carrier(frame)), frames[0] if frames else None)


def whose(stack: Stack, directory: str) -> WhereToFix | None:
    """`project`, if no package had a part in it. A package that was at work may have the bug or be misused."""
    line, frame = own_line(stack), owner(stack, directory)
    if frame is not None:
        return "project" if is_own_native(frame, directory) else None
    if line is None or is_installed(line):
        return None
    is_by_ctypes = not called(stack) and any("ctypes" in each.path for each in stack[: stack.index(line)])
    return "project" if is_by_ctypes or is_in_compiled_python(stack) else None


def is_in_compiled_python(stack: Stack) -> bool:
    """Whether a compiler such as Numba had handed the project's call straight to code that it made at run time.

    That code lies in no file. It is the project's own function, since no Python of another package came between.
    """
    frames = called(stack)
    packages = {frame.distribution for frame in frames if frame.distribution}
    return is_in_generated_code(stack) and bool(packages) and packages <= _COMPILERS


def is_in_generated_code(stack: Stack) -> bool:
    """Whether the innermost frame that is not the system's or the interpreter's lies in no file."""
    frame = next((each for each in stack if layer(each) == "code"), None)
    return frame is not None and frame.kind == "native" and frame.module in (None, GENERATED)


def is_carrier(frame: Frame) -> bool:
    return frame.distribution in _CARRIERS


def sole_owner(frames: Iterable[Frame | None]) -> Frame | None:
    """Where two packages had a hand in it, only a trial can tell which is at fault."""
    known = [frame for frame in frames if frame]
    chief = [frame for frame in known if not is_carrier(frame)] or known
    return chief[0] if len({frame.distribution for frame in chief}) == 1 else None
