"""The kinds of crash text. A new kind is a module with a `READER`, and its place in this list."""

from whydied.read.crash import (
    apple,
    glibc,
    handlers,
    jvm,
    library_backtraces,
    native_stacks,
    python_stacks,
    systemd,
    valgrind,
)

PARSERS = (
    *(python_stacks.READER, native_stacks.READER, apple.READER, handlers.READER),
    *(glibc.READER, jvm.READER, valgrind.READER, systemd.READER, library_backtraces.READER),
)
"""A line tells one fact, to the first parser that finds any."""
