"""Waits a little, once the command has ended, for macOS to write its crash reports."""

import math
import os
import time
from collections.abc import Callable

from whydied.model.signals import CRASHES
from whydied.store.crash_reports import CrashReports
from whydied.supervise.context import Context

WAIT = "WHYDIED_CRASH_REPORT_WAIT"
_PATIENCE = 10.0
"""Seconds, counted from the last crash."""


def await_crash_reports(context: Context, pause: Callable[[], bool]) -> None:
    """`pause` sleeps for a moment, and returns whether we have been asked to stop."""
    reports, stopped = CrashReports(context.recorder.evidence), False
    if not reports.unreported():
        return
    patience = _patience(context)
    while True:
        for report in reports.collect():
            context.recorder.add(report)
        crashes = [ending.time for ending in reports.unreported() if ending.signal in CRASHES]
        if stopped or not crashes or time.time() >= max(crashes) + patience:
            return
        stopped = pause()


def _patience(context: Context) -> float:
    text = os.environ.get(WAIT) or str(_PATIENCE)
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    context.warn(f"{WAIT} must be a number of seconds, not {text!r}. We wait {_PATIENCE:.0f}.")
    return _PATIENCE
