"""What the parsers of native stacks share."""

import re
from collections.abc import Sequence

from whydied.model.stack import Frame, Stack

MACH_EXCEPTIONS = {
    "EXC_BAD_ACCESS": "SIGSEGV",
    "EXC_BAD_INSTRUCTION": "SIGILL",
    "EXC_ARITHMETIC": "SIGFPE",
    "EXC_BREAKPOINT": "SIGTRAP",
}
MOST_FRAMES = 300_000
"""A stack of 8 MiB has room for about that many."""
SYMBOL_LINE = re.compile(r"([^\s(\[]+)(?:\(([^\s+)]*)(?:\+(0x[0-9a-f]+))?\))? ?\[0x[0-9a-f]+\]$")
"""As glibc's `backtrace_symbols` prints a frame."""
_TRAMPOLINE = re.compile(r"<signal handler called>|_sigtramp|__restore_rt|__kernel_rt_sigreturn")
_RAISES_AGAIN = re.compile(r"^(?:__GI_)?(?:raise|gsignal)$|faulthandler_fatal_error")
_LIBC_SOURCE = re.compile(
    r"(^|/)(sysdeps|nptl|csu|libsanitizer|compiler-rt|libsupc\+\+)/|(^|/)(abort|malloc|assert)\.c$"
)
_LIBC_FUNCTION = re.compile(r"abort|raise|gsignal|(__)?pthread_kill\w*|__assert_fail\w*|__libc_\w+")
_PYTHON_SOURCE = re.compile(r"(^|/)(Python|Objects|Modules|Include|Programs)/")


def owner_of(function: str, file: str | None) -> str | None:
    """For a frame that comes without its library, as it does from a debugger that has the source."""
    if _LIBC_SOURCE.search(file or "") or _LIBC_FUNCTION.fullmatch(function):
        return "libc.so"
    if function.startswith("ffi_call"):
        return "libffi.so"
    return "python" if _PYTHON_SOURCE.search(file or "") or re.match(r"_?Py[A-Z_]", function) else None


def symbol_frame(module: str, symbol: str | None, offset: str | None) -> Frame:
    """As glibc's `backtrace` names one. Beside a symbol, the offset is not from the start of the module."""
    return Frame("native", symbol or None, module=module, offset=None if symbol else offset)


def last_cycle(names: Sequence[object], *, whole: bool = True) -> int:
    """The length of the cycle in which they end, or zero. If `whole`, it must have gone round twice."""
    for length in range(1, len(names)):
        shown = length if whole else 1
        if names[-shown:] == names[-length - shown : -length]:
            return length
    return 0


def from_the_fault(frames: Sequence[Frame]) -> Stack:
    """Without the signal handler, in which faulthandler prints its dump and raises the signal again."""
    for index, frame in enumerate(frames[:12]):
        if _TRAMPOLINE.match(frame.function or ""):
            # On an Intel Mac, the unwinder next takes a stray word of the signal's context for an address.
            is_stray = frame.function == "_sigtramp" and any(map(_is_nowhere, frames[index + 1 : index + 2]))
            return tuple(frames[index + 1 + is_stray :])
        # A sanitizer has no name for the trampoline. The handler's own frame is gone if raise() was its last call.
        is_nameless = frame.function is None and "libc.so" in frame.path
        if is_nameless and index and _RAISES_AGAIN.search(frames[index - 1].function or ""):
            return tuple(frames[index + 1 :])
    if frames and "DumpStack" in (frames[0].function or ""):
        # The trampoline has no name here, but it is the first frame that is not the interpreter's.
        handler = next((index for index, frame in enumerate(frames) if frame.module != frames[0].module), -1)
        return tuple(frames[handler + 1 :])
    return tuple(frames)


def _is_nowhere(frame: Frame) -> bool:
    return frame.module in (None, "???")
