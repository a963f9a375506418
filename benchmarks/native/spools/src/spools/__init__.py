from ._core import Spool

__all__ = ["Spool"]
