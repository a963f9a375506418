from ._core import Layout

__all__ = ["Layout"]
