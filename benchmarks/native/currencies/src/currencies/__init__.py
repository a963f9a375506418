from ._core import display, register

__all__ = ["display", "register"]
