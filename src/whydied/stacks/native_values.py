"""Gives the native frames that matter their arguments and locals, which gdb reads from the core."""

import re
import shutil
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from whydied.model import codec
from whydied.model.stack import Frame
from whydied.stacks.core import CoreMemory, Snapshot
from whydied.stacks.live import Runtime
from whydied.stacks.native import Unwinder
from whydied.stacks.objects import LONGEST_TEXT, Objects
from whydied.stacks.source import Sources

_MOST_FRAMES, _DEEPEST = 4, 100
_SECONDS = 15
_PER_PLACE = 3
"""A suite that is kept alive may die in one place hundreds of times."""
_ASKED: Counter[Frame] = Counter()
_SETTINGS = (
    *("auto-load off", "debuginfod enabled off", "auto-solib-add off", "may-call-functions off", "confirm off"),
    "debug-file-directory",  # the C library's would take longer to load than all else
)


class Unavailable(Exception):
    """Says in a sentence why there are no values, or how to get them."""


class _Variable(msgspec.Struct):
    """As in_gdb.py describes it."""

    name: str
    text: str
    address: int = 0
    """Of a Python object if it has a `header`, and otherwise of characters."""
    header: int = 0
    size: int = LONGEST_TEXT + 1


def with_native_values(
    stack: list[Frame],
    unwinder: Unwinder,
    sources: Sources,
    core: int,
    snapshot: Snapshot,
    version: tuple[int, int] | None,
) -> list[Frame]:
    """For the innermost frames whose source is on this machine. `stack` is the native one of the first thread."""
    shown = sources.with_code(stack[:_DEEPEST])
    places = {frame: index for index, frame in reversed([*enumerate(shown)]) if frame.code or frame.is_stale}
    indexes = sorted(places.values())[:_MOST_FRAMES]
    if not indexes or _ASKED[shown[indexes[0]]] >= _PER_PLACE:
        return stack
    _ASKED[shown[indexes[0]]] += 1
    words: dict[int, list[str]] = {}
    for index in indexes:
        words.setdefault(unwinder.address_of(stack[index]), []).extend(re.findall(r"\w+", shown[index].code or ""))
    modules = {frame.path: unwinder.bias_of(frame) for frame in stack[: indexes[-1] + 1] if Path(frame.path).is_file()}
    found = _ask_gdb(core, {"modules": [*modules.items()], "addresses": [*words.items()]})
    valued, memory = list(stack), CoreMemory(core, snapshot)
    for index in indexes:
        address = unwinder.address_of(stack[index])
        ours, theirs = unwinder.frames([address]), found.get(address, [])
        if len(ours) == len(theirs):  # no values are better than another frame's
            variables = theirs[ours.index(stack[index])]
            values = {each.name: _contents(each, memory, snapshot, version) or each.text for each in variables}
            valued[index] = replace(stack[index], values=values)
    return valued


def _ask_gdb(core: int, request: object) -> dict[int, list[list[_Variable]]]:
    if (gdb := shutil.which("gdb")) is None:
        raise Unavailable("Install gdb to see the arguments and locals of its native frames.")
    command = [gdb, "-nx", "-batch", *(word for setting in _SETTINGS for word in ("-iex", f"set {setting}"))]
    command += [f"--core=/proc/self/fd/{core}", "-x", str(Path(__file__).with_name("in_gdb.py"))]
    command += ["-ex", "python import sys; main(json.load(sys.stdin))"]
    try:
        done = subprocess.run(
            command,
            input=codec.encode(request),
            capture_output=True,
            pass_fds=[core],
            cwd="/",
            env={"LC_ALL": "C.UTF-8"},
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = error.strerror if isinstance(error, OSError) else f"it took over {_SECONDS} s"
        raise Unavailable(f"gdb did not read the values of its native frames: {reason}.") from error
    if b"not supported in this copy of GDB" in done.stderr:
        raise Unavailable("Install a gdb that has Python to see the arguments and locals of its native frames.")
    found = {}
    for line in done.stdout.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # gdb's own words
            address, variables = msgspec.json.decode(line, type=tuple[int, list[list[_Variable]]])
            found[address] = variables
    return found


def _contents(
    variable: _Variable, memory: CoreMemory, snapshot: Snapshot, version: tuple[int, int] | None
) -> str | None:
    """What it points to, under the rules for Python's values."""
    if variable.address and variable.header and version:
        with suppress(LookupError):
            runtime = Runtime(version, snapshot.mappings, memory)
            return Objects(runtime, memory, variable.header, with_text=snapshot.record_text).variable(variable.address)
    elif variable.address and not variable.header and snapshot.record_text:
        text, is_whole, _ = memory.read(variable.address, min(variable.size, LONGEST_TEXT + 1)).partition(b"\0")
        # A pointer may have moved into a secret, whose rest could not be masked.
        is_within_text = re.fullmatch(rb"[ -~]", memory.read(variable.address - 1, 1))
        with suppress(UnicodeDecodeError):
            return repr(text.decode()) if is_whole and not is_within_text else None
    return None
