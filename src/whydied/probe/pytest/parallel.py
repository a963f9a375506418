"""Makes pytest run each test's body in several threads. The fixtures are set up once, and shared."""

from __future__ import annotations

import functools
import inspect
import shutil

from ..provoke.parallel import can_share, run_together
from .compat import wrapper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .compat import Wrapper

_PROCESS_WIDE = {
    *("capsys", "capsysbinary", "capteesys", "capfd", "capfdbinary", "caplog", "recwarn"),
    *("monkeypatch", "mocker", "subtests", "pytester", "testdir", "benchmark"),
}


class ParallelPlugin:
    """Honours the marks of pytest-run-parallel that keep a test to one thread."""

    def __init__(self, count: int) -> None:
        self._count = count

    @wrapper
    def pytest_runtest_call(self, item: Any) -> Wrapper:
        body: Any = getattr(item, "obj", None)
        if not can_share(body) or _stays_alone(item):
            return (yield)

        @functools.wraps(body)
        def together(*args: Any, **fixtures: Any) -> Any:
            __tracebackhide__ = True
            own = [fixtures, *(_with_own_folders(fixtures, number) for number in range(1, self._count))]
            return run_together(self._count, lambda number: body(*args, **own[number]))

        item.obj = together
        try:
            return (yield)
        finally:
            item.obj = body


def _stays_alone(item: Any) -> bool:
    limits = (mark.args for mark in item.iter_markers() if mark.name in ("parallel_threads", "parallel_threads_limit"))
    if (1,) in limits or item.get_closest_marker("thread_unsafe"):
        return True
    return bool(_PROCESS_WIDE.intersection(inspect.signature(item.obj).parameters))


def _with_own_folders(fixtures: dict[str, Any], number: int) -> dict[str, Any]:
    """Each thread gets a copy of the test's temporary folder, with whatever the fixtures have put there."""
    own = dict(fixtures)
    for name in {"tmp_path", "tmpdir"} & own.keys():
        own[name] = type(own[name])(f"{own[name]}-thread{number}")
        shutil.copytree(fixtures[name], own[name], symlinks=True, dirs_exist_ok=True)
    return own
