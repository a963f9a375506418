from ctypes import CDLL, c_int64, c_uint32, c_void_p
from pathlib import Path

core = CDLL(next(Path(__file__).parent.glob("_core*.so")))
core.stock_new.restype = c_void_p
core.stock_free.argtypes = [c_void_p]
for function in (core.stock_add, core.stock_take):
    function.argtypes, function.restype = [c_void_p, c_uint32, c_int64], c_int64


class Stock:
    def __init__(self):
        self._handle = core.stock_new()

    def add(self, item, count):
        return core.stock_add(self._handle, item, count)

    def take(self, item, count):
        if (left := core.stock_take(self._handle, item, count)) < 0:
            raise LookupError(f"not enough of item {item}")
        return left

    def close(self):
        core.stock_free(self._handle)
