"""Gives the Python frames that matter their arguments and locals.

pystack can show them too, but it gives no lengths or shapes, and it would bring every secret into our process.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from whydied.diagnose.frames import layer
from whydied.model.stack import Frame
from whydied.stacks.core import CoreMemory, Snapshot, StoppedThread
from whydied.stacks.live import Runtime
from whydied.stacks.memory import mapping_at
from whydied.stacks.merge import Activation
from whydied.stacks.objects import Objects

_MOST_THREADS, _MOST_VALUES = 32, 40
_COMPARED = 12
"""The innermost frames by which a thread's state is found."""
_STATE = struct.Struct("<32Q")
"""As much of a thread's state as holds its pthread_t, in any release."""


def with_values(
    stacks: dict[int, list[Activation]], version: tuple[int, int], core: int, snapshot: Snapshot
) -> dict[int, list[Activation]]:
    """Where they cannot be read, as for a release of Python that we do not know, the frames stay as they are."""
    try:
        reader = _Variables(version, core, snapshot)
    except LookupError:
        return stacks
    stacks = stacks | reader.beyond_ascii(stacks)
    frames = {id: [frame for activation in activations for frame in activation] for id, activations in stacks.items()}
    wanted = ((t, _mattering(frames.get(t.id, []), died=t is snapshot.threads[0])) for t in snapshot.threads)
    valued = dict(stacks)
    for thread, indexes in islice((each for each in wanted if each[1]), _MOST_THREADS):
        filled = reader.fill(thread, frames[thread.id], indexes)
        valued[thread.id] = [[next(filled) for _ in activation] for activation in stacks[thread.id]]
    return valued


def _mattering(frames: list[Frame], *, died: bool) -> set[int]:
    """Both ends of the user's and their packages' frames: the call into native code, and the test."""
    own = [index for index, frame in enumerate(frames) if layer(frame) == "code"]
    if not died:
        return {*own[:2], *own[-1:]}
    innermost = [0] if frames and layer(frames[0]) == "stdlib" else []
    finalizers = [index for index in own if (frames[index].function or "").endswith("__del__")]
    return {*innermost, *own[:5], *own[-4:], *finalizers[-1:]}


class _Variables:
    """Finds the frames that pystack found, this time with their addresses."""

    def __init__(self, version: tuple[int, int], core: int, snapshot: Snapshot) -> None:
        self._memory, self._snapshot = CoreMemory(core, snapshot), snapshot
        self._runtime = Runtime(version, snapshot.mappings, self._memory)
        self._objects: Objects | None = None
        self._states: dict[tuple[str | None, ...], list[int]] = {}
        for state in self._runtime.thread_states(self._memory):
            innermost = islice(self._runtime.frames(self._memory, state), _COMPARED)
            self._states.setdefault(tuple(_key(frame) for _, frame in innermost), []).append(state)

    def beyond_ascii(self, stacks: dict[int, list[Activation]]) -> dict[int, list[Activation]]:
        """Our own reading of each thread that has a name outside ASCII, whose frame pystack drops or garbles."""
        states, repaired = self._runtime.thread_states(self._memory), {}
        for thread in self._snapshot.threads[:_MOST_THREADS]:
            stack = mapping_at(self._snapshot.mappings, thread.registers.sp)
            is_main = stack is not None and stack.path == "[stack]"
            for state in states[-1:] if is_main else islice((s for s in states if self._is_of(s, thread)), 1):
                ours = self._runtime.activations(self._memory, state)
                if not all(_key(frame).isascii() for activation in ours for frame in activation):
                    qualified = {
                        (_key(frame), frame.line): frame for each in stacks.get(thread.id, ()) for frame in each
                    }
                    repaired[thread.id] = [[qualified.get((_key(f), f.line), f) for f in each] for each in ours]
        return repaired

    def fill(self, thread: StoppedThread, frames: list[Frame], indexes: set[int]) -> Iterator[Frame]:
        states = self._states.get(tuple(map(_key, frames[:_COMPARED])), [])
        states = states if len(states) == 1 else [state for state in states if self._is_of(state, thread)]
        found = self._runtime.frames(self._memory, states[0]) if len(states) == 1 else iter(())
        last = max(indexes)
        for index, frame in enumerate(frames):
            address, twin = next(found, (0, None)) if index <= last else (0, None)
            if twin is None or _key(twin) != _key(frame):
                found = iter(())  # no values are better than another frame's
            elif index in indexes:
                frame = replace(frame, values=self._values(address))
            yield frame

    def _is_of(self, state: int, thread: StoppedThread) -> bool:
        """Only newer releases keep a thread's id, but all keep its pthread_t, which is an address on its stack."""
        stack = mapping_at(self._snapshot.mappings, thread.registers.sp)
        words = _STATE.unpack(self._memory.read(state, _STATE.size).ljust(_STATE.size, b"\0"))
        return stack is not None and any(stack.start <= word < stack.end for word in words)

    def _values(self, frame: int) -> dict[str, str]:
        with suppress(ValueError, struct.error):
            header, variables = self._runtime.variables(self._memory, frame)
            objects = self._objects = self._objects or Objects(
                self._runtime, self._memory, header, with_text=self._snapshot.record_text
            )
            # The compiler and pytest's assertions add variables of their own, such as `.0` and `@py_assert1`.
            named = ((name, objects.variable(address)) for name, address in variables if name.isidentifier())
            return dict(islice(((name, text) for name, text in named if text is not None), _MOST_VALUES))
        return {}


def _key(frame: Frame) -> str:
    return f"{frame.file}:{(frame.function or '').rpartition('.')[2]}"
