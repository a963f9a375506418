from ._core import ffi, lib


class Reader:
    def __init__(self, separator=","):
        self._reader = ffi.gc(lib.reader_open(separator.encode()), lib.reader_close)

    def fields(self, line):
        return lib.reader_fields(self._reader, line.encode())
