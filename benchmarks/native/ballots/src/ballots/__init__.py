from ._core import count, winner

__all__ = ["count", "winner"]
