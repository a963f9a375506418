"""Runs a test's body in several threads at once."""

from __future__ import annotations

import contextvars
import inspect
import threading
from types import CodeType

from ..protocol import PROCESS_WIDE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

__unittest = __tracebackhide__ = True  # unittest and pytest leave the frames of such a module out of tracebacks


def can_share(body: Any) -> bool:
    """Whether threads can run this function together, as far as its own code shows."""
    inner = inspect.unwrap(body)
    if inspect.iscoroutinefunction(inner) or hasattr(body, "patchings") or hasattr(body, "hypothesis"):
        return False
    code = getattr(inner, "__code__", None)
    return code is not None and not PROCESS_WIDE & _names(code)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def run_together(count: int, body: Callable[[int], Any]) -> Any:
    """Calls `body(number)` in each thread. Number 0 is the calling one, so that timeouts and Ctrl-C still work."""
    barrier = threading.Barrier(count)
    errors: list[BaseException] = []

    def run(number: int) -> None:
        try:
            barrier.wait()
            body(number)
        except BaseException as error:
            errors.append(error)

    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(run, number), daemon=True)
        for number in range(1, count)
    ]
    try:
        for thread in threads:
            thread.start()
    except RuntimeError:
        barrier.abort()
        raise
    barrier.wait()
    try:
        result = body(0)
    except KeyboardInterrupt:
        threads.clear()
        raise
    finally:
        for thread in threads:  # a fixture that was torn down under one of them could crash it
            thread.join()
    if errors:
        raise errors[0]
    return result
