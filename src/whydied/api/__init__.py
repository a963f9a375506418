"""The Python API, which docs/api.md describes. `experiments` takes longer to import than a run takes to load."""

from whydied.api.stored import list_runs, load_run, read_log
from whydied.model import InputError
from whydied.model.death import Death, Leak, Report
from whydied.model.finding import Finding
from whydied.model.stack import Frame
from whydied.model.trial import Findings

__all__ = ["Death", "Finding", "Findings", "Frame", "InputError", "Leak", "Report", "list_runs", "load_run", "read_log"]
