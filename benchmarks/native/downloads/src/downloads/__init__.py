from ._core import checksum

__all__ = ["checksum"]
