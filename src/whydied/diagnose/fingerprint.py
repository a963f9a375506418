"""Same bug, same value: across runs, machines, addresses and victims."""

import hashlib
import re
from itertools import takewhile
from pathlib import PureWindowsPath

from whydied.diagnose.bug import identity
from whydied.diagnose.frames import deepest_cycle, is_test_code, layer
from whydied.diagnose.messages import MatchedMessage
from whydied.model.death import Death
from whydied.model.stack import Frame, Stack

BYSTANDER_CAUSES = frozenset(
    {"thread-exhaustion", "out-of-memory", "file-descriptor-exhaustion", "shared-memory-exhaustion"}
    | {"gpu-out-of-memory", "killed"}
)
"""Whatever happened to be running when these struck says nothing about which bug it is."""

_DEPTH = 3
_VARIABLE = re.compile(r"0x[0-9a-f]+|\d+|\S*/\S*")


def fingerprint(death: Death, matched_message: MatchedMessage | None) -> str:
    parts: list[str] = [death.cause]
    if death.bug:
        parts = [death.bug.kind, *map(_name, identity(death.bug))]
    elif death.cause == "killed":
        parts.append(death.signal or "")
    elif death.cause == "hang":
        # A forked child has its parent's frames too, but it waits for something else.
        parts += _waiting_place(death) + (["child"] if death.role == "child" else [])
    elif matched_message and matched_message.known.anywhere:
        parts.append(matched_message.known.summary)
    elif death.cause not in BYSTANDER_CAUSES:
        parts += _place(death)
        if not any(frame.kind == "native" for frame in _own(death.stack)):
            # With no native frame only the words tell bugs apart; and with no words either, only the test.
            words = [_VARIABLE.sub("", line) for line in death.said] if matched_message or not death.stack else []
            parts += words or ([] if death.stack else [(death.test or "").partition("[")[0], death.signal or ""])
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:12]


def _place(death: Death) -> list[str]:
    if death.cause == "stack-overflow" and (cycle := deepest_cycle(death.stack)):
        # The overflow strikes anywhere in the cycle, or in something that it calls.
        return sorted({_name(frame) for frame in _own(cycle) or cycle})
    before_python = tuple(takewhile(lambda frame: frame.kind != "python", death.stack))
    if native := _own(before_python):
        # A stripped function has only its offset to go by. That holds for one build, on any machine.
        return [_name(frame) for frame in native[:_DEPTH]] + ([] if native[0].function else [native[0].offset or ""])
    # The fault is in the interpreter or libc, whose symbols depend on the build. Python frames do not.
    python = [f for f in death.stack if f.kind == "python" and layer(f) in ("code", "stdlib")]
    outside_tests = [f for f in python[:1] if not is_test_code(f)]
    inside = [f for f in before_python if f.function and layer(f) == "interpreter"]
    return [_name(frame) for frame in outside_tests or inside[:1] or python[:1]]


def _waiting_place(death: Death) -> list[str]:
    """A spinning thread is caught anywhere inside its loop, so go by where Python called into it."""
    python = next((i for i, f in enumerate(death.stack) if f.kind == "python" and layer(f) == "code"), len(death.stack))
    entered = [frame for frame in death.stack[:python] if frame.kind == "native" and layer(frame) == "code"]
    return [_name(frame) for frame in entered[-1:] or death.stack[python : python + 1]] or [*death.command[:1]]


def _own(stack: Stack) -> list[Frame]:
    return [frame for frame in stack if layer(frame) in ("code", "stdlib")]


def _name(frame: Frame) -> str:
    file = re.split(r"[.-]", PureWindowsPath(frame.path).name)[0]  # without ABI tags and auditwheel's hashes
    if frame.kind == "python":
        return f"py:{file}:{(frame.function or '').rpartition('.')[2]}"
    return re.sub(r"\d+", "", frame.function) if frame.function and "pyx" in frame.function else frame.function or file
