"""Where 64-bit CPython keeps the fields that we read from raw memory, both inside the process and from outside it."""

from __future__ import annotations

from typing import Callable, NamedTuple

WORD = 8
HEADER = 2 * WORD
"""An object's reference count and type. Without the GIL the header is longer, and still ends with the type."""

# These offsets count from the end of the header.
TYPE_NAME, TYPE_FLAGS, TYPE_BASE = 8, 152, 240
TEXT_LENGTH, TEXT_STATE = 0, 16
BYTES_DATA = 16

IS_METATYPE = 1 << 31
NAMES_BEFORE_3_11 = (72, 88, 80)
"""A code object's co_varnames, co_cellvars and co_freevars, in the order of their slots."""
IS_ENTRY_IN_3_11 = 68
"""The flag of a frame that C code called. Later releases put a frame of their own above such a one."""


class Layout(NamedTuple):
    """Each field is an offset into the structure that has it."""

    interpreters: int
    next_interpreter: int
    threads: int
    next_thread: int
    frame: int
    caller: int
    code: int
    instruction: int
    variables: int
    file: int
    name: int
    first_line: int
    lines: int
    bytecode: int
    """Before 3.11, of the pointer to co_code."""
    ascii_text: int
    other_text: int = 0
    """Of the characters of a str that is not ASCII."""
    frame_holder: int | None = None
    """Where `frame` leads to a structure that holds the frame, the offset in that."""
    index_scale: int = 0
    """Where `instruction` is an index and not a pointer, the bytes for each of its steps."""
    copy_index: int = 0
    copies: int = 0
    """Without the GIL, each thread runs a copy of the bytecode: a frame has an index into its code's array of them."""


_KNOWN = {
    (3, 8): Layout(32, 0, 8, 8, 24, 24, 32, 104, 360, 104, 112, 40, 120, 48, 48, 72, index_scale=1),
    (3, 9): Layout(32, 0, 8, 8, 24, 24, 32, 104, 360, 104, 112, 40, 120, 48, 48, 72, index_scale=1),
    (3, 10): Layout(32, 0, 8, 8, 24, 24, 32, 96, 352, 104, 112, 40, 120, 48, 48, 72, index_scale=2),
    (3, 11): Layout(40, 0, 16, 8, 56, 48, 32, 56, 72, 112, 120, 72, 136, 184, 48, 72, frame_holder=8),
    (3, 12): Layout(40, 0, 72, 8, 56, 8, 0, 56, 72, 112, 120, 68, 136, 192, 40, 56, frame_holder=0),
}
_PUBLISHED = {
    (3, 13): (40, 64, 72, 168, 184, 232, 240, 248, 256, 280, 288, 312, 304, 344, 560),
    (3, 14): (40, 64, 72, 192, 208, 256, 264, 272, 280, 320, 328, 352, 344, 384, 640),
    (3, 15): (40, 64, 72, 192, 208, 320, 328, 336, 344, 384, 392, 416, 408, 448, 736),
}
"""These releases publish their offsets in _Py_DebugOffsets, at the start of _PyRuntime. Here is where."""
_PUBLISHED_COPIES = {(3, 14): (304, 392), (3, 15): (368, 456)}


def layout_of(version: tuple[int, int], runtime_word: Callable[[int], int]) -> Layout:
    """`runtime_word` reads at an offset in _PyRuntime. Raises LookupError for a release that is not known."""
    if version in _KNOWN:
        return _KNOWN[version]
    layout = Layout(*map(runtime_word, _PUBLISHED[version]))
    index, copies = map(runtime_word, _PUBLISHED_COPIES[version]) if version in _PUBLISHED_COPIES else (0, 0)
    return layout._replace(other_text=layout.ascii_text + 2 * WORD, copy_index=index, copies=copies)
