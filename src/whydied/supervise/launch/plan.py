"""Tells the probe what to do differently in this run."""

import os
import re
from itertools import takewhile
from pathlib import Path

from whydied.model import InputError, codec
from whydied.model.spec import Replay, RunSpec, Survival
from whydied.probe.protocol import PLAN, PLAN_FILE, PLAN_LOOP, PLAN_REPLAY, PLAN_SURVIVAL
from whydied.supervise.launch.conditions import condition_variables


def write_plan(spec: RunSpec, scratch: Path) -> dict[str, str]:
    """Returns the variables that lead the probe to it. A file, since test ids can outgrow a command line."""
    plan: dict[str, object] = {PLAN_REPLAY: spec.replay} if spec.replay != Replay() else {}
    if spec.survival != Survival():
        _check_runner(spec)
        plan[PLAN_SURVIVAL] = spec.survival
    if spec.conditions.loop:
        plan[PLAN_LOOP] = spec.conditions.loop
    variables = condition_variables(spec.conditions)
    if not plan:
        return variables
    path = scratch / PLAN_FILE
    try:
        path.write_bytes(codec.encode(plan))
    except OSError as error:
        raise InputError(f"cannot write to the temporary folder: {error.strerror}. Set TMPDIR.") from None
    return {**variables, PLAN: str(path)}


def _check_runner(spec: RunSpec) -> None:
    """What the command line alone rules out. The probe refuses the rest when it meets the runner."""
    program, *arguments = spec.command
    if os.path.basename(program).startswith("python"):
        flags = takewhile(lambda word: word.startswith("-") and word not in ("-m", "-c"), arguments)
        if flag := next((word for word in flags if re.match(r"-[bBdiOqsuvx]*[IES]", word)), None):
            raise InputError(f"a suite cannot be kept alive under python {flag}, which keeps our probe out.")
    if spec.survival.recycle and not os.path.exists("/proc/self/statm"):
        raise InputError("--recycle needs Linux's /proc to measure growth. --recycle-every works everywhere.")
