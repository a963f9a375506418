"""Tells the probe what to do differently in this run."""

from pathlib import Path

import msgspec

from whydied.model import InputError
from whydied.model.run import Replay, RunSpec
from whydied.probe.variables import PLAN


def write_plan(spec: RunSpec, scratch: Path) -> dict[str, str]:
    """Returns the variables that lead the probe to it. A file, since test ids can outgrow a command line."""
    plan: dict[str, object] = {"replay": spec.replay} if spec.replay != Replay() else {}
    if not plan:
        return {}
    path = scratch / "plan.json"
    try:
        path.write_bytes(msgspec.json.encode(plan))
    except OSError as error:
        raise InputError(f"cannot write to the temporary folder: {error.strerror}. Set TMPDIR.") from None
    return {PLAN: str(path)}
