"""Python frames from a core, by pystack."""

from pystack.engine import NativeReportingMode, get_process_threads_for_core

from whydied.model.stack import Frame
from whydied.stacks.merge import Activation


def python_stacks(core: str, executable: str) -> tuple[dict[int, list[Activation]], tuple[int, int] | None, int | None]:
    """By thread id. Also the release of Python, and the thread that holds the GIL."""
    version = gil_holder = None
    stacks: dict[int, list[Activation]] = {}
    for thread in get_process_threads_for_core(core, executable, native_mode=NativeReportingMode.OFF):
        version = thread.python_version
        gil_holder = thread.tid if thread.holds_the_gil > 0 else gil_holder
        activations: list[Activation] = []
        for frame in thread.all_frames:  # outermost first
            if frame.is_entry or not activations:
                activations.append([])
            if not frame.is_shim:
                code = frame.code
                activations[-1].append(Frame("python", code.scope, code.filename, code.location.lineno or None))
        inside_out = [frames[::-1] for frames in reversed(activations)]
        stacks[thread.tid] = inside_out + stacks.get(thread.tid, [])  # a thread may enter subinterpreters
    return stacks, version, gil_holder
