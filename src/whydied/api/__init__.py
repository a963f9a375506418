"""The Python API. docs/api.md describes it."""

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
from whydied.api.stored import list_runs, load_run, read_log
from whydied.model import InputError
from whydied.model.death import Death, Leak, Report
from whydied.model.finding import Finding
from whydied.model.stack import Frame
from whydied.model.trial import Findings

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
