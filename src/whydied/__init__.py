"""Finds out why a Python test process died.

The names in `__all__` are the whole of the Python API. Every module is private.

PYTEST_DONT_REWRITE
"""

from whydied.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from whydied.api import Death, Finding, Findings, Frame, InputError, Leak, Report, list_runs, load_run, read_log
    from whydied.api.experiments import (
        bisect_commits,
        bisect_deps,
        bisect_env,
        bisect_python,
        bisect_tests,
        investigate,
        repro,
        shrink,
        verify,
        verify_run,
    )

__all__ = [
    "Death",
    "Finding",
    "Findings",
    "Frame",
    "InputError",
    "Leak",
    "Report",
    "bisect_commits",
    "bisect_deps",
    "bisect_env",
    "bisect_python",
    "bisect_tests",
    "investigate",
    "list_runs",
    "load_run",
    "read_log",
    "repro",
    "shrink",
    "verify",
    "verify_run",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Every pytest in this environment imports the package for its plugin, so the API loads only on demand."""
        if name not in __all__:
            raise AttributeError(f"module 'whydied' has no attribute {name!r}")
        from whydied import api

        if name in api.__all__:
            return getattr(api, name)
        from whydied.api import experiments

        return getattr(experiments, name)
