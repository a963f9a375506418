"""The stand-in extension, built from native.cpp."""

import ctypes
import os

lib = ctypes.CDLL(os.path.join(os.path.dirname(os.path.abspath(__file__)), "libnative.so"))
lib.parse_block.argtypes = [ctypes.c_long]
