from ._core import evaluate, last_error

__all__ = ["evaluate", "last_error"]
