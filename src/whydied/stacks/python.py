"""Python frames from a core, by pystack."""

from pystack.engine import NativeReportingMode, get_process_threads_for_core

from whydied.model.stack import Frame
from whydied.stacks.merge import Activation


def python_stacks(
    core: str, executable: str
) -> tuple[dict[int, list[Activation]], tuple[int, int] | None, list[int] | None]:
    """By thread id. Also the release of Python, and the threads that hold a GIL, if that can be read."""
    version = None
    holds: list[tuple[int, int]] = []
    stacks: dict[int, list[Activation]] = {}
    for thread in get_process_threads_for_core(core, executable, native_mode=NativeReportingMode.OFF):
        version = thread.python_version
        holds.append((thread.tid, thread.holds_the_gil))
        activations: list[Activation] = []
        for frame in thread.all_frames:  # outermost first
            if frame.is_entry or not activations:
                activations.append([])
            if not frame.is_shim:
                code = frame.code
                activations[-1].append(Frame("python", code.scope, code.filename, code.location.lineno or None))
        inside_out = [frames[::-1] for frames in reversed(activations)]
        stacks[thread.tid] = inside_out + stacks.get(thread.tid, [])  # a thread may enter subinterpreters
    is_known = bool(holds) and all(status >= 0 for _, status in holds)
    return stacks, version, [thread for thread, status in holds if status] if is_known else None
