"""Python bindings for libresample."""

import ctypes
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name("libresample.so")))


def downsample(samples: list[float], factor: int) -> list[float]:
    buffer = ctypes.c_double * (len(samples) + 1)
    means = buffer()
    count = _library.downsample(buffer(*samples), len(samples), factor, means)
    return list(means[:count])
