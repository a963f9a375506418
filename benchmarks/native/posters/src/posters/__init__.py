from ._core import coverage

__all__ = ["coverage"]
