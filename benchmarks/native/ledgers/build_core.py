from pathlib import Path

from cffi import FFI

builder = FFI()
builder.cdef(Path("src/ledgers/reader.h").read_text())
builder.set_source(
    "ledgers._core", '#include "reader.h"', sources=["src/ledgers/reader.c"], include_dirs=["src/ledgers"]
)
