from ._core import Route, Stop

__all__ = ["Route", "Stop"]
