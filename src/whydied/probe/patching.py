"""Wraps other people's functions with as little visible change as possible."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

__unittest = __tracebackhide__ = True  # unittest and pytest leave the frames of such a module out of tracebacks


def around(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Make `owner.name(...)` call `wrapper(original, ...)`."""
    import functools  # by now the wrapped module has paid for it

    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, method)


class Builtin:
    """Stands in for a function of `os`. Like one, it does not bind as a method, and it pickles by name."""

    def __init__(self, original: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
        self._wrapper = wrapper
        self.__name__, self.__doc__, self.__module__ = original.__name__, original.__doc__, "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__
